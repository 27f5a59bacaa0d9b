//! Compiles the workloads, as distributions would: optimized, and without frame pointers.

use std::env;
use std::path::PathBuf;
use std::process::Command;

const C_FLAGS: &str =
    "-O2 -g -Wall -Wextra -Werror -pthread -fomit-frame-pointer -fno-optimize-sibling-calls";

/// The program, its compiler, and what the compiler is given.
const WORKLOADS: &[(&str, &str, &str)] = &[
    ("busy", "gcc", "busy.c"),
    ("busy-static", "gcc", "busy.c -static"),
    ("busy-stripped", "gcc", "busy.c -s"),
    ("busy-fp", "gcc", "busy.c -fno-omit-frame-pointer"),
    ("busy-musl", "musl-gcc", "busy.c -static"),
    ("busy-lld", "gcc", "busy.c -fuse-ld=lld"),
    ("busy-mold", "gcc", "busy.c -fuse-ld=mold"),
    ("busy-no-pie", "gcc", "busy.c -no-pie"),
    ("busy-static-pie", "gcc", "busy.c -static-pie"),
    ("assembly", "gcc", "assembly.c assembly.s"),
    ("brief", "gcc", "brief.c -g0"),
    ("brief-no-id", "gcc", "brief.c -g0 -Wl,--build-id=none"),
    ("busy-no-id", "gcc", "busy.c -g0 -Wl,--build-id=none"),
    ("bits32", "gcc", "bits32.c -m32 -nostdlib -static -ffreestanding"),
    ("lives", "gcc", "lives.c -no-pie"),
    ("first.so", "gcc", "plugin.c -shared -fPIC -DNAME=first_plugin -DFRAME=64"),
    ("second.so", "gcc", "plugin.c -shared -fPIC -DNAME=second_plugin -DFRAME=1000"),
    ("crowds", "gcc", "crowds.c"),
    ("demote", "gcc", "demote.c"),
    ("fibers", "g++", "fibers.cpp -lboost_context"),
    ("fibers-static", "g++", "fibers.cpp -static -g0 -lboost_context"),
    ("handovers", "gcc", "handovers.c"),
    ("holders", "gcc", "holders.c"),
    ("idle", "gcc", "idle.c"),
    ("jit", "gcc", "jit.c"),
    ("kinds", "gcc", "kinds.c"),
    ("kinds-musl", "musl-gcc", "kinds.c"),
    ("kinds-musl-static", "musl-gcc", "kinds.c -static"),
    ("loads", "gcc", "loads.c"),
    ("loads-fp", "gcc", "loads.c -fno-omit-frame-pointer"),
    ("loads-static", "gcc", "loads.c -static -g0"),
    ("mapper", "gcc", "mapper.c"),
    ("measured", "gcc", "measured.c"),
    ("measured-jemalloc", "gcc", "measured.c -ljemalloc"),
    ("measured-musl", "musl-gcc", "measured.c"),
    ("measured-static", "gcc", "measured.c -static"),
    ("plugins", "gcc", "plugins.c"),
    ("signals", "gcc", "signals.c"),
    ("sockets", "gcc", "sockets.c"),
    ("sockets-static", "gcc", "sockets.c -static"),
    ("throwing", "g++", "throwing.cpp"),
    ("throwing-jemalloc", "g++", "throwing.cpp -Wl,--no-as-needed -ljemalloc"),
    ("names", "g++", "names.cpp"),
    ("sync", "rustc", "sync.rs -O -g --edition=2024"),
];

const ARM64_GCC: &str = "aarch64-linux-gnu-gcc";
/// With signed return addresses.
const ARM64_WORKLOADS: &[(&str, &str, &str)] = &[
    ("busy", ARM64_GCC, "busy.c -mbranch-protection=standard"),
    (
        "busy-bare",
        ARM64_GCC,
        "busy.c -mbranch-protection=standard -g0 -fno-asynchronous-unwind-tables -fno-unwind-tables",
    ),
    ("busy-fp", ARM64_GCC, "busy.c -mbranch-protection=standard -fno-omit-frame-pointer"),
    ("idle", ARM64_GCC, "idle.c -mbranch-protection=standard"),
    ("kinds", ARM64_GCC, "kinds.c -mbranch-protection=standard"),
    ("measured", ARM64_GCC, "measured.c -mbranch-protection=standard"),
];

fn main() {
    let is_arm64 = env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|it| it == "aarch64");
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    let sources = env::current_dir().expect("cargo sets it").join("workloads");
    println!("cargo::rerun-if-changed=workloads");
    println!("cargo::rustc-env=RUSTC={}", env::var("RUSTC").expect("cargo sets it"));
    // Clippy runs none of them, and CI is still installing their compilers.
    if cfg!(clippy) {
        return;
    }
    for (name, compiler, arguments) in if is_arm64 { ARM64_WORKLOADS } else { WORKLOADS } {
        let mut command = Command::new(compiler);
        if *compiler != "rustc" {
            command
                .args(C_FLAGS.split(' '))
                .arg(format!("-ffile-prefix-map={}=workloads", sources.display()));
        }
        let program = folder.join(name);
        match command
            .current_dir(&sources)
            .args(arguments.split(' '))
            .arg("-o")
            .arg(&program)
            .status()
        {
            Ok(status) => assert!(status.success(), "{compiler} failed on {arguments}"),
            // The tests that need it will say so. A missing file has cargo try again next time.
            Err(_) => println!("cargo::rerun-if-changed={}", program.display()),
        }
    }
}
