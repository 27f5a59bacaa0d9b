//! Where a program keeps its goroutines, and each version its fields. The offsets are those in the DWARF of
//! a build by each.

use crate::go::module;
use crate::go::table::{Outline, Table};
use hotwait_binary::elf::Elf;
use iced_x86::{Instruction, Mnemonic};

const SUPPORTED: &str = "1.19 to 1.27 on x86-64";
/// The first of these that the program has loads the list's length, and then its address. The second is
/// inlined unless inlining is off.
const LIST_READERS: [&[u8]; 2] = [b"runtime.atomicAllG", b"runtime.forEachGRace"];

/// With ELF addresses.
#[derive(Clone, Copy)]
pub struct Layout {
    pub minor_version: u32,
    pub table: Outline,
    /// The variables with the list's length, and with its address.
    pub count: u64,
    pub list: u64,
    pub fields: Fields,
}

/// In a `g`.
#[derive(Clone, Copy)]
pub struct Fields {
    pub status: usize,
    /// A byte that counts the times that it has stopped running.
    pub switches: usize,
    /// The return address of the `go` statement.
    pub creator: usize,
}

impl Fields {
    pub fn of(minor_version: u32) -> Option<Self> {
        let (status, switches, creator) = match minor_version {
            19 | 20 => (144, 189, 296),
            21 => (144, 188, 280),
            22 | 25 => (144, 191, 280),
            23 | 24 => (152, 199, 288),
            // No build of 1.27 was at hand. It is read if it passes the check of the first goroutine.
            26 | 27 => (144, 191, 288),
            _ => return None,
        };
        Some(Self { status, switches, creator })
    }

    pub fn id(self) -> usize {
        self.status + 8
    }

    pub fn wait_reason(self) -> usize {
        self.status + 32
    }

    pub fn entry_point(self) -> usize {
        self.creator + 16
    }

    /// Up to the last that is of use.
    pub fn bytes(self) -> usize {
        self.entry_point() + 8
    }
}

impl Layout {
    /// An error is a clause that says why its goroutines can't be read.
    pub fn of<'a>(elf: &'a Elf<'a>) -> Result<Self, String> {
        let version = module::minor_version(elf);
        let found = || {
            let (fields, table) = (Fields::of(version?)?, Table::of(elf)?);
            let readers =
                Vec::from_iter(table.entries().filter(|it| LIST_READERS.contains(&it.name)));
            let reader =
                LIST_READERS.iter().find_map(|name| readers.iter().find(|it| it.name == *name))?;
            let code = table.instructions(reader);
            let is_load =
                |it: &&Instruction| it.mnemonic() == Mnemonic::Mov && it.is_ip_rel_memory_operand();
            let mut loads = code.iter().filter(is_load).map(Instruction::ip_rel_memory_address);
            let (count, list) = (loads.next()?, loads.next()?);
            Some(Self { minor_version: version?, table: table.outline(), count, list, fields })
        };
        found().ok_or_else(|| {
            let name =
                version.map_or("a Go from before 1.18".to_owned(), |it| format!("Go 1.{it}"));
            format!("it was built with {name}, and hotwait reads the goroutines of {SUPPORTED}")
        })
    }
}
