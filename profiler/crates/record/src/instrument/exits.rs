//! Where a function ends. A return probe would rewrite the stack, which cuts stacks short and breaks
//! exceptions, so its own return instructions are probed, and those of the functions that it jumps to.
//!
//! A breakpoint in the middle of an instruction would corrupt the program. So nothing is probed in code
//! unless all of it decodes, and all of its jumps land on what was decoded.

use hotwait_binary::elf::code;
use hotwait_binary::elf::code::{Flow, Instruction};
use hotwait_symbolize::Lookup;
use std::ops::Range;

/// The function's own, its cold part's, and those of its tail calls.
const MAX_PIECES: usize = 24;
const MAX_PIECE_BYTES: u64 = 4 << 20;
const MAX_CALLERS: usize = 256;
const STUB_SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

pub struct Body {
    pub first: Instruction,
    pub returns: Vec<Instruction>,
    pub jumps_to_stubs: Vec<Instruction>,
    pub pieces: Vec<Range<u64>>,
    /// It may jump to where it can't be followed, such as into another file, and return from there.
    pub can_escape: bool,
    /// It may jump to its own start.
    pub reenters: bool,
}

fn instructions(lookup: &Lookup, piece: &Range<u64>) -> Option<Vec<Instruction>> {
    let bytes = (piece.end - piece.start <= MAX_PIECE_BYTES)
        .then(|| lookup.program.bytes(piece.clone()))??;
    let all = code::decode(lookup.program.architecture, bytes, piece.start)?;
    let lands = |instruction: &Instruction| match instruction.flow {
        Flow::Jump(Some(target)) | Flow::Branch(target) if piece.contains(&target) => {
            // glibc jumps over a `lock` prefix.
            let before = &all[all.partition_point(|it| it.addresses.start <= target) - 1];
            before.addresses.start == target
                || before.addresses.start + 1 == target && before.flow == Flow::Next
        }
        _ => true,
    };
    (bytes.len() as u64 == piece.end - piece.start && all.iter().all(lands)).then_some(all)
}

impl Body {
    /// `None` where the function's code makes no sense.
    pub fn of(lookup: &Lookup, own: Range<u64>) -> Option<Self> {
        let stubs: Vec<_> =
            STUB_SECTIONS.iter().filter_map(|name| lookup.program.addresses_of(name)).collect();
        let is_stub = |address| stubs.iter().any(|it| it.contains(&address));
        let first = instructions(lookup, &own)?.into_iter().next()?;
        let mut body = Self {
            first,
            returns: Vec::new(),
            jumps_to_stubs: Vec::new(),
            pieces: Vec::new(),
            can_escape: false,
            reenters: false,
        };
        let mut waiting = std::collections::VecDeque::from([own.start]);
        while let Some(address) = waiting.pop_front() {
            if body.pieces.iter().any(|piece| piece.contains(&address)) {
                continue;
            }
            let is_followed = body.pieces.len() < MAX_PIECES && !is_stub(address);
            let piece = if address == own.start {
                Some(own.clone())
            } else {
                is_followed.then(|| lookup.extent_at(address)).flatten()
            };
            let Some((all, piece)) =
                piece.and_then(|piece| Some((instructions(lookup, &piece)?, piece)))
            else {
                body.can_escape = true;
                continue;
            };
            for instruction in all {
                match instruction.flow {
                    Flow::Return => body.returns.push(instruction),
                    Flow::Jump(Some(target)) if is_stub(target) => {
                        body.can_escape = true;
                        body.jumps_to_stubs.push(instruction);
                    }
                    Flow::Jump(None) => body.can_escape = true,
                    Flow::Jump(Some(target)) | Flow::Branch(target) => {
                        body.reenters |= target == own.start;
                        waiting.extend((!piece.contains(&target)).then_some(target));
                    }
                    _ => {}
                }
            }
            body.pieces.push(piece);
        }
        Some(body)
    }
}

/// The instructions that follow this file's direct calls of some functions.
pub fn after_calls(lookup: &Lookup, starts: &[u64]) -> Vec<Instruction> {
    let program = lookup.program;
    let calls_one =
        |flow: Flow| matches!(flow, Flow::Call(Some(target)) if starts.contains(&target));
    let segments = program.image.code().filter(|_| !starts.is_empty());
    let transfers = segments.flat_map(|segment| {
        let bytes = program.bytes(segment.addresses.clone()).unwrap_or_default();
        code::transfers(program.architecture, bytes, segment.addresses.start)
    });
    let after = |(end, _): (u64, Flow)| {
        let all = instructions(lookup, &lookup.extent_at(end.checked_sub(1)?)?)?;
        let call = all.iter().position(|it| it.addresses.end == end && calls_one(it.flow))?;
        all.into_iter().nth(call + 1).filter(|it| it.flow != Flow::Stop)
    };
    transfers.filter(|(_, flow)| calls_one(*flow)).filter_map(after).take(MAX_CALLERS).collect()
}
