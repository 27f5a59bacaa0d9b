//! How a process was started, and what hotwait adds to that.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;

const MAX_BYTES: u64 = 1 << 20;

/// An environment variable that a launched command gets.
pub struct EnvSetting {
    pub variable: &'static str,
    pub value: &'static str,
    /// The user's own value stays, under this name too.
    pub alias: &'static str,
}

impl EnvSetting {
    pub(crate) const fn unless_set(
        variable: &'static str,
        alias: &'static str,
        value: &'static str,
    ) -> Self {
        Self { variable, value, alias }
    }

    /// The variable's new value, if it gets one.
    pub fn applied(&self, value_of: impl Fn(&str) -> Option<OsString>) -> Option<OsString> {
        let is_set = |name| value_of(name).is_some_and(|value| !value.is_empty());
        (!is_set(self.variable) && !is_set(self.alias)).then(|| self.value.into())
    }
}

/// A process's arguments and environment. They never reach a capture.
#[derive(Clone, Default)]
pub struct Invocation {
    arguments: Vec<Vec<u8>>,
    variables: Vec<Vec<u8>>,
}

impl Invocation {
    /// Empty in the midst of an `exec`.
    pub fn of(pid: u32) -> io::Result<Self> {
        let words = |name: &str| -> io::Result<Vec<Vec<u8>>> {
            let mut bytes = Vec::new();
            File::open(format!("/proc/{pid}/{name}"))?.take(MAX_BYTES).read_to_end(&mut bytes)?;
            Ok(bytes.split(|byte| *byte == 0).filter(|it| !it.is_empty()).map(Vec::from).collect())
        };
        Ok(Self { arguments: words("cmdline")?, variables: words("environ")? })
    }

    pub fn is_empty(&self) -> bool {
        self.arguments.is_empty()
    }

    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        let value = |entry| value_in(entry, name);
        self.variables.iter().map(Vec::as_slice).find_map(value).map(OsStr::from_bytes)
    }

    /// As it would have been without these.
    pub fn without(&self, settings: &[EnvSetting]) -> Self {
        let undo = |entry: &Vec<u8>| {
            let users = |setting: &EnvSetting| {
                let rest =
                    value_in(entry, setting.variable)?.strip_prefix(setting.value.as_bytes())?;
                Some([setting.variable.as_bytes(), b"=", rest].concat())
            };
            settings.iter().find_map(users).unwrap_or_else(|| entry.clone())
        };
        Self { variables: self.variables.iter().map(undo).collect(), ..self.clone() }
    }
}

fn value_in<'a>(entry: &'a [u8], name: &str) -> Option<&'a [u8]> {
    entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_own_values_have_the_last_word() {
        let users = |name: &str| (name == "OWN").then(|| OsString::from("--theirs"));
        let applied = |setting: EnvSetting| setting.applied(users);
        assert_eq!(applied(EnvSetting::unless_set("NEW", "OTHER", "2")).unwrap(), "2");
        assert_eq!(applied(EnvSetting::unless_set("NEW", "OWN", "2")), None);
        assert_eq!(applied(EnvSetting::unless_set("OWN", "OTHER", "2")), None);
    }
}
