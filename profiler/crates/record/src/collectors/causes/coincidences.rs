//! An event that comes while a loop is awake wakes nobody, so a turn may answer a client for another reason
//! than the one that began it. The probes see that only if the turn has woken someone else before.
//!
//! Here it shows in the thread that began the turn: it has had other dealings with the loop throughout the
//! wait. So has a server that calls out through its own proxy, or the producer for a queue in Redis; but
//! then that is usual for such waits.

use super::round::Awaiting;
use super::timeline::{Span, Timelines};
use hotwait_common::handover::Turn;
use rustc_hash::{FxHashMap, FxHashSet};
use std::rc::Rc;

/// So many of a thread's last waits are searched for dealings.
const WAITS_SEARCHED: usize = 64;
/// One of them may be the request itself.
const FEWEST_DEALINGS: usize = 2;
/// What is so for at most one in this many of a site's waits is not usual.
const RARE: usize = 3;

/// Of the waits of one site that event loops have ended.
#[derive(Default)]
struct Tally {
    all: usize,
    doubtful: usize,
    /// The threads that have begun the turns of the others.
    answerers: FxHashSet<u32>,
}

/// By site: this round's, and the last one's.
#[derive(Default)]
pub struct Coincidences([FxHashMap<u32, Tally>; 2]);

impl Coincidences {
    /// Marks their turns as busy.
    pub fn find(&mut self, waits: &mut [Awaiting], timelines: &mut Timelines) {
        self.0.swap(0, 1);
        self.0[0].clear();
        let mut doubtful = Vec::new();
        for wait in waits {
            let Some(turn) = clear_turn(&wait.span) else { continue };
            let tally = self.0[0].entry(wait.span.site).or_default();
            tally.all += 1;
            if has_other_dealings(timelines, &wait.span, &turn) {
                tally.doubtful += 1;
                doubtful.push((wait, turn));
            } else {
                tally.answerers.insert(turn.wakeup.tid);
            }
        }
        for (Awaiting { tid, span, .. }, turn) in doubtful {
            if self.is_unusual(span.site, turn.wakeup.tid) {
                span.turns = Some(Rc::new([Turn { is_busy: 1, ..turn }]));
                timelines.of(*tid).replace_span(span);
            }
        }
    }

    fn is_unusual(&self, site: u32, tid: u32) -> bool {
        let mut tallies = self.0.iter().filter_map(|it| it.get(&site));
        let (all, doubtful) =
            tallies.clone().fold((0, 0), |sum, it| (sum.0 + it.all, sum.1 + it.doubtful));
        doubtful * RARE <= all && !tallies.any(|it| it.answerers.contains(&tid))
    }
}

fn clear_turn(span: &Span) -> Option<Turn> {
    span.turns.as_ref()?.first().copied().filter(|it| it.is_busy == 0 && it.wakeup.tid != 0)
}

fn has_other_dealings(timelines: &Timelines, span: &Span, turn: &Turn) -> bool {
    let Some(beginner) = timelines.threads.get(&turn.wakeup.tid) else { return false };
    let meanwhile =
        beginner.spans_before(turn.began_ns).take_while(|it| it.times.end > span.times.start);
    let mut dealings = meanwhile.take(WAITS_SEARCHED).filter(|it| it.wakeup.tid == span.wakeup.tid);
    dealings.nth(FEWEST_DEALINGS - 1).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;
    use hotwait_common::handover::{Wakeup, wakeup_kind};

    const LOOP: u32 = 1;
    const CLIENT: u32 = 2;
    const SERVER: u32 = 3;
    const OTHER: u32 = 4;

    /// Each of the client's waits is answered in a turn that a thread began, which the loop has woken so
    /// many times meanwhile. Gives the waits whose turns are then busy.
    fn busy_among(turns: &[(u32, u64)]) -> Vec<usize> {
        let by = |tid| Wakeup { kind: wakeup_kind::TASK, tid };
        let (mut timelines, mut waits) = (Timelines::default(), Vec::new());
        for (start, (tid, dealings)) in (0..).step_by(100).zip(turns) {
            for at in (start + 10..).step_by(10).take(*dealings as usize) {
                let span = Span { times: at..at + 5, wakeup: by(LOOP), ..Span::default() };
                timelines.of(*tid).add_span(span);
            }
            let turn = Turn { began_ns: start + 90, wakeup: by(*tid), ..Turn::default() };
            let (times, turns) = (start..start + 95, Some(Rc::from([turn])));
            let span = Span { times: times.clone(), wakeup: by(LOOP), turns, ..Span::default() };
            timelines.of(CLIENT).add_span(span.clone());
            waits.push(Awaiting { tid: CLIENT, span, times, weight_ns: 95 });
        }
        Coincidences::default().find(&mut waits, &mut timelines);
        let is_busy = |span: &Span| clear_turn(span).is_none();
        for wait in &waits {
            let kept = timelines.of(CLIENT).span_at(wait.times.end).unwrap();
            assert_eq!(is_busy(kept), is_busy(&wait.span));
        }
        (0..waits.len()).filter(|at| is_busy(&waits[*at].span)).collect()
    }

    #[test]
    fn a_turn_that_another_client_happened_to_begin_is_not_followed() {
        assert_eq!(busy_among(&[(SERVER, 1), (SERVER, 0), (OTHER, 6), (SERVER, 1)]), [2]);
    }

    #[test]
    fn a_producer_is_followed_and_so_is_a_server_that_calls_out_now_and_then() {
        assert_eq!(busy_among(&[(OTHER, 6), (OTHER, 4), (OTHER, 5)]), [0; 0]);
        assert_eq!(busy_among(&[(SERVER, 1), (SERVER, 1), (SERVER, 6), (SERVER, 1)]), [0; 0]);
    }
}
