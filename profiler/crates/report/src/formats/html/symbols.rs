//! The names, source lines and stacks that the report's events refer to, numbered afresh.

use super::table::{Id, Interner, Table, Texts, row};
use crate::model::{Name, NameKind, Profile, StackTail};
use crate::views::Request;
use crate::views::lines::{Lines, SourceTexts, built_unix_ns};
use hotwait_capture::{LocationId, StackId, ThreadId};
use hotwait_text::decode;
use rustc_hash::FxHashMap;
use serde::Serialize;

/// Past this, a line of source is cut.
const MAX_LINE_CHARS: usize = 200;

row!(NameRow {
    text: Id,
    kind: NameKind,
    function: Id,
    bare: Id,
    /// It is the kind of a wait that was taken for idle.
    is_idle: bool,
});
row!(Line {
    file: Id,
    number: u32,
    function: Id,
    text: Option<Id>,
    /// Why it has no text, or that its file has changed.
    note: Option<Id>,
});
row!(Frame {
    name: Id,
    line: Option<Id>,
    is_managed: bool,
    /// A bit for each kind of wait in which it is the program's own.
    own_kinds: u32,
});
row!(
    /// Its frames follow those of the one before: a function, then those inlined into it.
    LocationRow { frames: usize, }
);
row!(
    /// They count from 1, after the empty stack.
    Stack {
        /// How many stacks earlier its callers are.
        back: Id,
        location: Id,
    }
);
row!(Root { names: Vec<Id>, });
row!(Path { root: Id, stack: Id, label: Option<Id>, });

#[derive(Default, Serialize)]
pub struct Names {
    pub texts: Texts,
    names: Interner<NameRow>,
}

impl Names {
    pub fn id(&mut self, name: &Name, is_idle: bool) -> Id {
        let [text, function, bare] =
            [&name.text, &name.of_function(), name.bare()].map(|it| self.texts.id(it));
        self.names.id(NameRow { text, kind: name.kind, function, bare, is_idle })
    }
}

#[derive(Default, Serialize)]
pub struct SymbolTables {
    #[serde(flatten)]
    names: Names,
    lines: Interner<Line>,
    frames: Table<Frame>,
    locations: Table<LocationRow>,
    stacks: Table<Stack>,
    roots: Interner<Root>,
    paths: Interner<Path>,
}

pub struct Symbols<'a> {
    request: &'a Request<'a>,
    pub profile: &'a Profile,
    pub tables: SymbolTables,
    sources: SourceTexts,
    locations: FxHashMap<LocationId, Id>,
    stacks: FxHashMap<StackId, Id>,
    roots: FxHashMap<ThreadId, Id>,
    labels: FxHashMap<(StackTail, bool), Option<Id>>,
}

impl<'a> Symbols<'a> {
    pub fn new(request: &'a Request) -> Self {
        let (profile, mut sources) = (request.profile, SourceTexts::default());
        // Only so many files are read, so the hottest come first.
        if let Some(read) = request.read_source {
            for line in Lines::of(profile, request.stack_view()).lines {
                sources.read(&line.path, line.built_unix_ns, read);
            }
        }
        let (tables, locations, roots, labels) = Default::default();
        let stacks = FxHashMap::from_iter([(StackId::EMPTY, 0)]);
        Self { request, profile, tables, sources, locations, stacks, roots, labels }
    }

    pub fn text(&mut self, text: impl AsRef<str>) -> Id {
        self.tables.names.texts.id(text.as_ref())
    }

    pub fn label(&mut self, text: impl Into<String>) -> Id {
        self.tables.names.id(&Name::label(text), false)
    }

    pub fn stack(&mut self, stack: StackId) -> Id {
        let (mut new, mut known) = (Vec::new(), stack);
        let mut id = loop {
            match self.stacks.get(&known) {
                Some(id) => break *id,
                None => new.push(known),
            }
            known = self.profile.callers_of(known);
        };
        for stack in new.into_iter().rev() {
            let Some(leaf) = self.profile.stack(stack).next() else { continue };
            let (location, next) = (self.location(leaf), self.tables.stacks.0.len() as Id + 1);
            self.tables.stacks.push(Stack { back: next - id, location });
            self.stacks.insert(stack, next);
            id = next;
        }
        id
    }

    /// A thread's roots, a stack, and the first frame of a tail.
    pub fn path(&mut self, thread: ThreadId, stack: StackId, tail: StackTail, is_idle: bool) -> Id {
        let (stack, profile) = (self.stack(stack), self.profile);
        let SymbolTables { names, roots, paths, .. } = &mut self.tables;
        let root = *self.roots.entry(thread).or_insert_with(|| {
            let frames = profile.roots(thread, self.request.by);
            roots.id(Root { names: frames.iter().map(|it| names.id(it, false)).collect() })
        });
        let label = self.labels.entry((tail, is_idle));
        let label = *label.or_insert_with(|| Some(names.id(profile.tail(tail).first()?, is_idle)));
        paths.id(Path { root, stack, label })
    }

    fn location(&mut self, location: LocationId) -> Id {
        if let Some(id) = self.locations.get(&location) {
            return *id;
        }
        let profile = self.profile;
        let (names, ownership) = (profile.names_at(location), profile.ownership_at(location));
        for (nth, name) in names.iter().enumerate() {
            let (is_managed, own_kinds) = ownership.get(nth).copied().unwrap_or_default();
            let name = self.tables.names.id(&profile.names()[*name], false);
            let line = self.line(location, nth);
            self.tables.frames.push(Frame { name, line, is_managed, own_kinds });
        }
        let id = self.tables.locations.push(LocationRow { frames: names.len() });
        self.locations.insert(location, id);
        id
    }

    fn line(&mut self, location: LocationId, nth: usize) -> Option<Id> {
        let profile = self.profile;
        let frame = profile.capture.symbol(location)?.frames.get(nth);
        let frame = frame.filter(|it| it.line != 0 && !it.file.is_empty())?;
        if let Some(read) = self.request.read_source {
            self.sources.read(
                &frame.file,
                built_unix_ns(profile, profile.location(location)?),
                read,
            );
        }
        let (text, note) = match self.sources.get(&frame.file) {
            Some(Ok(source)) => {
                let text = source.lines.get(frame.line as usize - 1);
                let has_changed = source.is_newer_than_program || text.is_none();
                let note = format!(
                    "{} has changed since the program was built, so its lines may have moved.",
                    decode(&frame.file)
                );
                (text, has_changed.then_some(note))
            }
            Some(Err(why)) => (None, Some(format!("No source: {why}."))),
            None => (None, None),
        };
        let text = text.map(|it| it.replace('\t', "    ").chars().take(MAX_LINE_CHARS).collect());
        let [text, note] = [text, note].map(|it: Option<String>| it.map(|it| self.text(it)));
        let (file, function) = (self.text(decode(&frame.file)), self.text(&frame.name));
        Some(self.tables.lines.id(Line { file, number: frame.line, function, text, note }))
    }
}
