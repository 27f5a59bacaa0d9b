//! Where a file's PLT stubs lie: its sections say so, or else their own instructions do.

use super::{Architecture, Dynamic, Elf, code};
use object::LittleEndian as LE;
use object::elf::{DT_PLTGOT, DT_PLTRELSZ};
use object::read::elf::{Rela, SectionHeader};
use rustc_hash::FxHashSet;
use std::ops::Range;

/// `jmp *distance(%rip)`
const JUMP_THROUGH_SLOT: [u8; 2] = [0xff, 0x25];
const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
/// `stp x16, x30, [sp, #-16]!`
pub(crate) const ARM64_HEAD: u32 = 0xa9bf_7bf0;
const BRANCH_TO_X17: u32 = 0xd61f_0220;
/// A PLT lies within this distance of either end of its segment, beyond its own length.
const SEARCHED_BYTES: u64 = 1 << 20;

/// A run of stubs of one size.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plt {
    /// With the head that they share, if there is one.
    pub addresses: Range<u64>,
    pub first_stub: u64,
    pub stub_bytes: u64,
}

impl Plt {
    pub fn all(elf: &Elf) -> Vec<Self> {
        if !elf.has_code_sections() {
            return Self::search(elf).unwrap_or_default();
        }
        let describe = |name| {
            let addresses = elf.addresses_of(name)?;
            if elf.architecture == Architecture::Arm64 {
                return Some(Self::on_arm64(elf, addresses));
            }
            let first = elf.bytes(addresses.start..addresses.start.checked_add(2)?)?;
            // A stub that opens with its jump needs only eight bytes, unless a lazy part follows.
            let is_short = first == JUMP_THROUGH_SLOT
                && elf.section(name)?.sh_entsize(LE) != 16
                && name != ".iplt";
            Some(Self::on_x86_64(addresses, if is_short { 8 } else { 16 }))
        };
        [".plt", ".plt.sec", ".plt.got", ".iplt"].into_iter().filter_map(describe).collect()
    }

    fn on_x86_64(addresses: Range<u64>, stub_bytes: u64) -> Self {
        Self { first_stub: addresses.start, addresses, stub_bytes }
    }

    /// The stubs follow a head of 32 bytes, if there is one, and are longer where they check their callers.
    fn on_arm64(elf: &Elf, addresses: Range<u64>) -> Self {
        let start = addresses.start;
        let code = elf.bytes(start..addresses.end.min(start.saturating_add(128)));
        let words: Vec<_> = code::words(code.unwrap_or_default(), start).collect();
        let has_head = words.iter().take(2).any(|(_, word)| *word == ARM64_HEAD);
        let first_stub = start.saturating_add(if has_head { 32 } else { 0 });
        let first_end =
            words.iter().find(|(address, word)| *address >= first_stub && *word == BRANCH_TO_X17);
        let is_long = first_end.is_some_and(|(address, _)| address - first_stub > 12);
        Self { addresses, first_stub, stub_bytes: if is_long { 24 } else { 16 } }
    }

