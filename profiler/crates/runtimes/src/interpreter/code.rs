//! A piece of interpreted code, and the memory that names it.

use crate::frame::SourceFrame;
use hotwait_common::frame::Frame;
use hotwait_common::interpreter::HeapCopy;

const MAX_TEXT_BYTES: u64 = 4096;

/// A function, or another piece of interpreted code. What could not be read is left empty.
pub struct Code {
    pub language: &'static str,
    pub name: Option<String>,
    pub file: Vec<u8>,
    pub lines: Lines,
    /// It is the interpreter's own, and is left out of stacks.
    pub is_hidden: bool,
}

#[derive(PartialEq, Eq)]
pub enum Lines {
    /// The end of each run of instructions, and its line or 0.
    Table(Vec<(u32, u32)>),
    /// The walker gives lines in the place of instructions.
    FromWalker,
}

impl Lines {
    fn is_missing(&self) -> bool {
        matches!(self, Self::Table(runs) if runs.is_empty())
    }

    fn at(&self, instruction: u32) -> u32 {
        match self {
            _ if instruction >= Frame::LAST_INSTRUCTION => 0,
            Self::FromWalker => instruction,
            Self::Table(runs) => {
                runs.get(runs.partition_point(|(end, _)| *end <= instruction)).map_or(0, |it| it.1)
            }
        }
    }
}

impl Code {
    /// For code of which at most the language is known.
    pub fn unknown(language: Option<&'static str>) -> Self {
        let (language, lines) = (language.unwrap_or("interpreted"), Lines::Table(Vec::new()));
        Self { language, name: None, file: Vec::new(), lines, is_hidden: false }
    }

    pub fn is_whole(&self) -> bool {
        self.name.is_some() && !self.file.is_empty() && !self.lines.is_missing()
    }

    /// Whether all that could be read of it is the same in `whole`.
    pub fn is_part_of(&self, whole: &Self) -> bool {
        (self.name.is_none() || self.name == whole.name)
            && (self.file.is_empty() || self.file == whole.file)
            && (self.lines.is_missing() || self.lines == whole.lines)
    }

    pub fn frame_at(&self, instruction: u32) -> SourceFrame {
        let name = self.name.clone().unwrap_or_else(|| format!("[unknown {} code]", self.language));
        SourceFrame { name, file: self.file.clone(), line: self.lines.at(instruction) }
    }
}

/// Reads so many bytes at an address of the process.
pub type ReadMemory<'a> = &'a dyn Fn(u64, usize) -> Option<Vec<u8>>;

/// What the probe has copied, and the way to the rest.
pub struct CodeMemory<'a> {
    pub copies: &'a [HeapCopy],
    pub read: ReadMemory<'a>,
}

impl CodeMemory<'_> {
    pub fn bytes(&self, address: u64, bytes: usize) -> Option<Vec<u8>> {
        let copied = self.copied(address, bytes);
        if copied.len() == bytes { Some(copied) } else { (self.read)(address, bytes) }
    }

    /// As much of a text as a name may have. `None` for one that is empty.
    pub fn text(&self, address: u64, bytes: u64) -> Option<Vec<u8>> {
        (address != 0 && bytes != 0).then_some(())?;
        self.bytes(address, bytes.min(MAX_TEXT_BYTES) as usize)
    }

    /// The same, decoded.
    pub fn name(&self, address: u64, bytes: u64) -> Option<String> {
        Some(hotwait_text::decode(&self.text(address, bytes)?).into_owned())
    }

    /// As many of these bytes as were copied, up to the first that was not.
    pub fn copied(&self, address: u64, most: usize) -> Vec<u8> {
        let mut found = Vec::new();
        while found.len() < most {
            let next = address.wrapping_add(found.len() as u64);
            let rest = self.copies.iter().find_map(|copy| {
                let wanted = next.checked_sub(copy.address)? as usize..copy.bytes as usize;
                copy.content.get(wanted).filter(|it| !it.is_empty())
            });
            let Some(rest) = rest else { break };
            found.extend(rest.iter().take(most - found.len()));
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_not_copied_is_read_from_the_process() {
        let copy = |address, bytes, fill| HeapCopy { address, bytes, content: [fill; _] };
        let copies = [copy(1256, 2, 2), copy(1000, 256, 1)];
        let memory = CodeMemory { copies: &copies, read: &|_, bytes| Some(vec![9; bytes]) };
        assert_eq!(memory.bytes(1254, 4).unwrap(), [1, 1, 2, 2]);
        assert_eq!(memory.bytes(1254, 5).unwrap(), [9; 5]);
        assert_eq!(memory.copied(1255, 100), [1, 2, 2]);
    }
}
