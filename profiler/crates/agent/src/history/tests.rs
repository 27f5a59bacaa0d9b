use super::*;
use hotwait_capture::schema::{Thread, ThreadState, Totals, Wait};
use hotwait_capture::{ThreadId, file_of};
use proptest::prelude::*;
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

const MS: u64 = 1_000_000;

/// Takes each chunk's events, in intervals of a second, with a new file after the chunks that are last.
fn files_of(chunks: Vec<Chunk>, rows: usize) -> Vec<Capture> {
    let mut history = History::default();
    let recording =
        |start_unix_ns| Recording { start_unix_ns, has_waits: true, ..Recording::default() };
    let mut files = vec![vec![history.begin_file(recording(0))]];
    for (second, chunk) in (1..).zip(chunks) {
        let (end_ns, is_last) = (second * 1000 * MS, chunk.is_last);
        let threads = Vec::from_iter((1..=8).filter(|_| second == 1).map(|tid| Thread {
            pid: 1,
            tid,
            serial: 1,
            ..Thread::default()
        }));
        let interval = history.add(Chunk { end_ns, threads, ..chunk });
        files.last_mut().unwrap().push(history.chunk_of(interval, rows));
        files.extend(is_last.then(|| vec![history.begin_file(recording(end_ns))]));
    }
    files.iter().map(|chunks| Capture::read(&file_of(chunks)[..]).unwrap()).collect()
}

fn wait(thread: u32, start_ms: u64, length_ms: u64) -> Wait {
    Wait { thread, start_ns: start_ms * MS, length_ns: length_ms * MS, ..Wait::default() }
}

fn blocked() -> Totals {
    Totals { time_ns: 1000 * MS, state: ThreadState::Blocked.into(), ..Totals::default() }
}

fn figures(capture: &Capture) -> Vec<[u64; 4]> {
    let figures = |it: &Wait| [it.start_ns, it.span_ns, it.length_ns, it.weight_ns()];
    capture.waits.iter().map(|it| figures(it).map(|ns| (ns + MS / 2) / MS)).collect()
}

#[test]
fn like_waits_become_one_row_beside_the_one_that_stands_out() {
    let waits = (0..100).map(|nth| wait(0, nth * 6, 5)).chain([wait(0, 700, 200)]).collect();
    let files = files_of(vec![Chunk { waits, ..Chunk::default() }], 300);
    assert_eq!(figures(&files[0]), [[0, 1000, 5, 500], [700, 0, 200, 200]]);
}

#[test]
fn a_wait_across_files_has_its_part_in_each_and_is_one_in_all() {
    let with = |waits, is_last| Chunk { waits, is_last, ..Chunk::default() };
    let open = Wait { is_open: true, ..wait(0, 400, 600) };
    let chunks = vec![
        Chunk { totals: vec![blocked()], ..with(vec![open], true) },
        with(vec![], false),
        with(vec![], true),
        with(vec![wait(0, 400, 2900)], false),
    ];
    let files = files_of(chunks, 300);
    let parts = Vec::from_iter(files.iter().flat_map(figures));
    assert_eq!(parts, [[400, 0, 600, 600], [0, 0, 2000, 2000], [0, 0, 300, 300]]);
    assert_eq!(figures(&Capture::merged(files)), [[400, 0, 2900, 2900]]);
}

proptest! {
    /// Each thread runs and waits by turns. With few rows, some waits get their own only later, or never.
    #[test]
    fn wherever_files_end_they_add_up_to_the_recording(
        turns in prop::collection::vec(prop::collection::vec((0..900u64, 1..3000u64), 12), 1..8),
        cuts in prop::collection::vec(any::<bool>(), 8),
        rows in 12..100usize,
    ) {
        let mut chunks = Vec::from_iter(cuts.iter().map(|is_last| Chunk { is_last: *is_last, ..Chunk::default() }));
        chunks[7].is_last = true;
        let (mut all, mut blocked_ms) = (Vec::new(), Vec::new());
        for (thread, turns) in (0..).zip(&turns) {
            let mut now_ms = 0;
            let waits = Vec::from_iter(turns.iter().map(|(run_ms, wait_ms)| {
                now_ms += run_ms + wait_ms;
                wait(thread, now_ms - wait_ms, *wait_ms)
            }));
            for (second, chunk) in (0..).zip(&mut chunks) {
                let (from_ns, time_ns) = (second * 1000 * MS, (second + 1) * 1000 * MS);
                let begun = || waits.iter().filter(|it| it.start_ns < time_ns);
                let open = begun().find(|it| it.times().end > time_ns);
                chunk.waits.extend(begun().filter(|it| (from_ns + 1..=time_ns).contains(&it.times().end)));
                chunk.waits.extend(open.filter(|it| it.start_ns >= from_ns).map(|it| Wait { is_open: true, ..*it }));
                let blocked_ns: u64 = begun().map(|it| it.times().end.min(time_ns) - it.start_ns).sum();
                let state = if open.is_some() { ThreadState::Blocked } else { ThreadState::Running };
                let running_ns = time_ns - blocked_ns;
                chunk.totals.push(Totals { thread, time_ns, running_ns, blocked_ns, state: state.into(), ..Totals::default() });
            }
            blocked_ms.push(chunks[7].totals[thread as usize].blocked_ns / MS);
            all.extend(waits);
        }
        let files = files_of(chunks, rows * 3);
        let weight_ms = |it: &Capture| it.waits.iter().map(Wait::weight_ns).sum::<u64>() as f64 / MS as f64;
        let (in_files, whole) = (files.iter().map(weight_ms).sum::<f64>(), Capture::merged(files));
        for found in [in_files, weight_ms(&whole)] {
            prop_assert!((found - blocked_ms.iter().sum::<u64>() as f64).abs() < 5.0);
        }
        let tid = |thread: ThreadId| whole.thread(thread).tid;
        for (thread, blocked_ms) in (1..).zip(blocked_ms) {
            let last = whole.totals.iter().rfind(|it| tid(it.thread_id()) == thread).unwrap();
            prop_assert_eq!([last.from_ns, last.time_ns, last.blocked_ns], [0, 8000 * MS, blocked_ms * MS]);
        }
        for row in whole.waits.iter().filter(|it| !it.is_open && (it.span_ns == 0 || it.earlier_ns != 0)) {
            let truth = Wait { thread: tid(row.thread_id()) - 1, start_ns: row.start_ns - row.earlier_ns, length_ns: row.length_ns, ..Wait::default() };
            prop_assert!(all.contains(&truth), "{row:?}");
        }
    }
}

#[test]
fn a_clock_that_is_set_between_two_files_leaves_a_wait_whole() {
    for step_ms in [-700, 300_000] {
        let open = Wait { is_open: true, ..wait(0, 400, 600) };
        let mut files = files_of(
            vec![
                Chunk {
                    waits: vec![open],
                    totals: vec![blocked()],
                    is_last: true,
                    ..Chunk::default()
                },
                Chunk { waits: vec![wait(0, 400, 900)], ..Chunk::default() },
            ],
            300,
        );
        let next = &mut files[1].recording;
        (next.start_unix_ns, next.is_continued) = (((1000 + step_ms) * MS as i64) as u64, true);
        assert_eq!(figures(&Capture::merged(files)), [[400, 0, 900, 900]]);
    }
}
