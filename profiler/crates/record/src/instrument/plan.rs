//! Which instructions of a file are probed, and what is to be said of the functions that can't be.

use super::allocators;
use super::config::Config;
use super::exits;
use super::exits::Body;
use hotwait_binary::elf::code::Instruction;
use hotwait_capture::schema::{Untimed, UntimedReason};
use hotwait_common::event::{Site, role};
use hotwait_common::frame::ModuleId;
use hotwait_symbolize::{ElfSymbol, InlinedFunction, Lookup, Pattern};
use hotwait_text::{printable_bytes, quoted};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub const MAX_TIMERS: usize = 256;

/// A function whose calls are timed.
#[derive(Clone)]
pub struct Timer {
    pub name: String,
    pub path: PathBuf,
    pub module: ModuleId,
    /// The code that runs in its frame.
    pub pieces: Vec<Range<u64>>,
    pub reenters: bool,
}

/// Of all files so far.
#[derive(Default)]
pub struct Findings {
    pub timers: Vec<Timer>,
    pub untimed: Vec<Untimed>,
    /// The patterns that have matched anything.
    pub matched: BTreeSet<String>,
    pub has_too_many: bool,
    pub has_allocator: bool,
    /// The runtimes whose own heaps are not seen.
    pub unseen_heaps: BTreeSet<&'static str>,
    pub warnings: BTreeSet<String>,
}

pub struct Planner<'a, 'b> {
    pub lookup: &'a Lookup<'b>,
    pub module: ModuleId,
    pub path: &'a Path,
    pub findings: &'a mut Findings,
    /// By address.
    pub sites: BTreeMap<u64, Site>,
}

impl Planner<'_, '_> {
    /// By their offsets in the file.
    pub fn plan(mut self, config: &Config) -> Vec<(u64, Site)> {
        if config.allocations {
            self.add_allocators();
        }
        self.add_timers(&config.patterns);
        let in_file = |(address, site): (u64, Site)| {
            let segment = self.lookup.program.image.segment_at(address).filter(|it| it.is_code)?;
            Some((segment.in_file.start.checked_add(address - segment.addresses.start)?, site))
        };
        self.sites.into_iter().filter_map(in_file).collect()
    }

    fn mark(&mut self, instruction: &Instruction, marks: Site) {
        let marks = marks.and(Site::of_class(instruction.class as usize));
        let site = self.sites.entry(instruction.addresses.start).or_default();
        *site = site.and(marks);
    }

    fn add_allocators(&mut self) {
        self.findings.unseen_heaps.extend(hotwait_runtimes::unseen_heap(self.lookup.program));
        let functions = self.lookup.functions().filter(|it| !it.is_resolver);
        let mut found: BTreeMap<u64, _> = functions
            .filter_map(|it| Some((it.addresses.start, (allocators::role_of(it.name)?, it))))
            .collect();
        let has_malloc = found.values().any(|(role, _)| *role == (role::MALLOC, false));
        self.findings.has_allocator |= has_malloc;
        found.retain(|_, ((_, is_operator), _)| has_malloc || !*is_operator);
        for ((role, _), function) in found.into_values() {
            let Some(body) = Body::of(self.lookup, function.addresses.clone()) else {
                let (name, file) = (printable_bytes(function.name), quoted(self.path));
                self.findings.warnings.insert(format!(
                    "--alloc leaves out {name} in {file}, whose code it can't follow"
                ));
                continue;
            };
            let gives_block = role < role::FREE;
            // One that only hands over to another is seen in that other.
            if !gives_block || !body.returns.is_empty() {
                self.mark(&body.first, Site::of_role(role));
                for jump in body.jumps_to_stubs.iter().filter(|_| role == role::CALLOC) {
                    self.mark(jump, Site::ENDS_ALLOCATION.and(Site::CLEARS_BLOCK));
                }
                body.returns
                    .iter()
                    .filter(|_| gives_block)
                    .for_each(|it| self.mark(it, Site::ENDS_ALLOCATION));
            }
        }
    }

    fn add_timers(&mut self, patterns: &[Pattern]) {
        let moves_stacks = hotwait_runtimes::moves_stacks(self.lookup.program);
        let mut found = BTreeMap::<u64, (String, &ElfSymbol)>::new();
        for pattern in patterns {
            // Its names may be only in a table of its own.
            if moves_stacks && self.lookup.functions().next().is_none() && pattern.allows(self.path)
            {
                self.findings.matched.insert(pattern.text.clone());
                self.refuse(pattern.text.clone(), UntimedReason::InGo);
            }
        }
        for (pattern, function, name) in self.lookup.matches() {
            self.findings.matched.insert(pattern.text.clone());
            found.entry(function.addresses.start).or_insert_with(|| (name.to_owned(), function));
        }
        if !moves_stacks && self.findings.timers.len() + found.len() > MAX_TIMERS {
            self.findings.has_too_many = true;
            return;
        }
        let mut escaping = Vec::new();
        for (name, function) in found.into_values().take(MAX_TIMERS) {
            match Body::of(self.lookup, function.addresses.clone()) {
                _ if moves_stacks => self.refuse(name, UntimedReason::InGo),
                _ if function.is_resolver => self.refuse(name, UntimedReason::Indirect),
                None => self.refuse(name, UntimedReason::Undecodable),
                Some(body) => {
                    escaping.extend(body.can_escape.then_some(function.addresses.start));
                    self.add_timer(name, body);
                }
            }
        }
        exits::after_calls(self.lookup, &escaping)
            .iter()
            .for_each(|it| self.mark(it, Site::FOLLOWS_CALL));
    }

    fn add_timer(&mut self, name: String, body: Body) {
        self.mark(&body.first, Site::of_timer(self.findings.timers.len() as u32));
        body.returns.iter().for_each(|it| self.mark(it, Site::ENDS_CALL));
        let Body { pieces, reenters, .. } = body;
        self.findings.timers.push(Timer {
            name,
            path: self.path.into(),
            module: self.module,
            pieces,
            reenters,
        });
    }

    fn refuse(&mut self, name: String, fate: UntimedReason) {
        let file = self.path.as_os_str().as_bytes().to_vec();
        self.findings.untimed.push(Untimed {
            name,
            file,
            fate: fate.into(),
            inlined_into: Vec::new(),
        });
    }
}

/// Adds what a file's DWARF says of the functions that were inlined or optimized away.
pub fn add_inlined(
    functions: Vec<InlinedFunction>,
    path: &Path,
    patterns: &[Pattern],
    findings: &mut Findings,
) {
    for InlinedFunction { name, has_own_code, inlined_into } in functions {
        let fate = match (has_own_code, inlined_into.is_empty()) {
            (true, true) => continue,
            (true, false) => UntimedReason::PartlyInlined,
            (false, false) => UntimedReason::Inlined,
            (false, true) => UntimedReason::OptimizedAway,
        };
        let mut its_own = patterns
            .iter()
            .filter(|it| it.fits(&name) && (it.allows(path) || it.names_source()))
            .peekable();
        if its_own.peek().is_some() {
            findings.matched.extend(its_own.map(|it| it.text.clone()));
            let file = path.as_os_str().as_bytes().to_vec();
            findings.untimed.push(Untimed { name, file, fate: fate.into(), inlined_into });
        }
    }
}
