//! What all interpreters have in common. The probes walk their frames; this side tells the probes
//! where to look, and decodes the names that they send.

use crate::frame::SourceFrame;
use hotwait_common::frame::Frame;
use hotwait_common::interpreter::{COPIES, CodeMessage};
use hotwait_common::runtimes::RuntimeInfo;
use std::borrow::Cow;

/// What is known of the file that holds an interpreter.
pub trait Interpreter: Send + Sync {
    fn language(&self) -> &'static str;
    /// Whether this ELF address is in the function that runs frames.
    fn is_evaluator(&self, address: u64) -> bool;
    /// What the probes need for a process that has the file this far from its ELF addresses.
    fn in_process(&self, load_bias: u64) -> RuntimeInfo;
}

/// A function, or another piece of interpreted code. What could not be read is left empty.
pub struct Code {
    pub language: &'static str,
    pub name: Option<String>,
    pub file: Vec<u8>,
    /// The end of each run of instructions, and its line or 0.
    pub lines: Vec<(u32, u32)>,
    /// It is the interpreter's own, and is left out of stacks.
    pub is_hidden: bool,
}

impl Code {
    /// For code of which at most the language is known.
    pub fn unknown(language: Option<&'static str>) -> Self {
        let (language, file, lines) = (language.unwrap_or("interpreted"), Vec::new(), Vec::new());
        Self { language, name: None, file, lines, is_hidden: false }
    }

    pub fn is_whole(&self) -> bool {
        self.name.is_some() && !self.file.is_empty() && !self.lines.is_empty()
    }

    /// Whether all that could be read of it is the same in `whole`.
    pub fn is_part_of(&self, whole: &Self) -> bool {
        (self.name.is_none() || self.name == whole.name)
            && (self.file.is_empty() || self.file == whole.file)
            && (self.lines.is_empty() || self.lines == whole.lines)
    }

    pub fn frame_at(&self, instruction: u32) -> SourceFrame {
        let run = self.lines.get(self.lines.partition_point(|(end, _)| *end <= instruction));
        let line = run.filter(|_| instruction < Frame::LAST_INSTRUCTION).map_or(0, |it| it.1);
        let name = self.name.clone().unwrap_or_else(|| format!("[unknown {} code]", self.language));
        SourceFrame { name, file: self.file.clone(), line }
    }
}

/// Reads so many bytes at an address of the process.
pub type ReadMemory<'a> = &'a dyn Fn(u64, usize) -> Option<Vec<u8>>;

/// The objects that name a piece of code.
pub struct CodeObjects<'a> {
    pub message: &'a CodeMessage,
    pub read: ReadMemory<'a>,
}

impl CodeObjects<'_> {
    /// The name, the file and the line table.
    pub fn all(&self) -> [Object<'_>; 3] {
        [0, 1, 2].map(|nth| {
            let room = &self.message.copies[COPIES[nth]..COPIES[nth + 1]];
            let object = self.message.objects[nth];
            let copy = room.get(..object.bytes as usize).unwrap_or_default();
            Object { address: object.address, copy, read: self.read }
        })
    }
}

/// An object, as far as the probe has copied it; and the way to the rest.
pub struct Object<'a> {
    address: u64,
    copy: &'a [u8],
    read: ReadMemory<'a>,
}

impl<'a> Object<'a> {
    /// One of which nothing has been copied.
    pub fn at(address: u64, read: ReadMemory<'a>) -> Self {
        Self { address, copy: &[], read }
    }

    pub fn bytes_at(&self, offset: usize, bytes: usize) -> Option<Cow<'_, [u8]>> {
        let copied = self.copy.get(offset..offset + bytes).map(Cow::Borrowed);
        copied.or_else(|| {
            (self.read)(self.address.checked_add(offset as u64)?, bytes).map(Cow::Owned)
        })
    }
}
