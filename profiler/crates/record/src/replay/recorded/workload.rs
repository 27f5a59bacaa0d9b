//! The program that the recorded tapes are of.

use crate::bpf::probes::Unwinding;
use crate::options::{EventConfig, Options};
use crate::replay::player;
use hotwait_common::frame::mix;
use object::{Object, ObjectSection, ObjectSymbol};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const BUILD_ID: [u8; 8] = *b"workload";

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

pub struct Workload {
    pub path: PathBuf,
    /// Of its code, and of where that lies.
    pub digest: u64,
    symbols: Vec<(Range<u64>, String)>,
    _folder: tempfile::TempDir,
}

impl Workload {
    pub fn build() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("workload");
        let build_id = hotwait_text::hex(&BUILD_ID);
        let status = Command::new("cc")
            .args(["-static", "-nostdlib", "-Wl,--eh-frame-hdr,-z,separate-code"])
            .arg(format!("-Wl,-Ttext=0x401000,-Tbss=0x500000,--build-id=0x{build_id}"))
            .args([&fixture("workload.s"), Path::new("-o"), &path])
            .status();
        assert!(status.expect("cc is needed").success());
        let bytes = std::fs::read(&path).unwrap();
        let elf = object::File::parse(&bytes[..]).unwrap();
        let text = elf.section_by_name(".text").unwrap();
        let code = text.data().unwrap().iter().map(|byte| u64::from(*byte));
        let symbols = elf
            .symbols()
            .map(|it| (it.address()..it.address() + it.size(), it.name().unwrap().to_owned()));
        let digest = code.fold(text.file_range().unwrap().0, mix);
        Self { path, digest, symbols: symbols.collect(), _folder: folder }
    }

    pub fn options(&self, pid: u32, unwinding: Unwinding) -> Options {
        let events = EventConfig { faults: true, ..EventConfig::default() };
        Options { unwinding, events, ..player::options(pid, &self.path) }
    }

    pub fn name_at(&self, address: u64) -> &str {
        self.symbols.iter().find(|it| it.0.contains(&address)).map_or("?", |it| &it.1)
    }
}
