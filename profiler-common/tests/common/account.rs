//! A model of the scheduler, which knows the truth, drives accounts through the kernel's events.

use crate::random_from;
use hotwait_common::account::{Account, Policy, State, WaitPhase, Window};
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
    parts: Vec<(State, WaitPhase)>,
}

struct Model<R> {
    now_ns: u64,
    policy: Policy,
    random: R,
    life: Life,
    ended: Vec<Life>,
}

impl<R: FnMut() -> u32> Model<R> {
    fn spend(&mut self, state: State, ns: u64) {
        let inside = (self.now_ns..self.now_ns + ns).filter(|time| self.policy.window.holds(*time));
        self.life.truth[state as usize] += inside.count() as u64;
        self.now_ns += ns;
    }

    fn wake(&mut self) {
        self.life.account.wake(self.now_ns, &self.policy, &mut self.random);
    }

    fn leave(&mut self, blocks: bool) {
        self.life.account.switch_out(blocks, self.now_ns, &self.policy.window);
    }

    fn resume(&mut self) {
        let account = &mut self.life.account;
        account.switch_in(self.now_ns, &self.policy, &mut self.random);
        let due = [(State::Blocked, account.blocked), (State::Runnable, account.runnable)];
        self.life.parts.extend(due.into_iter().filter(|(_, part)| part.weight_ns > 0));
        account.settle();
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

fn lives(absences: &[(Absence, [u64; 3])], policy: Policy) -> Vec<Life> {
    let mut model = Model {
        now_ns: 0,
        policy,
        random: random_from(7),
        life: Life::default(),
        ended: Vec::new(),
    };
    absences.iter().for_each(|(absence, lengths)| model.live(*absence, *lengths));
    model.leave(true);
    model.ended.into_iter().chain([model.life]).collect()
}

fn policies() -> impl Strategy<Value = Policy> {
    (0u64..3000, 0u64..20_000, 0u64..400, any::<bool>()).prop_map(
        |(start_ns, length, threshold_ns, discards_short)| Policy {
            window: Window { start_ns, stop_ns: start_ns + length },
            threshold_ns,
            discards_short,
        },
    )
}

proptest! {
    #[test]
    fn the_totals_are_exact_in_any_order_of_events(absences in absences(), policy in policies()) {
        for Life { account, truth, .. } in lives(&absences, policy) {
            let times = account.times;
            prop_assert_eq!([times.running_ns, times.runnable_ns, times.blocked_ns], truth);
            prop_assert!(truth.iter().sum::<u64>() <= policy.window.stop_ns - policy.window.start_ns);
        }
    }

    #[test]
    fn the_recorded_waits_add_up_to_the_totals(absences in absences(), policy in policies()) {
        for Life { account, truth, parts } in lives(&absences, policy) {
            let recorded = |wanted| parts.iter().filter(|(state, _)| *state == wanted).map(|(_, part)| part.weight_ns).sum::<u64>();
            let waiting = [State::Runnable, State::Blocked];
            if policy.discards_short {
                let total = waiting.map(recorded).iter().sum::<u64>() + account.discarded_ns;
                prop_assert_eq!(total, truth[State::Runnable as usize] + truth[State::Blocked as usize]);
            } else {
                for state in waiting {
                    prop_assert!(recorded(state).abs_diff(truth[state as usize]) <= policy.threshold_ns);
                }
            }
            prop_assert!(parts.windows(2).all(|pair| pair[0].1.range.end_ns <= pair[1].1.range.start_ns));
            for (_, part) in parts {
                prop_assert_eq!(part.is_sampled == 0, part.range.length() >= policy.threshold_ns);
            }
        }
    }
}

const ALWAYS: Policy = Policy {
    window: Window { start_ns: 0, stop_ns: u64::MAX },
    threshold_ns: 1000,
    discards_short: true,
};

#[test]
fn a_wait_that_was_announced_as_open_is_closed_exactly() {
    let mut account = Account::default();
    account.switch_out(true, 10, &ALWAYS.window);
    account.announced_sequence = account.times.sequence + 1;
    assert!(account.wake(60, &ALWAYS, || 0));
    account.switch_in(70, &ALWAYS, || 0);
    assert_eq!(
        (account.blocked.weight_ns, account.runnable.weight_ns, account.discarded_ns),
        (50, 0, 10)
    );
}

#[test]
fn another_cpus_slightly_earlier_time_makes_nothing_negative() {
    let mut account = Account::default();
    account.switch_out(true, 100, &ALWAYS.window);
    account.wake(98, &ALWAYS, || 0);
    account.switch_in(110, &ALWAYS, || 0);
    let times = account.times;
    assert_eq!([times.running_ns, times.blocked_ns, times.runnable_ns], [100, 0, 10]);
}
