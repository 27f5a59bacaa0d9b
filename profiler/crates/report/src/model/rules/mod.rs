//! What functions' names say of a wait, and which frames only carry one out.

#[cfg(test)]
mod tests;

use super::wait_kind::WaitKind;
use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;
use hotwait_text::{FileText, printable, quoted};
use regex::bytes::{Regex, RegexBuilder};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

/// The first rule that matches counts, so what is built on another comes before it. In these
/// files, the comment above a rule is the reason that reports give.
const BUILT_IN: &[(&str, &str)] = &[
    ("postgresql.rules", include_str!("postgresql.rules")),
    ("python.rules", include_str!("python.rules")),
    ("ruby.rules", include_str!("ruby.rules")),
    ("scripts.rules", include_str!("scripts.rules")),
    ("node.rules", include_str!("node.rules")),
    ("jvm.rules", include_str!("jvm.rules")),
    ("dotnet.rules", include_str!("dotnet.rules")),
    ("go.rules", include_str!("go.rules")),
    ("hotwait.rules", include_str!("hotwait.rules")),
    ("tokio.rules", include_str!("tokio.rules")),
    ("rust.rules", include_str!("rust.rules")),
    ("cpp.rules", include_str!("cpp.rules")),
    ("loops.rules", include_str!("loops.rules")),
    ("linux.rules", include_str!("linux.rules")),
];
const MAX_FILE_BYTES: u64 = 1 << 20;
const ACTIONS: &str = "idle, stall, lock, unsure, infer, skip, library, loop, noloop or pause";
const FORM: &str = "A rule reads `VERDICT KIND|* REGEX`, as in `idle mutex ;next_job;`.";

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Action {
    Idle,
    Stall,
    /// A stall of the kind `mutex`.
    Lock,
    /// Returning there again and again doesn't make it idle.
    Unsure,
    /// No later rule applies.
    Infer,
    /// A frame that is never a call site.
    Skip,
    /// One that is a call site only in a stack that has none of the program's own.
    Library,
    /// A frame beneath which an event loop runs.
    Loop,
    /// One beneath which the thread has handed its loop to another.
    Noloop,
    /// One beneath which a garbage collector has stopped the program.
    Pause,
}

pub struct Rule {
    pub action: Action,
    pub reason: String,
    pub is_built_in: bool,
    /// `None` for every kind.
    kind: Option<WaitKind>,
    pattern: Regex,
}

impl Rule {
    fn matches(&self, text: &[u8]) -> bool {
        self.pattern.is_match(text)
    }

    fn is_for(&self, kind: WaitKind) -> bool {
        self.kind.is_none_or(|only| only == kind)
    }
}

/// A set of kinds of wait.
#[derive(Clone, Copy)]
pub struct Kinds(u32);

impl Kinds {
    pub const ALL: Self = Self(u32::MAX);

    pub fn contains(self, kind: WaitKind) -> bool {
        self.0 >> kind as u32 & 1 == 1
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

#[derive(Clone)]
pub struct Rules(Arc<[Rule]>);

impl Rules {
    /// The user's rules, if any, before hotwait's own.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let mut rules = Vec::new();
        if let Some(path) = path {
            rules =
                read(path).with_context(|| format!("can't use the rules in {}", quoted(path)))?;
        }
        for (name, text) in BUILT_IN {
            rules.extend(parse(text.as_bytes(), Some(name))?);
        }
        Ok(Self(rules.into()))
    }

    /// The kind of a blocked wait once `lock` rules have applied, and the rule that speaks of it.
    /// `stack` is a folded line's frames, with a `;` at each end too.
    pub(super) fn judge(&self, kind: WaitKind, stack: &str) -> (WaitKind, Option<&Rule>) {
        let first = |is_built_in, shown_kind| {
            self.0.iter().find(|rule| {
                rule.is_built_in == is_built_in
                    && !matches!(
                        rule.action,
                        Action::Skip
                            | Action::Library
                            | Action::Loop
                            | Action::Noloop
                            | Action::Pause
                    )
                    && (rule.is_for(kind) || rule.is_for(shown_kind))
                    && rule.matches(stack.as_bytes())
            })
        };
        let under = |rule: Option<&Rule>, kind| match rule.map(|rule| rule.action) {
            Some(Action::Lock) => WaitKind::Mutex,
            _ => kind,
        };
        let built_in = first(true, kind);
        let shown_kind = under(built_in, kind);
        match first(false, shown_kind) {
            Some(own) if own.action == Action::Infer => (kind, None),
            Some(own) => (under(Some(own), shown_kind), Some(own)),
            None => (shown_kind, built_in.filter(|rule| rule.action != Action::Infer)),
        }
    }

    /// The kinds for which that action applies to a function's name, or to a file's path.
    pub(super) fn kinds_for(&self, action: Action, text: &[u8]) -> Kinds {
        let rules = self.0.iter().filter(|rule| rule.action == action && rule.matches(text));
        let bits = rules.map(|rule| rule.kind.map_or(u32::MAX, |kind| 1 << kind as u32));
        Kinds(bits.fold(0, |all, bits| all | bits))
    }
}

fn read(path: &Path) -> Result<Vec<Rule>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is over 1 MiB\n  {FORM}");
    parse(&bytes, None)
}

fn parse(bytes: &[u8], built_in: Option<&str>) -> Result<Vec<Rule>> {
    let file = FileText::decode(bytes);
    let text = file.text.replace("\r\n", "\n");
    let (mut rules, mut comment) = (Vec::new(), "");
    for (number, line) in (1..).zip(text.split(['\n', '\r']).map(str::trim)) {
        if line.is_empty() || line.starts_with('#') {
            comment = line.trim_start_matches(['#', ' ']);
            continue;
        }
        file.check(line, format_args!("line {number}"))?;
        let reason = match built_in {
            Some(name) => format!("{comment} ({name})"),
            None => format!("line {number} of --idle-rules says so"),
        };
        let rule = parse_rule(line, reason, built_in.is_some());
        rules.push(rule.map_err(|error| anyhow!("line {number}: {error}\n  {FORM}"))?);
    }
    Ok(rules)
}

fn parse_rule(line: &str, reason: String, is_built_in: bool) -> Result<Rule> {
    fn first_word(text: &str) -> (&str, &str) {
        text.split_once(char::is_whitespace)
            .map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
    }
    let (verdict, rest) = first_word(line);
    let (kind, pattern) = first_word(rest);
    let Ok(action) = Action::from_str(verdict, true) else {
        bail!("`{}` is not {ACTIONS}", printable(verdict))
    };
    ensure!(!pattern.is_empty(), "the kind or the pattern is missing");
    let kinds =
        || WaitKind::value_variants().iter().map(|kind| kind.name()).collect::<Vec<_>>().join(", ");
    let known = (kind != "*").then(|| WaitKind::from_str(kind, true)).transpose();
    let kind =
        known.map_err(|_| anyhow!("`{}` is not * or one of {}", printable(kind), kinds()))?;
    // Unicode's classes are slow to compile, and every report compiles these.
    let pattern = RegexBuilder::new(pattern).unicode(!is_built_in).build().map_err(|error| {
        let error = error.to_string();
        anyhow!(
            "`{}` is no regular expression: {}",
            printable(pattern),
            error.lines().last().unwrap_or_default()
        )
    })?;
    Ok(Rule { action, reason, is_built_in, kind, pattern })
}
