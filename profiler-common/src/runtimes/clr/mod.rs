//! .NET's frames. Small methods keep no frame pointer, so each frame is left by its own unwind codes:
//!
//! ```text
//! range map → range section ─ compiled: → nibble map → method's start → code header → its functions
//!                           └ precompiled: → Module → ReadyToRunInfo → the image's functions
//! ```
//!
//! A *runtime function* is a method's body, or one of its exception handlers. Code stays where it is
//! for good, unless its section is *collectible*: that of a dynamic method, or of an assembly that can be
//! unloaded.

mod code;
mod unwind_codes;

use crate::frame::{Incomplete, mix};
use crate::managed::ManagedFrame;
use crate::memory::Memory;
use crate::table::CompactRule;
use crate::unwind::{Cursor, Step};
use bytemuck::{Pod, Zeroable};
pub use code::{Code, FUNCTION_BYTES, Search, find};

/// The kinds of [`ManagedFrame`]. The place of each is a [`Place`].
pub mod frame {
    /// Its function is what [`super::identify`] gives.
    pub const METHOD: u64 = 1;
    /// Code that is no method's, such as a write barrier or a virtual call's dispatch.
    pub const STUB: u64 = 2;
}

/// The offsets that are the same in every known version.
pub mod offset {
    pub const HEADER_DEBUG_INFO: u16 = 0;
    pub const HEADER_METHOD: u16 = 24;
    pub const READY_TO_RUN_FUNCTIONS: u16 = 80;
    pub const READY_TO_RUN_FUNCTION_COUNT: u16 = 88;
    pub const TYPE_MODULE: u16 = 24;
    pub const ASSEMBLY_IMAGE: u16 = 8;
    pub const LAYOUT_BASE: u16 = 8;
}

/// Dynamic methods whose names agree in so many words are taken for one.
const NAME_WORDS: u64 = 16;

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Place {
    /// Inside the instruction that runs.
    pub address: u64,
    pub rule: CompactRule,
    /// Not 0 where this address will always have this code.
    pub is_lasting: u64,
    unused: u64,
}

impl Place {
    #[inline(always)]
    pub fn in_method(address: u64, code: &Code) -> Self {
        Self { address, is_lasting: (!code.is_collectible()).into(), ..Self::zeroed() }
    }
}

#[repr(C, align(8))]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Layout {
    pub range_map: u64,
    /// The address of the thread that holds the lock on the list of threads, which its tid follows.
    pub lock_holder: u64,
    /// That of the thread which keeps the others suspended.
    pub suspender: u64,
    pub module_ready_to_run: u16,
    pub module_assembly: u16,
    pub image_layout: u16,
    pub method_name: u16,
}

impl Layout {
    /// The `PEImage`, which an emitted module lacks.
    #[inline(always)]
    pub fn image_of(&self, memory: &impl Memory, module: u64) -> u64 {
        memory.field(memory.field(module, self.module_assembly), offset::ASSEMBLY_IMAGE)
    }
}

/// What a `MethodDesc` says of itself.
#[derive(Clone, Copy)]
pub struct MethodDesc {
    pub address: u64,
    word: u64,
}

impl MethodDesc {
    const CHUNK_BYTES: u64 = 24;

    #[inline(always)]
    pub fn at(memory: &impl Memory, address: u64) -> Self {
        Self { address, word: memory.peek(address) }
    }

    #[inline(always)]
    pub const fn is_dynamic(self) -> bool {
        self.word >> 48 & 7 == 7
    }

    #[inline(always)]
    const fn chunk(self) -> u64 {
        self.address.wrapping_sub(Self::CHUNK_BYTES + 8 * (self.word >> 16 & 0xff))
    }

    /// Its class's `MethodTable`.
    #[inline(always)]
    pub fn class(self, memory: &impl Memory) -> u64 {
        memory.peek(self.chunk())
    }

