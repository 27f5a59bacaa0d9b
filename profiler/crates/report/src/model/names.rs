//! What locations, processes and threads are called.

use super::conventions::{SCRIPT_FILE_ENDINGS, TIER_SUFFIXES};
use hotwait_capture::schema::{Location, LocationKind, SourceFrame, Symbol, Thread};
use hotwait_capture::{Capture, LocationId};
use hotwait_text::{decode, printable_bytes};
use rustc_hash::FxHashMap;
use std::fmt;

pub const IRQ: &str = "[irq]";
const UNKNOWN_KERNEL: &str = "[kernel]";
pub const ANONYMOUS_CODE: &str = "[anonymous code]";
const SUFFIXES: [(NameKind, &str); 3] =
    [(NameKind::Inlined, "_[i]"), (NameKind::Kernel, "_[k]"), (NameKind::Jit, "_[j]")];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum NameKind {
    #[default]
    Function,
    /// `libfoo.so+0x1a2b`
    Address,
    Inlined,
    Kernel,
    Jit,
    /// A line of an interpreted function: `name (file.py:12)`
    Interpreted,
    /// Not code: a process, a reason, the kind of a wait.
    Label,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    pub text: String,
    pub kind: NameKind,
}

impl Name {
    pub fn label(text: impl Into<String>) -> Self {
        Self { text: text.into(), kind: NameKind::Label }
    }

    /// The same however it was compiled, and in all of its lines.
    pub fn of_function(&self) -> String {
        match (self.kind, self.without_line()) {
            (NameKind::Kernel, _) => self.to_string(),
            (NameKind::Interpreted, Some(start)) => format!("{start})"),
            _ => self.without_tier().to_owned(),
        }
    }

    /// It is neither an address nor a label such as `[Java Interpreter]`.
    pub fn names_function(&self) -> bool {
        self.kind != NameKind::Address && !self.text.starts_with('[')
    }

    /// Without the file that follows a script's function.
    pub fn bare(&self) -> &str {
        let function = self.without_line().and_then(|start| start.rsplit_once(" ("));
        function.map_or(self.without_tier(), |(name, _)| name)
    }

    fn without_line(&self) -> Option<&str> {
        let (start, line) = self.text.strip_suffix(')')?.rsplit_once(':')?;
        line.parse::<u32>().ok().map(|_| start)
    }

    fn without_tier(&self) -> &str {
        TIER_SUFFIXES.iter().find_map(|tier| self.text.strip_suffix(tier)).unwrap_or(&self.text)
    }

    /// Of code that no ELF file backs.
    fn managed(frame: &SourceFrame, symbol: &Symbol) -> Self {
        let (SourceFrame { name, line, .. }, path) = (frame, decode(&frame.file));
        let file = if symbol.is_shown_by_name { "" } else { hotwait_text::file_name(&path) };
        let (text, kind) = match (symbol.is_interpreted, file, line) {
            (false, ..) => (name.clone(), NameKind::Jit),
            (true, "", _) => (name.clone(), NameKind::Function),
            (true, file, 0) => (format!("{name} ({file})"), NameKind::Interpreted),
            (true, file, _) => (format!("{name} ({file}:{line})"), NameKind::Interpreted),
        };
        Self { text, kind }
    }

    /// From a frame of folded text.
    pub fn parse(frame: &str) -> Self {
        const LABELS: [&str; 6] =
            ["-", "--", "[runnable]", "[throttled]", "[short waits]", "[running]"];
        if LABELS.contains(&frame)
            || ["[wait:", "[incomplete: "].iter().any(|it| frame.starts_with(it))
        {
            return Self::label(frame);
        }
        let suffixed =
            SUFFIXES.iter().find_map(|(kind, it)| Some((frame.strip_suffix(it)?, *kind)));
        let (text, kind) = suffixed.unwrap_or((frame, NameKind::Function));
        let name = Self { text: text.to_owned(), kind };
        let in_script = |file: &str| SCRIPT_FILE_ENDINGS.iter().any(|end| file.ends_with(end));
        if kind == NameKind::Function && name.without_line().is_some_and(in_script) {
            Self { kind: NameKind::Interpreted, ..name }
        } else {
            name
        }
    }
}

/// With the flame graph conventions' suffixes.
impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let suffix = SUFFIXES.iter().find(|(kind, _)| *kind == self.kind).map_or("", |it| it.1);
        write!(formatter, "{}{suffix}", self.text)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
