//! A comparison's data, as `web/data.d.ts` describes it.

use super::header::Header;
use super::symbols::Names;
use super::table::{Id, Interner, Table, row};
use crate::formats::DiffRequest;
use crate::formats::folded::frame_text;
use crate::model::{Name, Quantity};
use crate::views::diff::Pair;
use rustc_hash::FxHashMap;
use serde::Serialize;

/// The weight before, the weight after, and whether they differ by no more than the noise.
type Change = (u64, u64, bool);

row!(
    /// They count from 1, after the root.
    Node { parent: Id, name: Id, }
);
row!(StackRow { node: Id, change: Change });
row!(FunctionRow { name: Id, own: Change, total: Change });
row!(CallSiteRow {
    comm: Id,
    kind: Id,
    place: Id,
    is_idle: bool,
    total: Change,
    counts: [u64; 2],
    typical: Change,
});

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Diff {
    header: Header,
    quantity: Quantity,
    unit: u64,
    #[serde(flatten)]
    names: Names,
    nodes: Interner<Node>,
    changes: Table<StackRow>,
    functions: Table<FunctionRow>,
    call_sites: Table<CallSiteRow>,
}

impl Diff {
    pub fn of(request @ DiffRequest { comparison, .. }: &DiffRequest) -> Self {
        let change = |pair: Pair| (pair.ns[0], pair.ns[1], pair.is_noise());
        let (mut names, mut nodes) = (Names::default(), Interner::default());
        let (stacks, mut ids) = (comparison.stacks(frame_text), FxHashMap::default());
        let changes = stacks.iter().map(|(frames, pair, is_noise)| {
            let node = frames.split(';').fold(0, |parent, frame| {
                let name =
                    *ids.entry(frame).or_insert_with(|| names.id(&Name::parse(frame), false));
                nodes.id(Node { parent, name }) + 1
            });
            StackRow { node, change: (pair.ns[0], pair.ns[1], *is_noise) }
        });
        let changes = Table(changes.collect());
        let texts = &mut names.texts;
        let functions =
            comparison.functions_by_own_change().into_iter().map(|(name, [own, total])| {
                FunctionRow { name: texts.id(name), own: change(*own), total: change(*total) }
            });
        let functions = Table(functions.collect());
        let call_sites = comparison.call_sites.iter().map(|it| CallSiteRow {
            comm: texts.id(&it.comm),
            kind: texts.id(&it.kind.name()),
            place: texts.id(it.place.as_deref().unwrap_or_default()),
            is_idle: it.is_idle,
            total: change(it.total),
            counts: it.counts,
            typical: change(it.typical),
        });
        let call_sites = Table(call_sites.collect());
        let header = Header::of_diff(request);
        let (quantity, unit) = (comparison.unit.quantity, comparison.unit.ns);
        Self { header, quantity, unit, names, nodes, changes, functions, call_sites }
    }
}
