//! Making whole the waits and runs that an agent has written in parts.

use crate::capture::Capture;
use crate::schema::Wait;
use rustc_hash::FxHashMap;

impl Capture {
    /// A wait that was open at a file's end becomes one with its part in the next file.
    pub(super) fn join_waits(&mut self) {
        let identity =
            |thread: u32| self.threads.get(thread as usize).map(|it| (it.tid, it.serial));
        let began_ns = |it: &Wait| it.start_ns.wrapping_sub(it.earlier_ns);
        let (mut open, mut starts) = (FxHashMap::<_, usize>::default(), FxHashMap::default());
        let mut joined = Vec::<Wait>::with_capacity(self.waits.len());
        for mut wait in std::mem::take(&mut self.waits) {
            let (thread, mut at) = (identity(wait.thread), joined.len());
            let key = (thread, wait.start_ns, began_ns(&wait));
            if let Some(before) = (wait.earlier_ns != 0).then(|| open.remove(&key)).flatten() {
                let Wait { start_ns, length_ns, earlier_ns, .. } = joined[before];
                starts.insert((thread, wait.start_ns), start_ns);
                wait = Wait { start_ns, length_ns: length_ns + wait.length_ns, earlier_ns, ..wait };
                (joined[before], at) = (wait, before);
            } else {
                joined.push(wait);
            }
            if wait.is_open && wait.span_ns == 0 {
                open.insert((thread, wait.times().end, began_ns(&wait)), at);
            }
        }
        for group in self.causes.iter_mut().flat_map(|it| &mut it.groups).filter(|it| !it.is_sum) {
            if let Some(start_ns) = starts.get(&(identity(group.thread), group.start_ns)) {
                group.span_ns += group.start_ns - start_ns;
                group.start_ns = *start_ns;
            }
        }
        self.waits = joined.into_iter().map(with_whole_length).collect();
        for run in &mut self.runs {
            let earlier_ns = std::mem::take(&mut run.earlier_ns).min(run.start_ns);
            (run.start_ns, run.length_ns) = (run.start_ns - earlier_ns, run.length_ns + earlier_ns);
        }
    }
}

/// One whose beginning lies in sums weighs only the rest. None is longer than the time that was read.
fn with_whole_length(mut wait: Wait) -> Wait {
    let earlier_ns = wait.earlier_ns.min(wait.start_ns);
    if earlier_ns != 0 && wait.span_ns == 0 && wait.length_ns != 0 {
        (wait.span_ns, wait.sampled_weight_ns) = (wait.length_ns, wait.length_ns);
        (wait.length_ns, wait.sample_weight_ns) = (wait.length_ns + earlier_ns, Some(0));
    }
    let end_ns = wait.times().end;
    Wait { length_ns: wait.length_ns.min(end_ns), longest_ns: wait.longest_ns.min(end_ns), ..wait }
}
