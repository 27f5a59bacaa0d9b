//! Tapes that are built in code, for what a real recording meets only by chance. Times are in
//! milliseconds from the window's start, and each stack is one kernel function.

use super::player::{Action, Entry, PID, Step, Tape, options, play};
use crate::options::{EventConfig, Options};
use crate::summary::{EventCounts, Summary};
use bytemuck::{Pod, Zeroable, bytes_of};
use hotwait_capture::schema::{Loss, ThreadState};
use hotwait_capture::{Capture, StackId};
use hotwait_common::account::{State, StateTimes, TimeRange, WaitPhase};
use hotwait_common::counter::Counter;
use hotwait_common::event::{Block, BlockKey, EventMessage, Overflow, role, source};
use hotwait_common::frame::{Incomplete, StackKey};
use hotwait_common::message::{
    SampleMessage, Snapshot, StackHeader, ThinnedWait, ThreadInfo, WaitMessage, open, snapshot, tag,
};
use std::ops::Range;
use std::path::Path;

const MS: u64 = 1_000_000;
const READ: u64 = 0xffff_ffff_8100_0000;
const POLL: u64 = 0xffff_ffff_8100_1000;
/// Its frames are never sent.
const UNSENT: u64 = 0xffff_ffff_8100_2000;

const SITE: u32 = 7;

/// By the probes' clock.
fn at(ms: u64) -> u64 {
    (1000 + ms) * MS
}

fn key(function: u64) -> StackKey {
    StackKey::of_hash(function)
}

fn thread(born_ms: u64) -> ThreadInfo {
    ThreadInfo { pid: PID, tid: PID, began_ns: at(born_ms), ..Zeroable::zeroed() }
}

fn message(content: impl Pod) -> Entry {
    Entry::Message(bytes_of(&content).to_vec())
}

fn stack(function: u64) -> Entry {
    let (tag, id) = (tag::STACK, key(function));
    let header = StackHeader { tag, id, frames: 1, interrupted: 1, pid: PID, ..Zeroable::zeroed() };
    Entry::Message([bytes_of(&header), bytes_of(&function)].concat())
}

fn sample(function: u64, ms: u64) -> Entry {
    let (thread, stack, time_ns) = (thread(0), key(function), at(ms));
    message(SampleMessage { tag: tag::SAMPLE, unused: 0, thread, stack, time_ns })
}

fn range(ms: Range<u64>) -> TimeRange {
    TimeRange { start_ns: at(ms.start), end_ns: at(ms.end) }
}

fn thinned(tid: u32, ms: Range<u64>) -> Entry {
    let (range, tag) = (range(ms), tag::THINNED);
    message(ThinnedWait {
        tag,
        tid,
        site: SITE,
        range,
        weight_ns: range.length(),
        ..Zeroable::zeroed()
    })
}

/// One that its site gave a stack, when it took those that covered an instant in 16 ms.
fn kept(function: u64, ms: Range<u64>) -> Entry {
    let blocked = WaitPhase { site: SITE, stride_ns: 16 * MS, ..WaitPhase::exact(range(ms)) };
    let (tag, thread, stack) = (tag::WAIT, thread(0), key(function));
    message(WaitMessage { tag, thread, stack, blocked, syscall: -1, ..Zeroable::zeroed() })
}

fn wait(thread: ThreadInfo, function: u64, ms: Range<u64>, open: u32) -> Entry {
    let blocked = WaitPhase::exact(range(ms));
    let stack = key(function);
    message(WaitMessage {
        tag: tag::WAIT,
        open,
        thread,
        stack,
        blocked,
        syscall: -1,
        ..Zeroable::zeroed()
    })
}

/// Of a thread that ran from its start, and has been blocked for this time.
fn blocked(thread: ThreadInfo, ms: Range<u64>, flags: u32) -> Snapshot {
    let times = StateTimes {
        sequence: 4 + State::Blocked as u64,
        since_ns: at(ms.start),
        running_ns: at(ms.start) - thread.began_ns,
        ..Zeroable::zeroed()
    };
    let (tag, flags) = (tag::SNAPSHOT, flags | snapshot::FORKED);
    Snapshot { tag, flags, thread, time_ns: at(ms.end), times, ..Zeroable::zeroed() }
}

