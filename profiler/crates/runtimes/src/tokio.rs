//! tokio, whose parked tasks can't be read, and which is recognized only to say so.
//!
//! A task keeps no stack. Its chain of `await`s is a nest of enums whose layouts rustc chooses anew for each
//! build and gives only in DWARF, and so is the way to the list of tasks. A release build has no DWARF.

use crate::runtime::Runtime;
use crate::tasks::Recognized;
use hotwait_binary::elf::Elf;
use object::LittleEndian as LE;
use object::read::elf::{FileHeader, SectionHeader};
use regex::bytes::Regex;
use std::os::unix::fs::FileExt;

const MAX_COMMENT_BYTES: u64 = 1 << 16;
const MAX_SEARCHED_BYTES: u64 = 64 << 20;
const WINDOW_BYTES: usize = 256 << 10;
/// Longer than any match.
const OVERLAP_BYTES: usize = 64;

pub struct Tokio;

impl Runtime for Tokio {
    fn name(&self) -> &'static str {
        "tokio"
    }

    fn may_have_tasks<'a>(&self, elf: &'a Elf<'a>) -> bool {
        let comment = elf.section(".comment").filter(|it| it.sh_size(LE) <= MAX_COMMENT_BYTES);
        let mut tools = comment
            .and_then(|_| elf.content_of(".comment"))
            .unwrap_or_default()
            .split(|it| *it == 0);
        elf.header.e_entry(LE) != 0 && tools.any(|it| it.starts_with(b"rustc version"))
    }

    /// Its sources' paths are in its panics' messages, even in a stripped program.
    fn scheduler<'a>(&self, elf: &'a Elf<'a>) -> Option<Recognized> {
        let path = Regex::new(r"tokio(-[0-9.]{1,12})?/src/runtime/").ok()?;
        let (start, bytes) = elf.section(".rodata")?.file_range(LE)?;
        let mut window = vec![0; WINDOW_BYTES];
        let mut offsets = (start..start.saturating_add(bytes.min(MAX_SEARCHED_BYTES)))
            .step_by(WINDOW_BYTES - OVERLAP_BYTES);
        let has_path = |offset| {
            elf.data.file.read_at(&mut window, offset).is_ok_and(|it| path.is_match(&window[..it]))
        };
        offsets.any(has_path).then(|| Err("tokio keeps no stack for a parked task".to_owned()))
    }
}
