//! Names and pods, from the files in which runtimes keep their state. No daemon is asked.

use super::layout;
use super::layout::{CONTAINERD, CRI_O, DOCKER, PODMAN, SYSTEMD};
use hotwait_capture::schema::Container;
use hotwait_sys::files;
use serde_json::Value;
use std::fs::{self, File};
use std::path::Path;

const MAX_FILE_BYTES: u64 = 16 << 20;
const DOCKER_ROOTS: [&str; 2] = ["/var/lib/docker", "/var/snap/docker/common/var-lib-docker"];
const CONTAINERD_STATES: [&str; 4] = [
    "/run/containerd",
    "/run/k3s/containerd",
    "/run/k0s/containerd",
    "/var/snap/microk8s/common/run/containerd",
];
const CONTAINERD_TASKS: &str = "io.containerd.runtime.v2.task";
const STORAGE_ROOTS: [&str; 2] = ["/run/containers/storage", "/var/lib/containers/storage"];
const STORAGE_DRIVERS: [&str; 4] = ["overlay", "vfs", "btrfs", "zfs"];
/// The keys of a container's name, its pod's namespace and its pod's name.
const CONTAINERD_KEYS: [&str; 3] = [
    "io.kubernetes.cri.container-name",
    "io.kubernetes.cri.sandbox-namespace",
    "io.kubernetes.cri.sandbox-name",
];
const KUBELET_KEYS: [&str; 3] =
    ["io.kubernetes.container.name", "io.kubernetes.pod.namespace", "io.kubernetes.pod.name"];
/// What the kubelet calls the container that only holds a pod's namespaces.
const SANDBOX: &str = "POD";

/// Our own root; and where hotwait runs in a container that sees the host's processes, the host's.
pub struct Host {
    pub roots: Vec<(File, &'static str)>,
}

impl Host {
    pub fn open() -> Self {
        let open =
            |(root, process): (&str, _)| Some((files::open_path(Path::new(root)).ok()?, process));
        let mut roots: Vec<_> =
            [("/", "self"), ("/proc/1/root", "1")].into_iter().filter_map(open).collect();
        roots.dedup_by(|(second, _), (first, _)| files::is_same(first, second));
        Self { roots }
    }

    /// The units and then the containers in a cgroup's path, each from the outermost on.
    pub fn containers_of(&self, path: &str) -> Vec<Container> {
        let names: Vec<&str> = path.split('/').filter(|name| !name.is_empty()).collect();
        let found = (1..=names.len()).filter_map(|depth| {
            self.container_at(&names[..depth]).or_else(|| unit_at(&names[..depth]))
        });
        let mut found: Vec<Container> = found.collect();
        found.sort_by_key(|it| it.runtime != SYSTEMD);
        found
    }

    /// The container whose own cgroup has this path.
    pub fn container_at(&self, names: &[&str]) -> Option<Container> {
        let (name, above) = names.split_last()?;
        let parent = above.last().copied().unwrap_or_default();
        let Some((runtime, id)) = layout::container_in(parent, name) else {
            // containerd's own `/NAMESPACE/ID`, where the id is any word.
            let task = (!parent.is_empty() && !name.contains('.'))
                .then(|| self.containerd_task(parent, name));
            return task.flatten().map(|found| Container { id: (*name).to_owned(), ..found });
        };
        let home = layout::user_in(above).and_then(|uid| self.home_of(uid));
        let home = home.as_deref();
        let found = match runtime {
            DOCKER => self.docker(id, home),
            CONTAINERD => self.containerd(id),
            CRI_O => self.cri_o(id),
            PODMAN => self.podman(id, home),
            // Docker's containers are containerd's too, but have their names only in Docker.
            _ => self.docker(id, home).or_else(|| self.containerd(id)).or_else(|| self.cri_o(id)),
        };
        Some(Container { id: id.to_owned(), ..found.unwrap_or_else(|| of(runtime)) })
    }

    fn docker(&self, id: &str, home: Option<&str>) -> Option<Container> {
        let chosen =
            self.json("/etc/docker/daemon.json").map(|settings| text(&settings["data-root"]));
        let rootless = home.map(|home| format!("{home}/.local/share/docker"));
        let roots = rootless.into_iter().chain(chosen).chain(DOCKER_ROOTS.map(String::from));
        let state = roots
            .flat_map(|root| self.with_remapped_roots(root))
            .find_map(|root| self.json(&format!("{root}/containers/{id}/config.v2.json")))?;
        let name = text(&state["Name"]).trim_start_matches('/').to_owned();
        Some(
            in_pod(DOCKER, &state["Config"]["Labels"], KUBELET_KEYS)
                .unwrap_or(Container { name, ..of(DOCKER) }),
        )
    }

