//! Keeps other tests away from one that measures time, however the tests are run.

use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

static MACHINE: RwLock<()> = RwLock::new(());

#[expect(dead_code, reason = "the guards are only held")]
pub enum Guard {
    Shared(RwLockReadGuard<'static, ()>),
    Exclusive(RwLockWriteGuard<'static, ()>),
}

impl Guard {
    /// A test's thread has the test's name, whose end `#[parallel_test]` sets.
    pub fn for_this_test() -> Self {
        if std::thread::current().name().is_some_and(|it| it.ends_with("::parallel")) {
            Self::Shared(MACHINE.read().unwrap_or_else(PoisonError::into_inner))
        } else {
            Self::Exclusive(MACHINE.write().unwrap_or_else(PoisonError::into_inner))
        }
    }
}
