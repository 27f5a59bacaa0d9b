//! The offsets of each version, which `offsetof` gives with its internal headers.

use bytemuck::Zeroable;
use hotwait_binary::bytes::at;
use hotwait_common::runtimes::python::{ABSENT, Layout};

pub const SUPPORTED: &str = "3.11 to 3.15 with a GIL";

/// Since 3.13 the runtime opens with a table of its own offsets, behind this.
const COOKIE: &[u8] = b"xdebugpy";
pub const DEBUG_OFFSETS_BYTES: u64 = 512;

/// `debug_offsets` is the start of the runtime's variable, as the file has it.
pub fn of(minor: u8, runtime: u64, debug_offsets: &[u8]) -> Option<Layout> {
    let until_3_12 = Layout {
        interpreters: runtime.wrapping_add(40),
        thread_next: 8,
        thread_frame: 56,
        frame_instruction: 56,
        code_file: 112,
        code_name: 128,
        code_lines: 136,
        ..Layout::zeroed()
    };
    let layout = match minor {
        11 => Layout {
            gil: runtime.wrapping_add(360),
            interpreter_threads: 16,
            thread_id: 152,
            c_frame_frame: 8,
            c_frame_previous: 16,
            frame_previous: 48,
            frame_code: 32,
            frame_mark: 68,
            code_first_line: 72,
            code_instructions: 184,
            ..until_3_12
        },
        12 => Layout {
            gil: 1040,
            is_gil_in_interpreter: 1,
            interpreter_threads: 72,
            thread_id: 136,
            c_frame_previous: ABSENT,
            frame_previous: 8,
            frame_mark: 70,
            code_first_line: 68,
            code_instructions: 192,
            ..until_3_12
        },
        13 => read(runtime, debug_offsets, [15, 21, 24, 29, 35])?,
        14 => read(runtime, debug_offsets, [16, 24, 27, 32, 40])?,
        15 => read(runtime, debug_offsets, [16, 24, 30, 40, 48])?,
        _ => return None,
    };
    Some(Layout { minor_version: minor.into(), ..layout })
}

/// The table itself changes between versions. The numbers are the places in it of five entries,
/// from which the others follow.
fn read(runtime: u64, debug_offsets: &[u8], places: [usize; 5]) -> Option<Layout> {
    let [gil, thread_next, thread_id, frame_previous, code_file] = places;
    let entry = |place: usize| u32::try_from(at::<u64>(debug_offsets, 8 * place)?).ok();
    let is_free_threaded = entry(2)? != 0;
    (debug_offsets.starts_with(COOKIE) && !is_free_threaded).then_some(())?;
    Some(Layout {
        interpreters: runtime.wrapping_add(entry(5)?.into()),
        gil: entry(gil)?.into(),
        is_gil_in_interpreter: 1,
        interpreter_next: entry(8)?,
        interpreter_threads: entry(9)?,
        thread_next: entry(thread_next)?,
        thread_frame: entry(thread_next + 2)?,
        thread_id: entry(thread_id)?,
        c_frame_frame: ABSENT,
        c_frame_previous: ABSENT,
        frame_previous: entry(frame_previous)?,
        frame_code: entry(frame_previous + 1)?,
        frame_instruction: entry(frame_previous + 2)?,
        frame_mark: entry(frame_previous + 4)?,
        code_file: entry(code_file)?,
        code_name: entry(code_file + 2)?,
        code_lines: entry(code_file + 3)?,
        code_first_line: entry(code_file + 4)?,
        code_instructions: entry(code_file + 8)?,
        ..Layout::zeroed()
    })
}