fn event(source: u32, stack: StackKey, ms: u64, detail: impl Pod) -> Entry {
    let (thread, time_ns, detail) = (thread(0), at(ms), bytemuck::cast(detail));
    message(EventMessage { tag: tag::EVENT, source, thread, stack, time_ns, detail })
}

fn counters(index: u32, value: u64) -> Entry {
    let mut values = Box::new([0; Counter::COUNT]);
    values[index as usize] = value;
    Entry::ProbeCounters(values)
}

fn replay<const N: usize>(
    events: EventConfig,
    steps: [(Action, u64, Vec<Entry>); N],
) -> (Capture, Summary) {
    let steps = [(Action::Start, 0, vec![stack(READ), stack(POLL)])].into_iter().chain(steps);
    let tape = Tape {
        kallsyms: format!("{READ:x} T read\n{POLL:x} T poll\n{UNSENT:x} T late\n"),
        steps: steps.map(|(action, ms, inputs)| Step { action, time_ns: at(ms), inputs }).collect(),
    };
    play(&Options { events, ..options(PID, Path::new("/no/such/program")) }, tape)
}

fn name(capture: &Capture, stack: u32) -> &str {
    &capture.locations[capture.stack(StackId(stack)).next().unwrap().index()].name
}

/// Each one's time and function.
fn samples(capture: &Capture) -> Vec<(u64, &str)> {
    let rows = capture.samples.iter().flat_map(|it| it.times().zip(&it.stacks));
    rows.map(|(time, stack)| (time.start / MS, name(capture, *stack))).collect()
}

/// Each one's tid, function, time and weight.
fn sums(capture: &Capture) -> Vec<(u32, &str, Range<u64>, u64)> {
    let rows = capture.waits.iter().filter(|it| it.borrowed_ns != 0).map(|it| {
        let (tid, times) = (capture.thread(it.thread_id()).tid, it.times());
        (tid, name(capture, it.stack), times.start / MS..times.end / MS, it.weight_ns() / MS)
    });
    rows.collect()
}

/// Each one's thread, function and time.
fn waits(capture: &Capture) -> Vec<(u32, &str, Range<u64>)> {
    let rows = capture.waits.iter().map(|it| {
        (it.thread, name(capture, it.stack), it.start_ns / MS..(it.start_ns + it.length_ns) / MS)
    });
    rows.collect()
}

fn losses(losses: &[Loss]) -> Vec<(&str, u64)> {
    losses.iter().map(|it| (&*it.cause, it.amount)).collect()
}

#[test]
fn what_never_gets_its_stack_is_counted_as_lost() {
    let inputs = vec![
        wait(thread(0), UNSENT, 10..40, open::NEITHER),
        wait(thread(0), POLL, 50..70, open::NEITHER),
        sample(READ, 80),
        sample(UNSENT, 90),
        thinned(PID, 100..105),
        counters(Counter::SamplesLostToRing as u32, 2),
    ];
    let steps = [(Action::Tick, 250, inputs), (Action::Stop, 300, vec![])];
    let (capture, summary) = replay(EventConfig::default(), steps);
    assert_eq!(samples(&capture), [(80, "read")]);
    assert_eq!((waits(&capture), summary.wait_ns), (vec![(0, "poll", 50..70)], 20 * MS));
    let health = capture.health();
    assert_eq!(losses(&health.lost_samples), [("ring full", 2), ("stack never arrived", 1)]);
    assert_eq!(losses(&health.lost_wait_ns), [("stack never arrived", 35 * MS)]);
    assert!(summary.warnings[1].starts_with("lost 1 CPU sample"), "{:?}", summary.warnings);
}

#[test]
fn samples_whose_stack_comes_late_keep_their_own_time() {
    let steps = [
        (Action::Tick, 250, vec![sample(UNSENT, 100)]),
        (Action::Tick, 500, vec![sample(READ, 300), stack(UNSENT)]),
        (Action::Stop, 600, vec![sample(READ, 550)]),
    ];
    let (capture, summary) = replay(EventConfig::default(), steps);
    assert_eq!(samples(&capture), [(100, "late"), (300, "read"), (550, "read")]);
    assert_eq!((summary.health.unwound_in_kernel, summary.warnings), (3, vec![]));
}

