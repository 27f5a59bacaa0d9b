//! The flags that say how captures are read, and which part of them is shown.

use super::values;
use anyhow::Result;
use clap::ValueEnum;
use hotwait_capture::{Capture, TimeRange};
use hotwait_report::model::stacks::{By, StackView};
use hotwait_report::model::{Filter, Moment, Profile, Rules, WaitKind};
use hotwait_report::sources::Input;
use hotwait_symbolize::SearchPaths;
use hotwait_text::failure::wrong_call;
use hotwait_text::progress;
use hotwait_text::{printable, quoted};
use regex::Regex;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Idle {
    Show,
    Hide,
}

#[derive(Default, clap::Args)]
pub struct Reading {
    /// Add this frame at the root of each stack
    #[arg(long, value_delimiter = ',', help_heading = "Frames")]
    pub by: Vec<By>,
    /// Symbolize frames again, from the files in this directory that have a recorded build id; repeatable
    #[arg(long, value_name = "DIR", help_heading = "Frames")]
    symbol_dir: Vec<PathBuf>,
    #[command(flatten, next_help_heading = "Filters")]
    filters: Filters,
}

#[derive(Default, clap::Args)]
struct Filters {
    /// Only these processes
    #[arg(long, value_delimiter = ',')]
    pid: Vec<u32>,
    /// Only these threads
    #[arg(long, value_delimiter = ',')]
    tid: Vec<u32>,
    /// Only processes or threads of this name; repeatable
    #[arg(long, value_name = "NAME")]
    comm: Vec<OsString>,
    /// Only this container, by its name or the start of its id, or this systemd unit; repeatable
    #[arg(long, value_name = "ID")]
    container: Vec<String>,
    /// Only this Kubernetes pod; repeatable
    #[arg(long, value_name = "NS/NAME")]
    pod: Vec<String>,
    /// Only this cgroup and those beneath it; repeatable
    #[arg(long, value_name = "PATH")]
    cgroup: Vec<PathBuf>,
    /// Only stacks with a function that matches; repeatable
    #[arg(long, value_name = "REGEX", value_parser = values::pattern)]
    focus: Vec<Regex>,
    /// No stacks with a function that matches; repeatable
    #[arg(long, value_name = "REGEX", value_parser = values::pattern)]
    exclude: Vec<Regex>,
    /// Only waits of these kinds
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    wait: Vec<WaitKind>,
    /// Only waits at least this long
    #[arg(long, value_name = "T", value_parser = values::nanoseconds)]
    min_wait: Option<u64>,
    /// Idle waits, such as a pool's for work [default: hidden only in the overview and the HTML report]
    #[arg(long)]
    idle: Option<Idle>,
    /// More rules that tell idle waits from stalls
    #[arg(long, value_name = "FILE")]
    idle_rules: Option<PathBuf>,
    /// Only from this time: since the start (40s), before the end (-5m), before now ('5 minutes ago'), of day (03:10), or with its date
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = values::moment)]
    from: Option<Moment>,
    /// Only up to this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = values::moment)]
    to: Option<Moment>,
}

/// What one path has given, and the stretch of that which is asked for.
pub struct Opened {
    pub captures: Vec<Capture>,
    pub stretch: TimeRange,
}

impl Reading {
    pub fn stretch(&self) -> TimeRange {
        [self.filters.from, self.filters.to]
    }

    /// Folded text among the files is taken for this view.
    pub fn open(&self, files: &[(&Path, TimeRange)], view: StackView) -> Result<Vec<Opened>> {
        if files.iter().filter(|(path, _)| *path == "-").count() > 1 {
            return Err(wrong_call(
                "stdin can be read only once\n  Give `-` once, and name the other files.",
            ));
        }
        let (mut inputs, mut shapes) = (Vec::new(), Vec::new());
        for (path, stretch) in files {
            let read = || match path.is_dir() && *path != "-" {
                true => hotwait_capture::folder::open(path, *stretch)
                    .map(|(all, stretch)| (all.into_iter().map(Input::Capture).collect(), stretch)),
                false => hotwait_report::sources::open(path).map(|input| (vec![input], *stretch)),
            };
            let (mut found, stretch): (Vec<Input>, _) =
                progress::during(&format!("Reading {}", quoted(path)), read)?;
            for input in &mut found {
                let Input::Capture(capture) = input else {
                    self.check_fit_for_text(path, stretch)?;
                    continue;
                };
                let places = SearchPaths::new(&self.symbol_dir)?;
                progress::during("Symbolizing", || hotwait_symbolize::complete(capture, places));
                for warning in capture.warnings.iter_mut().filter(|_| files.len() > 1) {
                    *warning = format!("{}: {warning}", quoted(path));
                }
            }
            shapes.push((found.len(), stretch));
            inputs.append(&mut found);
        }
        let mut captures =
            hotwait_report::sources::with_one_unit(inputs, view != StackView::Cpu)?.into_iter();
        Ok(shapes
            .into_iter()
            .map(|(count, stretch)| Opened {
                captures: captures.by_ref().take(count).collect(),
                stretch,
            })
            .collect())
    }

