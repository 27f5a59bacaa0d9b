//! The waits that go on beyond an interval. Each interval has its slice of them.

use super::definitions::Definitions;
use super::ids::IdMap;
use super::threads::ThreadKey;
use hotwait_capture::schema::Wait;
use std::collections::BTreeMap;

/// Its thread and its start.
pub type WaitKey = (ThreadKey, u64);

#[derive(Clone, Copy)]
pub struct Slice {
    /// As long as it has been so far.
    pub wait: Wait,
    /// The time that it stands for in this interval.
    pub weight_ns: u64,
    pub key: WaitKey,
    /// The file has had an open row for it alone, which begins here.
    pub row_start_ns: Option<u64>,
}

impl Slice {
    /// A row for this wait alone, from a time on.
    pub fn row_from(&self, start_ns: u64) -> Wait {
        row_from(self.wait, start_ns)
    }
}

struct OpenWait {
    wait: Wait,
    /// The slices so far reach up to here.
    sliced_ns: u64,
    row_start_ns: Option<u64>,
}

#[derive(Default)]
pub struct OpenWaits(BTreeMap<WaitKey, OpenWait>);

impl OpenWaits {
    /// The waits of one interval.
    pub fn slice(
        &mut self,
        recorded: Vec<Wait>,
        end_ns: u64,
        definitions: &mut Definitions,
    ) -> Vec<Slice> {
        let mut slices = Vec::new();
        for mut wait in recorded {
            let key = (definitions.threads.key(wait.thread_id()), wait.start_ns);
            definitions.apply_to_wait(&mut wait);
            if wait.is_open {
                self.0.entry(key).or_insert(OpenWait {
                    wait,
                    sliced_ns: wait.start_ns,
                    row_start_ns: None,
                });
                continue;
            }
            // A sum may begin with it.
            let open = (wait.span_ns == 0).then(|| self.0.remove(&key)).flatten();
            let (given_ns, row_start_ns) =
                open.map_or((0, None), |it| (it.sliced_ns - wait.start_ns, it.row_start_ns));
            slices.push(Slice {
                wait,
                weight_ns: wait.weight_ns().saturating_sub(given_ns),
                key,
                row_start_ns,
            });
        }
        for (key, it) in self.0.iter_mut().filter(|(_, it)| it.sliced_ns < end_ns) {
            slices.push(Slice {
                wait: Wait { length_ns: end_ns - it.wait.start_ns, ..it.wait },
                weight_ns: end_ns - std::mem::replace(&mut it.sliced_ns, end_ns),
                key: *key,
                row_start_ns: it.row_start_ns,
            });
        }
        slices.retain(|it| it.weight_ns > 0 || it.row_start_ns.is_some());
        slices
    }

    /// From now on it takes no room in the file until it ends.
    pub fn note_row(&mut self, key: WaitKey, start_ns: u64) {
        self.0.get_mut(&key).into_iter().for_each(|it| it.row_start_ns = Some(start_ns));
    }

    /// The open rows that a new file begins with.
    pub fn begin_file(&mut self, start_ns: u64) -> Vec<Wait> {
        let with_rows = self.0.values_mut().filter(|it| it.row_start_ns.is_some());
        let reopen = |it: &mut OpenWait| row_from(it.wait, *it.row_start_ns.insert(start_ns));
        with_rows.map(reopen).collect()
    }

    pub fn waits(&self) -> impl Iterator<Item = Wait> {
        self.0.values().map(|it| it.wait)
    }
}

fn row_from(wait: Wait, start_ns: u64) -> Wait {
    let (earlier_ns, length_ns) =
        (start_ns - wait.start_ns, wait.times().end.saturating_sub(start_ns));
    Wait { start_ns, length_ns, earlier_ns, ..wait }
}
