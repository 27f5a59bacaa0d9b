//! What cgroup hierarchies and containers are called.

use crate::schema::Container;

/// In the order in which they are searched, after v2.
pub const CONTROLLERS: [&str; 14] = [
    "pids",
    "cpu",
    "memory",
    "cpuacct",
    "cpuset",
    "devices",
    "freezer",
    "blkio",
    "perf_event",
    "net_cls",
    "net_prio",
    "hugetlb",
    "rdma",
    "misc",
];

/// Whether a directory of /sys/fs/cgroup has such a name on a hybrid host.
pub fn is_hierarchy_name(name: &str) -> bool {
    matches!(name, "unified" | "systemd") || name.split(',').all(|it| CONTROLLERS.contains(&it))
}

impl Container {
    /// As Docker shortens them.
    const SHORT_ID_CHARS: usize = 12;

    /// What people call it.
    pub fn label(&self) -> String {
        match (self.pod.as_str(), self.name.as_str()) {
            ("", "") => self.short_id(),
            ("", name) => name.to_owned(),
            (pod, "") => format!("{pod}/{}", self.short_id()),
            (pod, name) => format!("{pod}/{name}"),
        }
    }

    pub fn short_id(&self) -> String {
        self.id.chars().take(Self::SHORT_ID_CHARS).collect()
    }

    fn is_named(&self, word: &str) -> bool {
        !word.is_empty() && (word == self.name || word == self.id || word == self.label())
    }

    /// Those that a word names exactly; or if there are none, those whose id it begins.
    pub fn matching<'a, T>(
        word: &str,
        all: &'a [T],
        container: impl Fn(&T) -> &Container,
    ) -> Vec<&'a T> {
        // Kubernetes writes an id as `containerd://ID`, and Docker's API a name as `/NAME`.
        let word = word.split_once("://").map_or(word, |(_, id)| id).trim_start_matches('/');
        let select = |test: &dyn Fn(&Container) -> bool| {
            all.iter().filter(|it| test(container(it))).collect::<Vec<_>>()
        };
        let named = select(&|it| it.is_named(word));
        if named.is_empty() && !word.is_empty() {
            select(&|it| it.id.starts_with(word))
        } else {
            named
        }
    }

    /// `word` is `NAMESPACE/NAME`, or a name alone.
    pub fn is_in_pod(&self, word: &str) -> bool {
        self.pod.split_once('/').is_some_and(|(_, name)| word == self.pod || word == name)
    }
}
