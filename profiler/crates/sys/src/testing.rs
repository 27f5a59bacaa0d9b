//! What this crate's tests share.

use rustix::io::Errno;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, SeccompRule};

/// Runs `work` on a thread where a system call fails, if it matches any of the rules or there are none.
pub fn with_failing_call<T: Send>(
    call: libc::c_long,
    rules: Vec<SeccompRule>,
    error: Errno,
    work: impl FnOnce() -> T + Send,
) -> T {
    let fail = SeccompAction::Errno(error.raw_os_error() as u32);
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let filter =
        SeccompFilter::new([(call, rules)].into(), SeccompAction::Allow, fail, architecture);
    let program = BpfProgram::try_from(filter.unwrap()).unwrap();
    std::thread::scope(|scope| {
        let filtered = scope.spawn(|| {
            seccompiler::apply_filter(&program).unwrap();
            work()
        });
        filtered.join().unwrap()
    })
}
