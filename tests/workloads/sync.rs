//! One thread for each way to wait in Rust's `std::sync`. The function `on_KIND_HOW` waits for a KIND.

use std::hint::black_box;
use std::sync::{Barrier, Condvar, Mutex, RwLock};
use std::thread;
use std::time::Duration;

const HOLD: Duration = Duration::from_millis(400);

static ACCOUNTS: Mutex<u32> = Mutex::new(0);
static SETTINGS: RwLock<u32> = RwLock::new(0);
static IS_RELEASED: Mutex<bool> = Mutex::new(false);
static RELEASE: Condvar = Condvar::new();
static MEETING: Barrier = Barrier::new(2);

macro_rules! waiters {
    ($($name:ident: $wait:expr;)*) => {
        $(
            #[inline(never)]
            fn $name() {
                drop(black_box((stringify!($name), $wait)));
                // Keeps the drop from being a tail call.
                black_box(());
            }
        )*
        const WAITERS: &[fn()] = &[$($name),*];
    };
}

waiters! {
    on_mutex_plain: ACCOUNTS.lock();
    on_rwlock_read: SETTINGS.read();
    on_rwlock_write: SETTINGS.write();
    on_condvar_plain: RELEASE.wait_while(IS_RELEASED.lock().unwrap(), |is| !*is);
    on_condvar_timed: RELEASE.wait_timeout_while(IS_RELEASED.lock().unwrap(), 99 * HOLD, |is| !*is);
    on_barrier_plain: (MEETING.wait(), String::new());
    on_join_plain: thread::spawn(|| thread::sleep(HOLD)).join();
}

struct Pair<T>(T);

impl Pair<[u8; 2]> {
    /// Its name holds a semicolon.
    #[inline(never)]
    fn hold(&self) {
        thread::sleep(HOLD);
        black_box(self.0);
    }
}

fn main() {
    let held = (ACCOUNTS.lock(), SETTINGS.write());
    let threads: Vec<_> = WAITERS.iter().map(thread::spawn).collect();
    Pair([0; 2]).hold();
    drop(held);
    *IS_RELEASED.lock().unwrap() = true;
    RELEASE.notify_all();
    MEETING.wait();
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}
