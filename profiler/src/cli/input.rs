//! The flags that say how inputs are read, and which part of them is shown.

use super::values;
use anyhow::Result;
use clap::ValueEnum;
use hotwait_capture::{TimeRange, TimeSpec};
use hotwait_report::model::{Filter, GroupBy, Profile, ProfileInput, Rules, StackView, WaitKind};
use hotwait_report::sources::{self, Input};
use hotwait_symbolize::SearchPaths;
use hotwait_text::failure::wrong_call;
use hotwait_text::progress;
use hotwait_text::{printable, quoted};
use regex::Regex;
use std::cell::OnceCell;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Idle {
    Show,
    Hide,
}

#[derive(Default, clap::Args)]
pub struct InputFlags {
    /// Add this frame at the root of each stack
    #[arg(long, value_delimiter = ',', help_heading = "Frames")]
    pub by: Vec<GroupBy>,
    /// Symbolize frames again, from the files in this directory that have a recorded build id; repeatable
    #[arg(long, value_name = "DIR", help_heading = "Frames")]
    symbol_dir: Vec<PathBuf>,
    #[command(flatten, next_help_heading = "Filters")]
    filters: Filters,
    /// Reading the folders of `--symbol-dir` takes a while, so all inputs share one index.
    #[arg(skip)]
    search_paths: OnceCell<Arc<SearchPaths>>,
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
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = values::time_spec)]
    from: Option<TimeSpec>,
    /// Only up to this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = values::time_spec)]
    to: Option<TimeSpec>,
}

/// What one path has given, and the time range of it that is asked for.
pub struct Opened {
    pub inputs: Vec<Input>,
    pub time_range: TimeRange,
}

impl InputFlags {
    pub fn time_range(&self) -> TimeRange {
        [self.filters.from, self.filters.to]
    }

    /// With the nanoseconds in a weight of 1 of any folded text, which is taken for this view.
    pub fn open(
        &self,
        files: &[(&Path, TimeRange)],
        view: StackView,
    ) -> Result<(Vec<Opened>, u64)> {
        if files.iter().filter(|(path, _)| *path == "-").count() > 1 {
            return Err(wrong_call(
                "stdin can be read only once\n  Give `-` once, and name the other files.",
            ));
        }
        let open = |(path, time_range): &(&Path, TimeRange)| {
            self.open_one(path, *time_range, files.len() > 1)
        };
        let opened = files.iter().map(open).collect::<Result<Vec<_>>>()?;
        let inputs = opened.iter().flat_map(|it| &it.inputs);
        let unit_ns = sources::folded_unit_ns(inputs, view != StackView::Cpu);
        Ok((opened, unit_ns))
    }

    fn open_one(&self, path: &Path, time_range: TimeRange, has_others: bool) -> Result<Opened> {
        let read = || match path.is_dir() && path != "-" {
            true => hotwait_capture::directory::open(path, time_range)
                .map(|(all, time_range)| (all.into_iter().map(Input::from).collect(), time_range)),
            false => sources::open(path).map(|input| (vec![input], time_range)),
        };
        let (mut inputs, time_range): (Vec<Input>, _) =
            progress::during(&format!("Reading {}", quoted(path)), read)?;
        for input in &mut inputs {
            let Input::Capture(capture) = input else {
                self.check_fit_for_text(path, time_range)?;
                continue;
            };
            let search_paths = self.search_paths()?;
            progress::during("Symbolizing", || {
                hotwait_symbolize::symbolize_capture(capture, search_paths)
            });
            for warning in capture.warnings.iter_mut().filter(|_| has_others) {
                *warning = format!("{}: {warning}", quoted(path));
            }
        }
        Ok(Opened { inputs, time_range })
    }

    /// All of the files as one. An agent's directory decides what a time of day means.
    pub fn open_as_one(
        &self,
        files: &[PathBuf],
        view: StackView,
    ) -> Result<(ProfileInput, TimeRange)> {
        let asked = self.time_range();
        let (opened, unit_ns) =
            self.open(&Vec::from_iter(files.iter().map(|path| (&**path, asked))), view)?;
        let time_range = opened.iter().map(|it| it.time_range).find(|it| *it != asked);
        let inputs = opened.into_iter().flat_map(|it| it.inputs).collect();
        Ok((sources::merge(inputs, unit_ns)?, time_range.unwrap_or(asked)))
    }

    pub fn profile(&self, mut read: ProfileInput, [from, to]: TimeRange) -> Result<Profile> {
        if read.capture.spans.iter().any(|it| it.recording.has_addresses) {
            let search_paths = self.search_paths()?;
            progress::during("Symbolizing", || {
                hotwait_symbolize::symbolize_history(&mut read.capture, search_paths)
            });
        }
        // Each of an agent's files may say the same.
        let mut said = rustc_hash::FxHashSet::default();
        read.capture.warnings.retain(|warning| said.insert(warning.clone()));
        Profile::new(
            read,
            Filter { from, to, ..self.filters.to_filter() },
            Rules::load(self.filters.idle_rules.as_deref())?,
        )
    }

    /// The flags as a shell takes them back, each with its value; all but `--from` and `--to`.
    pub fn words(&self) -> Vec<String> {
        fn all<T>(
            flag: &str,
            values: impl IntoIterator<Item = T>,
            to_word: impl Fn(T) -> OsString,
        ) -> Vec<String> {
            let word = |value| match quoted(to_word(value)) {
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

    fn search_paths(&self) -> Result<Arc<SearchPaths>> {
        if let Some(known) = self.search_paths.get() {
            return Ok(Arc::clone(known));
        }
        let read = Arc::new(SearchPaths::new(&self.symbol_dir)?);
        Ok(Arc::clone(self.search_paths.get_or_init(|| read)))
    }

    fn check_fit_for_text(&self, path: &Path, time_range: TimeRange) -> Result<()> {
        const FIT: [&str; 5] = ["comm", "focus", "exclude", "symbol-dir", "idle-rules"];
        let flags = self
            .words()
            .into_iter()
            .chain((time_range != [None; 2]).then(|| "--from/--to".to_owned()));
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
