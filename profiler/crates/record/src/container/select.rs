//! From `--cgroup`, `--container` or `--pod` to one cgroup.

use super::hierarchy::Hierarchy;
use super::layout;
use super::state::{Host, unit_at};
use anyhow::{Result, anyhow, bail, ensure};
use hotwait_capture::schema::Container;
use hotwait_text::failure::ambiguous;
use hotwait_text::{decode_os, listed, printable, quoted};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub enum CgroupQuery<'a> {
    Cgroup(&'a Path),
    Container(&'a str),
    Pod(&'a str),
}

#[derive(Clone)]
pub struct TargetCgroup {
    /// For people.
    pub description: String,
    /// Of its hierarchy, where that is a v1 one.
    pub controller: Option<&'static str>,
    pub number: u64,
    folder: PathBuf,
}

/// A container or a unit, and its own cgroup.
struct Running<'a> {
    container: Container,
    hierarchy: &'a Hierarchy,
    folder: PathBuf,
}

impl TargetCgroup {
    pub fn find(wanted: &CgroupQuery) -> Result<Self> {
        let host = Host::open();
        let hierarchies = Hierarchy::all(&host);
        ensure!(
            !hierarchies.is_empty(),
            "no cgroup file system is mounted, so no cgroup can be looked up\n  Mount cgroup2 at /sys/fs/cgroup. In a container, share the host's PID namespace."
        );
        match wanted {
            CgroupQuery::Cgroup(path) => cgroup(path, &hierarchies),
            CgroupQuery::Container(word) => container(word, &running(&host, &hierarchies)),
            CgroupQuery::Pod(word) => pod(word, &running(&host, &hierarchies)),
        }
    }

    /// Returns whether the cgroup has been made anew, as when its container or unit is restarted.
    pub fn refresh(&mut self) -> bool {
        let number = self.folder.metadata().map_or(self.number, |found| found.ino());
        std::mem::replace(&mut self.number, number) != number
    }

    fn new(description: String, hierarchy: &Hierarchy, folder: &Path) -> Result<Self> {
        let description = printable(&description);
        let found = folder
            .metadata()
            .map_err(|error| anyhow!("{description} has just ended: {error}\n  Start it again."))?;
        Ok(Self {
            description,
            controller: hierarchy.controller,
            number: found.ino(),
            folder: folder.into(),
        })
    }
}

/// By its folder, by its path in a hierarchy, or by the last names of that.
fn cgroup(path: &Path, hierarchies: &[Hierarchy]) -> Result<TargetCgroup> {
    let select = |hierarchy: &Hierarchy, folder: &Path| {
        TargetCgroup::new(format!("cgroup {}", decode_os(path)), hierarchy, folder)
    };
    let device = path.metadata().ok().filter(|found| found.is_dir()).map(|found| found.dev());
    if let Some(hierarchy) = hierarchies.iter().find(|it| Some(it.device) == device) {
        return select(hierarchy, path);
    }
    ensure!(
        !path.join("cgroup.procs").exists(),
        "{} is in a v1 hierarchy without a controller, which the probes can't follow\n  Name the same cgroup under /sys/fs/cgroup/unified or /sys/fs/cgroup/pids.",
        quoted(path)
    );
    let folder_in = |hierarchy| {
        Some((hierarchy, Hierarchy::folder_of(hierarchy, path).filter(|it| it.is_dir())?))
    };
    if let Some((hierarchy, folder)) = hierarchies.iter().find_map(folder_in) {
        return select(hierarchy, &folder);
    }
    for hierarchy in hierarchies.iter().filter(|_| path.is_relative()) {
        match &hierarchy.folders().filter(|folder| folder.ends_with(path)).collect::<Vec<_>>()[..] {
            [] => {}
            [folder] => return select(hierarchy, folder),
            several => {
                let paths = several.iter().map(|folder| quoted(hierarchy.path_of(folder)));
                return Err(ambiguous("cgroup", &decode_os(path), paths));
            }
        }
    }
    bail!(
        "there is no cgroup {}\n  Give its folder, or its path as /proc/PID/cgroup shows it.",
        quoted(path)
    )
}

fn container(word: &str, running: &[Running]) -> Result<TargetCgroup> {
    let describe =
        |Running { container, hierarchy, folder }: &Running| match layout::is_id(&container.id) {
            false => {
                format!("{}  (--cgroup {})", container.label(), quoted(hierarchy.path_of(folder)))
            }
            true => format!("{}  {}", container.short_id(), container.label()),
        };
    match Container::matching(word, running, |it| &it.container)[..] {
        [] => {
            let containers = running.iter().filter(|it| !it.container.id.is_empty());
            Err(absent(
                "container",
                word,
                "its name or the start of its id, or a systemd unit's whole name",
                containers.map(describe),
            ))
        }
        [only] => {
            let kind = if only.container.id.is_empty() { "unit" } else { "container" };
            TargetCgroup::new(
                format!("{kind} {}", only.container.label()),
                only.hierarchy,
                &only.folder,
            )
        }
        ref several => Err(ambiguous("container", word, several.iter().map(|it| describe(it)))),
    }
}

/// The pod's own cgroup holds the containers that start later too.
fn pod(word: &str, running: &[Running]) -> Result<TargetCgroup> {
    let pods = |test: &dyn Fn(&Container) -> bool| {
        let pods = running
            .iter()
            .filter(|it| test(&it.container))
            .map(|it| (it.container.pod.clone(), it));
        pods.collect::<std::collections::BTreeMap<_, _>>()
    };
    let mut found = pods(&|container| container.is_in_pod(word));
    if found.len() > 1 {
        return Err(ambiguous("pod", word, found.into_keys()));
    }
    let Some((name, member)) = found.pop_first() else {
        return Err(absent(
            "pod",
            word,
            "NAMESPACE/NAME, on the pod's node",
            pods(&|it| !it.pod.is_empty()).into_keys(),
        ));
    };
    let is_pod =
        |folder: &&Path| folder.file_name().is_some_and(|name| layout::is_pod(&decode_os(name)));
    let Some(folder) = member.folder.ancestors().find(is_pod) else {
        bail!(
            "pod {} has no cgroup of its own\n  Record one of its containers, with --container.",
            quoted(name)
        );
    };
    TargetCgroup::new(format!("pod {name}"), member.hierarchy, folder)
}

/// Each once, in the first hierarchy that has it.
fn running<'a>(host: &Host, hierarchies: &'a [Hierarchy]) -> Vec<Running<'a>> {
    let (mut found, mut seen) = (Vec::new(), rustc_hash::FxHashSet::default());
    for hierarchy in hierarchies {
        for folder in hierarchy.folders() {
            let path = decode_os(&hierarchy.path_of(&folder)).into_owned();
            let names: Vec<&str> = path.split('/').skip(1).collect();
            if !seen.insert(path.clone()) {
                continue;
            }
            let container = host.container_at(&names).or_else(|| unit_at(&names));
            let is_new = |it: &Container| !layout::is_id(&it.id) || seen.insert(it.id.clone());
            found.extend(container.filter(is_new).map(|container| Running {
                container,
                hierarchy,
                folder,
            }));
        }
    }
    found
}

fn absent(
    kind: &str,
    word: &str,
    form: &str,
    others: impl Iterator<Item = String>,
) -> anyhow::Error {
    let others = match listed(others) {
        none if none.is_empty() => {
            format!("No {kind} is to be seen here; their names are readable only by root.")
        }
        some => format!("These are running:{some}"),
    };
    anyhow!("no running {kind} is called {}\n  Give {form}. {others}", quoted(word))
}
