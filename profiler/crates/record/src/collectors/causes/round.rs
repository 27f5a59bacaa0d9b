//! Following the waits that have ended since the last round, at as many moments as the budget allows.

use super::chain::Follower;
use super::groups::Groups;
use super::instants::{Row, WholeInstants};
use super::quota::Quota;
use super::timeline::Span;
use hotwait_capture::schema::Causes;
use hotwait_common::frame::mix;
use hotwait_common::site::LONG_WAIT_NS;
use std::ops::Range;

/// A long wait with a stack has chains of its own, from this many moments.
const MOMENTS_OF_LONG_WAIT: [u64; 2] = [4, 1024];

/// A wait for a thread that is recorded.
pub struct Awaiting {
    pub tid: u32,
    pub span: Span,
    /// The part that is to be followed.
    pub times: Range<u64>,
    /// With a stack: the time of its site's waits that it stands for.
    pub weight_ns: u64,
}

pub fn follow_all<'a>(
    waits: &'a [Awaiting],
    follower: &mut Follower<'a>,
    instants: &WholeInstants,
    budget: u64,
) -> Option<Causes> {
    // A thinned wait tells nothing of a site with several stacks, as it may have had any of them.
    let lenders = follower.lenders;
    let waits = waits.iter().filter_map(|it| {
        let only_stack = lenders.only_stack(it.span.site);
        let stack = it.span.wait.as_ref().map(|wait| wait.stack).or(only_stack)?;
        Some((it, stack, only_stack.is_some(), instants.within(&it.times)))
    });
    let waits = Vec::from_iter(waits);
    let mut random = waits.first()?.0.times.end;
    let mut fraction = || {
        random = mix(random, 1);
        (random >> 11) as f64 / (1u64 << 53) as f64
    };
    let demands = waits.iter().map(|(it, .., row)| (it.span.site, row.count));
    let mut quota = Quota::new(demands, budget, fraction());
    let (mut groups, mut chain) = (Groups::default(), Vec::new());
    for (
        Awaiting { tid, span, times, weight_ns },
        stack,
        is_uniform,
        row @ Row { count, stride_ns, .. },
    ) in waits
    {
        let own = span.wait.as_deref();
        let is_single = own.is_some_and(|it| it.start_ns == times.start)
            && times.end - times.start >= LONG_WAIT_NS;
        let (mut moments, each) = quota.take(span.site, count);
        if is_single {
            moments = moments.clamp(MOMENTS_OF_LONG_WAIT[0], MOMENTS_OF_LONG_WAIT[1]).min(count);
        } else if !is_uniform {
            moments = moments.max(1);
        }
        let is_any_moment_whole = follower.proof_of_running_ns.is_some();
        if moments == 0 || count == 0 && !is_any_moment_whole {
            continue;
        }
        let thread = own.map(|it| it.thread);
        let thread =
            thread.or_else(|| Some(follower.capture.thread(follower.timelines.info(*tid)?).0));
        let Some(waiter) = thread.map(|thread| (thread, span.site, stack)) else { continue };
        let weight_ns = match (is_uniform, is_single) {
            (false, _) => weight_ns / moments,
            (true, true) => (times.end - times.start) / moments,
            (true, false) => (stride_ns as f64 * each) as u64,
        };
        if is_single {
            groups.begin_single(waiter, times.clone());
        }
        for nth in 0..moments {
            let part = (nth as f64 + fraction()) / moments as f64;
            let time_ns = match count {
                0 => times.end - (part * (times.end - times.start) as f64) as u64,
                _ => row.nth(((part * count as f64) as u64).min(count - 1)),
            };
            follower.follow(*tid, span, time_ns, &mut chain);
            match (chain.is_empty(), is_single) {
                (true, _) => break,
                (_, true) => groups.add_to_single(&chain, weight_ns),
                (_, false) => groups.add_to_sum(waiter, times, &chain, weight_ns),
            }
        }
    }
    groups.into_causes()
}
