//! A line each for a deadlock, a blocked event loop, garbage collection, a command's critical path, and
//! tasks that can't be seen.

use crate::model::{Profile, StackView};
use crate::render::Screen;
use crate::views::{blocked_loops, deadlocks, pauses, processes};
use hotwait_text::counted;

/// A shorter block, or less time in pauses, is listed only in `stalls`.
const BLOCK_OF_NOTE_US: u64 = 50_000;

pub struct Findings {
    pub deadlock: Option<String>,
    pub blocked_loop: Option<String>,
    pub pauses: Option<String>,
    pub critical_path: Option<String>,
    unseen_tasks: Option<String>,
}

impl Findings {
    pub fn of(profile: &Profile) -> Self {
        let mut blocks = blocked_loops::find(profile);
        blocks.retain(|it| it.length_us >= BLOCK_OF_NOTE_US);
        let mut pauses = pauses::find(profile);
        pauses.retain(|it| it.total_us >= BLOCK_OF_NOTE_US);
        let deadlocks = deadlocks::find(
            profile,
            &Vec::from_iter(profile.waits().filter(|it| !it.site.is_idle)),
        );
        Self {
            deadlock: deadlocks.first().map(|it| with_more(it.sentence(), deadlocks.len())),
            blocked_loop: blocks.first().map(|it| with_more(it.sentence(), blocks.len())),
            pauses: pauses.first().map(|it| with_more(it.sentence(), pauses.len())),
            critical_path: processes::critical_path_sentence(profile),
            unseen_tasks: profile.partial(StackView::Tasks).map(|it| it.sentence()),
        }
    }

    pub fn sentences(&self) -> impl Iterator<Item = &String> {
        [&self.deadlock, &self.blocked_loop, &self.pauses, &self.critical_path, &self.unseen_tasks]
            .into_iter()
            .flatten()
    }

    pub fn lines(&self, screen: Screen) -> Vec<String> {
        self.sentences().flat_map(|it| screen.wrap(std::slice::from_ref(it), " ")).collect()
    }
}

fn with_more(sentence: String, count: usize) -> String {
    match count {
        0 | 1 => sentence,
        _ => format!("{sentence} --view stalls has {}.", counted(count as u64 - 1, "other")),
    }
}
