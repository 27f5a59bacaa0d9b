//! .NET. Its jitdump, unlike its perf map, also has the precompiled methods of the class libraries,
//! each as it is first used. Code runs from one of two mappings of a memfd, or from a PE file; the
//! jitdump has the addresses at which it runs.

use super::jit::{
    Caller, Channel, Compiler, Home, Leftover, Listing, Method, Names, Setting, Started,
};
use super::{Engine, Runtime, at};
use crate::elf::Exports;
use anyhow::{Context, Result, ensure};
use regex::Regex;
use std::io::{Read, Write};
use std::path::Path;
use std::sync::LazyLock;

const PUBLISH: [&str; 2] = ["DOTNET_PerfMapEnabled", "COMPlus_PerfMapEnabled"];
const SETTINGS: &[Setting] = &[
    // The zero tells our value from the same one in a script.
    Setting::unless_set(PUBLISH[0], PUBLISH[1], "02"),
    // By default .NET 10 lists stubs by the block, and its jitdump ends at the first such block.
    Setting::unless_set("DOTNET_PerfMapStubGranularity", "COMPlus_PerfMapStubGranularity", "2"),
];

/// The diagnostics protocol: this, the length of all, a set of commands and one of it, two zeros.
const MAGIC: &[u8] = b"DOTNET_IPC_V1\0";
const HEADER_BYTES: usize = MAGIC.len() + 6;
const ENABLE_PERF_MAP: [u8; 2] = [4, 5];
const DISABLE_PERF_MAP: [u8; 2] = [4, 6];
const SUCCESS: [u8; 2] = [0xff, 0];
/// The perf map goes on where the jitdump ends.
const BOTH_FILES: u32 = 1;

/// `TYPE [Assembly] Class::Method(TYPES)[Tier]`
static METHOD: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^.*? \[[^\]]*\] (.*)::(.*\))(?:\[[^\]]*\])?$"));
/// What a signature says before a type's name.
static PREFIXES: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\b(?:class|valuetype) (?:\[[^\]]*\])?"));

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

pub struct DotNet;

impl Runtime for DotNet {
    fn engine(&self, exports: &Exports) -> Option<Engine> {
        // The second is a single-file program's.
        let is_there = exports.has("coreclr_initialize") || exports.has("DotNetRuntimeInfo");
        is_there.then_some(Engine::Compiler(&Self))
    }

    fn compiler(&self) -> Option<&'static dyn Compiler> {
        Some(&Self)
    }
}

impl Compiler for DotNet {
    fn name(&self) -> &'static str {
        ".NET"
    }

    fn settings(&self) -> &'static [Setting] {
        SETTINGS
    }

    fn publishes(&self, started: &Started) -> bool {
        let values = PUBLISH.iter().filter_map(|name| started.variable(name));
        values.into_iter().find(|value| !value.is_empty()).is_some_and(|value| value != "0")
    }

    fn leftovers(&self, pid: u32) -> Vec<Leftover> {
        let names =
            [format!("jit-{pid}.dump"), format!("perf-{pid}.map"), format!("perfinfo-{pid}.map")];
        let files = names.into_iter().map(|name| Leftover::File(Path::new("/tmp").join(name)));
        files.chain([Leftover::Jitdump]).collect()
    }

    fn method(&self, listing: &Listing) -> Option<Method> {
        let published = &*listing.name;
        let Some(parts) = METHOD.captures(published) else {
            return Some(Method::compiled(published));
        };
        let name = format!("{}.{}", &parts[1], &parts[2]);
        let caller = match listing.seems_frameless {
            _ if published.ends_with("OSR]") => Caller::Replaced,
            true => Caller::Skipped,
            false => Caller::Shown,
        };
        Some(Method { caller, ..Method::compiled(PREFIXES.replace_all(&name, "")) })
    }

    fn advice(&self, _: &Started, names: Names) -> Option<String> {
        const NAMES: &str = "has no names for its methods: record with --jit-attach (.NET 8 and \
            later), or start it with DOTNET_PerfMapEnabled=1";
        (names == Names::None).then(|| NAMES.into())
    }

    fn channel(&self) -> Channel {
        Channel::Stream
    }

    fn ask(&self, home: &Home, _: bool) -> Result<()> {
        command(home, ENABLE_PERF_MAP, &BOTH_FILES.to_le_bytes())
    }

    fn release(&self, home: &Home) {
        // It may have ended.
        let _ = command(home, DISABLE_PERF_MAP, &[]);
    }
}

fn command(home: &Home, command: [u8; 2], payload: &[u8]) -> Result<()> {
    let folder = home.started.variable("TMPDIR").filter(|it| !it.is_empty());
    let name = format!("dotnet-diagnostic-{}-{}-socket", home.inner_pid, home.start_ticks);
    let mut stream = home.connect(&folder.map_or(Path::new("/tmp"), Path::new).join(name))?;
    let length = ((HEADER_BYTES + payload.len()) as u16).to_le_bytes();
    stream.write_all(&[MAGIC, &length, &command, &[0, 0], payload].concat())?;
    let mut answer = [0; HEADER_BYTES + 4];
    stream.read_exact(&mut answer).context("it gave no answer")?;
    ensure!(
        at(&answer, MAGIC.len() + 2) == Some(SUCCESS) && at(&answer, HEADER_BYTES) == Some(0u32),
        "it refused EnablePerfMap, which came with .NET 8"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::jit::listed;

    #[test]
    fn a_method_has_one_name_in_every_tier() {
        for (published, name) in [
            ("int64 [shop] Shop.Cart::Sum(int32[])[OptimizedTier1]", "Shop.Cart.Sum(int32[])"),
            (
                "instance class [System.Runtime]System.String[] [shop] Cart`1[System.__Canon]::Add(\
                 class [System.Runtime]System.Uri,valuetype Item)[PreJIT]",
                "Cart`1[System.__Canon].Add(System.Uri,Item)",
            ),
            ("GenerateResolveStub<Stub>", "GenerateResolveStub<Stub>"),
        ] {
            assert_eq!(DotNet.method(&listed(published)), Some(Method::compiled(name)));
        }
    }
}
