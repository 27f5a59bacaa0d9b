//! Keeps other tests off the CPUs of one that measures time, however the tests are run.

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use std::sync::{Condvar, Mutex};

const THIS_THREAD: Pid = Pid::from_raw(0);

static CLAIMS: Mutex<Vec<Claim>> = Mutex::new(Vec::new());
static RELEASED: Condvar = Condvar::new();

#[derive(Clone, Copy, PartialEq)]
enum Claim {
    /// Any CPU, beside others that share.
    Shared,
    Cpu(usize),
    Machine,
}

impl Claim {
    fn excludes(self, other: Self) -> bool {
        match (self, other) {
            (Self::Shared, Self::Shared) => false,
            (Self::Cpu(own), Self::Cpu(others)) => own == others,
            _ => true,
        }
    }

    /// Any of these will do. A test's thread has the test's name, whose end its attribute sets.
    fn for_this_test() -> Vec<Self> {
        match std::thread::current().name().and_then(|it| it.rsplit("::").next()) {
            Some("parallel") => vec![Self::Shared],
            Some("pinned") => {
                let allowed = sched_getaffinity(THIS_THREAD).unwrap();
                (0..CpuSet::count())
                    .filter(|it| allowed.is_set(*it).unwrap())
                    .map(Self::Cpu)
                    .collect()
            }
            _ => vec![Self::Machine],
        }
    }
}

pub struct Guard(Claim);

impl Guard {
    /// Waits for the test's turn. All that a pinned test starts inherits its CPU.
    pub fn for_this_test() -> Self {
        let (choices, mut claims) = (Claim::for_this_test(), CLAIMS.lock().unwrap());
        let claim = loop {
            match choices.iter().find(|it| !claims.iter().any(|held| it.excludes(*held))) {
                Some(free) => break *free,
                None => claims = RELEASED.wait(claims).unwrap(),
            }
        };
        claims.push(claim);
        if let Claim::Cpu(cpu) = claim {
            let mut only = CpuSet::new();
            only.set(cpu).unwrap();
            sched_setaffinity(THIS_THREAD, &only).unwrap();
        }
        Self(claim)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let mut claims = CLAIMS.lock().unwrap();
        let own = claims.iter().position(|it| *it == self.0).unwrap();
        claims.swap_remove(own);
        RELEASED.notify_all();
    }
}