/// A wait of 4 ms got its stack one time in four, and so stands for 12 ms that did not; one of 12 ms, for 4.
#[test]
fn thinned_waits_are_split_by_what_each_stack_stands_for() {
    let mut inputs = vec![thinned(PID, 0..8), kept(READ, 10..14), kept(POLL, 20..32)];
    inputs.extend((1..5).map(|nth| thinned(PID, 40 * nth..40 * nth + 8)));
    inputs.push(Entry::Threads(vec![blocked(thread(0), 200..200, 0)]));
    let (capture, summary) = replay(EventConfig::default(), [(Action::Stop, 200, inputs)]);
    assert_eq!(sums(&capture), [(PID, "read", 0..168, 30), (PID, "poll", 0..168, 10)]);
    assert_eq!((summary.wait_ns, summary.warnings), (56 * MS, vec![]));
}

#[test]
fn a_sum_keeps_its_thread_spans_no_pause_and_waits_for_a_stack() {
    let other = ThreadInfo { tid: PID + 1, ..thread(0) };
    let sweep = |ms| Entry::Threads([thread(0), other].map(|it| blocked(it, ms..ms, 0)).into());
    let early = [10..20, 30..40, 700..710].map(|ms| thinned(other.tid, ms));
    let steps = [
        (Action::Chunk, 1000, early.into_iter().chain([sweep(1000)]).collect()),
        (Action::Stop, 1500, vec![kept(POLL, 1100..1110), sweep(1500)]),
    ];
    let (capture, _) = replay(EventConfig::default(), steps);
    assert_eq!(sums(&capture), [(PID + 1, "poll", 10..40, 20), (PID + 1, "poll", 700..710, 10)]);
    let borrowed = capture.waits.iter().map(|it| it.borrowed_ns / MS);
    assert_eq!(Vec::from_iter(borrowed), [0, 20, 50]);
}

#[test]
fn a_sweep_leaves_no_gap_in_steady_waiting_and_hides_no_pause() {
    let second = |from_ms: u64, to_ms: u64| {
        let waits = (from_ms..to_ms).step_by(80).map(|ms| thinned(PID, ms..ms + 10));
        waits.chain([Entry::Threads(vec![blocked(thread(0), to_ms..to_ms, 0)])])
    };
    let steps = [
        (Action::Chunk, 1000, [kept(POLL, 0..10)].into_iter().chain(second(20, 1000)).collect()),
        (Action::Chunk, 2000, second(1060, 2000).collect()),
        (Action::Stop, 3000, second(2300, 3000).collect()),
    ];
    let (capture, _) = replay(EventConfig::default(), steps);
    let times = Vec::from_iter(sums(&capture).into_iter().map(|it| it.2));
    assert_eq!(times, [20..990, 990..1950, 2300..2950]);
}

#[test]
fn a_wait_that_is_open_at_the_end_lasts_until_then() {
    let sweep = |ms| Entry::Threads(vec![blocked(thread(0), 100..ms, 0)]);
    let steps = [
        (Action::Chunk, 1000, vec![wait(thread(0), POLL, 100..1000, open::BLOCKED), sweep(1000)]),
        (Action::Chunk, 2000, vec![sweep(2000)]),
        (Action::Stop, 2500, vec![sweep(2501)]),
    ];
    let (capture, summary) = replay(EventConfig::default(), steps);
    assert_eq!(waits(&capture), [(0, "poll", 100..2500)]);
    assert!(capture.waits[0].is_open);
    assert_eq!((summary.wait_ns, summary.running_ns), (2400 * MS, 100 * MS));
    assert_eq!(summary.survivors, [PID]);
}

#[test]
fn a_wait_that_a_sweep_and_its_own_thread_both_report_counts_once() {
    let steps = [
        (Action::Chunk, 1000, vec![wait(thread(0), POLL, 100..1000, open::BLOCKED)]),
        (Action::Tick, 1250, vec![wait(thread(0), POLL, 100..1200, open::NEITHER)]),
        (Action::Stop, 1300, vec![wait(thread(0), POLL, 100..1199, open::BLOCKED)]),
    ];
    let (capture, summary) = replay(EventConfig::default(), steps);
    assert_eq!((waits(&capture), summary.wait_ns), (vec![(0, "poll", 100..1200)], 1100 * MS));
}

