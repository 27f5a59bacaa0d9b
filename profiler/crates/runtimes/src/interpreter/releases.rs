//! A language's `offsets.json`, which `cargo xtask offsets` writes from real builds.

use serde::de::DeserializeOwned;
use std::collections::BTreeMap;

/// Major, minor and patch.
pub type Version = [u8; 3];

/// Without a patch, that is 0.
pub fn parse_version(text: &str) -> Option<Version> {
    let mut numbers = text.split('.').map(str::parse);
    Some([numbers.next()?.ok()?, numbers.next()?.ok()?, numbers.next().unwrap_or(Ok(0)).ok()?])
}

pub struct Releases<Offsets>(BTreeMap<Version, Offsets>);

impl<Offsets: DeserializeOwned> Releases<Offsets> {
    /// A test sees to it that each language's has some.
    pub fn parse(json: &str) -> Self {
        let all: BTreeMap<&str, Offsets> = serde_json::from_str(json).unwrap_or_default();
        Self(all.into_iter().filter_map(|(key, it)| Some((parse_version(key)?, it))).collect())
    }

    /// A patch release that is not listed takes those of the one before it, or else of the one after.
    pub fn get(&self, version @ [major, minor, _]: Version) -> Option<&Offsets> {
        let before = self.0.range([major, minor, 0]..=version).next_back();
        before.or_else(|| self.0.range(version..=[major, minor, u8::MAX]).next()).map(|it| it.1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Version, &Offsets)> {
        self.0.iter().map(|(version, offsets)| (*version, offsets))
    }

    /// As a sentence would list them.
    pub fn versions(&self) -> String {
        let mut all =
            Vec::from_iter(self.0.keys().map(|[major, minor, _]| format!("{major}.{minor}")));
        all.dedup();
        all.join(", ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_release_takes_the_offsets_of_the_nearest_in_its_series() {
        let releases = Releases::<u32>::parse(r#"{"3.9": 1, "4.0.5": 2, "4.0.6": 3}"#);
        let found = [[3, 9, 7], [4, 0, 0], [4, 0, 5], [4, 0, 9], [4, 1, 0]]
            .map(|it| releases.get(it).copied());
        assert_eq!(found, [Some(1), Some(2), Some(2), Some(3), None]);
        assert_eq!(releases.versions(), "3.9, 4.0");
    }
}
