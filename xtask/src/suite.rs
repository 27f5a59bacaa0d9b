//! The tests and the benchmarks on this kernel.

use crate::artifacts::{self, Built};
use crate::shell::{Need, as_root, both, cpus, install_packages, output, run, tee, timed};
use crate::{ebpf, peers, runtimes, web};
use anyhow::{Result, ensure};
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;

pub const PACKAGES: &[Need] = &[
    ("strip", "binutils"),
    ("/var/lib/dpkg/info/libc6-dbg:amd64.list", "libc6-dbg"),
    ("bindfs", "bindfs"),
    ("/usr/sbin/bpftool", "bpftool"),
    ("debuginfod", "debuginfod"),
    ("dwz", "dwz"),
    ("gdb", "gdb"),
    ("go", "golang-go"),
    ("gunicorn", "gunicorn"),
    ("ip", "iproute2"),
    ("make", "make"),
    ("/usr/sbin/nginx", "nginx-light"),
    ("openssl", "openssl"),
    ("runc", "runc"),
    ("perl", "perl"),
    ("pgbench", "postgresql"),
    ("/usr/lib/python3/dist-packages/psycopg2/__init__.py", "python3-psycopg2"),
    ("redis-server", "redis-server"),
    ("script", "bsdutils"),
    ("setpriv", "util-linux"),
    ("sqlite3", "sqlite3"),
    ("sudo", "sudo"),
    ("/usr/bin/time", "time"),
    ("tmux", "tmux"),
    ("x264", "x264"),
    ("xz", "xz-utils"),
];

/// The programs that only the benchmarks record, and what loads them.
const BENCH_PACKAGES: &[Need] = &[
    ("/usr/share/php/Twig/autoload.php", "php-twig"),
    ("/usr/bin/puma", "puma"),
    ("redis-benchmark", "redis-tools"),
    ("wrk", "wrk"),
];

/// How `#[parallel_test]` and `#[pinned_test]` end a test's name.
const PARALLEL: &str = "::parallel";
const PINNED: &str = "::pinned";
/// The modules whose tests need the runtimes that only `matrix` installs.
const OTHER_VERSIONS: &str = "::other_versions::";
/// Each recorder's memory grows with the CPUs.
const MOST_AT_ONCE: usize = 8;

pub fn test(filter: Option<&str>) -> Result<()> {
    ebpf::check()?;
    install_packages(artifacts::PACKAGES)?;
    let install = || {
        install_packages(&[PACKAGES, web::BROWSERS].concat())?;
        web::install()?;
        runtimes::install(runtimes::USUAL)
    };
    let (built, runtimes) = both(Built::get, install)?;
    let unprivileged = || {
        timed("the tests that need no privileges", || {
            built.unprivileged.iter().try_for_each(|(program, package)| {
                run(Command::new(program).current_dir(package).args(filter))
            })
        })
    };
    let wants_web = filter.is_none_or(|filter| filter == "web");
    both(unprivileged, || if wants_web { web::test(&built.hotwait) } else { Ok(()) })?;
    end_to_end(&built, &runtimes, |name| {
        !name.contains(OTHER_VERSIONS) && name.contains(filter.unwrap_or_default())
    })
}

pub fn test_other_versions() -> Result<()> {
    install_packages(&[artifacts::PACKAGES, PACKAGES].concat())?;
    let (built, runtimes) = both(Built::get, || runtimes::install(runtimes::OTHER_VERSIONS))?;
    runtimes::install_from_debian_13()?;
    let is_wanted = |name: &str| name.contains(OTHER_VERSIONS);
    let names = test_names(&built.end_to_end)?;
    ensure!(names.iter().any(|it| is_wanted(it)), "no test's name contains {OTHER_VERSIONS}");
    end_to_end(&built, &runtimes, is_wanted)
}

/// In a pass for each kind, so that no thread is held up by a test that waits for its CPUs.
fn end_to_end(built: &Built, runtimes: &Path, is_wanted: impl Fn(&str) -> bool) -> Result<()> {
    let wanted = test_names(&built.end_to_end)?.into_iter().filter(|it| is_wanted(it));
    let (parallel, rest): (Vec<_>, Vec<_>) = wanted.partition(|it| it.ends_with(PARALLEL));
    let (pinned, alone) = rest.into_iter().partition(|it| it.ends_with(PINNED));
    let pass = |title: &str, names: Vec<String>, threads: usize| {
        if names.is_empty() {
            return Ok(());
        }
        timed(title, || {
            // A shell's background job ignores these, and the tests send them.
            let (has_passed, said) = tee(as_root("env")
                .arg("--default-signal=INT,QUIT")
                .arg(runtimes_variable(runtimes))
                .arg(&built.end_to_end)
                .args([&format!("--test-threads={threads}"), "--exact"])
                .args(names))?;
            // Later passes push the reasons out of sight, so the error repeats them.
            let reasons = said.split_once("\nfailures:\n").unwrap_or_default().1;
            ensure!(has_passed, "some of {title} failed\n{reasons}");
            Ok(())
        })
    };
    // Many of the first sleep.
    pass("the end-to-end tests that run in parallel", parallel, (3 * cpus()).min(MOST_AT_ONCE))
        .and(pass("the end-to-end tests that have a CPU each", pinned, cpus().min(MOST_AT_ONCE)))
        .and(pass("the end-to-end tests that run alone", alone, 1))
}

/// The path of the test's function, without what its attribute adds.
pub fn function_of(test: &str) -> &str {
    test.trim_end_matches(PARALLEL).trim_end_matches(PINNED)
}

pub fn test_names(program: &Path) -> Result<Vec<String>> {
    let listing = output(Command::new(program).arg("--list"))?;
    Ok(listing.lines().filter_map(|line| line.strip_suffix(": test")).map(String::from).collect())
}

pub fn bench(names: &[String]) -> Result<()> {
    install_packages(&[PACKAGES, BENCH_PACKAGES, web::BROWSERS].concat())?;
    web::install()?;
    let (built, runtimes) = both(Built::get, || runtimes::install(runtimes::USUAL))?;
    let peers = peers::install()?;
    timed("the benchmarks, which want a quiet machine", || {
        run(as_root("env")
            .arg(runtimes_variable(&runtimes))
            .args(peers)
            .arg(&built.bench)
            .args(names))
    })
}

fn runtimes_variable(folder: &Path) -> OsString {
    OsString::from_iter([OsStr::new("HOTWAIT_RUNTIMES="), folder.as_os_str()])
}
