//! The runtime's diagnostics socket. A message is a magic word, its whole length, a set of commands
//! and one of it, two zeros, and a payload.

use crate::process_root::ProcessRoot;
use anyhow::{Context, Result};
use hotwait_binary::bytes::at;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

const MAGIC: &[u8] = b"DOTNET_IPC_V1\0";
const HEADER_BYTES: usize = MAGIC.len() + 6;
const SUCCESS: [u8; 2] = [0xff, 0];

pub fn connect(process: &ProcessRoot) -> Result<UnixStream> {
    let folder = process.variable("TMPDIR").filter(|it| !it.is_empty());
    let name = format!("dotnet-diagnostic-{}-{}-socket", process.inner_pid, process.start_ticks);
    process.connect(&Path::new(&folder.unwrap_or("/tmp".into())).join(name))
}

/// The answer's payload; `None` for a refusal.
pub fn command(
    stream: &mut UnixStream,
    command: [u8; 2],
    payload: &[u8],
) -> Result<Option<Vec<u8>>> {
    const SILENT: &str = "it gave no answer";
    let length = ((HEADER_BYTES + payload.len()) as u16).to_le_bytes();
    stream.write_all(&[MAGIC, &length, &command, &[0, 0], payload].concat())?;
    let mut header = [0; HEADER_BYTES];
    stream.read_exact(&mut header).context(SILENT)?;
    let length = at::<u16>(&header, MAGIC.len()).map_or(0, usize::from);
    let mut answer = vec![0; length.saturating_sub(HEADER_BYTES)];
    stream.read_exact(&mut answer).context(SILENT)?;
    Ok((at(&header, MAGIC.len() + 2) == Some(SUCCESS)).then_some(answer))
}
