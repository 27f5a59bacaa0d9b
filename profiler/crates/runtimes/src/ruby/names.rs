//! The walker's way to the strings that name a symbol, a class and a file. Each is 0 where there is none.

use super::offsets::{Build, ClassNames};
use crate::interpreter::{Assembler, Label, Value};

/// An object's flags: its type in their lowest bits, and these.
const CLASS: u32 = 2;
const MODULE: u32 = 3;
const STRING: u32 = 5;
const ARRAY: u32 = 7;
const STRING_IS_APART: u32 = 1 << 13;
const ARRAY_IS_EMBEDDED: u32 = 1 << 13;
/// Where an array has its elements, or the pointer to them.
const EMBEDDED_ELEMENTS: u32 = 16;
const ELEMENTS: u32 = 32;
/// `nil` and `false` lie below this.
const FIRST_OBJECT: u32 = 64;
const ID_SCOPE_BITS: u32 = 4;
/// An entry of a hash table has its hash, its key and its value.
const TABLE_ENTRY_BYTES: u32 = 24;

fn type_of(flags: Value) -> Value {
    flags.bits(0, 5)
}

/// What kind of the interpreter's own objects it is.
pub fn imemo_type(flags: Value) -> Value {
    flags.bits(12, 4)
}

pub struct Names<'a> {
    pub build: &'a Build<'a>,
    pub thread: Value,
}

impl Names<'_> {
    /// The address and the length of a string's bytes.
    pub fn text(&self, w: &mut Assembler, string: Value) -> (Value, Value) {
        let (at, text, bytes) = (self.build.at, w.variable(0), w.variable(0));
        w.block(|w, end| {
            w.jump_if(string.is_below(FIRST_OBJECT), end);
            let [flags, length, pointer] =
                w.fields(string, [0, at.string_length, at.string_pointer]);
            w.jump_if(type_of(flags).is_not(STRING), end);
            w.set(text, pointer);
            w.set(bytes, length);
            w.jump_if(flags.has(STRING_IS_APART), end);
            w.set(text, string + at.string_embedded);
            if at.string_embedded == at.string_length {
                w.set(bytes, flags.bits(14, 5));
            }
        });
        (text, bytes)
    }

    /// A file's name is a string, or an array of that and its real path.
    pub fn keep_first_of_array(&self, w: &mut Assembler, path: Value) {
        let flags = w.field(path, 0);
        w.when(type_of(flags).is(ARRAY), |w| {
            let elements = elements(w, path);
            let first = w.field(elements, 0);
            w.set(path, first);
        });
    }

    pub fn of_id(&self, w: &mut Assembler, id: Value) -> Value {
        let (at, string) = (self.build.at, w.variable(0));
        w.block(|w, _| {
            let serial = w.variable(id);
            w.when(id.is_at_least(at.last_operator_id + 1), |w| {
                w.set(serial, id.bits(ID_SCOPE_BITS, 32))
            });
            let page_bits = at.symbols_per_page.trailing_zeros();
            let pages = w.field(w.address(self.build.symbols), at.symbols_ids);
            let pages = elements(w, pages);
            let page = w.element(pages, serial.bits(page_bits, 32), 8);
            let page = w.field(page, 0);
            let entries = elements(w, page);
            let entry = w.element(entries, serial.bits(0, page_bits), at.symbol_entry_bytes);
            let found = w.field(entry, at.symbol_entry_string);
            w.set(string, found);
        });
        string
    }

    /// The name of the class or module that has a method, and 1 if that is one of its own rather than
    /// of its instances.
    pub fn of_owner(&self, w: &mut Assembler, owner: Value) -> (Value, Value) {
        let (name, is_singleton) = (w.variable(0), w.variable(0));
        w.block(|w, end| {
            w.jump_if(owner.is(0), end);
            let (class, flags) = (w.variable(owner), w.field(owner, 0));
            w.block(|w, plain| {
                w.jump_if(type_of(flags).is_not(CLASS), plain);
                w.jump_if(!flags.has(self.build.at.class_singleton), plain);
                w.set(is_singleton, 1);
                let attached = self.hidden(w, class, Hidden::Attached);
                w.jump_if(attached.is_below(FIRST_OBJECT), end);
                let own_flags = w.field(attached, 0);
                w.set(class, attached);
                w.set(flags, own_flags);
            });
            w.jump_if((type_of(flags) - CLASS).is_at_least(MODULE - CLASS + 1), end);
            let path = self.hidden(w, class, Hidden::Path);
            w.set(name, path);
        });
        (name, is_singleton)
    }

    fn hidden(&self, w: &mut Assembler, class: Value, which: Hidden) -> Value {
        let found = w.variable(0);
        w.block(|w, end| match self.build.at.class_names {
            ClassNames::Fields { class_path, class_attached } => {
                let value =
                    w.field(class, if which == Hidden::Path { class_path } else { class_attached });
                w.set(found, value);
            }
            ClassNames::Shapes {
                class_variables,
                thread_vm,
                vm_shapes,
                shape_bytes,
                shape_name,
                shape_next_index,
                shape_parent,
            } => {
                let [flags, values] = w.fields(class, [0, class_variables]);
                let (id, vm) = (w.variable(flags.bits(32, 32)), w.field(self.thread, thread_vm));
                let shapes = w.field(vm, vm_shapes);
                w.repeat(|w, next, _| {
                    let shape = w.element(shapes, id, shape_bytes);
                    let [name, count, parent] =
                        w.fields(shape, [shape_name, shape_next_index, shape_parent]);
                    w.jump_if(count.u32().is(0), end);
                    w.set(id, parent.u32());
                    self.jump_unless_named(w, name, which, next);
                    let place = w.element(values, count.u32() - 1, 8);
                    let value = w.field(place, 0);
                    w.set(found, value);
                    w.jump(end);
                });
            }
            ClassNames::Table {
                class_extension,
                extension_variables,
                table_entries,
                table_bound,
            } => {
                let extension = w.field(class, class_extension);
                let table = w.field(extension, extension_variables);
                w.jump_if(table.is(0), end);
                let [entry, count] = w.fields(table, [table_entries, table_bound]);
                let last = w.element(entry, count, TABLE_ENTRY_BYTES);
                w.repeat(|w, next, _| {
                    w.jump_if(entry.is_at_least(last), end);
                    let [name, value] = w.fields(entry, [8, 16]);
                    w.set(entry, entry + TABLE_ENTRY_BYTES);
                    self.jump_unless_named(w, name, which, next);
                    w.set(found, value);
                    w.jump(end);
                });
            }
        });
        found
    }

    /// A program's own variables start with `@`, so the start of a name is enough.
    fn jump_unless_named(&self, w: &mut Assembler, id: Value, which: Hidden, label: Label) {
        let name = self.of_id(w, id);
        let (text, _) = self.text(w, name);
        w.jump_if(text.is(0), label);
        let start = w.field(text, 0);
        let wanted = if which == Hidden::Path { b"__cl" } else { b"__at" };
        w.jump_if(start.u32().is_not(u32::from_le_bytes(*wanted)), label);
    }
}

/// `__classpath__` and `__attached__`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Hidden {
    Path,
    Attached,
}

fn elements(w: &mut Assembler, array: Value) -> Value {
    let [flags, elements] = w.fields(array, [0, ELEMENTS]);
    w.when(flags.has(ARRAY_IS_EMBEDDED), |w| w.set(elements, array + EMBEDDED_ELEMENTS));
    elements
}
