//! .NET. Its jitdump, unlike its perf map, also has the precompiled methods of the class libraries,
//! each as it is first used. Code runs from one of two mappings of a memfd, or from a PE file; the
//! jitdump has the addresses at which it runs.

mod diagnostics;
mod heap;
mod nettrace;

use crate::jit::heap::Heap;
use crate::jit::{
    Caller, Compiler, EnvSetting, Invocation, JitSymbol, Method, ProcessRoot, TempFile,
};
use crate::runtime::{Engine, Runtime};
use anyhow::{Result, ensure};
use hotwait_binary::elf::Exports;
use regex::Regex;
use std::path::Path;
use std::sync::LazyLock;

const PUBLISH: [&str; 2] = ["DOTNET_PerfMapEnabled", "COMPlus_PerfMapEnabled"];
const SETTINGS: &[EnvSetting] = &[
    // The zero tells our value from the same one in a script.
    EnvSetting::unless_set(PUBLISH[0], PUBLISH[1], "02"),
    // By default .NET 10 lists stubs by the block, and its jitdump ends at the first such block.
    EnvSetting::unless_set("DOTNET_PerfMapStubGranularity", "COMPlus_PerfMapStubGranularity", "2"),
];

const ENABLE_PERF_MAP: [u8; 2] = [4, 5];
const DISABLE_PERF_MAP: [u8; 2] = [4, 6];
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
    fn name(&self) -> &'static str {
        Compiler::name(self)
    }

    fn engine(&self, exports: &Exports) -> Option<Engine> {
        // The second is a single-file program's.
        let is_there = exports.has("coreclr_initialize") || exports.has("DotNetRuntimeInfo");
        is_there.then_some(Engine::Compiler(&Self))
    }

    fn compiler(&self) -> Option<&'static dyn Compiler> {
        Some(&Self)
    }

    #[cfg(fuzzing)]
    fn fuzz(&self, bytes: &[u8]) {
        let _ = heap::read(bytes, &mut |_, _| ());
    }
}

impl Compiler for DotNet {
    fn name(&self) -> &'static str {
        ".NET"
    }

    fn settings(&self) -> &'static [EnvSetting] {
        SETTINGS
    }

    fn publishes(&self, invocation: &Invocation) -> bool {
        let values = PUBLISH.iter().filter_map(|name| invocation.variable(name));
        values.into_iter().find(|value| !value.is_empty()).is_some_and(|value| value != "0")
    }

    fn temp_files(&self, pid: u32) -> Vec<TempFile> {
        let names =
            [format!("jit-{pid}.dump"), format!("perf-{pid}.map"), format!("perfinfo-{pid}.map")];
        let files = names.into_iter().map(|name| TempFile::File(Path::new("/tmp").join(name)));
        files.chain([TempFile::Jitdump]).collect()
    }

    fn method(&self, symbol: &JitSymbol) -> Option<Method> {
        let raw_name = &*symbol.name;
        let Some(parts) = METHOD.captures(raw_name) else {
            return Some(Method::compiled(raw_name));
        };
        let name = format!("{}.{}", &parts[1], &parts[2]);
        let caller = match symbol.seems_frameless {
            _ if raw_name.ends_with("OSR]") => Caller::Replaced,
            true => Caller::Skipped,
            false => Caller::Shown,
        };
        Some(Method { caller, ..Method::compiled(PREFIXES.replace_all(&name, "")) })
    }

    fn advice(&self) -> &'static str {
        "has no names for its methods: record with --jit-attach (.NET 8 and later), or start it with \
         DOTNET_PerfMapEnabled=1"
    }

    fn request_symbols(&self, process: &ProcessRoot) -> Result<()> {
        let answer = diagnostics::command(
            &mut diagnostics::connect(process)?,
            ENABLE_PERF_MAP,
            &BOTH_FILES.to_le_bytes(),
        )?;
        ensure!(
            answer.is_some_and(|it| it.starts_with(&[0; 4])),
            "it refused EnablePerfMap, which came with .NET 8"
        );
        Ok(())
    }

    fn release(&self, process: &ProcessRoot) {
        // It may have ended.
        let _ = diagnostics::connect(process)
            .and_then(|mut it| diagnostics::command(&mut it, DISABLE_PERF_MAP, &[]));
    }

    fn heap(&self) -> Option<&'static dyn Heap> {
        Some(&heap::GcHeap)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::jit::symbol_named;

    #[test]
    fn a_method_has_one_name_in_every_tier() {
        for (raw_name, name) in [
            ("int64 [shop] Shop.Cart::Sum(int32[])[OptimizedTier1]", "Shop.Cart.Sum(int32[])"),
            (
                "instance class [System.Runtime]System.String[] [shop] Cart`1[System.__Canon]::Add(\
                 class [System.Runtime]System.Uri,valuetype Item)[PreJIT]",
                "Cart`1[System.__Canon].Add(System.Uri,Item)",
            ),
            ("GenerateResolveStub<Stub>", "GenerateResolveStub<Stub>"),
        ] {
            assert_eq!(DotNet.method(&symbol_named(raw_name)), Some(Method::compiled(name)));
        }
    }
}