    /// With `userns-remap`, Docker moves its state into `UID.GID`, the ids of its containers' root.
    fn with_remapped_roots(&self, root: String) -> Vec<String> {
        let is_id = |text: &str| text.parse::<u32>().is_ok();
        let remapped = (self.names_in(&root).into_iter())
            .filter(|name| name.split_once('.').is_some_and(|(uid, gid)| is_id(uid) && is_id(gid)));
        remapped.map(|name| format!("{root}/{name}")).chain([root.clone()]).collect()
    }

    fn containerd(&self, id: &str) -> Option<Container> {
        let mut namespaces = CONTAINERD_STATES
            .iter()
            .flat_map(|state| self.names_in(&format!("{state}/{CONTAINERD_TASKS}")));
        namespaces.find_map(|namespace| self.containerd_task(&namespace, id))
    }

    fn containerd_task(&self, namespace: &str, id: &str) -> Option<Container> {
        let bundle =
            |state| self.json(&format!("{state}/{CONTAINERD_TASKS}/{namespace}/{id}/config.json"));
        let notes = &CONTAINERD_STATES.iter().find_map(bundle)?["annotations"];
        let name = text(&notes["nerdctl/name"]);
        Some(
            in_pod(CONTAINERD, notes, CONTAINERD_KEYS)
                .unwrap_or(Container { name, ..of(CONTAINERD) }),
        )
    }

    fn cri_o(&self, id: &str) -> Option<Container> {
        let bundle = storage_folders(None)
            .find_map(|folder| self.json(&format!("{folder}/{id}/userdata/config.json")))?;
        in_pod(CRI_O, &bundle["annotations"], KUBELET_KEYS)
    }

    fn podman(&self, id: &str, home: Option<&str>) -> Option<Container> {
        let lists = storage_folders(home).flat_map(|folder| {
            ["containers.json", "volatile-containers.json"].map(|list| format!("{folder}/{list}"))
        });
        lists.filter_map(|list| self.json(&list)).find_map(|list| {
            let entry = list.as_array()?.iter().find(|entry| entry["id"] == id)?;
            Some(Container { name: text(&entry["names"][0]), ..of(PODMAN) })
        })
    }

    fn home_of(&self, uid: u32) -> Option<String> {
        self.contents("/etc/passwd").find_map(|accounts| {
            hotwait_text::decode(&accounts).lines().find_map(|line| {
                match line.split(':').collect::<Vec<_>>()[..] {
                    [_, _, number, _, _, home, _] if number.parse() == Ok(uid) => {
                        Some(home.to_owned())
                    }
                    _ => None,
                }
            })
        })
    }

    fn handles(&self, path: &str) -> impl Iterator<Item = File> {
        self.roots
            .iter()
            .filter_map(move |(root, _)| files::open_path_in(root, Path::new(path)).ok())
    }

    fn contents(&self, path: &str) -> impl Iterator<Item = Vec<u8>> {
        self.handles(path).filter_map(|handle| files::read_at_most(&handle, MAX_FILE_BYTES).ok())
    }

    fn json(&self, path: &str) -> Option<Value> {
        // Editors put a byte order mark before daemon.json, and Docker reads that.
        self.contents(path).find_map(|bytes| {
            serde_json::from_str(&hotwait_text::FileText::decode(&bytes).text).ok()
        })
    }

    fn names_in(&self, folder: &str) -> Vec<String> {
        let list = |handle: File| fs::read_dir(files::path_of(&handle)).ok();
        let entries = self.handles(folder).filter_map(list).flatten().flatten();
        entries.map(|entry| hotwait_text::decode_os(&entry.file_name()).into_owned()).collect()
    }
}

pub fn unit_at(names: &[&str]) -> Option<Container> {
    Some(Container { name: layout::unit_in(names.last()?)?.to_owned(), ..of(SYSTEMD) })
}

fn storage_folders(home: Option<&str>) -> impl Iterator<Item = String> {
    let rootless = home.map(|home| format!("{home}/.local/share/containers/storage"));
    let roots = rootless.into_iter().chain(STORAGE_ROOTS.map(String::from));
    roots.flat_map(|root| STORAGE_DRIVERS.map(|driver| format!("{root}/{driver}-containers")))
}

fn in_pod(runtime: &str, notes: &Value, keys: [&str; 3]) -> Option<Container> {
    let [name, namespace, pod] = keys.map(|key| text(&notes[key]));
    let name = if name.is_empty() { SANDBOX.to_owned() } else { name };
    (!pod.is_empty()).then(|| Container { name, pod: format!("{namespace}/{pod}"), ..of(runtime) })
}

fn of(runtime: &str) -> Container {
    Container { runtime: runtime.to_owned(), ..Container::default() }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests;
