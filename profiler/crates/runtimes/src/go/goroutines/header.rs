//! The fields of one `g`.

use super::layout::Fields;
use hotwait_binary::bytes::at;
use hotwait_common::frame::mix;
use hotwait_common::runtimes::go::{SAVED_PC, SAVED_SP, STACK_TOP, THREAD};

/// In a status: the collector is scanning its stack.
const IS_SCANNED: u32 = 0x1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Runnable,
    Blocked,
    /// It runs, is in a system call, or has its stack moved.
    OnThread,
    Dead,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Header {
    pub id: u64,
    pub status: Status,
    pub sp: u64,
    pub pc: u64,
    /// From its stack pointer on.
    pub stack_bytes: u64,
    pub creator: u64,
    pub entry_point: u64,
    pub fingerprint: u64,
}

impl Header {
    pub fn parse(bytes: &[u8], fields: Fields) -> Option<Self> {
        let word = |offset: u64| at::<u64>(bytes, offset as usize);
        let status = match at::<u32>(bytes, fields.status)? & !IS_SCANNED {
            0 | 6 | 11 => Status::Dead,
            // One that works for the collector counts as waiting.
            _ if word(THREAD)? != 0 => Status::OnThread,
            1 | 9 => Status::Runnable,
            4 | 10 => Status::Blocked,
            _ => Status::OnThread,
        };
        let (id, sp, pc) = (at(bytes, fields.id())?, word(SAVED_SP)?, word(SAVED_PC)?);
        let stack_bytes = word(STACK_TOP)?.saturating_sub(sp);
        let small =
            [status as u8, at(bytes, fields.switches)?, at(bytes, fields.wait_reason())?, 0];
        let parts = [id, pc, stack_bytes, u32::from_le_bytes(small).into()];
        Some(Self {
            id,
            status,
            sp,
            pc,
            stack_bytes,
            creator: at(bytes, fields.creator)?,
            entry_point: at(bytes, fields.entry_point())?,
            // The collector may move the stack of one that stays parked.
            fingerprint: parts.into_iter().fold(1, mix),
        })
    }
}
