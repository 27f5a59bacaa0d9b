//! Giving the rows of a chunk other ids.

use hotwait_capture::schema::{Causes, Chunk, Wait};
use hotwait_capture::{LocationId, StackId, ThreadId};

pub trait IdMap {
    fn thread(&mut self, id: ThreadId) -> ThreadId;
    fn stack(&mut self, id: StackId) -> StackId;
    fn location(&mut self, id: LocationId) -> LocationId;

    fn apply_to_wait(&mut self, wait: &mut Wait) {
        wait.stack = self.stack(wait.stack_id()).0;
        wait.waker.iter_mut().for_each(|it| it.stack = self.stack(it.stack_id()).0);
        wait.threads_mut().for_each(|it| *it = self.thread(ThreadId(*it)).0);
        wait.locations_mut().for_each(|it| *it = self.location(LocationId(*it)).0);
    }

    fn apply(&mut self, events: &mut Chunk) {
        for samples in &mut events.samples {
            samples.threads.iter_mut().for_each(|it| *it = self.thread(ThreadId(*it)).0);
            samples.stacks.iter_mut().for_each(|it| *it = self.stack(StackId(*it)).0);
        }
        events.waits.iter_mut().chain(&mut events.task_waits).for_each(|it| self.apply_to_wait(it));
        events.unread_tasks.iter_mut().for_each(|it| it.thread = self.thread(it.thread_id()).0);
        for Causes { links, groups } in &mut events.causes {
            // The others name no thread.
            let of_threads = links.iter_mut().filter(|it| it.has_thread());
            of_threads.for_each(|it| self.apply_to_wait(&mut it.wait));
            for group in groups {
                group.thread = self.thread(group.thread_id()).0;
                group.stack = self.stack(group.stack_id()).0;
            }
        }
        for run in &mut events.runs {
            run.thread = self.thread(run.thread_id()).0;
            run.stack = self.stack(run.stack_id()).0;
        }
        events.totals.iter_mut().for_each(|it| it.thread = self.thread(it.thread_id()).0);
    }
}
