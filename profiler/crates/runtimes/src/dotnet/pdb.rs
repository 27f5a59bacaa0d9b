//! The portable PDB beside an assembly, which gives lines for places in the intermediate language.

use super::metadata::{
    DOCUMENT, METHOD_DEBUG_INFORMATION, Metadata, compressed, compressed_signed,
};
use crate::managed::{AddressSpace, RemoteMemory};
use hotwait_sys::files;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const MAX_PATH_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    pub file: Arc<[u8]>,
    pub number: u32,
}

/// Each holds from its offset on. What the compiler has added goes with the line before it, as in the
/// runtime's own stack traces.
pub type SequencePoints = Vec<(u32, Line)>;

/// It is opened for each method, so that a process's many assemblies hold no descriptors.
pub struct Pdb {
    pid: u32,
    path: PathBuf,
    /// The assembly's, one of which it must have.
    ids: Vec<[u8; 16]>,
}

/// With zeros after its end, as it is read by the page.
struct Padded(File);

impl AddressSpace for Padded {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        self.0.read_at(into, address).is_ok_and(|bytes| bytes > 0)
    }
}

impl Pdb {
    pub fn beside(pid: u32, assembly: &Path, ids: Vec<[u8; 16]>) -> Option<Self> {
        Some(Self { pid, path: assembly.with_extension("pdb"), ids })
            .filter(|it| it.open().is_some())
    }

    pub fn sequence_points(&self, row: u32) -> Option<SequencePoints> {
        let file = Padded(self.open()?);
        let memory = RemoteMemory::of(&file);
        let metadata = Metadata::at(&memory, 0)?;
        memory.get(metadata.pdb?, 0u8).filter(|id| self.ids.contains(id))?;
        sequence_points(&metadata, &memory, row)
    }

    fn open(&self) -> Option<File> {
        let root = files::open_path(Path::new(&format!("/proc/{}/root", self.pid))).ok()?;
        files::open_regular(&files::open_path_in(&root, &self.path).ok()?).ok()
    }
}

/// After the first, each point is given by its differences from the one before.
pub fn sequence_points(
    metadata: &Metadata,
    memory: &RemoteMemory,
    row: u32,
) -> Option<SequencePoints> {
    let cell = |column| metadata.cell(memory, METHOD_DEBUG_INFORMATION, row, column);
    let blob = metadata.blob(memory, cell(1)?)?;
    let rest = &mut &blob[..];
    // The signature of its locals.
    compressed(rest)?;
    let first = cell(0).filter(|it| *it != 0).or_else(|| compressed(rest))?;
    let mut file = path_of(metadata, memory, first)?;
    let (mut points, mut offset, mut line) = (SequencePoints::new(), 0u32, None::<u32>);
    let mut is_first = true;
    while !rest.is_empty() {
        let advance = compressed(rest)?;
        if !std::mem::take(&mut is_first) && advance == 0 {
            file = path_of(metadata, memory, compressed(rest)?)?;
            continue;
        }
        offset = offset.checked_add(advance)?;
        // Its lines and columns, of which added code has none.
        if [compressed(rest)?, compressed(rest)?] == [0, 0] {
            continue;
        }
        let number = match line {
            Some(before) => before.checked_add_signed(compressed_signed(rest)?)?,
            None => compressed(rest)?,
        };
        // Its column.
        compressed(rest)?;
        line = Some(number);
        points.push((offset, Line { file: Arc::clone(&file), number }));
    }
    Some(points)
}

/// A separator, and the blobs of the parts.
fn path_of(metadata: &Metadata, memory: &RemoteMemory, document: u32) -> Option<Arc<[u8]>> {
    let blob = metadata.blob(memory, metadata.cell(memory, DOCUMENT, document, 0)?)?;
    let (separator, mut rest) = blob.split_first()?;
    let mut path = Vec::new();
    while !rest.is_empty() && path.len() < MAX_PATH_BYTES {
        path.extend(metadata.blob(memory, compressed(&mut rest)?)?);
        path.extend((*separator != 0 && !rest.is_empty()).then_some(separator));
    }
    path.truncate(MAX_PATH_BYTES);
    Some(path.into())
}
