//! Command lines, which are kept only on request.

use crate::catalog::Catalog;
use hotwait_capture::schema::Command;
use hotwait_common::message::{CommandMessage, MAX_COMMAND_BYTES, Who};
use hotwait_sys::files;
use hotwait_sys::procfs;

pub fn add(message: &CommandMessage, catalog: &mut Catalog) {
    let bytes = message.bytes as usize;
    keep(&message.who, &message.text[..bytes.min(MAX_COMMAND_BYTES)], bytes, catalog);
}

/// For a process that was running already. Its memory may be locked for long.
pub fn add_running(who: &Who, catalog: &mut Catalog) {
    let pid = who.pid;
    if let Some(Ok(found)) =
        files::with_timeout(files::TIMEOUT, move || procfs::command_line(pid, MAX_COMMAND_BYTES))
    {
        keep(who, &found[..found.len().min(MAX_COMMAND_BYTES)], found.len(), catalog);
    }
}

fn keep(who: &Who, arguments: &[u8], whole_bytes: usize, catalog: &mut Catalog) {
    if !arguments.is_empty() {
        let command = Command {
            thread: catalog.thread(who),
            arguments: arguments.to_vec(),
            is_cut: arguments.len() < whole_bytes,
        };
        catalog.chunk.commands.push(command);
    }
}
