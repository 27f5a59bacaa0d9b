//! How runtimes and systemd name their cgroups.

pub const DOCKER: &str = "docker";
pub const CONTAINERD: &str = "containerd";
pub const CRI_O: &str = "cri-o";
pub const PODMAN: &str = "podman";
pub const SYSTEMD: &str = "systemd";

/// What stands before a container's id. The monitors, `crio-conmon-` and `libpod-conmon-`, are not
/// their containers.
const PREFIXES: [(&str, &str); 6] = [
    ("docker-", DOCKER),
    ("cri-containerd-", CONTAINERD),
    ("nerdctl-", CONTAINERD),
    ("crio-", CRI_O),
    ("libpod-payload-", PODMAN),
    ("libpod-", PODMAN),
];
const UNIT_KINDS: [&str; 5] = [".service", ".scope", ".socket", ".mount", ".swap"];

/// One that is the same on no two containers, unlike the words that containerd also takes.
pub fn is_id(id: &str) -> bool {
    id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The runtime, if the name shows it, and the container's id.
pub fn container_in<'a>(parent: &str, name: &'a str) -> Option<(&'static str, &'a str)> {
    // systemd's `SLICE:PREFIX:ID`, taken for a path by a runtime that doesn't use systemd.
    let name = match name.split(':').collect::<Vec<_>>()[..] {
        [_, prefix, id] if is_id(id) => {
            let known = PREFIXES.iter().find(|(known, _)| known.strip_suffix('-') == Some(prefix));
            return Some((known.map_or("", |(_, runtime)| runtime), id));
        }
        _ => name.strip_suffix(".scope").unwrap_or(name),
    };
    let prefixed = PREFIXES.iter().find_map(|(prefix, runtime)| {
        Some((*runtime, name.strip_prefix(prefix).filter(|id| is_id(id))?))
    });
    prefixed.or_else(|| is_id(name).then_some((if parent == DOCKER { DOCKER } else { "" }, name)))
}

pub fn unit_in(name: &str) -> Option<&str> {
    // systemd guards a name that could clash with a controller's files with an underscore.
    UNIT_KINDS
        .iter()
        .any(|kind| name.ends_with(kind))
        .then(|| name.strip_prefix('_').unwrap_or(name))
}

/// The kubelet's `podUID`, or `kubepods-burstable-podUID.slice`.
pub fn is_pod(name: &str) -> bool {
    let name =
        name.strip_suffix(".slice").and_then(|slice| slice.rsplit('-').next()).unwrap_or(name);
    let is_uid = |uid: &str| {
        uid.len() >= 32 && uid.bytes().all(|byte| byte.is_ascii_hexdigit() || b"-_".contains(&byte))
    };
    name.strip_prefix("pod").is_some_and(is_uid)
}

/// The user whose session a cgroup is in, and so whose home a rootless runtime's state is in.
pub fn user_in(names: &[&str]) -> Option<u32> {
    names.iter().find_map(|name| name.strip_prefix("user-")?.strip_suffix(".slice")?.parse().ok())
}
