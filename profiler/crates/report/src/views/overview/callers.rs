//! Telling apart the stalls that share a call site, as a server's endpoints share a `query` function.

use crate::model::{ClassifiedWait, Profile, add_to};
use crate::views::wait_stats::grouped;
use hotwait_capture::sum;
use std::collections::BTreeMap;

/// At each level, a caller has a row of its own from this part of the time.
const PARTS_FOR_A_ROW: [u64; 2] = [100, 5];

/// The waits of one stack, with the names of the program's functions that lead to its call site.
struct Path<'a> {
    functions: Vec<String>,
    ns: u64,
    waits: Vec<ClassifiedWait<'a>>,
}

/// By the callers in which their stacks first part.
pub fn split<'a>(
    profile: &Profile,
    waits: Vec<ClassifiedWait<'a>>,
) -> Vec<(Vec<String>, Vec<ClassifiedWait<'a>>)> {
    let path = |waits: Vec<ClassifiedWait<'a>>| Path {
        functions: callers(profile, &waits[0]),
        ns: sum(waits.iter().map(|it| it.weight_ns)),
        waits,
    };
    let paths = grouped(waits, |it| it.wait.stack).into_values().map(path).collect();
    let mut rows = Vec::new();
    split_from(paths, 0, Vec::new(), &mut rows);
    rows
}

fn split_from<'a>(
    paths: Vec<Path<'a>>,
    from: usize,
    names: Vec<String>,
    rows: &mut Vec<(Vec<String>, Vec<ClassifiedWait<'a>>)>,
) {
    let least_ns =
        PARTS_FOR_A_ROW.get(names.len()).map(|part| sum(paths.iter().map(|it| it.ns)) / part);
    let fork = least_ns.and_then(|ns| first_fork(Vec::from_iter(&paths), from, ns));
    let mut rest = paths;
    for (depth, name) in
        fork.into_iter().flat_map(|(depth, names)| names.into_iter().map(move |it| (depth, it)))
    {
        let part = rest.extract_if(.., |it| it.functions.get(depth) == Some(&name)).collect();
        split_from(part, depth + 1, [&names[..], &[name]].concat(), rows);
    }
    rows.extend(
        (!rest.is_empty()).then(|| (names, rest.into_iter().flat_map(|it| it.waits).collect())),
    );
}

/// The first depth at which two or more ways have that much time, and the functions of those.
fn first_fork(mut paths: Vec<&Path>, from: usize, least_ns: u64) -> Option<(usize, Vec<String>)> {
    for depth in from.. {
        let mut ways = BTreeMap::<Option<&String>, u64>::new();
        paths.iter().for_each(|it| add_to(ways.entry(it.functions.get(depth)).or_default(), it.ns));
        ways.retain(|_, ns| *ns > least_ns);
        if ways.len() > 1 {
            return Some((depth, ways.into_keys().flatten().cloned().collect()));
        }
        let only = ways.into_keys().next()??;
        paths.retain(|it| it.functions.get(depth) == Some(only));
    }
    None
}

/// Where a process's stalls fan out the most is its dispatcher. Gives the function that this calls on the
/// way to one of them, each of which stands for a row.
pub fn endpoint(
    profile: &Profile,
    wait: &ClassifiedWait,
    all: &[&ClassifiedWait],
) -> Option<String> {
    let functions =
        |it: &ClassifiedWait| [callers(profile, it), vec![it.site.call_site.clone()]].concat();
    let (mut own, all) =
        (callers(profile, wait), Vec::from_iter(all.iter().map(|it| functions(it))));
    let ways = |depth: &usize| {
        let beneath = all.iter().filter(|it| it.starts_with(&own[..*depth]));
        std::collections::BTreeSet::from_iter(beneath.filter_map(|it| it.get(*depth))).len()
    };
    let depth =
        (0..=own.len()).rev().max_by_key(ways).filter(|it| ways(it) > 1 && *it < own.len())?;
    Some(own.swap_remove(depth))
}

/// Root first, without the call site.
fn callers(profile: &Profile, ClassifiedWait { wait, site, .. }: &ClassifiedWait) -> Vec<String> {
    let names = profile
        .program_frames(wait.stack_id(), site.kind)
        .into_iter()
        .map(|id| &profile.names()[id]);
    let mut names = Vec::from_iter(names.filter(|it| it.names_function()));
    names.truncate(names.iter().rposition(|it| it.text == site.call_site).unwrap_or(names.len()));
    names.into_iter().map(|it| it.bare().to_owned()).collect()
}