    /// All of the files as one. A folder decides what a time of day means.
    pub fn open_as_one(&self, files: &[PathBuf], view: StackView) -> Result<(Capture, TimeRange)> {
        let opened = self
            .open(&files.iter().map(|path| (&**path, self.stretch())).collect::<Vec<_>>(), view)?;
        let stretch = opened
            .iter()
            .map(|it| it.stretch)
            .find(|it| *it != self.stretch())
            .unwrap_or(self.stretch());
        Ok((Capture::merged(opened.into_iter().flat_map(|it| it.captures).collect()), stretch))
    }

    pub fn profile(&self, mut capture: Capture, [from, to]: TimeRange) -> Result<Profile> {
        // Each of an agent's files may say the same.
        let mut said = rustc_hash::FxHashSet::default();
        capture.warnings.retain(|warning| said.insert(warning.clone()));
        Profile::new(
            capture,
            Filter { from, to, ..self.filters.to_filter() },
            Rules::load(self.filters.idle_rules.as_deref())?,
        )
    }

    pub fn has_stretch(&self) -> bool {
        self.filters.from.is_some() || self.filters.to.is_some()
    }

    /// The flags as a shell takes them back, each with its value; all but `--from` and `--to`.
    pub fn words(&self) -> Vec<String> {
        fn all<T>(
            flag: &str,
            values: impl IntoIterator<Item = T>,
            spell: impl Fn(T) -> OsString,
        ) -> Vec<String> {
            let word = |value| match quoted(spell(value)) {
                value if value.trim_start_matches(['$', '\'']).starts_with('-') => {
                    format!("--{flag}={value}")
                }
                value => format!("--{flag} {value}"),
            };
            values.into_iter().map(word).collect()
        }
        fn text(value: impl AsRef<OsStr>) -> OsString {
            value.as_ref().to_owned()
        }
        fn choice(value: &impl ValueEnum) -> OsString {
            value.to_possible_value().map(|it| it.get_name().into()).unwrap_or_default()
        }
        let it = &self.filters;
        [
            all("by", &self.by, choice),
            all("symbol-dir", &self.symbol_dir, text),
            all("pid", &it.pid, |pid| pid.to_string().into()),
            all("tid", &it.tid, |tid| tid.to_string().into()),
            all("comm", &it.comm, text),
            all("container", &it.container, text),
            all("pod", &it.pod, text),
            all("cgroup", &it.cgroup, text),
            all("focus", &it.focus, |pattern| pattern.as_str().into()),
            all("exclude", &it.exclude, |pattern| pattern.as_str().into()),
            all("wait", &it.wait, choice),
            all("min-wait", it.min_wait, |ns| format!("{ns}ns").into()),
            all("idle", &it.idle, choice),
            all("idle-rules", &it.idle_rules, text),
        ]
        .concat()
    }

    fn check_fit_for_text(&self, path: &Path, stretch: TimeRange) -> Result<()> {
        const FIT: [&str; 5] = ["comm", "focus", "exclude", "symbol-dir", "idle-rules"];
        let flags = self
            .words()
            .into_iter()
            .chain((stretch != [None; 2]).then(|| "--from/--to".to_owned()));
        let mut flags =
            flags.map(|word| word.split([' ', '=']).next().unwrap_or_default().to_owned());
        match flags.find(|flag| !FIT.contains(&flag.trim_start_matches('-'))) {
            None => Ok(()),
            Some(flag) => Err(wrong_call(format!(
                "{} is folded text, which has only stacks, so {} can't be applied to it\n  Use --focus, --exclude, or --comm for the first frame.",
                quoted(path),
                printable(&flag)
            ))),
        }
    }
}

impl Filters {
    fn to_filter(&self) -> Filter {
        Filter {
            pids: self.pid.clone(),
            tids: self.tid.clone(),
            names: self.comm.iter().map(|name| name.as_encoded_bytes().to_vec()).collect(),
            containers: self.container.clone(),
            pods: self.pod.clone(),
            cgroups: self.cgroup.clone(),
            wait_kinds: self.wait.clone(),
            min_wait_ns: self.min_wait.unwrap_or(0),
            shows_idle: self.idle.map(|idle| idle == Idle::Show),
            from: self.from,
            to: self.to,
            focus: self.focus.clone(),
            exclude: self.exclude.clone(),
        }
    }
}
