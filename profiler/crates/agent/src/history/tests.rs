use super::*;
use hotwait_capture::schema::{Thread, ThreadState, Totals};
use std::collections::BTreeMap;

/// Fifty new names come in each interval, and come again in the next and much later.
#[test]
fn names_that_come_and_go_keep_their_time_and_take_no_more_memory() {
    let (mut history, mut expected) = (History::default(), BTreeMap::<_, u64>::new());
    history.begin_file(Recording::default());
    let (mut written, mut last_totals) = (Vec::new(), BTreeMap::new());
    for interval in 0..60u32 {
        let start_ns = u64::from(interval) * 1000;
        let mut chunk =
            Chunk { end_ns: start_ns + 1000, is_last: interval == 59, ..Chunk::default() };
        for nth in 0..100 {
            let (thread, running_ns) = (interval * 100 + nth, u64::from(nth + 1));
            let process_name = format!("job{}", interval % 30 * 50 + nth).into_bytes();
            *expected.entry(process_name.clone()).or_default() += running_ns;
            let (pid, tid) = (thread + 1, thread + 1);
            chunk.threads.push(Thread { pid, tid, process_name, ..Thread::default() });
            chunk.totals.push(Totals {
                thread,
                from_ns: start_ns + 1,
                time_ns: start_ns + 500,
                running_ns,
                state: ThreadState::Ended.into(),
                ..Totals::default()
            });
        }
        let interval = history.add(chunk);
        let chunk = history.chunk_of(interval, 300);
        written.extend(chunk.threads);
        last_totals.extend(chunk.totals.iter().map(|it| (it.thread, it.running_ns)));
        assert!(
            history.definitions.threads.all.len() < 1000,
            "{}",
            history.definitions.threads.all.len()
        );
    }
    let mut found = BTreeMap::<_, u64>::new();
    for (thread, running_ns) in last_totals {
        *found.entry(written[thread as usize].process_name.clone()).or_default() += running_ns;
    }
    assert!(found == expected);
}
