//! The machines whose programs hotwait can read.

use super::reader::Data;
use anyhow::{Result, bail};
use object::ReadRef;
use object::elf::{ELFCLASS32, ELFDATA2MSB, EM_386, EM_AARCH64, EM_ARM, EM_RISCV, EM_X86_64};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    X86_64,
    Arm64,
}

impl Architecture {
    pub const NATIVE: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::X86_64 };

    /// As a capture has it.
    pub fn named(name: &str) -> Self {
        if name == "aarch64" { Self::Arm64 } else { Self::X86_64 }
    }

    /// A file that is no ELF file at all passes for a native one.
    pub(super) fn of(data: Data) -> Result<Self> {
        let Some(machine) = machine_of(data) else { return Ok(Self::NATIVE) };
        match [Self::X86_64, Self::Arm64].into_iter().find(|it| it.label() == machine) {
            Some(known) => Ok(known),
            None => Self::NATIVE.check(data).map(|()| Self::NATIVE),
        }
    }

    /// Fails for an ELF file of any other machine.
    pub fn check(self, data: Data) -> Result<()> {
        match machine_of(data) {
            Some(other) if other != self.label() => {
                bail!("it is for {other}, not {}", self.label())
            }
            _ => Ok(()),
        }
    }

    fn label(self) -> &'static str {
        match self {
            Self::X86_64 => "x86-64",
            Self::Arm64 => "arm64",
        }
    }
}

fn machine_of(data: Data) -> Option<String> {
    let [0x7f, b'E', b'L', b'F', class, order, .., first, second] =
        *data.read_bytes_at(0, 20).ok()?
    else {
        return None;
    };
    let read = if order == ELFDATA2MSB { u16::from_be_bytes } else { u16::from_le_bytes };
    let name = match read([first, second]) {
        EM_X86_64 if class == ELFCLASS32 => "x32",
        EM_X86_64 => Architecture::X86_64.label(),
        EM_AARCH64 if order == ELFDATA2MSB => "big-endian arm64",
        EM_AARCH64 => Architecture::Arm64.label(),
        EM_386 => "32-bit x86",
        EM_ARM => "32-bit Arm",
        EM_RISCV => "RISC-V",
        other => return Some(format!("ELF machine {other}")),
    };
    Some(name.to_owned())
}
