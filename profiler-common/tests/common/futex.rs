use hotwait_common::futex::FutexCall;

fn awaited(operation: u32, expected: u32, words: [u32; 4]) -> Option<(u32, bool)> {
    let call = FutexCall { operation, expected };
    let found = call.may_name_thread().then(|| call.awaited(words));
    found.filter(|it| it.tid != 0).map(|it| (it.tid, it.is_shared != 0))
}

#[test]
fn glibcs_mutexes_and_joins_name_their_thread() {
    const LOCKED: u32 = 1 << 31 | 77;
    assert_eq!(awaited(128, 2, [2, 0, 77, 1]), Some((77, false)));
    assert_eq!(awaited(128 | 256 | 9, 2, [2, 0, 77, 1]), Some((77, false)));
    assert_eq!(awaited(0, LOCKED, [LOCKED, 1, 77, 1]), Some((77, true)));
    assert_eq!(awaited(128 | 6, 0, [LOCKED, 0, 0, 0]), Some((77, false)));
    assert_eq!(awaited(256 | 9, 77, [77, 0, 0, 0]), Some((77, false)));
}

#[test]
fn what_only_lies_beside_a_futex_is_no_owner() {
    // Rust's mutex, a condition, a lock inside malloc, and a mutex that has been released.
    assert_eq!(awaited(128 | 9, 2, [2, 0, 77, 1]), None);
    assert_eq!(awaited(128 | 256 | 9, 0, [0, 0, 77, 1]), None);
    assert_eq!(awaited(128, 2, [2, 0, 1, 0]), None);
    assert_eq!(awaited(128, 2, [0, 0, 77, 1]), None);
}