#[test]
fn a_wait_whose_end_is_lost_ends_where_a_sweep_last_saw_it() {
    let sweep = |ms| Entry::Threads(vec![blocked(thread(0), 100..ms, 0)]);
    let steps = [
        (Action::Chunk, 1000, vec![wait(thread(0), POLL, 100..1000, open::BLOCKED), sweep(1000)]),
        (Action::Chunk, 2000, vec![sweep(2000)]),
        (Action::Chunk, 3000, vec![counters(Counter::WaitNsLostToRing as u32, 2200 * MS)]),
        (Action::Stop, 4000, vec![]),
    ];
    let (capture, summary) = replay(EventConfig::default(), steps);
    assert_eq!(waits(&capture), [(0, "poll", 100..2000)]);
    assert_eq!(losses(&summary.health.lost_wait_ns), [("ring full", 300 * MS)]);
}

#[test]
fn a_pid_that_is_used_again_is_another_thread() {
    let (first, second) = (thread(0), thread(200));
    let inputs = vec![
        wait(first, READ, 20..90, open::NEITHER),
        message(blocked(first, 120..121, snapshot::LAST)),
        wait(second, POLL, 230..400, open::BLOCKED),
        Entry::Threads(vec![blocked(second, 230..400, 0)]),
    ];
    let (capture, summary) = replay(EventConfig::default(), [(Action::Stop, 400, inputs)]);
    let threads = capture.threads.iter().map(|it| (it.tid, it.serial));
    assert_eq!(Vec::from_iter(threads), [(PID, at(0)), (PID, at(200))]);
    assert_eq!(waits(&capture), [(0, "read", 20..90), (1, "poll", 230..400)]);
    let totals = capture.totals.iter().map(|it| {
        (it.thread, it.state(), [it.from_ns, it.running_ns, it.blocked_ns].map(|ns| ns / MS))
    });
    let expected =
        [(0, ThreadState::Ended, [0, 120, 0]), (1, ThreadState::Blocked, [200, 30, 170])];
    assert_eq!(Vec::from_iter(totals), expected);
    assert_eq!((summary.threads, summary.running_ns), (2, 150 * MS));
}

#[test]
fn an_allocation_without_its_stack_is_kept_and_still_freed() {
    let block = |address, role| {
        let key = BlockKey { space: 1, address };
        Block { key, bytes: 100, weight: 4096, role, ..Zeroable::zeroed() }
    };
    let inputs = vec![
        event(source::ALLOCATION, key(READ), 10, block(0x100, role::MALLOC)),
        event(source::ALLOCATION, key(UNSENT), 20, block(0x200, role::MALLOC)),
        event(source::RELEASE, StackKey::NONE, 30, block(0x200, role::FREE)),
        counters(Counter::losses(source::ALLOCATION), 7),
    ];
    let config = EventConfig { allocation_period: Some(4096), ..EventConfig::default() };
    let (capture, summary) = replay(config, [(Action::Stop, 50, inputs)]);
    let (allocations, releases) = (&capture.measured.allocations, &capture.measured.releases);
    let allocated = allocations.iter().map(|it| (name(&capture, it.stack), it.weight));
    assert_eq!(Vec::from_iter(allocated), [("read", 4096), (Incomplete::Lost.label(), 4096)]);
    let released = releases.iter().map(|it| (it.allocation, it.time_ns / MS));
    assert_eq!(Vec::from_iter(released), [(1, 30)]);
    assert_eq!(summary.events["alloc"], EventCounts { events: 2, incomplete: 1, lost: 7 });
    assert_eq!(losses(&summary.health.lost_events), [("alloc", 7)]);
}

#[test]
fn overflows_are_summed_within_a_slot_and_scaled_where_counters_took_turns() {
    use crate::bpf::counters::{Counter, Event};
    let overflow = |ms, running_ns| {
        event(0, key(READ), ms, Overflow { enabled_ns: 100, running_ns, ..Zeroable::zeroed() })
    };
    let (name, event) = ("faulting".to_owned(), Event::named("minor-faults").unwrap());
    let counters = vec![Counter { name, event, period: 1000 }];
    let inputs = vec![overflow(11, 100), overflow(19, 50), overflow(20, 100)];
    let config = EventConfig { counters, ..EventConfig::default() };
    let (capture, summary) = replay(config, [(Action::Stop, 50, inputs)]);
    let rows = capture.measured.overflows.iter().map(|it| (it.time_ns / MS, it.samples, it.count));
    assert_eq!(Vec::from_iter(rows), [(11, 2, 3000), (20, 1, 1000)]);
    assert_eq!(summary.events["faulting"].events, 3);
}
