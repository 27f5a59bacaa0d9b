//! A model of the scheduler, which knows the truth, drives accounts through the kernel's events.

use hotwait_common::account::{Account, EndedWait, State, Window};
use proptest::prelude::*;

/// One way to leave a CPU and come back.
#[derive(Clone, Copy, Debug)]
enum Absence {
    Sleeps,
    /// Also a migration: the account has no notion of a CPU, and must need none.
    IsPreempted,
    /// It had set out to sleep, and is woken while it waits in a run queue.
    IsPreemptedThenWoken,
    /// The wake-up is announced before the switch, which still says that the thread blocks.
    IsWokenBeforeLeaving,
    /// It had set out to sleep, and is woken with no switch at all.
    IsWokenInPlace,
    /// A pending signal keeps it in the run queue, and no wake-up is announced.
    IsSignalled,
    /// It exits, and a new thread gets its tid and a new account.
    IsReplaced,
}

fn absences() -> impl Strategy<Value = Vec<(Absence, [u64; 3])>> {
    use Absence::*;
    let all = &[
        Sleeps,
        Sleeps,
        IsPreempted,
        IsPreemptedThenWoken,
        IsWokenBeforeLeaving,
        IsWokenInPlace,
        IsSignalled,
        IsReplaced,
    ];
    prop::collection::vec((prop::sample::select(&all[..]), [0u64..300, 0..300, 0..300]), 0..40)
}

#[derive(Default)]
struct Life {
    account: Account,
    /// By state, inside the window.
    truth: [u64; 3],
    parts: Vec<EndedWait>,
}

struct Model {
    now_ns: u64,
    window: Window,
    life: Life,
    ended: Vec<Life>,
}

impl Model {
    fn spend(&mut self, state: State, ns: u64) {
        let inside = (self.now_ns..self.now_ns + ns).filter(|time| self.window.holds(*time));
        self.life.truth[state as usize] += inside.count() as u64;
        self.now_ns += ns;
    }

    fn wake(&mut self) {
        self.life.parts.extend(self.life.account.wake(self.now_ns, &self.window));
    }

    fn leave(&mut self, blocks: bool) {
        self.life.account.switch_out(blocks, self.now_ns, &self.window);
    }

    fn resume(&mut self) {
        self.life.parts.extend(self.life.account.switch_in(self.now_ns, &self.window));
    }

    fn live(&mut self, absence: Absence, [running, blocked, runnable]: [u64; 3]) {
        self.spend(State::Running, running);
        match absence {
            Absence::IsWokenInPlace => return self.wake(),
            Absence::Sleeps => {
                self.leave(true);
                self.spend(State::Blocked, blocked);
                self.wake();
            }
            Absence::IsPreempted => self.leave(false),
            Absence::IsPreemptedThenWoken => {
                self.leave(false);
                self.spend(State::Runnable, blocked);
                self.wake();
            }
            Absence::IsWokenBeforeLeaving => {
                self.wake();
                self.leave(true);
            }
            Absence::IsSignalled => self.leave(true),
            Absence::IsReplaced => {
                self.leave(true);
                self.ended.push(std::mem::take(&mut self.life));
                self.now_ns += blocked;
                self.life.account.times.since_ns = self.now_ns;
                self.life.account.times.sequence = State::Runnable as u64;
            }
        }
        self.spend(State::Runnable, runnable);
        self.resume();
    }
}

fn lives(absences: &[(Absence, [u64; 3])], window: Window) -> Vec<Life> {
    let mut model = Model { now_ns: 0, window, life: Life::default(), ended: Vec::new() };
    absences.iter().for_each(|(absence, lengths)| model.live(*absence, *lengths));
    model.leave(true);
    model.ended.into_iter().chain([model.life]).collect()
}

fn windows() -> impl Strategy<Value = Window> {
    (0u64..3000, 0u64..20_000)
        .prop_map(|(start_ns, length)| Window { start_ns, stop_ns: start_ns + length })
}

proptest! {
    #[test]
    fn the_totals_are_exact_in_any_order_of_events(absences in absences(), window in windows()) {
        for Life { account, truth, .. } in lives(&absences, window) {
            let times = account.times;
            prop_assert_eq!([times.running_ns, times.runnable_ns, times.blocked_ns], truth);
            prop_assert!(truth.iter().sum::<u64>() <= window.stop_ns - window.start_ns);
        }
    }

    #[test]
    fn the_waits_that_end_add_up_to_the_totals(absences in absences(), window in windows()) {
        for Life { truth, parts, .. } in lives(&absences, window) {
            for state in [State::Runnable, State::Blocked] {
                let waits = parts.iter().filter(|it| it.is_blocked == (state == State::Blocked));
                prop_assert_eq!(waits.map(|it| it.range.length()).sum::<u64>(), truth[state as usize]);
            }
            prop_assert!(parts.windows(2).all(|pair| pair[0].range.end_ns <= pair[1].range.start_ns));
        }
    }
}

const ALWAYS: Window = Window { start_ns: 0, stop_ns: u64::MAX };
const MS: u64 = 1_000_000;

#[test]
fn only_the_wait_that_was_announced_as_open_ends_as_such() {
    let mut account = Account::default();
    account.switch_out(true, 10, &ALWAYS);
    account.announce(account.times.sequence);
    let ended = [account.wake(60, &ALWAYS), account.switch_in(70, &ALWAYS)];
    assert_eq!(ended.map(|it| it.unwrap().is_announced), [true, false]);
}

#[test]
fn a_sleep_whose_wake_up_was_not_seen_ends_where_the_run_queue_took_over() {
    let mut account = Account::default();
    account.switch_out(true, 10 * MS, &ALWAYS);
    account.note_queue_time(5000 * MS);
    let woken_ms = |queued_ms: u64| {
        let woken_ns = account.missed_wake(Some((5000 + queued_ms) * MS), 110 * MS);
        woken_ns.map(|ns| (ns + MS / 2) / MS)
    };
    assert_eq!([woken_ms(3), woken_ms(100)], [Some(107), None]);
    assert_eq!(account.missed_wake(None, 110 * MS), None);
}

#[test]
fn another_cpus_slightly_earlier_time_makes_nothing_negative() {
    let mut account = Account::default();
    account.switch_out(true, 100, &ALWAYS);
    account.wake(98, &ALWAYS);
    account.switch_in(110, &ALWAYS);
    let times = account.times;
    assert_eq!([times.running_ns, times.blocked_ns, times.runnable_ns], [100, 0, 10]);
}
