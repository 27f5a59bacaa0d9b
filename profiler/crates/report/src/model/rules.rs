//! The table that tells idle waits from stalls, and a wait's call site from the frames that only carry it out.

use super::wait_kind::WaitKind;
use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;
use hotwait_text::{FileText, printable, quoted};
use regex::Regex;
use std::io::Read;
use std::path::Path;

const BUILT_IN: &str = include_str!("rules.txt");
const MAX_FILE_BYTES: u64 = 1 << 20;
const FORM: &str = "A rule reads `idle|stall|skip KIND|* REGEX`, as in `idle mutex ;next_job;`.";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Idle,
    Stall,
    Skip,
}

#[derive(Clone)]
struct Rule {
    verdict: Verdict,
    /// `None` for every kind.
    kind: Option<WaitKind>,
    pattern: Regex,
}

#[derive(Clone)]
pub struct Rules(Vec<Rule>);

impl Rules {
    /// The user's rules, if any, before hotwait's own.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let mut rules = Vec::new();
        if let Some(path) = path {
            rules =
                read(path).with_context(|| format!("can't use the rules in {}", quoted(path)))?;
        }
        rules.extend(parse(BUILT_IN.as_bytes())?);
        Ok(Self(rules))
    }

    /// `stack` is a folded line's frames, with a `;` at each end too.
    pub fn is_idle(&self, kind: WaitKind, stack: &str) -> bool {
        let mut verdicts = self.for_kind(kind).filter(|rule| rule.verdict != Verdict::Skip);
        // A thread that could run is never idle.
        !kind.wants_cpu()
            && verdicts
                .find(|rule| rule.pattern.is_match(stack))
                .is_some_and(|rule| rule.verdict == Verdict::Idle)
    }

    pub fn skips(&self, kind: WaitKind, function: &str) -> bool {
        self.for_kind(kind)
            .any(|rule| rule.verdict == Verdict::Skip && rule.pattern.is_match(function))
    }

    fn for_kind(&self, kind: WaitKind) -> impl Iterator<Item = &Rule> {
        self.0.iter().filter(move |rule| rule.kind.is_none_or(|only| only == kind))
    }
}

fn read(path: &Path) -> Result<Vec<Rule>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is over 1 MiB\n  {FORM}");
    parse(&bytes)
}

fn parse(bytes: &[u8]) -> Result<Vec<Rule>> {
    let file = FileText::decode(bytes);
    let text = file.text.replace("\r\n", "\n");
    let lines = (1..).zip(text.split(['\n', '\r']).map(str::trim));
    let rules = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    rules
        .map(|(number, line)| {
            file.check(line, format_args!("line {number}"))?;
            parse_rule(line).map_err(|error| anyhow!("line {number}: {error}\n  {FORM}"))
        })
        .collect()
}

fn parse_rule(line: &str) -> Result<Rule> {
    fn first_word(text: &str) -> (&str, &str) {
        text.split_once(char::is_whitespace)
            .map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
    }
    let (verdict, rest) = first_word(line);
    let (kind, pattern) = first_word(rest);
    let verdict = match verdict.to_ascii_lowercase().as_str() {
        "idle" => Verdict::Idle,
        "stall" => Verdict::Stall,
        "skip" => Verdict::Skip,
        _ => bail!("`{}` is not idle, stall or skip", printable(verdict)),
    };
    ensure!(!pattern.is_empty(), "the kind or the pattern is missing");
    let kinds =
        || WaitKind::value_variants().iter().map(|kind| kind.name()).collect::<Vec<_>>().join(", ");
    let known = (kind != "*").then(|| WaitKind::from_str(kind, true)).transpose();
    let kind =
        known.map_err(|_| anyhow!("`{}` is not * or one of {}", printable(kind), kinds()))?;
    let pattern = Regex::new(pattern).map_err(|error| {
        let error = error.to_string();
        anyhow!(
            "`{}` is no regular expression: {}",
            printable(pattern),
            error.lines().last().unwrap_or_default()
        )
    })?;
    Ok(Rule { verdict, kind, pattern })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(bytes: &[u8]) -> Result<Rules> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, bytes)?;
        Rules::load(Some(file.path()))
    }

    #[test]
    fn a_users_rules_come_first_however_they_were_saved() {
        let text = "# mine\n\nidle mutex ;next job;\nStall\tcondvar\t;ask;  \n";
        let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let forms =
            [text.into(), format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes(), utf16];
        for bytes in forms {
            let rules = load(&bytes).unwrap();
            assert!(rules.is_idle(WaitKind::Mutex, ";app;next job;lock;"));
            assert!(!rules.is_idle(WaitKind::Mutex, ";app;work;lock;"));
            assert!(!rules.is_idle(WaitKind::Condvar, ";app;ask;wait;"));
            assert!(rules.is_idle(WaitKind::Condvar, ";app;worker;wait;"));
        }
    }

    #[test]
    fn a_wrong_rule_is_named_by_its_line() {
        for (rule, cause) in [
            ("idel * x", "not idle"),
            ("idle lock x", "one of"),
            ("idle *", "missing"),
            ("idle * (", "unclosed"),
        ] {
            let error =
                format!("{:#}", load(format!("# mine\r\n{rule}").as_bytes()).err().unwrap());
            assert!(error.contains("line 2") && error.contains(cause), "{error}");
        }
    }
}
