//! Checks the table of crates in docs/architecture.md against the manifests.

use crate::metadata;
use anyhow::{Result, ensure};
use std::collections::{BTreeMap, BTreeSet};

const PAGE: &str = "docs/architecture.md";
const HEADING: &str = "## Crates";

/// Each crate, with the crates of the workspace that it uses.
type Layers<'a> = BTreeMap<&'a str, BTreeSet<&'a str>>;

pub fn check() -> Result<()> {
    let (page, members) = (std::fs::read_to_string(PAGE)?, metadata::workspace_members()?);
    let documented = table(&page);
    let is_member = |name: &&String| members.iter().any(|it| it.name == **name);
    let mut actual = Layers::new();
    // Tools and tests may go without a row.
    for package in &members {
        let name = short_name(&package.name);
        if package.is_published || documented.contains_key(name) {
            let used = package.dependencies.iter().filter(is_member);
            actual.insert(name, used.map(|it| short_name(it)).collect());
        }
    }
    let describe = |layers: &Layers, name: &str| match layers.get(name) {
        Some(used) => format!("uses {used:?}"),
        None => "is missing".to_owned(),
    };
    let names: BTreeSet<&str> = documented.keys().chain(actual.keys()).copied().collect();
    let mut differences = String::new();
    for name in names.into_iter().filter(|it| documented.get(it) != actual.get(it)) {
        let (in_table, in_cargo) = (describe(&documented, name), describe(&actual, name));
        differences += &format!("\n  `{name}` {in_table} there, and {in_cargo} in the workspace");
    }
    ensure!(
        differences.is_empty(),
        "correct the table under \"{HEADING}\" in {PAGE}:{differences}"
    );
    Ok(())
}

fn short_name(package: &str) -> &str {
    package.strip_prefix("hotwait-").unwrap_or(package)
}

/// Its rows are ``| `name` | job | used, used |``.
fn table(page: &str) -> Layers<'_> {
    let section = page.lines().skip_while(|line| *line != HEADING).skip(1);
    section.take_while(|line| !line.starts_with('#')).filter_map(row).collect()
}

fn row(line: &str) -> Option<(&str, BTreeSet<&str>)> {
    let (name, rest) = line.strip_prefix("| `")?.split_once("` |")?;
    let (_job, used) = rest.trim_end().strip_suffix('|')?.rsplit_once('|')?;
    let used = used.split(',').map(|it| it.trim_matches([' ', '`']));
    Some((name, used.filter(|it| !it.is_empty()).collect()))
}
