//! Command lines, which are kept only on request.

use super::collector::{Collector, Context, Input, Sweep};
use super::threads::{SWEEPS_UNTIL_GONE, ThreadKey, has_user_code, is_recorded};
use crate::capture::CaptureBuilder;
use crate::options::Options;
use anyhow::Result;
use hotwait_capture::schema::Command;
use hotwait_common::message::{
    CommandMessage, MAX_COMMAND_BYTES, Snapshot, ThreadInfo, snapshot, tag,
};
use hotwait_sys::{files, procfs};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct CommandCollector {
    /// By the main thread of each process that was running already: the sweeps since it was last seen.
    sweeps_missed: FxHashMap<ThreadKey, u32>,
}

impl Collector for CommandCollector {
    fn new(options: &Options, _: &mut Context) -> Result<Option<Self>> {
        Ok(options.keeps_command_lines.then(Self::default))
    }

    fn receive(&mut self, input: Input, cx: &mut Context) {
        match input {
            Input::Message(message) => {
                if let Some(exec) = message.decode::<CommandMessage>(tag::COMMAND) {
                    write(&exec.thread, &exec.text, exec.bytes as usize, &mut cx.capture);
                }
            }
            Input::Thread(thread) => self.read_if_new(thread, &mut cx.capture),
            _ => {}
        }
    }

    fn end_sweep(&mut self, _: &Sweep, _: &mut Context) {
        self.sweeps_missed.retain(|_, missed| {
            *missed += 1;
            *missed <= SWEEPS_UNTIL_GONE
        });
    }
}

impl CommandCollector {
    /// The probes send a command line only at an `exec`.
    fn read_if_new(&mut self, snapshot: &Snapshot, capture: &mut CaptureBuilder) {
        let (key, pid) = (ThreadKey::of(&snapshot.thread), snapshot.thread.pid);
        if let Some(missed) = self.sweeps_missed.get_mut(&key) {
            *missed = 0;
        } else if snapshot.thread.tid == pid
            && snapshot.flags & snapshot::FORKED == 0
            && has_user_code(snapshot)
            && is_recorded(snapshot, capture.window)
        {
            self.sweeps_missed.insert(key, 0);
            // Its memory may be locked for long.
            let read = move || procfs::command_line(pid, MAX_COMMAND_BYTES);
            if let Some(Ok(text)) = files::with_timeout(files::TIMEOUT, read) {
                write(&snapshot.thread, &text, text.len(), capture);
            }
        }
    }
}

fn write(thread: &ThreadInfo, text: &[u8], whole_bytes: usize, capture: &mut CaptureBuilder) {
    let arguments = text[..whole_bytes.min(MAX_COMMAND_BYTES)].to_vec();
    if !arguments.is_empty() {
        let (thread, is_cut) = (capture.thread(thread).0, arguments.len() < whole_bytes);
        capture.chunk().commands.push(Command { thread, arguments, is_cut });
    }
}
