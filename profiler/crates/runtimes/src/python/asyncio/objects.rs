//! Python's objects in another process: their classes, dictionaries and attributes.

use super::layout::Layout;
use crate::interpreter::{Code, CodeMemory};
use crate::managed::{AddressSpace, RemoteMemory};
use crate::python::code::Format;
use crate::tasks::{bytes, value};
use hotwait_binary::bytes::at;
use rustc_hash::FxHashMap;
use std::sync::Arc;

const MAX_BASES: usize = 16;
const MAX_SLOTS: u64 = 64;
const MAX_CELLS: usize = 256;
const MAX_ENTRIES: u64 = 1 << 14;
/// Of each kind of thing that is cached.
const MAX_CACHED: usize = 1 << 14;

/// In a type, with a GIL.
mod field {
    pub const NAME: u64 = 24;
    pub const SIZE: u64 = 32;
    pub const FLAGS: u64 = 168;
    pub const MEMBERS: u64 = 240;
    pub const BASE: u64 = 256;
    pub const DICTIONARY: u64 = 288;
}
const HAS_INLINE_VALUES: u64 = 1 << 2;
const HAS_MANAGED_DICTIONARY: u64 = 1 << 4;
/// The type of a member that `__slots__` makes.
const SLOT: u32 = 16;

pub struct Class {
    /// Its own, and then those of its bases.
    pub names: Vec<String>,
    /// That of the base which has each name.
    sizes: Vec<u64>,
    flags: u64,
    dictionary_at: i64,
    /// The keys that its instances' dictionaries share.
    shared_keys: u64,
    slots: Vec<(String, u64)>,
}

impl Class {
    pub fn name(&self) -> &str {
        self.names.first().map_or("", |it| it)
    }

    /// The size of the base with this name, or its own.
    pub fn size_as(&self, name: &str) -> Option<u64> {
        self.names.iter().position(|it| it == name).map(|at| self.sizes[at])
    }

    pub fn is_a(&self, name: &str) -> bool {
        self.size_as(name).is_some()
    }
}

/// It caches what seldom changes, so make a new one now and then.
pub struct Objects {
    pub layout: Layout,
    classes: FxHashMap<u64, Arc<Class>>,
    keys: FxHashMap<u64, Arc<str>>,
    codes: FxHashMap<(u64, u64), Arc<Function>>,
}

pub struct Function {
    pub code: Code,
    /// Its frames' stacks begin after so many variables.
    pub variables: usize,
    /// Until 3.10, an argument that a closure shares moves to a cell: the places of both in a frame.
    pub moved_arguments: Vec<(usize, usize)>,
}

impl Objects {
    pub fn new(layout: Layout) -> Self {
        let (classes, keys, codes) = Default::default();
        Self { layout, classes, keys, codes }
    }

    pub fn is_full(&self) -> bool {
        self.classes.len().max(self.keys.len()).max(self.codes.len()) > MAX_CACHED
    }

    pub fn class_of(&mut self, space: &dyn AddressSpace, object: u64) -> Option<Arc<Class>> {
        self.class(space, value(space, object.checked_add(self.layout.python.object_type.into())?)?)
    }

    pub fn class(&mut self, space: &dyn AddressSpace, address: u64) -> Option<Arc<Class>> {
        if let Some(known) = self.classes.get(&address) {
            return Some(Arc::clone(known));
        }
        let class = Arc::new(self.read_class(&RemoteMemory::of(space), address)?);
        self.classes.insert(address, Arc::clone(&class));
        Some(class)
    }

