//! What runs in the sandbox: all that parses symbol tables and debug information for symbolizing.

mod blaze;
mod dwarf;
mod fallback;
mod functions;
mod inlined;
mod module;
mod parent;
mod plt;
mod symbols;
mod tables;

use crate::protocol::{self, Progress, Request, Task};
use anyhow::{Context, Result};
use hotwait_sys::sandbox::{self, Channel};
use module::Module;
use parent::Parent;
use serde::Serialize;
use std::fs::File;

/// Enters the sandbox, and serves tasks until the parent is gone. It reads nothing before that.
pub fn run() -> Result<()> {
    let (channel, scratch) = sandbox::enter()?;
    while let Ok((request, _)) = channel.receive(usize::MAX) {
        let Request { files, reads_dwarf } = protocol::decode(&request)?;
        let receive_file = |_| channel.receive(0)?.1.context("a file did not arrive");
        let files = (0..files).map(receive_file).collect::<Result<Vec<File>>>()?;
        let task = protocol::decode(&channel.receive(usize::MAX)?.0)?;
        let parent = Parent(Some(&channel));
        Module::with(&files, &scratch, parent, reads_dwarf, |it| serve(it, task, &channel))?;
        scratch.set_len(0)?;
    }
    Ok(())
}

fn serve<'a>(module: &'a Module<'a>, task: Task, channel: &Channel) -> Result<()> {
    match task {
        Task::Symbolize { queries, has_offsets } => {
            answer(channel, &symbols::resolve(module, &queries, has_offsets))
        }
        Task::ListFunctions { patterns, path } => {
            answer(channel, &functions::list(module, &patterns, &path))
        }
        Task::FindInlined { patterns } => answer(channel, &functions::inlined(module, &patterns)),
    }
}

fn answer(channel: &Channel, answer: &impl Serialize) -> Result<()> {
    protocol::send(channel, &Progress::Done)?;
    Ok(protocol::send(channel, answer)?)
}

/// Runs the parsers in this process.
#[cfg(fuzzing)]
pub fn fuzz(file: File, queries: &[crate::job::Query], has_offsets: bool) {
    let scratch = hotwait_sys::files::in_memory(&[]).expect("memory");
    Module::with(&[file], &scratch, Parent(None), true, |module| {
        symbols::resolve(module, queries, has_offsets);
    });
}