    /// In its module's table of methods. Its chunk has the upper half.
    #[inline(always)]
    pub fn row(self, memory: &impl Memory) -> u64 {
        (memory.field(self.chunk(), 16) >> 16 & 0xfff) << 12 | self.word & 0xfff
    }
}

/// For code that no file backs. `None` where it is not the runtime's. A probe can't read a page that the
/// process has not touched yet, and then asks for the recorder, whose read brings it in.
#[inline(always)]
pub(crate) fn step(
    layout: &Layout,
    cursor: &mut Cursor,
    memory: &impl Memory,
    code: &mut Code,
    found: &mut ManagedFrame,
) -> Option<Step> {
    *found = ManagedFrame::default();
    let address = cursor.address().0;
    let search = find(layout, memory, address, code);
    let place: &mut Place = bytemuck::cast_mut(&mut found.place);
    if search == Search::Other {
        if !cursor.is_interrupted() || !unwind_codes::stub_rule(cursor, memory, &mut place.rule) {
            return None;
        }
        (place.address, found.kind) = (address, frame::STUB);
    } else {
        *place = Place::in_method(address, code);
        if search != Search::Method || !unwind_codes::rule(code, cursor, memory, &mut place.rule) {
            return Some(Step::NeedsTable);
        }
        found.kind = frame::METHOD;
        identify(layout, memory, code, &mut found.function);
    }
    Some(match cursor.apply_compact(place.rule, |at| memory.word(at).ok()) {
        Ok(()) => Step::Caller,
        Err(_) => Step::Failed(Incomplete::UnreadableStack),
    })
}

/// The method's start. For collectible code, also what tells it from a method that takes its place, which
/// may have all of its addresses: a dynamic method's name, or else the row and the assembly's time stamp.
#[inline(never)]
pub fn identify(layout: &Layout, memory: &impl Memory, code: &Code, function: &mut [u64; 4]) {
    function[0] = code.start;
    if !code.is_collectible() {
        return;
    }
    function[1] = memory.field(code.header, offset::HEADER_METHOD);
    let method = MethodDesc::at(memory, function[1]);
    if method.is_dynamic() {
        function[2] = hash_of_text(memory, memory.field(method.address, layout.method_name));
        return;
    }
    function[2] = method.row(memory);
    let image = layout.image_of(memory, memory.field(method.class(memory), offset::TYPE_MODULE));
    let base = memory.field(memory.field(image, layout.image_layout), offset::LAYOUT_BASE);
    let headers = base.wrapping_add((memory.field(base, 0x3c) as u32).into());
    function[3] = (memory.field(headers, 8) as u32).into();
}

#[inline(always)]
fn hash_of_text(memory: &impl Memory, address: u64) -> u64 {
    const ONES: u64 = u64::MAX / 0xff;
    let mut hash = 1;
    for nth in 0..NAME_WORDS {
        let word = memory.peek(address.wrapping_add(8 * nth));
        let zeros = word.wrapping_sub(ONES) & !word & ONES << 7;
        hash = mix(hash, word & zeros.wrapping_sub(1) & !zeros);
        if zeros != 0 {
            break;
        }
    }
    hash
}

#[inline(always)]
pub(crate) fn lasting_rule(found: &ManagedFrame) -> Option<CompactRule> {
    let place: &Place = bytemuck::cast_ref(&found.place);
    (place.is_lasting != 0).then_some(place.rule)
}

/// A thread that starts or ends takes the lock too, but suspends nobody. The server collector's threads
/// are not on the list, so both words are 0 for them. The others are woken when only the lock is still held.
#[inline(always)]
pub(crate) fn leads_pause(
    layout: &Layout,
    memory: &impl Memory,
    tid: impl Fn() -> u32,
    is_waker: bool,
) -> bool {
    let holder = memory.field(layout.lock_holder, 8) as u32;
    holder != 0
        && holder == tid()
        && (is_waker || memory.peek(layout.lock_holder) == memory.peek(layout.suspender))
}