    /// `name` is the address of its generator's name, which tells it from code that was there before.
    pub fn function(
        &mut self,
        space: &dyn AddressSpace,
        code: u64,
        name: u64,
    ) -> Option<Arc<Function>> {
        if let Some(known) = self.codes.get(&(code, name)) {
            return Some(Arc::clone(known));
        }
        let (memory, Layout { python, offsets, .. }) = (RemoteMemory::of(space), self.layout);
        self.class_of(space, code).filter(|it| it.name() == "code")?;
        let [name_object, file, lines] =
            [python.code_name, python.code_file, python.code_lines].map(|it| memory.get(code, it));
        let count = |tuple: u32| {
            memory
                .get::<u32>(memory.get(code, tuple)?, python.object_length())
                .map(|it| it as usize)
        };
        let locals = count(offsets.code_variables)?;
        let [cells, free] =
            [offsets.code_cells, offsets.code_free_variables].map(|it| it.map_or(Some(0), count));
        let arguments =
            offsets.code_cell_arguments.and_then(|it| memory.get(code, it)).filter(|it| *it != 0);
        let moved = (0..cells?.min(MAX_CELLS)).filter_map(|nth| {
            let argument: usize = memory.get(arguments?, 8 * nth as u64)?;
            (argument < locals).then_some((argument, locals + nth))
        });
        let mut decoded = Format::of(&python).code(
            memory.get(code, python.code_first_line)?,
            [name_object?, file?, lines?],
            &CodeMemory { copies: &[], read: &|at, count| memory.bytes(at, count) },
        );
        let own = decoded.name.take()?;
        decoded.name = Some(self.qualified(space, &own, name).unwrap_or(own));
        let function = Arc::new(Function {
            code: decoded,
            variables: locals + cells? + free?,
            moved_arguments: moved.collect(),
        });
        self.codes.insert((code, name), Arc::clone(&function));
        Some(function)
    }

    /// Until 3.10 code lacks its qualified name, which its generator has. But `functools.wraps` gives a
    /// wrapper's generator the name of another function.
    fn qualified(&mut self, space: &dyn AddressSpace, own: &str, name: u64) -> Option<String> {
        self.layout.has_frame_objects().then_some(())?;
        self.class_of(space, name).filter(|it| it.name() == "str")?;
        self.text(space, name).filter(|it| it.rsplit('.').next() == Some(own))
    }

    /// The value of a dictionary's key.
    pub fn item(&mut self, space: &dyn AddressSpace, dictionary: u64, key: &str) -> Option<u64> {
        let (keys, values) = self.parts_of(space, dictionary)?;
        self.find(space, keys, values, &[key]).next()
    }

    /// The values of an instance's attributes with these names.
    pub fn attributes(
        &mut self,
        space: &dyn AddressSpace,
        object: u64,
        class: &Class,
        names: &[&str],
    ) -> Vec<u64> {
        let slots = class.slots.iter().filter(|it| names.contains(&&*it.0));
        let mut found =
            Vec::from_iter(slots.filter_map(|it| value(space, object.wrapping_add(it.1))));
        if let Some((keys, values)) = self.parts_of_instance(space, object, class) {
            found.extend(self.find(space, keys, values, names));
        }
        found.retain(|it| *it != 0);
        found
    }

    /// Its keys, and its values or 0 if they are among the keys.
    fn parts_of(&self, space: &dyn AddressSpace, dictionary: u64) -> Option<(u64, u64)> {
        let [keys, values]: [u64; 2] =
            value(space, self.layout.field(Some(dictionary).filter(|it| *it != 0)?, 32))?;
        Some((
            keys,
            if values == 0 || self.layout.version() < 13 { values } else { values.wrapping_add(8) },
        ))
    }

    fn parts_of_instance(
        &self,
        space: &dyn AddressSpace,
        object: u64,
        class: &Class,
    ) -> Option<(u64, u64)> {
        if class.flags & HAS_MANAGED_DICTIONARY == 0 {
            let place =
                object.wrapping_add(u64::try_from(class.dictionary_at).ok().filter(|it| *it > 0)?);
            return self.parts_of(space, value(space, place)?);
        }
        let [values, dictionary]: [u64; 2] =
            value(space, object.wrapping_sub(self.layout.managed_dictionary + 8))?;
        let values = match (self.layout.version(), dictionary) {
            (11, 0) => values,
            (12, _) if dictionary & 1 == 1 => dictionary.wrapping_add(1),
            (13.., 0) if class.flags & HAS_INLINE_VALUES != 0 => {
                object.wrapping_add(class.sizes[0]).wrapping_add(8)
            }
            _ => return self.parts_of(space, dictionary),
        };
        (values != 0).then_some((class.shared_keys, values))
    }

