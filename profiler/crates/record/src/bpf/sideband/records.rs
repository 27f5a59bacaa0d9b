//! From the bytes of perf's records to what the recorder needs of them.

use byteorder::NativeEndian;
use hotwait_symbolize::KernelCode;
use hotwait_sys::region::{FileId, MapEvent, Region};
use linux_perf_data::linux_perf_event_reader::constants::PERF_RECORD_MISC_MMAP_BUILD_ID;
use linux_perf_data::linux_perf_event_reader::{
    CommOrExecRecord, ForkOrExitRecord, Mmap2FileId, Mmap2Record, PerfEventHeader, RawData,
    RecordType,
};
use perf_event_open_sys::bindings as abi;

#[derive(Clone, Debug)]
pub enum Change {
    Fork { parent: u32 },
    Exec,
    Map(Region),
}

pub struct Record {
    pub time_ns: u64,
    pub pid: u32,
    pub change: Change,
}

pub struct RawRecord<'a> {
    pub kind: RecordType,
    misc: u16,
    body: &'a [u8],
}

/// The records of a ring. On some kernels the flag for a build id may be left over from another event,
/// so it counts only `with_build_ids`.
pub fn split(mut bytes: &[u8], with_build_ids: bool) -> impl Iterator<Item = RawRecord<'_>> {
    let ignored = if with_build_ids { 0 } else { PERF_RECORD_MISC_MMAP_BUILD_ID };
    std::iter::from_fn(move || {
        let header = PerfEventHeader::parse::<_, NativeEndian>(bytes).ok()?;
        let body = bytes.split_off(..header.size.into())?.get(PerfEventHeader::STRUCT_SIZE..)?;
        Some(RawRecord { kind: RecordType(header.type_), misc: header.misc & !ignored, body })
    })
}

/// What one thread has mapped, from a ring without time stamps or build ids.
pub fn mappings_by(tid: i32, bytes: &[u8]) -> impl Iterator<Item = Region> {
    let mappings = split(bytes, false).filter(|it| it.kind == RecordType::MMAP2);
    mappings.filter_map(move |it| region(it.mmap2().filter(|mmap| mmap.tid == tid)?, 0))
}

impl<'a> RawRecord<'a> {
    /// For a record that ends in its time stamp.
    pub fn change(&self) -> Option<Record> {
        let time_ns = u64::from_ne_bytes(*self.body.last_chunk()?);
        let (pid, change) = match self.kind {
            RecordType::FORK => {
                let fork = ForkOrExitRecord::parse::<NativeEndian>(self.body.into()).ok()?;
                // A new thread has its own process for a parent.
                (
                    fork.pid,
                    (fork.ppid != fork.pid).then_some(Change::Fork { parent: fork.ppid as u32 })?,
                )
            }
            RecordType::COMM => {
                let comm =
                    CommOrExecRecord::parse::<NativeEndian>(self.body.into(), self.misc).ok()?;
                (comm.pid, comm.is_execve.then_some(Change::Exec)?)
            }
            RecordType::MMAP2 => {
                let mmap = self.mmap2()?;
                (mmap.pid, Change::Map(region(mmap, time_ns)?))
            }
            _ => return None,
        };
        // A task outside our PID namespace shows as 0.
        (pid != 0).then_some(Record { time_ns, pid: pid as u32, change })
    }

    fn mmap2(&self) -> Option<Mmap2Record<'a>> {
        const BUILD_ID_LENGTH_AT: usize = 32;
        const MAX_BUILD_ID_BYTES: u8 = 20;
        // The library panics on a longer one.
        if self.misc & PERF_RECORD_MISC_MMAP_BUILD_ID != 0
            && *self.body.get(BUILD_ID_LENGTH_AT)? > MAX_BUILD_ID_BYTES
        {
            return None;
        }
        Mmap2Record::parse::<NativeEndian>(self.body.into(), self.misc).ok()
    }

    /// A `KSYMBOL` record, for which the library has no type, with whether the code is being removed.
    pub fn kernel_code(&self) -> Option<(KernelCode, bool)> {
        let mut data = RawData::from(self.body);
        let start = data.read_u64::<NativeEndian>().ok()?;
        let bytes = data.read_u32::<NativeEndian>().ok()?;
        let kind = u32::from(data.read_u16::<NativeEndian>().ok()?);
        let flags = u32::from(data.read_u16::<NativeEndian>().ok()?);
        let code = KernelCode {
            addresses: start..start.checked_add(bytes.into())?,
            name: hotwait_text::decode(&data.read_string()?.as_slice()).into_owned(),
            is_bpf: kind == abi::PERF_RECORD_KSYMBOL_TYPE_BPF,
        };
        Some((code, flags & abi::PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER != 0))
    }
}

fn region(mmap: Mmap2Record, time_ns: u64) -> Option<Region> {
    let (identity, generation) = match mmap.file_id {
        Mmap2FileId::BuildId(id) => (FileId::BuildId(id), 0),
        Mmap2FileId::InodeAndVersion(it) => {
            let device = rustix::fs::makedev(it.major, it.minor);
            (FileId::Inode { device, number: it.inode }, it.inode_generation)
        }
    };
    let addresses = mmap.address..mmap.address.checked_add(mmap.length)?;
    let region = Region::new(addresses, mmap.page_offset, identity, &mmap.path.as_slice());
    Some(Region { event: Some(MapEvent { time_ns, generation }), ..region })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Process 7 maps `/a` at time 99, with the flag for a build id and these first words for the file.
    fn mmap2(file: [u64; 3]) -> Vec<u8> {
        let header =
            u64::from(RecordType::MMAP2.0) | u64::from(PERF_RECORD_MISC_MMAP_BUILD_ID) << 32;
        let path = u64::from_ne_bytes(*b"/a\0\0\0\0\0\0");
        let [a, b, c] = file;
        let words = [header | 88 << 48, 7 | 8 << 32, 0x1000, 0x2000, 0x30, a, b, c, 5, path, 99];
        bytemuck::cast_slice(&words).to_vec()
    }

    fn mapped(bytes: &[u8], with_build_ids: bool) -> Option<Region> {
        match split(bytes, with_build_ids).next()?.change()? {
            Record { pid: 7, time_ns: 99, change: Change::Map(region) } => Some(region),
            _ => None,
        }
    }

    #[test]
    fn the_flag_for_a_build_id_counts_only_if_it_was_asked_for() {
        let bytes = mmap2([2 | 0xcdab << 32, 42, 3]);
        assert_eq!(mapped(&bytes, true).unwrap().identity, FileId::BuildId(vec![0xab, 0xcd]));
        let inode = FileId::Inode { device: rustix::fs::makedev(2, 0xcdab), number: 42 };
        let event = Some(MapEvent { time_ns: 99, generation: 3 });
        let expected = Region { event, ..Region::new(0x1000..0x3000, 0x30, inode, b"/a") };
        assert_eq!(mapped(&bytes, false), Some(expected));
        assert_eq!([8, 9].map(|tid| mappings_by(tid, &bytes).count()), [1, 0]);
    }

    #[test]
    fn broken_records_are_left_out() {
        assert_eq!(mapped(&mmap2([21, 0, 0]), true), None);
        let bytes = mmap2([20, 0, 0]);
        (0..bytes.len()).for_each(|cut| assert_eq!(mapped(&bytes[..cut], true), None));
        assert_eq!(split(&[0; 64], true).count(), 0);
    }
}