    /// The head jumps through the third word of the GOT, and the stubs follow it.
    fn search(elf: &Elf) -> Option<Vec<Self>> {
        let dynamic = Dynamic::of(elf)?;
        let resolver = dynamic.value(DT_PLTGOT)?.checked_add(16)?;
        // A relocation takes 24 bytes, and its stubs 32 at most.
        let reach = SEARCHED_BYTES + 2 * dynamic.value(DT_PLTRELSZ).unwrap_or(0).min(16 << 20);
        let ends = elf.image.code().take(4).flat_map(|segment| {
            let Range { start, end } = segment.addresses;
            [start, end.saturating_sub(reach).max(start)].map(|it| it..it.saturating_add(reach))
        });
        let (start, code) = ends.into_iter().find_map(|window| {
            let code = elf.bytes(window.clone())?;
            let mut aligned = (window.start..window.end).zip(0..code.len());
            let (start, at) = aligned.find(|(address, at)| {
                address.is_multiple_of(16) && is_head(elf, &code[*at..], *address, resolver)
            })?;
            Some((start, &code[at..]))
        })?;
        let slots: FxHashSet<u64> = dynamic.relocations().map(|it| it.r_offset(LE)).collect();
        let piece = |at: u64, bytes: u64| code.get((at - start) as usize..)?.get(..bytes as usize);
        let is_bound = |at, bytes| {
            let slot = piece(at, bytes).and_then(|stub| slot_of(elf.architecture, stub, at));
            slot.is_some_and(|slot| slots.contains(&slot))
        };
        let run_end = |mut at: u64, bytes: u64, fits: &dyn Fn(&[u8], u64) -> bool| {
            while piece(at, bytes).is_some_and(|stub| fits(stub, at)) {
                at += bytes;
            }
            at
        };
        if elf.architecture == Architecture::Arm64 {
            let mut plt = Self::on_arm64(elf, start..u64::MAX);
            let bytes = plt.stub_bytes;
            plt.addresses.end = run_end(plt.first_stub, bytes, &|_, at| is_bound(at, bytes));
            return Some(vec![plt]);
        }
        let head_bytes = if code.starts_with(ENDBR64) { 32 } else { 16 };
        // Those that can bind lazily push their number, or move it into r11.
        let mut end = run_end(start + head_bytes, 16, &|stub, _| {
            matches!(
                stub.strip_prefix(ENDBR64).unwrap_or(stub),
                [0xff, 0x25, _, _, _, _, 0x68, ..] | [0x68, ..] | [0x41, 0xbb, ..]
            )
        });
        let mut found = vec![Self::on_x86_64(start..end, 16)];
        // The others only jump, and are padded to eight bytes or to sixteen.
        for bytes in [16, 8, 16] {
            let from = end;
            end = run_end(from, bytes, &|stub, at| {
                let jump = stub.strip_prefix(ENDBR64).unwrap_or(stub);
                let jump = jump.strip_prefix(&[0xf2]).unwrap_or(jump);
                let is_padded = |rest: &[u8]| !rest.windows(2).any(|it| it == JUMP_THROUGH_SLOT);
                jump.starts_with(&JUMP_THROUGH_SLOT)
                    && jump.get(6..).is_some_and(is_padded)
                    && (bytes == 8 || stub.starts_with(ENDBR64) || stub.ends_with(&[0xcc; 8]))
                    && is_bound(at, bytes)
            });
            found.extend((end > from).then(|| Self::on_x86_64(from..end, bytes)));
        }
        Some(found)
    }
}

fn is_head(elf: &Elf, code: &[u8], start: u64, resolver: u64) -> bool {
    let Some(head) = code.get(..32) else { return false };
    let saves = match elf.architecture {
        Architecture::X86_64 => {
            matches!(head, [0xff, 0x35, ..] | [0xf3, 0x0f, 0x1e, 0xfa, 0x41, 0x53, ..])
        }
        Architecture::Arm64 => {
            // `bti c` may come first.
            let words = [0, 4].map(|at| bytemuck::pod_read_unaligned(&head[at..at + 4]));
            matches!(words, [ARM64_HEAD, _] | [0xd503_245f, ARM64_HEAD])
        }
    };
    let rest = match head {
        // Past the push, whose distance may look like a jump.
        [0xff, 0x35, ..] => 6,
        [0xf3, ..] => 12,
        _ => 0,
    };
    saves && slot_of(elf.architecture, &head[rest..], start + rest as u64) == Some(resolver)
}

/// The word of the GOT that a stub jumps through.
pub fn slot_of(architecture: Architecture, stub: &[u8], start: u64) -> Option<u64> {
    if architecture == Architecture::X86_64 {
        let at = stub.windows(2).position(|operation| operation == JUMP_THROUGH_SLOT)?;
        let distance = i32::from_le_bytes(*stub.get(at + 2..)?.first_chunk()?);
        return Some(start.wrapping_add(at as u64 + 6).wrapping_add_signed(distance.into()));
    }
    // adrp x16, PAGE; ldr x17, [x16, OFFSET]
    let mut words =
        code::words(stub, start).skip_while(|(_, word)| word & 0x9f00_001f != 0x9000_0010);
    let ((address, page), (_, load)) = (words.next()?, words.next()?);
    let pages = i64::from(code::signed_field(page, 5, 19)) << 2 | i64::from(page >> 29 & 3);
    Some(
        (address & !0xfff)
            .wrapping_add_signed(pages << 12)
            .wrapping_add(8 * u64::from(load >> 10 & 0xfff)),
    )
}
