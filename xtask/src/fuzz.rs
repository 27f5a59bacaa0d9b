//! Fuzzing the parsers, from seeds that are made here.

use crate::shell::{cargo, find_program, install_packages, run, say, target_dir};
use anyhow::Result;
use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;

pub const TARGETS: [&str; 9] = [
    "capture",
    "folded",
    "unwind_table",
    "symbols",
    "btf",
    "jit",
    "managed",
    "interpreters",
    "tasks",
];

pub fn fuzz(targets: &[String], seconds: u32) -> Result<()> {
    if find_program("cargo-fuzz").is_none() {
        say("installing cargo-fuzz");
        run(cargo().args(["install", "--locked", "cargo-fuzz"]))?;
    }
    install_packages(&[("g++", "g++"), ("zstd", "zstd")])?;
    let folder = target_dir().join("fuzz");
    for target in targets {
        let corpus = folder.join("corpus").join(target);
        fs::create_dir_all(&corpus)?;
        seed(target, &corpus)?;
        say(format!("fuzzing {target} for {seconds} s"));
        // The parsers are safe Rust: what is sought are panics, overflows, hangs and huge allocations.
        run(cargo()
            .env("RUSTC_BOOTSTRAP", "1")
            .args([
                "fuzz",
                "run",
                "--sanitizer=none",
                "--debug-assertions",
                "--release",
                "--codegen-units=16",
                "--target-dir",
            ])
            .args([&folder, Path::new(target), &corpus])
            .args(["--", "-timeout=10", "-max_len=65536", &format!("-max_total_time={seconds}")]))?;
    }
    Ok(())
}

fn seed(target: &str, corpus: &Path) -> Result<()> {
    if target == "capture" {
        for kept in
            fs::read_dir("profiler/tests/captures")?.flatten().filter(|it| it.path().is_file())
        {
            fs::write(corpus.join(kept.file_name()), chunks_as_one(&fs::read(kept.path())?)?)?;
        }
        return Ok(());
    }
    let script = match target {
        "folded" => {
            r#"printf 'a;b_[k];[wait:net];--;c 3\n# d\n\na;e\t0.5\r\n' >"$0/seed"; gzip -kf "$0/seed""#
        }
        "jit" => {
            r#"printf '10 8 JS:*f /a.js:1:1\n18 8 int [a] b::c()[d]\n' >"$0/map"; printf 'DTiJ\1\0\0\0(%031d' 0 | tr 0 '\0' >"$0/dump""#
        }
        "managed" => {
            r#"printf '\1\0\0\0\0\0\0\0%.0s' $(seq 32) >"$0/seed"; printf 'nmethod\0()V' >>"$0/seed""#
        }
        "interpreters" => {
            r#"for word in '\1' '\5' '\10' '\100'; do printf "$word\0\0\0\0\0\0\0%.0s" $(seq 64); done >"$0/seed""#
        }
        "tasks" => {
            r#"for name in coroutine generator _asyncio.Task code runtime.gopark; do printf '\1\0\0\0\0\0\0\0%.0s' $(seq 32); printf '%s\0' "$name"; done >"$0/seed""#
        }
        "btf" => {
            r#"gcc -O2 -gbtf -c fuzz/seed.c -o "$0/seed"; objcopy --dump-section .BTF="$0/types" "$0/seed"; rm "$0/seed""#
        }
        _ => {
            r#"for flags in -g -gz -s -fno-asynchronous-unwind-tables; do gcc -O2 -g $flags fuzz/seed.c -o "$0/seed$flags"; done
            gcc -nostdlib -static -s fuzz/seed-go.s -o "$0/seed-go""#
        }
    };
    run(Command::new("sh").args(["-ec", script]).arg(corpus))
}

/// Protocol buffers that follow one another read as one.
fn chunks_as_one(capture: &[u8]) -> Result<Vec<u8>> {
    let (mut rest, mut frames) =
        (capture.get(12..).unwrap_or_default(), tempfile::NamedTempFile::new()?);
    while let Some((frame, tail)) = rest.split_first_chunk::<12>() {
        let (packed, later) = tail.split_at(u32::from_le_bytes(frame[..4].try_into()?) as usize);
        frames.write_all(packed)?;
        rest = later;
    }
    Ok(Command::new("zstd").arg("-dc").arg(frames.path()).output()?.stdout)
}
