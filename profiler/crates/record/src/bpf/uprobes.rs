//! Breakpoints in one process's code, which run the probe `instruction`. The kernel removes them when
//! their descriptors close, so even a recorder that is killed leaves none behind.

use super::{perf, syscall};
use hotwait_common::event::{Site, role};
use hotwait_sys::clock::now_ns;
use hotwait_sys::files;
use perf_event_open_sys::bindings::perf_event_attr;
use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::sync::Mutex;

pub const PROGRAM: &str = "instruction";
pub const PMU_TYPE: &str = "/sys/bus/event_source/devices/uprobe/type";
const MAX_REMOVING_THREADS: usize = 64;

/// By their offsets in a file.
pub type Sites = [(u64, Site)];

/// Dropping this can take a tenth of a second.
pub type Attached = Vec<OwnedFd>;

pub struct Uprobes {
    pub(super) program: OwnedFd,
    /// One link takes all of a file's sites. Otherwise each is a perf event.
    pub(super) is_multi: bool,
}

impl Uprobes {
    /// The process need not have the file mapped yet. Its children get none of this.
    pub fn attach(&self, pid: u32, file: &File, sites: &Sites) -> io::Result<Attached> {
        // To the kernel, 0 is every process.
        if pid == 0 {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let path = CString::new(files::path_of(file).into_os_string().into_vec())?;
        let mut sites = sites.to_vec();
        sites.sort_by_key(|(_, site)| attach_order(*site));
        if self.is_multi {
            let uprobes = sites.iter().map(|(offset, site)| (*offset, site.0));
            return Ok(vec![syscall::link_uprobe_multi(
                self.program.as_fd(),
                &path,
                pid,
                uprobes,
            )?]);
        }
        let type_ = fs::read_to_string(PMU_TYPE)?.trim().parse().map_err(io::Error::other)?;
        let attach = |(offset, site): (u64, Site)| {
            let mut attributes = perf_event_attr { type_, ..perf::software_event(0) };
            (attributes.config1, attributes.config2) = (path.as_ptr() as u64, offset);
            let event = perf::open_for(attributes, pid as i32, -1, None)?;
            syscall::link_perf_event(self.program.as_fd(), event.as_fd(), site.0)
        };
        sites.into_iter().map(attach).collect()
    }

    /// Returns when all are out.
    pub fn remove(&self, mut urgent: Attached, mut others: Attached) {
        // Perf events queue for one lock, in no order. Links don't hold up one another.
        if self.is_multi {
            urgent.append(&mut others);
        }
        [urgent, others].into_iter().for_each(remove_in_parallel);
    }

    /// What a breakpoint costs outside its program, on an instruction of each class. `offset_of` gives
    /// the offset in `file` of an address of this process.
    pub fn measure(
        &self,
        file: &File,
        offset_of: impl Fn(u64) -> io::Result<u64>,
    ) -> io::Result<(Vec<u64>, Attached)> {
        let site = |function: &extern "C" fn()| {
            Ok((offset_of(*function as usize as u64)?, Site::default()))
        };
        let sites = CALIBRATION_FUNCTIONS.iter().map(site).collect::<io::Result<Vec<_>>>()?;
        let bare_ns = CALIBRATION_FUNCTIONS.map(median_call_ns);
        let attached = self.attach(std::process::id(), file, &sites)?;
        Ok((
            CALIBRATION_FUNCTIONS
                .into_iter()
                .zip(bare_ns)
                .map(|(it, bare_ns)| median_call_ns(it).saturating_sub(bare_ns))
                .collect(),
            attached,
        ))
    }
}

/// The process runs while its probes go in one by one. So ends come first: no call is seen to start that
/// could not be seen to end, and no block is seen whose release could not be.
fn attach_order(site: Site) -> u8 {
    let ends = site.has_any(Site::ENDS_ALLOCATION.and(Site::ENDS_CALL).and(Site::FOLLOWS_CALL));
    match site.role() {
        role::NONE if site.timer().is_none() => 0,
        role::NONE if ends => 1,
        role::FREE | role::MUNMAP => 2,
        role::REALLOC | role::MREMAP => 3,
        // An allocator's own mappings are told by its being entered first.
        role::MMAP => 5,
        _ => 4,
    }
}

/// Each is mostly waiting, so many are begun at once.
fn remove_in_parallel(attached: Attached) {
    let threads = attached.len().min(MAX_REMOVING_THREADS);
    let rest = Mutex::new(attached.into_iter());
    let remove = || std::iter::from_fn(|| rest.lock().ok()?.next()).for_each(drop);
    std::thread::scope(|scope| {
        (1..threads).for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, remove)));
        remove();
    });
}

fn median_call_ns(function: extern "C" fn()) -> u64 {
    const CALLS_IN_ROUND: u64 = 8;
    let mut rounds = [0; 41].map(|_| {
        let started_ns = now_ns();
        (0..CALLS_IN_ROUND).for_each(|_| std::hint::black_box(function)());
        (now_ns() - started_ns) / CALLS_IN_ROUND
    });
    rounds.sort_unstable();
    rounds[rounds.len() / 2]
}

/// Functions that open with an instruction of each [`hotwait_binary::elf::code::Class`], in order.
macro_rules! calibration_functions {
    ($($code:literal),*) => {
        [$({
            // SAFETY: it returns, and changes no register that its caller needs.
            #[unsafe(naked)]
            extern "C" fn function() {
                std::arch::naked_asm!($code, "ret")
            }
            function
        }),*]
    };
}

#[cfg(target_arch = "x86_64")]
const CALIBRATION_FUNCTIONS: [extern "C" fn(); 6] = calibration_functions![
    "jmp 2f; 2:",
    "",
    "push rbp; pop rbp",
    "mov rax, rdi",
    "nop dword ptr [rax]",
    "xor eax, eax"
];
#[cfg(not(target_arch = "x86_64"))]
const CALIBRATION_FUNCTIONS: [extern "C" fn(); 6] = calibration_functions![
    "b 2f; 2:",
    "",
    "stp x29, x30, [sp, -16]!; add sp, sp, 16",
    "mov x0, x1",
    "nop",
    "add x0, x0, 1"
];
