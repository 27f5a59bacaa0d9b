//! A method's name, from its assembly's metadata or from what the runtime has written of it. It reads as
//! in the intermediate language, and is the same for all instances of a generic type or method.

use super::metadata::{
    METHOD_DEF, METHOD_POINTER, Metadata, NESTED_CLASS, TYPE_DEF, TYPE_REF, compressed,
};
use crate::managed::RemoteMemory;
use regex::Regex;
use std::sync::LazyLock;

const MAX_NAME_CHARS: usize = 4096;
/// Of types within types.
const MAX_DEPTH: u32 = 32;
const IS_GENERIC: u8 = 0x10;

/// `TYPE [Assembly] Class::Method(TYPES)[Tier]`
static LISTED: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^.*? \[[^\]]*\] (.*)::(.*\))(?:\[[^\]]*\])?$"));
/// What the runtime says before a type's name.
static PREFIXES: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\b(?:class|valuetype) (?:\[[^\]]*\])?"));

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

/// For a line of a perf map or a jitdump. `None` for another JIT's.
pub fn of_listed(text: &str) -> Option<String> {
    let parts = LISTED.captures(text)?;
    Some(of_written(&parts[1], &parts[2]))
}

/// `method` ends with its parameters.
pub fn of_written(class: &str, method: &str) -> String {
    let class = class.split_once('[').map_or(class, |(generic, _)| generic);
    format!("{class}.{}", PREFIXES.replace_all(method, ""))
}

pub fn of_row(metadata: &Metadata, memory: &RemoteMemory, row: u32) -> Option<String> {
    let mut name = Name { metadata, memory, text: String::new() };
    // Only a file that has been edited while it ran lists its methods out of order.
    let in_order = metadata.count(METHOD_POINTER) == 0;
    name.defined(metadata.last_up_to(memory, (TYPE_DEF, 5), row).filter(|_| in_order)?, '+', 0)?;
    name.text.push('.');
    name.cell(METHOD_DEF, row, 3)?;
    let signature = metadata.blob(memory, metadata.cell(memory, METHOD_DEF, row, 4)?)?;
    if name.parameters(&mut &signature[..]).is_none() {
        name.text.push('…');
    }
    Some(name.text.chars().take(MAX_NAME_CHARS).collect())
}

struct Name<'a> {
    metadata: &'a Metadata,
    memory: &'a RemoteMemory<'a>,
    text: String,
}

