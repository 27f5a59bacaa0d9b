//! Folded output, and questions about it.

use regex::Regex;
use std::fmt;

/// A path is frames with spaces between them, which a stack must hold in that order. `*` is any
/// text within a frame, `..` any number of frames, `^` the root and `$` the leaf. A space in a
/// name is written `~`.
pub struct Folded(Vec<(String, u64)>);

impl Folded {
    pub fn parse(text: &str) -> Self {
        let line = |line: &str| {
            let (stack, weight) = line.rsplit_once(' ').expect("a weight");
            (format!("^;{stack};$;"), weight.parse().expect("a whole number"))
        };
        Self(text.lines().map(line).collect())
    }

    pub fn total(&self) -> u64 {
        self.0.iter().map(|(_, weight)| weight).sum()
    }

    pub fn stacks(&self) -> impl Iterator<Item = (&str, u64)> {
        self.0.iter().map(|(stack, weight)| (&stack[2..stack.len() - 3], *weight))
    }

    pub fn only(&self, path: &str) -> Self {
        let frame = |frame: &str| match frame {
            ".." => "(?:.*;)?".to_owned(),
            _ => regex::escape(&frame.replace('~', " ")).replace(r"\*", "[^;]*") + ";",
        };
        let pattern =
            Regex::new(&format!("(?:^|;){}", path.split(' ').map(frame).collect::<String>()))
                .unwrap();
        Self(self.0.iter().filter(|(stack, _)| pattern.is_match(stack)).cloned().collect())
    }

    pub fn weight(&self, path: &str) -> u64 {
        self.only(path).total()
    }

    /// Asserts that at least this much of the weight is on the path. One clock sample may have met a
    /// page of the stack while the kernel moved it, if it says so.
    #[track_caller]
    pub fn assert_share(&self, percent: u64, path: &str) {
        let (found, total) = (self.weight(path), self.total());
        let total = total - self.weight("[incomplete:~unreadable~stack]").min(1);
        assert!(
            found > 0 && found * 100 >= total * percent,
            "{found} of {total} is on `{path}`, under {percent}%:\n{self}"
        );
    }

    #[track_caller]
    pub fn assert_none(&self, path: &str) {
        assert!(self.weight(path) == 0, "nothing should be on `{path}`:\n{}", self.only(path));
    }
}

/// The heaviest stacks.
impl fmt::Display for Folded {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut stacks: Vec<_> = self.stacks().collect();
        stacks.sort_by_key(|(_, weight)| std::cmp::Reverse(*weight));
        stacks
            .iter()
            .take(12)
            .try_for_each(|(stack, weight)| writeln!(formatter, "{weight} {stack:.600}"))
    }
}
