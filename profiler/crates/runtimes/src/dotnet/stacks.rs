//! Naming the stacks of the runtime's own events. They are named from the process as they come. Its last
//! events come as it ends, but so does a *rundown*, which lists its methods.

use super::inspector::Clr;
use super::layout::Build;
use super::{names, nettrace};
use crate::frame::SourceFrame;
use crate::managed::{Function, Loaded, RemoteMemory, Resolution, resolve_all};
use hotwait_binary::bytes::at;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;

const KEPT_ADDRESSES: usize = 1 << 14;

pub struct StackNames {
    build: Build,
    loaded: Loaded,
    memory: Option<File>,
    clr: Option<Clr>,
    /// Of code that stays.
    lasting: FxHashMap<u64, Arc<Function>>,
    /// The addresses that the rundown is to name.
    wanted: BTreeMap<u64, Option<Arc<Function>>>,
}

impl StackNames {
    pub fn new(build: Build, loaded: Loaded) -> Self {
        let memory =
            File::open(format!("/proc/{}/mem", loaded.pid)).ok().filter(|_| build.is_known());
        Self {
            build,
            loaded,
            memory,
            clr: None,
            lasting: FxHashMap::default(),
            wanted: BTreeMap::new(),
        }
    }

    /// `None` where the rundown must be waited for.
    pub fn now(&mut self, address: u64) -> Option<Arc<Function>> {
        let found = self.lasting.get(&address).cloned().or_else(|| self.read(address));
        if found.is_none() && self.wanted.len() < KEPT_ADDRESSES {
            self.wanted.insert(address, None);
        }
        found
    }

    pub fn add_method(&mut self, payload: &[u8]) -> Option<()> {
        let (start, bytes): (u64, u32) = (at(payload, 16)?, at(payload, 24)?);
        let (class, rest) = nettrace::text(payload.get(36..)?);
        let (method, rest) = nettrace::text(rest);
        let signature = nettrace::text(rest).0;
        // Two spaces follow the type of its result.
        let parameters = signature.split_once("  ").map_or("", |(_, it)| it);
        for (_, found) in self.wanted.range_mut(start..start.checked_add(bytes.into())?) {
            *found =
                Some(function(names::of_written(&class, &format!("{method}{parameters}")), false));
        }
        Some(())
    }

    pub fn after_rundown(&self, address: u64) -> Arc<Function> {
        let found = self.wanted.get(&address).cloned().flatten();
        found.unwrap_or_else(|| function("[unknown .NET code]".into(), true))
    }

    fn read(&mut self, address: u64) -> Option<Arc<Function>> {
        let (file, Loaded { pid, load_bias }) = (self.memory.as_ref()?, self.loaded);
        let memory = RemoteMemory::of(file);
        if self.clr.is_none() {
            self.clr =
                Some(Clr::new(pid, String::new(), self.build.offsets(&memory, load_bias).ok()?));
        }
        let clr = self.clr.as_mut()?;
        let frame = clr.frame_at(&memory, address)?;
        let Resolution::Function(found) = resolve_all(clr, file, &[frame]).pop()?? else {
            return None;
        };
        let found = Arc::new(found);
        if frame.function[1] == 0 {
            if self.lasting.len() >= KEPT_ADDRESSES {
                self.lasting.clear();
            }
            self.lasting.insert(address, Arc::clone(&found));
        }
        Some(found)
    }
}

fn function(name: String, is_interpreted: bool) -> Arc<Function> {
    Function { frames: vec![SourceFrame { name, ..SourceFrame::default() }], is_interpreted }.into()
}