impl Name<'_> {
    fn cell(&mut self, table: usize, row: u32, column: usize) -> Option<()> {
        let index = self.metadata.cell(self.memory, table, row, column)?;
        self.push(&self.metadata.text(self.memory, index)?)
    }

    fn push(&mut self, text: &str) -> Option<()> {
        self.text.push_str(text);
        (self.text.len() <= 4 * MAX_NAME_CHARS).then_some(())
    }

    /// Both tables of types have the name and the namespace in the same columns.
    fn qualified(&mut self, table: usize, row: u32) -> Option<()> {
        let before = self.text.len();
        self.cell(table, row, 2)?;
        if self.text.len() > before {
            self.text.push('.');
        }
        self.cell(table, row, 1)
    }

    fn defined(&mut self, row: u32, separator: char, depth: u32) -> Option<()> {
        let cell = |nesting, column| self.metadata.cell(self.memory, NESTED_CLASS, nesting, column);
        let nesting = self.metadata.last_up_to(self.memory, (NESTED_CLASS, 0), row);
        if let Some(outer) =
            nesting.filter(|it| cell(*it, 0) == Some(row)).and_then(|it| cell(it, 1))
        {
            self.defined(outer, separator, deeper(depth)?)?;
            self.text.push(separator);
        }
        self.qualified(TYPE_DEF, row)
    }

    fn referred(&mut self, row: u32, depth: u32) -> Option<()> {
        let scope = self.metadata.cell(self.memory, TYPE_REF, row, 0)?;
        if scope & 3 == 3 {
            self.referred(scope >> 2, deeper(depth)?)?;
            self.text.push('/');
        }
        self.qualified(TYPE_REF, row)
    }

    /// From a method's signature, without the type of its result.
    fn parameters(&mut self, signature: &mut &[u8]) -> Option<()> {
        if signature.split_off_first()? & IS_GENERIC != 0 {
            compressed(signature)?;
        }
        let (count, before) = (compressed(signature)?, self.text.len());
        self.type_in(signature, 0)?;
        self.text.truncate(before);
        self.list(["(", ")"], count, signature, 0)
    }

    fn list(
        &mut self,
        ends: [&str; 2],
        count: u32,
        signature: &mut &[u8],
        depth: u32,
    ) -> Option<()> {
        self.push(ends[0])?;
        for nth in 0..count {
            self.push(if nth == 0 { "" } else { "," })?;
            self.type_in(signature, depth)?;
        }
        self.push(ends[1])
    }

    /// The kinds of type are those of ECMA-335, II.23.1.16.
    fn type_in(&mut self, signature: &mut &[u8], depth: u32) -> Option<()> {
        const PLAIN: [&str; 14] = [
            "void", "bool", "char", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64",
            "uint64", "float32", "float64", "string",
        ];
        let depth = deeper(depth)?;
        let kind = *signature.split_off_first()?;
        let suffix = match kind {
            0x01..=0x0e => return self.push(PLAIN[usize::from(kind) - 1]),
            0x16 => return self.push("typedref"),
            0x18 => return self.push("native int"),
            0x19 => return self.push("native uint"),
            0x1c => return self.push("object"),
            0x13 => return self.push(&format!("!{}", compressed(signature)?)),
            0x1e => return self.push(&format!("!!{}", compressed(signature)?)),
            0x11 | 0x12 => return self.named(compressed(signature)?),
            0x15 => {
                self.type_in(signature, depth)?;
                return self.list(["<", ">"], compressed(signature)?, signature, depth);
            }
            0x1b => {
                let is_managed = signature.split_off_first()? & 0x0f == 0;
                let count = compressed(signature)?;
                self.push(if is_managed { "method " } else { "method unmanaged " })?;
                self.type_in(signature, depth)?;
                return self.list([" *(", ")"], count, signature, depth);
            }
            0x14 => {
                self.type_in(signature, depth)?;
                return self.dimensions(signature);
            }
            0x1f | 0x20 => {
                let modifier = compressed(signature)?;
                self.type_in(signature, depth)?;
                self.push(if kind == 0x1f { " modreq(" } else { " modopt(" })?;
                self.named(modifier)?;
                return self.push(")");
            }
            0x0f => "*",
            0x10 => "&",
            0x1d => "[]",
            _ => return None,
        };
        self.type_in(signature, depth)?;
        self.push(suffix)
    }

    fn named(&mut self, token: u32) -> Option<()> {
        match token & 3 {
            0 => self.defined(token >> 2, '/', 0),
            1 => self.referred(token >> 2, 0),
            _ => None,
        }
    }

    /// Their count, and then lists of sizes and of lower bounds.
    fn dimensions(&mut self, signature: &mut &[u8]) -> Option<()> {
        let rank = compressed(signature)?.clamp(1, MAX_DEPTH);
        for _ in 0..2 {
            (0..compressed(signature)?).try_for_each(|_| compressed(signature).map(drop))?;
        }
        self.push(&format!("[{}]", vec!["0..."; rank as usize].join(",")))
    }
}

fn deeper(depth: u32) -> Option<u32> {
    (depth < MAX_DEPTH).then_some(depth + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listed_method_has_one_name_in_every_tier_and_instance() {
        for (listed, name) in [
            ("int64 [shop] Shop.Cart::Sum(int32[])[OptimizedTier1]", "Shop.Cart.Sum(int32[])"),
            (
                "instance class [System.Runtime]System.String[] [shop] Cart`1[System.__Canon]::Add(\
                 class [System.Runtime]System.Uri,valuetype Item)[PreJIT]",
                "Cart`1.Add(System.Uri,Item)",
            ),
        ] {
            assert_eq!(of_listed(listed).as_deref(), Some(name));
        }
        assert_eq!(of_listed("GenerateResolveStub<Stub>"), None);
    }
}
