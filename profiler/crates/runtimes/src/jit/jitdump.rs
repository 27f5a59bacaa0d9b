//! `jit-PID.dump`, as Linux's `jitdump-specification.txt` has it: a header, and then records with
//! a kind, a length and a time. Only the start of each is read, however long its code is.

use super::code_map::{Entry, MAX_NAME_BYTES};
use anyhow::{Result, ensure};
use hotwait_binary::bytes::at;

const MAGIC: u32 = 0x4a69_5444;
const HEADER_BYTES: usize = 40;
const HAS_CPU_TIMESTAMPS: u64 = 1;
const PREFIX_BYTES: usize = 16;
const CODE_LOAD: u32 = 0;
/// In such a record.
const ADDRESS: usize = 32;
const NAME: usize = 56;
const PUSH_RBP: u8 = 0x55;
const RET: u8 = 0xc3;

#[derive(Default)]
pub struct Jitdump {
    /// Once the header has been read: whether its times are those of the probes' clock.
    has_our_clock: Option<bool>,
}

impl Jitdump {
    /// `bytes` is the start of the `available` ones. Returns how many bytes are done with.
    pub fn parse(
        &mut self,
        bytes: &[u8],
        available: u64,
        entries: &mut Vec<Entry>,
    ) -> Result<usize> {
        let mut done = 0;
        if self.has_our_clock.is_none() {
            let Some(([magic, _, length], flags)) =
                at::<[u32; 3]>(bytes, 0).zip(at::<u64>(bytes, 32))
            else {
                return Ok(0);
            };
            done = length as usize;
            ensure!(
                magic == MAGIC && done >= HEADER_BYTES && done as u64 <= available,
                "it is no jitdump"
            );
            self.has_our_clock = Some(flags & HAS_CPU_TIMESTAMPS == 0);
        }
        while let Some([kind, length]) = at::<[u32; 2]>(bytes, done) {
            let length = length as usize;
            ensure!(length >= PREFIX_BYTES, "one of its records is broken");
            let start = bytes[done..].get(..length.min(NAME + MAX_NAME_BYTES));
            let Some(record) = start.filter(|_| (done + length) as u64 <= available) else { break };
            done += length;
            if kind == CODE_LOAD {
                self.add(record, entries);
            }
        }
        Ok(done)
    }

    fn add(&self, record: &[u8], entries: &mut Vec<Entry>) -> Option<()> {
        let [start, bytes] = at::<[u64; 2]>(record, ADDRESS)?;
        let name = record.get(NAME..)?.split(|byte| *byte == 0).next()?;
        let code = record.get(NAME + name.len() + 1..).unwrap_or_default();
        let time_ns = at(record, 8).filter(|_| self.has_our_clock == Some(true));
        let mut entry = Entry::new(start, bytes, name, time_ns)?;
        entry.listing.seems_frameless = code.first().is_some_and(|first| *first != PUSH_RBP);
        // At a return the unwinder needs no frame.
        let returns =
            entry.listing.seems_frameless && code.len() as u64 == bytes && code.ends_with(&[RET]);
        let last = returns.then(|| Entry::new(entry.addresses.end - 1, 1, name, time_ns)).flatten();
        entries.extend([entry].into_iter().chain(last));
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(kind: u32, time_ns: u64, start: u64, name: &str) -> Vec<u8> {
        let length = (NAME + name.len() + 1 + 4) as u64;
        let words = [length << 32 | u64::from(kind), time_ns, 0, start, start, 4, 0];
        [bytemuck::cast_slice(&words), name.as_bytes(), &[0, PUSH_RBP, 0x90, 0x5d, RET]].concat()
    }

    #[test]
    fn it_reads_the_same_wherever_its_growth_stops() {
        let header = [u64::from(MAGIC), HEADER_BYTES as u64, 0, 0, 0];
        let records = [record(0, 5, 16, "a"), record(2, 6, 0, "lines"), record(0, 7, 32, "b")];
        let file = [bytemuck::cast_slice(&header), &records.concat()[..]].concat();
        for cut in 0..file.len() {
            let (mut dump, mut found) = (Jitdump::default(), Vec::new());
            let done = dump.parse(&file[..cut], cut as u64, &mut found).unwrap();
            let rest = &file[done..];
            dump.parse(rest, rest.len() as u64, &mut found).unwrap();
            let expected = [Entry::new(16, 4, b"a", Some(5)), Entry::new(32, 4, b"b", Some(7))];
            assert_eq!(found, expected.map(Option::unwrap));
        }
        assert!(Jitdump::default().parse(&[1; 64], 64, &mut Vec::new()).is_err());
    }
}
