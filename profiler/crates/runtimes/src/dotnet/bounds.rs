//! A method's *bounds*: which place in the intermediate language each run of its machine code is from.
//! Code that was inlined counts as its call.

use crate::managed::RemoteMemory;

const HAS_PATCHPOINTS: u8 = 1;
const HAS_INLINEES: u8 = 2;
/// A method that a profiler has rewritten claims more, and so has no lines.
const MAX_BYTES: u32 = 1 << 20;
/// Places count from this, after those of an epilogue, of a prologue and of code from nowhere.
const FIRST_PLACE: u32 = 3;
const PROLOGUE: u32 = 1;

/// Each holds from its distance from the method's start on.
pub type Bounds = Vec<(u32, u32)>;

/// Numbers of three bits in each nibble, the highest first, with the fourth set where more follow.
struct Nibbles<'a> {
    bytes: &'a [u8],
    taken: usize,
}

impl Nibbles<'_> {
    fn number(&mut self) -> Option<u32> {
        let mut number = 0u32;
        loop {
            let nibble = self.bytes.get(self.taken / 2)? >> (self.taken % 2 * 4);
            self.taken += 1;
            number = number.checked_mul(8)? | u32::from(nibble & 7);
            if nibble & 8 == 0 {
                return Some(number);
            }
        }
    }

    fn bytes_taken(&self) -> usize {
        self.taken.div_ceil(2)
    }
}

/// A compiled method's debug information opens with flags, and with the parts that those name.
pub fn skip_extras(memory: &RemoteMemory, mut address: u64, patchpoint_locals: u16) -> Option<u64> {
    let flags: u8 = memory.get(address, 0u8).filter(|it| *it <= HAS_PATCHPOINTS | HAS_INLINEES)?;
    address = address.checked_add(1)?;
    if flags & HAS_PATCHPOINTS != 0 {
        // Their count, five more numbers, and one for each.
        let locals: u32 = memory.get(address, patchpoint_locals)?;
        address =
            address.checked_add(u64::from(patchpoint_locals) + 4 * (6 + u64::from(locals)))?;
    }
    if flags & HAS_INLINEES != 0 {
        address = address.checked_add(4 + u64::from(memory.get::<u32>(address, 0u8)?))?;
    }
    Some(address)
}

/// The sizes of the bounds and of the variables come first.
pub fn at(memory: &RemoteMemory, address: u64, is_packed: bool) -> Option<Bounds> {
    let sizes: [u8; 12] = memory.get(address, 0u8)?;
    let mut sizes = Nibbles { bytes: &sizes, taken: 0 };
    let bytes = sizes.number().filter(|it| *it <= MAX_BYTES)?;
    sizes.number()?;
    let bytes = memory.bytes(address.checked_add(sizes.bytes_taken() as u64)?, bytes as usize)?;
    let (mut bounds, mut distance) = (Bounds::new(), 0u32);
    for (advance, place) in if is_packed { packed(&bytes)? } else { in_nibbles(&bytes)? } {
        distance = distance.checked_add(advance)?;
        let place = place.checked_sub(FIRST_PLACE).or((place == PROLOGUE).then_some(0));
        // An epilogue, or code from nowhere, goes with what precedes it.
        bounds.extend(place.map(|it| (distance, it)));
    }
    Some(bounds)
}

fn in_nibbles(bytes: &[u8]) -> Option<Vec<(u32, u32)>> {
    let mut nibbles = Nibbles { bytes, taken: 0 };
    let count = nibbles.number()?;
    let mut entry = || {
        let [advance, place, _kind] = [nibbles.number()?, nibbles.number()?, nibbles.number()?];
        Some((advance, place))
    };
    (0..count).map(|_| entry()).collect()
}

/// Since .NET 10, each entry has two bits for its kind, and as many for the rest as the widest needs.
fn packed(bytes: &[u8]) -> Option<Vec<(u32, u32)>> {
    let mut nibbles = Nibbles { bytes, taken: 0 };
    let count = nibbles.number()?;
    let mut width = || nibbles.number().filter(|it| *it < 32).map(|it| it + 1);
    let (advance_bits, place_bits) = (width()?, width()?);
    let mut next = 8 * nibbles.bytes_taken();
    let mut take = |bits: u32| {
        (0..bits).try_fold(0, |number, bit| {
            next += 1;
            Some(number | u32::from(bytes.get((next - 1) / 8)? >> ((next - 1) % 8) & 1) << bit)
        })
    };
    (0..count).map(|_| take(2).and_then(|_kind| take(advance_bits).zip(take(place_bits)))).collect()
}
