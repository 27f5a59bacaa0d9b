//! The `modules` view: each file's share of the samples, and where its names came from.

use super::{NameKind, Profile, add_to};
use hotwait_capture::schema::{Candidate, Location, LocationKind, Verdict};
use hotwait_capture::sum;
use hotwait_text::hex;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use std::cmp::Reverse;

#[derive(Serialize)]
pub struct Modules {
    pub samples: u64,
    pub modules: Vec<ModuleRow>,
}

#[derive(Serialize)]
pub struct ModuleRow {
    /// A file's path; or `[kernel]`, `[MODULE]`, `[bpf]` or `[anonymous code]`.
    pub path: String,
    pub build_id: Option<String>,
    /// Those whose innermost frame is here, and those that have any frame here.
    pub self_samples: u64,
    pub total_samples: u64,
    /// Those of `total_samples` in which a frame here has no name.
    pub unnamed_samples: u64,
    pub candidates: Vec<CandidateRow>,
}

#[derive(Serialize)]
pub struct CandidateRow {
    pub place: String,
    pub origin: String,
    /// `used`, `missing` or `refused`.
    pub verdict: &'static str,
    pub detail: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum ProcessRoot<'a> {
    File(u32),
    Kernel(&'a str),
    Anonymous,
}

impl<'a> ProcessRoot<'a> {
    fn of(location: &'a Location) -> Option<Self> {
        match location.kind() {
            LocationKind::Native => Some(Self::File(location.module)),
            LocationKind::Kernel => Some(Self::Kernel(&location.kernel_module)),
            LocationKind::Jit => Some(Self::Anonymous),
            LocationKind::Incomplete | LocationKind::Variable => None,
        }
    }
}

#[derive(Default)]
struct Shares {
    self_ns: u64,
    total_ns: u64,
    unnamed_ns: u64,
}

impl Profile {
    pub fn modules(&self) -> Modules {
        // A file that only waits pass through is listed too.
        let mut by_stack: FxHashMap<u32, u64> = self.waits().map(|it| (it.wait.stack, 0)).collect();
        self.clock_samples().for_each(|it| add_to(by_stack.entry(it.stack).or_default(), it.ns));
        let mut shares = FxHashMap::<ProcessRoot, Shares>::default();
        let mut seen = FxHashSet::default();
        for (stack, ns) in &by_stack {
            seen.clear();
            for (depth, number) in self.capture.stack(*stack).enumerate() {
                let location = &self.capture.locations[number as usize];
                let Some(home) = ProcessRoot::of(location) else { continue };
                let is_unnamed = match home {
                    ProcessRoot::File(_) => self
                        .names
                        .at(number)
                        .iter()
                        .any(|id| self.names.table[*id].kind == NameKind::Address),
                    _ => location.name.is_empty() && !self.capture.symbols.contains_key(&number),
                };
                let share = shares.entry(home).or_default();
                let ns_if = |applies: bool| if applies { *ns } else { 0 };
                add_to(&mut share.self_ns, ns_if(depth == 0));
                add_to(&mut share.total_ns, ns_if(seen.insert((home, false))));
                add_to(&mut share.unnamed_ns, ns_if(is_unnamed && seen.insert((home, true))));
            }
        }
        let mut modules: Vec<ModuleRow> =
            shares.into_iter().map(|(home, it)| self.module_row(home, &it)).collect();
        modules.sort_by_cached_key(|it| {
            (Reverse((it.self_samples, it.total_samples)), it.path.clone(), it.build_id.clone())
        });
        Modules { samples: self.as_samples(sum(by_stack.into_values())), modules }
    }

    fn module_row(&self, home: ProcessRoot, shares: &Shares) -> ModuleRow {
        let (path, build_id, candidates) = match home {
            ProcessRoot::File(number) => {
                let module = &self.capture.modules[number as usize];
                let build_id = (!module.build_id.is_empty()).then(|| hex(&module.build_id));
                (
                    String::from_utf8_lossy(&module.path).into_owned(),
                    build_id,
                    self.capture.searches.get(&number),
                )
            }
            ProcessRoot::Kernel("") => ("[kernel]".to_owned(), None, None),
            ProcessRoot::Kernel(module) => (format!("[{module}]"), None, None),
            ProcessRoot::Anonymous => (super::names::ANONYMOUS_CODE.to_owned(), None, None),
        };
        ModuleRow {
            path,
            build_id,
            self_samples: self.as_samples(shares.self_ns),
            total_samples: self.as_samples(shares.total_ns),
            unnamed_samples: self.as_samples(shares.unnamed_ns),
            candidates: candidates.into_iter().flatten().map(candidate_row).collect(),
        }
    }
}

fn candidate_row(candidate: &Candidate) -> CandidateRow {
    CandidateRow {
        place: String::from_utf8_lossy(&candidate.place).into_owned(),
        origin: candidate.origin.clone(),
        verdict: match candidate.verdict() {
            Verdict::Used => "used",
            Verdict::Missing => "missing",
            Verdict::Refused => "refused",
        },
        detail: candidate.detail.clone(),
    }
}
