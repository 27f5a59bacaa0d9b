//! Where each version keeps what. From 3.13 on, a build says so itself.

use crate::interpreter::Releases;
use hotwait_binary::bytes::at;
use serde::Deserialize;

pub const SUPPORTED: &str = "Python 3.9 to 3.15";

/// The runtime's variable opens with the table of its offsets, behind this.
const COOKIE: &[u8] = b"xdebugpy";
pub const DEBUG_OFFSETS_BYTES: u64 = 1024;
/// From the head of the list of interpreters.
pub const MAIN_INTERPRETER: u32 = 8;

/// `offsets.c` says what each offset is.
#[derive(Clone, Copy, Default, Deserialize)]
pub struct Layout {
    #[serde(skip)]
    pub minor_version: u32,
    /// The ELF address of the head of their list.
    #[serde(skip)]
    pub interpreters: u64,
    pub runtime_interpreters: u32,
    /// In the runtime, and from 3.12 on in an interpreter.
    pub gil: u32,
    pub interpreter_next: u32,
    pub interpreter_threads: u32,
    pub thread_next: u32,
    pub thread_id: u32,
    /// The frame, or the C frame where there is one.
    pub thread_frame: u32,
    pub c_frame_frame: Option<u32>,
    /// Only where there are no entry frames.
    pub c_frame_previous: Option<u32>,
    pub frame_previous: u32,
    pub frame_code: u32,
    /// A pointer; until 3.10, a number.
    pub frame_instruction: u32,
    /// A byte: the owner, or without entry frames whether it is an entry. Until 3.10 each frame is one.
    pub frame_mark: Option<u32>,
    /// In 3.9 and 3.10: a byte that is 0, or an integer that is not -1, while the frame is suspended.
    pub frame_suspension: Option<u32>,
    pub code_first_line: u32,
    pub code_file: u32,
    pub code_name: u32,
    pub code_lines: u32,
    #[serde(default)]
    pub code_instructions: u32,
    /// Where threads have copies of the instructions: the frame's index, and the code's array of them.
    #[serde(skip)]
    pub copies: Option<(u32, u32)>,
    /// An object's other fields follow it.
    pub object_type: u32,
    pub ascii_text: u32,
    pub unicode_text: u32,
}

pub fn releases() -> Releases<Layout> {
    Releases::parse(include_str!("offsets.json"))
}

impl Layout {
    /// `debug_offsets` is the start of the runtime's variable, as the file has it.
    pub fn of(minor: u8, runtime: u64, debug_offsets: &[u8]) -> Option<Self> {
        let layout = match minor {
            13 => read(debug_offsets, [15, 21, 24, 29, 35, 45, 70], false)?,
            14 => read(debug_offsets, [16, 24, 27, 32, 40, 51, 80], true)?,
            15 => read(debug_offsets, [16, 24, 30, 40, 48, 59, 92], true)?,
            _ => *releases().get([3, minor, 0])?,
        };
        let interpreters = runtime.checked_add(layout.runtime_interpreters.into())?;
        Some(Self { minor_version: minor.into(), interpreters, ..layout })
    }

    /// Without a GIL, an object's header is longer.
    pub fn is_free_threaded(&self) -> bool {
        self.object_type > 8
    }

    /// Of a string, of bytes, and of code.
    pub fn object_length(&self) -> u32 {
        self.object_type + 8
    }

    pub fn string_hash(&self) -> u32 {
        self.object_type + 16
    }
}

/// The table itself changes between versions. The numbers are the places in it of some entries,
/// from which the others follow.
fn read(debug_offsets: &[u8], places: [usize; 7], may_have_copies: bool) -> Option<Layout> {
    let [gil, thread_next, thread_id, frame_previous, code_file, object_type, ascii_text] = places;
    let entry = |place: usize| {
        at::<u64>(debug_offsets, 8 * place).filter(|it| *it < 1 << 24).map(|it| it as u32)
    };
    debug_offsets.starts_with(COOKIE).then_some(())?;
    let has_copies = may_have_copies && entry(2)? != 0;
    Some(Layout {
        runtime_interpreters: entry(5)?,
        gil: entry(gil)?,
        interpreter_next: entry(8)?,
        interpreter_threads: entry(9)?,
        thread_next: entry(thread_next)?,
        thread_frame: entry(thread_next + 2)?,
        thread_id: entry(thread_id)?,
        frame_previous: entry(frame_previous)?,
        frame_code: entry(frame_previous + 1)?,
        frame_instruction: entry(frame_previous + 2)?,
        frame_mark: Some(entry(frame_previous + 4)?),
        code_file: entry(code_file)?,
        code_name: entry(code_file + 2)?,
        code_lines: entry(code_file + 3)?,
        code_first_line: entry(code_file + 4)?,
        code_instructions: entry(code_file + 8)?,
        copies: entry(frame_previous + 6).zip(entry(code_file + 9)).filter(|_| has_copies),
        object_type: entry(object_type)?,
        ascii_text: entry(ascii_text)?,
        unicode_text: entry(ascii_text)? + 16,
        ..Layout::default()
    })
}
