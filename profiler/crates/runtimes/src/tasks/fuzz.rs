//! Any bytes as the memory of a process with tasks.

use super::Request;
use crate::managed::fuzz::Repeated;

const TASKS: usize = 4;

pub fn fuzz(bytes: &[u8]) {
    let (space, mut numbers) = (Repeated(bytes), bytes.iter().rev().cycle());
    let mut number = || numbers.next().map_or(0, |it| u16::from(*it));
    let lists = [
        crate::go::arbitrary_goroutines(&mut number),
        crate::python::arbitrary_asyncio(&mut number),
    ];
    for mut list in lists.into_iter().flatten().filter(|_| !bytes.is_empty()) {
        let listed = list.list(&space, TASKS).unwrap_or_default();
        assert!(listed.len() <= TASKS);
        let addresses = listed.into_iter().chain([8 * u64::from(number())]);
        let requests = Vec::from_iter(addresses.map(|address| Request {
            address,
            fingerprint: 0,
            is_known: false,
            is_drawn: true,
        }));
        assert_eq!(list.read(&space, &requests).len(), requests.len());
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]
        #[test]
        fn any_memory_is_read_to_an_end(
            bytes in prop::collection::vec(prop_oneof![4 => Just(0u8), 2 => 0u8..5, 1 => any::<u8>()], 0..512),
        ) {
            super::fuzz(&bytes);
        }
    }
}
