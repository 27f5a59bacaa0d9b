//! `jit-PID.dump`, as Linux's `jitdump-specification.txt` has it: a header, and then records with
//! a kind, a length and a time. Only the start of each is read, however long its code is.

use super::code_map::{Entry, MAX_NAME_BYTES};
use anyhow::{Context, Result, ensure};
use linux_perf_data::Endianness;
use linux_perf_data::jitdump::{
    JitCodeLoadRecord, JitDumpHeader, JitDumpRecordHeader, JitDumpRecordType,
};

/// In this machine's byte order.
const MAGIC: u32 = 0x4a69_5444;
const HAS_CPU_TIMESTAMPS: u64 = 1;
const MAX_READ_BYTES: usize = JitCodeLoadRecord::NAME_OFFSET_FROM_RECORD_START + MAX_NAME_BYTES;
/// In the body of a load record.
const CODE_SIZE_AT: usize = 24;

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
            if bytes.len() < JitDumpHeader::SIZE {
                return Ok(0);
            }
            let header = JitDumpHeader::parse(bytes.into()).ok();
            let header = header.filter(|it| it.magic == MAGIC.to_ne_bytes());
            let header = header.context("it is not a jitdump")?;
            done = header.total_size as usize;
            ensure!(done as u64 <= available, "it is not a jitdump");
            self.has_our_clock = Some(header.flags & HAS_CPU_TIMESTAMPS == 0);
        }
        while let Some(rest) = bytes.get(done..)
            && let Ok(header) = JitDumpRecordHeader::parse(Endianness::NATIVE, rest.into())
        {
            let length = header.total_size as usize;
            ensure!(length >= JitDumpRecordHeader::SIZE, "one of its records is broken");
            let start = rest.get(..length.min(MAX_READ_BYTES));
            // A record that is still being written is read the next time.
            let Some(record) = start.filter(|_| (done + length) as u64 <= available) else { break };
            done += length;
            // No other kind may reach the library: for debug records it allocates what their count says.
            if header.record_type == JitDumpRecordType::JIT_CODE_LOAD {
                self.add(record, header.timestamp, entries);
            }
        }
        Ok(done)
    }

    fn add(&self, record: &[u8], time_ns: u64, entries: &mut Vec<Entry>) -> Option<()> {
        // The library insists on all of the code and of the name, and this may be only their start.
        // So it gets a copy that claims no code, and in which the name ends.
        let mut body = [record.get(JitDumpRecordHeader::SIZE..)?, &[0]].concat();
        let bytes =
            u64::from_ne_bytes(std::mem::take(body.get_mut(CODE_SIZE_AT..)?.first_chunk_mut()?));
        let load = JitCodeLoadRecord::parse(Endianness::NATIVE, body[..].into()).ok()?;
        let name = &*load.function_name.as_slice();
        let time_ns = (self.has_our_clock == Some(true)).then_some(time_ns);
        entries.push(Entry::new(load.code_addr, bytes, name, time_ns)?);
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(kind: u32, time_ns: u64, start: u64, name: &str) -> Vec<u8> {
        let length = (JitCodeLoadRecord::NAME_OFFSET_FROM_RECORD_START + name.len() + 1 + 4) as u64;
        let words = [length << 32 | u64::from(kind), time_ns, 0, start, start, 4, 0];
        [bytemuck::cast_slice(&words), name.as_bytes(), &[0], b"code"].concat()
    }

    fn file_of(records: &[Vec<u8>]) -> Vec<u8> {
        let header = [u64::from(MAGIC), JitDumpHeader::SIZE as u64, 0, 0, 0];
        [bytemuck::cast_slice(&header), &records.concat()[..]].concat()
    }

    #[test]
    fn a_record_counts_even_if_only_its_start_is_read() {
        let name = "n".repeat(2 * MAX_NAME_BYTES);
        let (file, mut found) = (file_of(&[record(0, 5, 16, &name)]), Vec::new());
        let start = &file[..JitDumpHeader::SIZE + MAX_READ_BYTES];
        let done = Jitdump::default().parse(start, file.len() as u64, &mut found).unwrap();
        assert_eq!(done, file.len());
        assert_eq!(found, [Entry::new(16, 4, name.as_bytes(), Some(5)).unwrap()]);
    }

    #[test]
    fn no_length_or_count_makes_it_panic_or_pass_the_end() {
        let file = file_of(&[0, 1, 2, 4].map(|kind| record(kind, 5, 16, "name")));
        for at in 0..file.len() - 8 {
            for word in [0, 1, 15, 16, 41, 56, 1 << 31, u32::MAX.into(), 1 << 60, u64::MAX] {
                let mut changed = file.clone();
                changed[at..at + 8].copy_from_slice(&word.to_ne_bytes());
                let done = Jitdump::default().parse(&changed, file.len() as u64, &mut Vec::new());
                assert!(done.unwrap_or(0) <= file.len(), "{word} at {at}");
            }
        }
    }

    #[test]
    fn it_reads_the_same_wherever_its_growth_stops() {
        let records = [record(0, 5, 16, "a"), record(2, 6, 0, "lines"), record(0, 7, 32, "b")];
        let file = file_of(&records);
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
