//! Reads interpreters' struct offsets from real builds into each language's `offsets.json`.
//!
//! Beside that file is a program that prints `version 3.4` and then lines of `NAME NUMBER`.

use crate::runtimes::{self, OTHER_VERSIONS, USUAL};
use crate::shell::{Need, install_packages, output, run, say};
use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

type Offsets = BTreeMap<String, u64>;

/// Each is also the name of its folder, of its program and of conda-forge's package.
const LANGUAGES: [&str; 4] = ["perl", "php", "python", "ruby"];
/// Older ones are not supported, and later ones publish their own offsets.
const PYTHONS: [&str; 4] = ["3.9", "3.10", "3.11", "3.12"];

const DEBIAN_BUILDS: [&str; 4] =
    ["/usr/bin/perl", "/usr/bin/php8.2", "/usr/bin/python3", "/usr/bin/ruby"];
const HEADERS: &[Need] = &[
    ("/usr/include/crypt.h", "libcrypt-dev"),
    ("/usr/bin/php-config8.2", "php8.2-dev"),
    ("/usr/bin/python3-config", "python3-dev"),
];

/// Replaces the offsets of these programs' versions, and keeps the others.
pub fn update(programs: &[PathBuf]) -> Result<()> {
    let programs = if programs.is_empty() { tested_builds()? } else { programs.to_vec() };
    let mut found = BTreeMap::<_, (&Path, Offsets)>::new();
    for program in &programs {
        let language = language_of(program)?;
        let (version, offsets) =
            print_offsets(language, program)
                .and_then(|lines| parse(&lines))
                .with_context(|| format!("can't read the offsets of {}", program.display()))?;
        say(format!("{language} {version}: {}", program.display()));
        let (first, known) =
            found.entry((language, version)).or_insert_with(|| (program, offsets.clone()));
        let (first, second) = (first.display(), program.display());
        let differences = differences(known, &offsets);
        ensure!(differences.is_empty(), "{first} and {second} disagree: {differences}");
    }
    found.into_iter().try_for_each(|((language, version), (_, it))| store(language, version, it))
}

fn tested_builds() -> Result<Vec<PathBuf>> {
    install_packages(&[runtimes::PACKAGES, HEADERS].concat())?;
    let mut programs = DEBIAN_BUILDS.map(PathBuf::from).to_vec();
    for package in USUAL.iter().chain(OTHER_VERSIONS) {
        let Some((name, version)) = package.split_once('=') else { continue };
        if LANGUAGES.contains(&name) && (name != "python" || PYTHONS.contains(&version)) {
            let program = runtimes::conda_package(package)?.join("bin").join(name);
            if !programs.contains(&program) {
                programs.push(program);
            }
        }
    }
    Ok(programs)
}

fn file_name(program: &Path) -> &str {
    program.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

fn language_of(program: &Path) -> Result<&'static str> {
    LANGUAGES.into_iter().find(|it| file_name(program).starts_with(it)).with_context(|| {
        let (program, names) = (program.display(), LANGUAGES.join(", "));
        format!("can't tell the language of {program}: its name must start with one of {names}")
    })
}

fn folder(language: &str) -> PathBuf {
    Path::new("profiler/crates/runtimes/src").join(language)
}

fn print_offsets(language: &str, program: &Path) -> Result<String> {
    const PYTHON_FLAGS: &str =
        "import sysconfig; print('-I{0} -I{0}/internal'.format(sysconfig.get_path('include')))";
    let mut interpreter = Command::new(program);
    let flags = match language {
        "ruby" => return output(interpreter.arg(folder(language).join("offsets.rb"))),
        "perl" => output(interpreter.args(["-MExtUtils::Embed", "-e", "ccopts"]))?,
        "python" => output(interpreter.args(["-c", PYTHON_FLAGS]))?,
        "php" => {
            let config = file_name(program).replacen("php", "php-config", 1);
            output(Command::new(program.with_file_name(config)).arg("--includes"))?
        }
        _ => bail!("there is no way to find {language}'s headers"),
    };
    // Perl's flags include its builder's sysroot and processor. Only these decide the layout.
    let flags = flags.split_whitespace().filter(|it| it.starts_with("-I") || it.starts_with("-D"));
    let scratch = tempfile::tempdir()?;
    let (source, binary) = (folder(language).join("offsets.c"), scratch.path().join("offsets"));
    // A Perl that was built with a glibc before 2.26 includes this, which locale.h has replaced.
    fs::write(scratch.path().join("xlocale.h"), "#include <locale.h>\n")?;
    let mut cc = Command::new("cc");
    // Optimizing drops the headers' unused functions, which would need the interpreter to link.
    cc.args(["-O", "-D_GNU_SOURCE"]).args(flags).arg("-idirafter").arg(scratch.path());
    run(cc.arg(source).arg("-o").arg(&binary))?;
    output(&mut Command::new(binary))
}

fn parse(text: &str) -> Result<(String, Offsets)> {
    let mut lines = text.lines();
    let version = lines.next().and_then(|line| line.strip_prefix("version "));
    let version = version.context("the first line is not `version VERSION`")?;
    let mut offsets = Offsets::new();
    for line in lines {
        let field = line.split_once(' ').and_then(|(name, it)| Some((name, it.parse().ok()?)));
        let (name, value) = field.with_context(|| format!("`{line}` is not `NAME NUMBER`"))?;
        ensure!(offsets.insert(name.to_owned(), value).is_none(), "{name} is printed twice");
    }
    Ok((version.to_owned(), offsets))
}

/// Lists the fields that both have, with different values.
fn differences(first: &Offsets, second: &Offsets) -> String {
    let changed = first.iter().filter_map(|(name, one)| {
        let other = second.get(name).filter(|other| *other != one)?;
        Some(format!("{name} ({one}, {other})"))
    });
    changed.collect::<Vec<_>>().join(", ")
}

fn store(language: &str, version: String, offsets: Offsets) -> Result<()> {
    let path = folder(language).join("offsets.json");
    let mut versions = BTreeMap::<String, Offsets>::new();
    if path.exists() {
        versions = serde_json::from_slice(&fs::read(&path)?)
            .with_context(|| format!("can't parse {}", path.display()))?;
    }
    let changed = versions.get(&version).map(|old| differences(old, &offsets));
    if let Some(changed) = changed.filter(|it| !it.is_empty()) {
        say(format!("{language} {version} changed (old, new): {changed}"));
    }
    versions.insert(version, offsets);
    Ok(fs::write(path, serde_json::to_string_pretty(&versions)? + "\n")?)
}
