//! The `modules` view: each file's share of the samples, and where its symbols came from.

use super::request::Request;
use super::view::{TableData, TableView};
use crate::model::{ANONYMOUS_CODE, NameKind, Profile, add_to};
use crate::render::{Screen, Table};
use hotwait_capture::schema::{Candidate, Location, LocationKind, Verdict};
use hotwait_capture::{StackId, sum};
use hotwait_text::{decode, hex, percent, printable};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use std::cmp::Reverse;
use std::io::{self, Write};

const MAX_ROWS: usize = 50;

pub const VIEW: TableView = TableView::new(
    "modules",
    "Each file's share of the samples, and where its symbols were looked for",
    build,
);

fn build(request: &Request) -> Box<dyn TableData> {
    request.explain_if_no_threads();
    Box::new(Modules::of(request.profile))
}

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
enum ModuleKey<'a> {
    File(u32),
    Kernel(&'a str),
    Anonymous,
}

impl<'a> ModuleKey<'a> {
    fn of(location: &'a Location) -> Option<Self> {
        match location.kind() {
            LocationKind::Native => Some(Self::File(location.module)),
            LocationKind::Kernel => Some(Self::Kernel(&location.kernel_module)),
            LocationKind::Jit => Some(Self::Anonymous),
            LocationKind::Incomplete | LocationKind::Variable | LocationKind::Peer => None,
        }
    }
}

#[derive(Default)]
struct Shares {
    self_ns: u64,
    total_ns: u64,
    unnamed_ns: u64,
}

impl Modules {
    pub fn of(profile: &Profile) -> Self {
        // A file that only waits pass through is listed too.
        let mut by_stack: FxHashMap<StackId, u64> =
            profile.waits().map(|it| (it.wait.stack_id(), 0)).collect();
        profile.cpu_samples().for_each(|it| add_to(by_stack.entry(it.stack).or_default(), it.ns));
        let mut shares = FxHashMap::<ModuleKey, Shares>::default();
        let mut seen = FxHashSet::default();
        for (stack, ns) in &by_stack {
            seen.clear();
            for (depth, number) in profile.stack(*stack).enumerate() {
                let location = profile.capture.location(number);
                let Some(module) = ModuleKey::of(location) else { continue };
                let is_unnamed = match module {
                    ModuleKey::File(_) => profile
                        .names_at(number)
                        .iter()
                        .any(|id| profile.names()[*id].kind == NameKind::Address),
                    _ => location.name.is_empty() && profile.capture.symbol(number).is_none(),
                };
                let share = shares.entry(module).or_default();
                let ns_if = |applies: bool| if applies { *ns } else { 0 };
                add_to(&mut share.self_ns, ns_if(depth == 0));
                add_to(&mut share.total_ns, ns_if(seen.insert((module, false))));
                add_to(&mut share.unnamed_ns, ns_if(is_unnamed && seen.insert((module, true))));
            }
        }
        let mut modules: Vec<ModuleRow> =
            shares.into_iter().map(|(module, it)| module_row(profile, module, &it)).collect();
        modules.sort_by_cached_key(|it| {
            (Reverse((it.self_samples, it.total_samples)), it.path.clone(), it.build_id.clone())
        });
        Modules { samples: profile.as_samples(sum(by_stack.into_values())), modules }
    }
}

fn module_row(profile: &Profile, module: ModuleKey, shares: &Shares) -> ModuleRow {
    let (path, build_id, candidates) = match module {
        ModuleKey::File(number) => {
            let module = &profile.capture.modules[number as usize];
            let build_id = (!module.build_id.is_empty()).then(|| hex(&module.build_id));
            (decode(&module.path).into_owned(), build_id, profile.capture.searches.get(&number))
        }
        ModuleKey::Kernel("") => ("[kernel]".to_owned(), None, None),
        ModuleKey::Kernel(module) => (format!("[{module}]"), None, None),
        ModuleKey::Anonymous => (ANONYMOUS_CODE.to_owned(), None, None),
    };
    ModuleRow {
        path,
        build_id,
        self_samples: profile.as_samples(shares.self_ns),
        total_samples: profile.as_samples(shares.total_ns),
        unnamed_samples: profile.as_samples(shares.unnamed_ns),
        candidates: candidates.into_iter().flatten().map(candidate_row).collect(),
    }
}

fn candidate_row(candidate: &Candidate) -> CandidateRow {
    CandidateRow {
        place: decode(&candidate.place).into_owned(),
        origin: candidate.origin.clone(),
        verdict: match candidate.verdict() {
            Verdict::Used => "used",
            Verdict::Missing => "missing",
            Verdict::Refused => "refused",
        },
        detail: candidate.detail.clone(),
    }
}

impl TableData for Modules {
    fn write_text(&self, _: Screen, out: &mut dyn Write) -> io::Result<()> {
        let mut table = Table::new(&[">SELF", ">TOTAL", ">UNNAMED", "BUILD ID", "MODULE"]);
        let cells = |it: &ModuleRow| {
            let shares = [it.self_samples, it.total_samples, it.unnamed_samples]
                .map(|part| percent(part, self.samples));
            shares
                .into_iter()
                .chain([it.build_id.clone().unwrap_or("-".to_owned()), it.path.clone()])
                .collect()
        };
        table.add_some(self.modules.iter().map(cells), MAX_ROWS);
        table.write("Modules, by their share of the CPU samples", out)?;

        // Whatever was refused is shown, however few samples it has.
        let has_refusal = |it: &ModuleRow| it.candidates.iter().any(|it| it.verdict == "refused");
        let shown =
            self.modules.iter().enumerate().filter(|(nth, it)| *nth < MAX_ROWS || has_refusal(it));
        for (_, module) in shown.filter(|(_, it)| !it.candidates.is_empty()) {
            writeln!(out, "\n{}", printable(&module.path))?;
            for it in &module.candidates {
                let detail =
                    if it.detail.is_empty() { String::new() } else { format!(": {}", it.detail) };
                writeln!(
                    out,
                    "  {}",
                    printable(&format!("{:<8} {:<12} {}{detail}", it.verdict, it.origin, it.place))
                )?;
            }
        }
        Ok(())
    }
}
