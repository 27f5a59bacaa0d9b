//! Memory that is shared with the kernel.

use bytemuck::{NoUninit, Pod};
use hotwait_common::account::Window;
use hotwait_common::instants::Instants;
use hotwait_common::settings::Control;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use std::io;
use std::marker::PhantomData;
use std::mem::offset_of;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// A descriptor's memory, mapped. The mapping keeps the kernel's object alive.
pub(super) struct Mmap {
    start: *mut u8,
    bytes: usize,
}

impl Mmap {
    pub fn new(descriptor: BorrowedFd, bytes: usize) -> io::Result<Self> {
        Self::with(descriptor, bytes, ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED)
    }

    fn with(
        descriptor: BorrowedFd,
        bytes: usize,
        access: ProtFlags,
        sharing: MapFlags,
    ) -> io::Result<Self> {
        // SAFETY: the kernel picks an unused address.
        let start = unsafe { mmap(std::ptr::null_mut(), bytes, access, sharing, descriptor, 0) }?;
        Ok(Self { start: start.cast(), bytes })
    }

    /// A word that both sides may use at once.
    pub fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8) && offset + 8 <= self.bytes);
        // SAFETY: it is aligned, and inside the mapping.
        unsafe { AtomicU64::from_ptr(self.start.add(offset).cast()) }
    }

    pub fn words(&self) -> impl Iterator<Item = &AtomicU64> {
        (0..self.bytes / 8).map(|index| self.word(8 * index))
    }

    /// # Safety
    /// The kernel must not write to these bytes while they are borrowed.
    pub unsafe fn bytes(&self, offset: usize, length: usize) -> &[u8] {
        assert!(offset + length <= self.bytes);
        // SAFETY: they are inside the mapping, and the caller vouches for the rest.
        unsafe { std::slice::from_raw_parts(self.start.add(offset), length) }
    }
}

// SAFETY: a mapping belongs to the whole process.
unsafe impl Send for Mmap {}

impl Drop for Mmap {
    fn drop(&mut self) {
        // SAFETY: nothing borrows the mapping any more.
        let _ = unsafe { munmap(self.start.cast(), self.bytes) };
    }
}

/// Maps a page of a file without access to it, and unmaps it. Returns where it was.
pub(super) fn map_briefly(file: BorrowedFd) -> io::Result<u64> {
    Ok(Mmap::with(file, 1, ProtFlags::empty(), MapFlags::PRIVATE)?.start.addr() as u64)
}

/// A BPF array that the recorder writes and the probes only read.
pub struct SharedArray<T> {
    memory: Mmap,
    entries: PhantomData<T>,
}

impl<T: NoUninit> SharedArray<T> {
    pub(super) fn new(map: BorrowedFd, entries: u32) -> io::Result<Self> {
        // The kernel pads entries to eight bytes.
        const { assert!(size_of::<T>().is_multiple_of(8)) };
        Ok(Self {
            memory: Mmap::new(map, entries as usize * size_of::<T>())?,
            entries: PhantomData,
        })
    }

    pub fn capacity(&self) -> u32 {
        (self.memory.bytes / size_of::<T>()) as u32
    }

    /// Word by word and in order, so that a probe which sees an entry sees all earlier writes.
    pub fn write(&mut self, first: u32, entries: &[T]) {
        let start = first as usize * size_of::<T>();
        for (index, word) in bytemuck::cast_slice::<T, u8>(entries).chunks_exact(8).enumerate() {
            let word = bytemuck::pod_read_unaligned(word);
            self.memory.word(start + index * 8).store(word, Ordering::Release);
        }
    }
}

impl<T: Pod> SharedArray<T> {
    pub fn entries(&self) -> &[T] {
        // SAFETY: only `write` changes them, which needs the array to itself.
        bytemuck::cast_slice(unsafe { self.memory.bytes(0, self.memory.bytes) })
    }
}

/// The recorder's side of [`Control`].
pub struct Controls(Mmap);

impl Controls {
    pub(super) fn new(map: BorrowedFd) -> io::Result<Self> {
        let controls = Self(Mmap::new(map, size_of::<Control>())?);
        controls.set(offset_of!(Control, window.start_ns), Window::NOT_STARTED.start_ns);
        controls.set(offset_of!(Control, window.stop_ns), Window::NOT_STARTED.stop_ns);
        controls.announce_waits_over(u64::MAX);
        Ok(controls)
    }

    /// Returns the time at which it has opened.
    pub fn open_window(&self) -> u64 {
        self.pass_edge(offset_of!(Control, window.start_ns))
    }

    /// Returns the time at which it has closed.
    pub fn close_window(&self) -> u64 {
        self.pass_edge(offset_of!(Control, window.stop_ns))
    }

    /// The probes must know of an edge before it comes. Otherwise a thread that changes state in between
    /// has times that don't add up to the window's. The notice outlasts an interrupt of this thread.
    fn pass_edge(&self, offset: usize) -> u64 {
        const NOTICE: Duration = Duration::from_micros(500);
        let time_ns = hotwait_sys::clock::now_ns() + NOTICE.as_nanos() as u64;
        self.set(offset, time_ns);
        std::thread::sleep(NOTICE);
        time_ns
    }

    pub fn count_instants_from(&self, time_ns: u64) {
        self.set(offset_of!(Control, instants.origin_ns), time_ns);
    }

    /// The origin stays as it is.
    pub fn sample_waits(&self, instants: &Instants, site_interval_ns: u64) {
        self.set(offset_of!(Control, instants.threshold_ns), instants.threshold_ns);
        self.set(offset_of!(Control, instants.stride_ns), instants.stride_ns);
        self.set(offset_of!(Control, site_interval_ns), site_interval_ns);
    }

    pub fn announce_waits_over(&self, length_ns: u64) {
        self.set(offset_of!(Control, sweep_waits_over_ns), length_ns);
    }

    pub fn let_sweeps_adopt(&self, adopts: bool) {
        self.set(offset_of!(Control, sweep_adopts), adopts.into());
    }

    pub fn let_sweeps_reset(&self, resets: bool) {
        self.set(offset_of!(Control, sweep_resets), resets.into());
    }

    pub(super) fn pause_waits(&self, are_paused: bool) {
        self.set(offset_of!(Control, waits_are_paused), are_paused.into());
    }

    pub fn set_trap_costs(&self, costs_ns: &[u64]) {
        costs_ns
            .iter()
            .enumerate()
            .for_each(|(class, ns)| self.set(offset_of!(Control, trap_ns) + 8 * class, *ns));
    }

    pub fn set_cgroup(&self, number: u64) {
        self.set(offset_of!(Control, cgroup), number);
    }

    /// Has the probes send each stack's frames again.
    pub fn forget_stacks(&self) {
        self.0.word(offset_of!(Control, stack_generation)).fetch_add(1, Ordering::SeqCst);
    }

    fn set(&self, offset: usize, value: u64) {
        self.0.word(offset).store(value, Ordering::SeqCst);
    }
}