pub struct NameId(u32);

impl NameId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Default)]
pub struct NameTable {
    names: Vec<Name>,
    ids: FxHashMap<Name, NameId>,
}

impl NameTable {
    /// By [`NameId::index`].
    pub fn all(&self) -> &[Name] {
        &self.names
    }

    pub fn id(&mut self, name: Name) -> NameId {
        *self.ids.entry(name).or_insert_with_key(|name| {
            self.names.push(name.clone());
            NameId(self.names.len() as u32 - 1)
        })
    }
}

impl std::ops::Index<NameId> for NameTable {
    type Output = Name;

    fn index(&self, id: NameId) -> &Name {
        &self.names[id.0 as usize]
    }
}

pub struct Names {
    pub table: NameTable,
    by_location: Vec<Vec<NameId>>,
}

impl Names {
    /// The locations of the folded frames follow the capture's.
    pub fn of(capture: &Capture, folded_frames: &[String]) -> Self {
        let mut table = NameTable::default();
        let locations = (0..).map(LocationId).zip(&capture.locations);
        let recorded =
            locations.map(|(id, location)| names_of(location, capture.symbol(id), capture));
        let folded = folded_frames.iter().map(|frame| vec![Name::parse(frame)]);
        let intern = |names: Vec<Name>| names.into_iter().map(|name| table.id(name)).collect();
        let by_location = recorded.chain(folded).map(intern).collect();
        Self { table, by_location }
    }

    pub fn location_count(&self) -> usize {
        self.by_location.len()
    }

    /// The function, then those inlined into it.
    pub fn at(&self, location: LocationId) -> &[NameId] {
        &self.by_location[location.index()]
    }
}

/// The last part of the path of the location's file.
pub fn module_file_name<'a>(location: &Location, capture: &'a Capture) -> &'a [u8] {
    let path = capture.modules.get(location.module as usize).map(|module| &module.path[..]);
    path.and_then(|path| path.rsplit(|byte| *byte == b'/').next()).unwrap_or_default()
}

fn names_of(location: &Location, symbol: Option<&Symbol>, capture: &Capture) -> Vec<Name> {
    let one = |text: &str, kind| vec![Name { text: text.to_owned(), kind }];
    match (location.kind(), symbol) {
        (LocationKind::Kernel, _) if location.name.is_empty() => {
            one(UNKNOWN_KERNEL, NameKind::Kernel)
        }
        (LocationKind::Kernel, _) => one(&location.name, NameKind::Kernel),
        (LocationKind::Jit, Some(symbol)) if !symbol.frames.is_empty() => {
            let inlined =
                |it: &SourceFrame| Name { text: it.name.clone(), kind: NameKind::Inlined };
            let own = Name::managed(&symbol.frames[0], symbol);
            [own].into_iter().chain(symbol.frames[1..].iter().map(inlined)).collect()
        }
        (LocationKind::Jit, _) => one(ANONYMOUS_CODE, NameKind::Jit),
        (LocationKind::Incomplete, _) => {
            one(&format!("[incomplete: {}]", location.name), NameKind::Label)
        }
        (_, Some(symbol)) if !symbol.frames.is_empty() => {
            let kinds =
                [NameKind::Function].into_iter().chain(std::iter::repeat(NameKind::Inlined));
            symbol
                .frames
                .iter()
                .zip(kinds)
                .map(|(frame, kind)| Name { text: frame.name.clone(), kind })
                .collect()
        }
        _ => {
            let address =
                symbol.and_then(|symbol| symbol.function_start).unwrap_or(location.address);
            let file = decode(module_file_name(location, capture));
            one(&format!("{file}+{address:#x}"), NameKind::Address)
        }
    }
}

pub fn process_name(thread: &Thread) -> String {
    if thread.is_interrupt() { IRQ.to_owned() } else { task_name(&thread.process_name) }
}

pub fn thread_name(thread: &Thread) -> String {
    if thread.is_interrupt() { IRQ.to_owned() } else { task_name(&thread.thread_name) }
}

fn task_name(bytes: &[u8]) -> String {
    let is_blank = printable_bytes(bytes).trim().is_empty();
    if is_blank { "[unnamed]".to_owned() } else { decode(bytes).into_owned() }
}
