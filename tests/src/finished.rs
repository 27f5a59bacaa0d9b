//! The status and the output of a process that has ended.

#[derive(Debug)]
pub struct Finished {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status, 0, "{self:#?}");
        self
    }

    /// Asserts the status, and that stderr says all of these things and has no panic in it.
    #[track_caller]
    pub fn assert(&self, status: i32, said: &[&str]) {
        let says_all = said.iter().all(|words| self.stderr.contains(words));
        assert!(
            self.status == status && says_all && !self.stderr.contains("panicked"),
            "not {status} and {said:?}: {self:#?}"
        );
    }

    /// But for that of missed ticks, which any busy hypervisor brings.
    pub fn warnings(&self) -> usize {
        let warnings = self.stderr.lines().filter(|line| line.starts_with("warning"));
        warnings.filter(|line| !line.contains("of the clock's ticks")).count()
    }

    /// What the workload printed under this name.
    #[track_caller]
    pub fn measured(&self, name: &str) -> u64 {
        let value = self
            .stdout
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix('=')?.parse().ok());
        value.unwrap_or_else(|| panic!("no {name} in {self:#?}"))
    }
}
