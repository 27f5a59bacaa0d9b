//! A comparison as JSON.

use super::call_sites::CallSiteChange;
use super::comparison::Comparison;
use super::pair::Pair;
use crate::model::{StackView, Weight};
use crate::render::write_json;
use serde::Serialize;
use std::io::{self, Write};

#[derive(Serialize)]
struct Diff<'a> {
    view: StackView,
    unit: &'static str,
    is_normalized: bool,
    /// What the weights before were multiplied by.
    scale: f64,
    total: Change,
    functions: Vec<FunctionChange<'a>>,
    call_sites: Vec<CallSiteRow<'a>>,
    warnings: &'a [String],
}

#[derive(Serialize)]
struct CallSiteRow<'a> {
    comm: &'a str,
    kind: String,
    place: Option<&'a str>,
    is_idle: bool,
    is_of_tasks: bool,
    #[serde(flatten)]
    total: Change,
    before_count: u64,
    after_count: u64,
    typical: Change,
}

#[derive(Serialize)]
struct FunctionChange<'a> {
    name: &'a str,
    #[serde(flatten)]
    total: Change,
    #[serde(rename = "self")]
    own: Change,
}

#[derive(Serialize)]
struct Change {
    before: Weight,
    after: Weight,
    before_us: Option<u64>,
    after_us: Option<u64>,
    noise: Weight,
    is_noise: bool,
}

impl Comparison {
    pub fn write_json<'a>(&'a self, warnings: &'a [String], out: &mut dyn Write) -> io::Result<()> {
        let unit = self.unit;
        let change = |pair: Pair| Change {
            before: unit.weight(pair.ns[0]),
            after: unit.weight(pair.ns[1]),
            before_us: unit.micros(pair.ns[0]),
            after_us: unit.micros(pair.ns[1]),
            noise: Weight::Whole(unit.rounded(pair.noise_ns())),
            is_noise: pair.is_noise(),
        };
        let function = |(name, [own, total]): &'a (String, [Pair; 2])| FunctionChange {
            name,
            total: change(*total),
            own: change(*own),
        };
        let call_site = |it: &'a CallSiteChange| CallSiteRow {
            comm: &it.comm,
            kind: it.kind.name(),
            place: it.place.as_deref(),
            is_idle: it.is_idle,
            is_of_tasks: it.is_of_tasks,
            total: change(it.total),
            before_count: it.counts[0],
            after_count: it.counts[1],
            typical: change(it.typical),
        };
        let diff = Diff {
            view: self.view,
            unit: unit.name(),
            is_normalized: self.is_normalized,
            scale: self.scale,
            total: change(self.total),
            functions: self.functions.iter().map(function).collect(),
            call_sites: self.call_sites.iter().map(call_site).collect(),
            warnings,
        };
        write_json(&diff, out)
    }
}