    fn find(
        &mut self,
        space: &dyn AddressSpace,
        keys: u64,
        values: u64,
        names: &[&str],
    ) -> impl Iterator<Item = u64> + use<> {
        let entries =
            entries(space, &self.layout, keys).unwrap_or_default().into_iter().zip(0u64..);
        let wanted = entries
            .filter(|((key, _), _)| self.key(space, *key).is_some_and(|it| names.contains(&&*it)));
        let found = wanted.filter_map(|((_, own), nth)| match values {
            0 => Some(own),
            _ => value(space, values.wrapping_add(8 * nth)),
        });
        Vec::from_iter(found.filter(|it| *it != 0)).into_iter()
    }

    /// `None` for a key that is no string.
    fn key(&mut self, space: &dyn AddressSpace, address: u64) -> Option<Arc<str>> {
        if let Some(known) = self.keys.get(&address) {
            return Some(Arc::clone(known));
        }
        let text = Arc::<str>::from(self.text(space, address)?);
        self.keys.insert(address, Arc::clone(&text));
        Some(text)
    }

    fn text(&self, space: &dyn AddressSpace, address: u64) -> Option<String> {
        let memory = RemoteMemory::of(space);
        let memory = CodeMemory { copies: &[], read: &|at, count| memory.bytes(at, count) };
        let text =
            Format::of(&self.layout.python).text(Some(address).filter(|it| *it != 0)?, &memory)?;
        Some(hotwait_text::decode(&text).into_owned())
    }

    fn read_class(&self, memory: &RemoteMemory, address: u64) -> Option<Class> {
        let word = |class: u64, offset| memory.get::<u64>(self.layout.field(class, offset), 0u8);
        let flags = word(address, field::FLAGS)?;
        let mut class = Class {
            names: Vec::new(),
            sizes: Vec::new(),
            flags,
            dictionary_at: word(address, field::DICTIONARY)?.cast_signed(),
            shared_keys: if flags & HAS_MANAGED_DICTIONARY == 0 {
                0
            } else {
                memory.get(address, self.layout.offsets.type_shared_keys)?
            },
            slots: Vec::new(),
        };
        let base_of = |it: &u64| word(*it, field::BASE).filter(|it| *it != 0);
        for base in std::iter::successors(Some(address), base_of).take(MAX_BASES) {
            class.names.push(memory.c_string(word(base, field::NAME)?)?);
            class.sizes.push(word(base, field::SIZE)?);
            let members = word(base, field::MEMBERS).filter(|it| *it != 0);
            let members =
                (0..MAX_SLOTS).map_while(|nth| memory.get::<[u64; 3]>(members?, 40 * nth));
            let slots = members.take_while(|it| it[0] != 0).filter(|it| it[1] as u32 == SLOT);
            class
                .slots
                .extend(slots.filter_map(|[name, _, at]| Some((memory.c_string(name)?, at))));
        }
        Some(class)
    }
}

/// Each key, with its value unless the values lie apart.
fn entries(space: &dyn AddressSpace, layout: &Layout, keys: u64) -> Option<Vec<(u64, u64)>> {
    // A table of indices lies between the header and the entries.
    let (start, count, has_hashes) = if layout.version() <= 10 {
        let [_, size, _, _, count]: [u64; 5] = value(space, keys)?;
        let index_bytes = match size {
            ..=0xff => size,
            0x100..=0xffff => 2 * size,
            _ => 4 * u64::from(u32::try_from(size).ok()?),
        };
        (40 + index_bytes, count, true)
    } else {
        let header: [u8; 32] = value(space, keys)?;
        (32 + 1u64.checked_shl(header[9].into())?, at(&header, 24)?, header[10] == 0)
    };
    let words = 2 + usize::from(has_hashes);
    let all = bytes(space, keys.wrapping_add(start), 8 * words * count.min(MAX_ENTRIES) as usize)?;
    all.chunks(8 * words).map(|it| at::<[u64; 2]>(it, 8 * (words - 2)).map(Into::into)).collect()
}
