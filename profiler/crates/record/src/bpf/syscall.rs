//! The `bpf` system call, for the commands and options that aya lacks.

use aya_obj::generated::{
    bpf_attach_type, bpf_attr, bpf_cmd, bpf_insn, bpf_prog_info, bpf_prog_type,
};
use std::ffi::{CStr, c_char, c_long};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

pub fn empty_attributes() -> bpf_attr {
    // SAFETY: it is a union of plain data.
    unsafe { std::mem::zeroed() }
}

/// # Safety
/// The addresses in `attributes` must be valid for all that the command reads and writes.
pub unsafe fn bpf(command: bpf_cmd, attributes: &mut bpf_attr) -> io::Result<c_long> {
    let (attributes, bytes) = (&raw mut *attributes, size_of::<bpf_attr>());
    // SAFETY: the caller vouches for it.
    match unsafe { libc::syscall(libc::SYS_bpf, command as c_long, attributes, bytes) } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result),
    }
}

/// # Safety
/// As for [`bpf`], and the command must return a new descriptor.
unsafe fn create(command: bpf_cmd, mut attributes: bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for it.
    unsafe { bpf(command, &mut attributes).map(|result| OwnedFd::from_raw_fd(result as i32)) }
}

pub fn load_btf(btf: &[u8]) -> io::Result<OwnedFd> {
    let mut attributes = empty_attributes();
    attributes.__bindgen_anon_7.btf = btf.as_ptr() as u64;
    attributes.__bindgen_anon_7.btf_size = btf.len() as u32;
    // SAFETY: the call reads `btf`, whose length it is given.
    unsafe { create(bpf_cmd::BPF_BTF_LOAD, attributes) }
}

/// What the verifier must know of a program that has several functions.
pub struct FunctionInfo<'a> {
    pub btf: BorrowedFd<'a>,
    pub records: &'a [u8],
    pub record_bytes: usize,
}

/// Loads a program that `uprobe_multi` links can run.
pub fn load_uprobe_multi(
    name: &str,
    instructions: &[bpf_insn],
    license: &CStr,
    functions: Option<FunctionInfo>,
) -> io::Result<OwnedFd> {
    let mut attributes = empty_attributes();
    // SAFETY: zeros are a value of each member.
    let load = unsafe { &mut attributes.__bindgen_anon_3 };
    load.prog_type = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
    load.expected_attach_type = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;
    (load.insns, load.insn_cnt) = (instructions.as_ptr() as u64, instructions.len() as u32);
    load.license = license.as_ptr() as u64;
    let [room @ .., _nul] = &mut load.prog_name;
    room.iter_mut().zip(name.bytes()).for_each(|(slot, byte)| *slot = byte as c_char);
    if let Some(FunctionInfo { btf, records, record_bytes }) = functions {
        load.prog_btf_fd = btf.as_raw_fd() as u32;
        load.func_info = records.as_ptr() as u64;
        load.func_info_rec_size = record_bytes as u32;
        load.func_info_cnt = records.len().checked_div(record_bytes).unwrap_or(0) as u32;
    }
    // SAFETY: the call reads the arguments, whose lengths it is given.
    unsafe { create(bpf_cmd::BPF_PROG_LOAD, attributes) }
}

fn link_attributes(program: BorrowedFd, attach_type: bpf_attach_type) -> bpf_attr {
    let mut attributes = empty_attributes();
    attributes.link_create.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
    attributes.link_create.attach_type = attach_type as u32;
    attributes
}

/// Has the event run a program, which can ask for the cookie, for as long as the result is kept.
pub fn link_perf_event(program: BorrowedFd, event: BorrowedFd, cookie: u64) -> io::Result<OwnedFd> {
    let mut attributes = link_attributes(program, bpf_attach_type::BPF_PERF_EVENT);
    attributes.link_create.__bindgen_anon_2.target_fd = event.as_raw_fd() as u32;
    attributes.link_create.__bindgen_anon_3.perf_event.bpf_cookie = cookie;
    // SAFETY: there are no addresses in it.
    unsafe { create(bpf_cmd::BPF_LINK_CREATE, attributes) }
}

/// Sets uprobes in one process, each given as an offset in the file and a cookie.
pub fn link_uprobe_multi(
    program: BorrowedFd,
    path: &CStr,
    pid: u32,
    uprobes: impl IntoIterator<Item = (u64, u64)>,
) -> io::Result<OwnedFd> {
    let (offsets, cookies): (Vec<u64>, Vec<u64>) = uprobes.into_iter().unzip();
    let mut attributes = link_attributes(program, bpf_attach_type::BPF_TRACE_UPROBE_MULTI);
    // SAFETY: zeros are a value of each member.
    let link = unsafe { &mut attributes.link_create.__bindgen_anon_3.uprobe_multi };
    (link.path, link.pid) = (path.as_ptr() as u64, pid);
    (link.offsets, link.cookies) = (offsets.as_ptr() as u64, cookies.as_ptr() as u64);
    link.cnt = offsets.len() as u32;
    // SAFETY: the call reads the path, and two arrays whose length it is given.
    unsafe { create(bpf_cmd::BPF_LINK_CREATE, attributes) }
}

/// Runs a raw tracepoint's program once, on this thread. aya's own way borrows the loader.
pub fn run(program: BorrowedFd, arguments: &[u64]) -> io::Result<()> {
    let mut attributes = empty_attributes();
    attributes.test.prog_fd = program.as_raw_fd() as u32;
    attributes.test.ctx_in = arguments.as_ptr() as u64;
    attributes.test.ctx_size_in = size_of_val(arguments) as u32;
    // SAFETY: the call reads `arguments`, whose size it is given.
    unsafe { bpf(bpf_cmd::BPF_PROG_TEST_RUN, &mut attributes).map(drop) }
}

/// aya's own leaves out the recursion misses.
pub fn program_info(program: BorrowedFd) -> io::Result<bpf_prog_info> {
    // SAFETY: it is plain data.
    let mut info: bpf_prog_info = unsafe { std::mem::zeroed() };
    let mut attributes = empty_attributes();
    attributes.info.bpf_fd = program.as_raw_fd() as u32;
    attributes.info.info = &raw mut info as u64;
    attributes.info.info_len = size_of::<bpf_prog_info>() as u32;
    // SAFETY: the call writes `info`, whose size it is given. That asks for no arrays.
    unsafe { bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, &mut attributes) }?;
    Ok(info)
}
