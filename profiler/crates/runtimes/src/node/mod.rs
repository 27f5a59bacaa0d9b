//! Node. V8 keeps frame pointers, and appends to its perf map as it compiles. On request each
//! interpreted function gets its own copy of the interpreter's entry, and so a frame with its name.

mod builtins;

use crate::jit::{Compiler, EnvSetting, Invocation, JitSymbol, Method, SymbolStatus, TempFile};
use crate::runtime::{CodeTable, Engine, Runtime};
use hotwait_binary::elf::{Elf, Exports};
use hotwait_text::file_name;

const FLAGS: &str = "--perf-basic-prof --interpreted-frames-native-stack";
const VARIABLE: &str = "NODE_OPTIONS";
/// The order tells ours from those that a script sets on our advice.
const SETTINGS: &[EnvSetting] =
    &[EnvSetting::options(VARIABLE, "--interpreted-frames-native-stack --perf-basic-prof")];
/// The flags make V8 open its log too. Unless more was asked for, its lines start with these.
const BARE_LOG: &[&str] = &["v8-version,", "v8-platform,", "new,", "delete,", "heap-"];
const FUNCTION_TAGS: [&str; 6] =
    ["JS", "Eval", "Script", "Function", "LazyCompile", "InterpretedFunction"];
const INTERPRETED: char = '~';
const COMPILED: [char; 3] = ['^', '+', '*'];

pub struct Node;

impl Runtime for Node {
    fn name(&self) -> &'static str {
        Compiler::name(self)
    }

    fn engine(&self, exports: &Exports) -> Option<Engine> {
        exports.has("node_module_register").then_some(Engine::Compiler(&Self))
    }

    fn compiler(&self) -> Option<&'static dyn Compiler> {
        Some(&Self)
    }

    fn code_table<'a>(&self, elf: &'a Elf<'a>) -> Option<Box<dyn CodeTable + 'a>> {
        self.engine(&Exports::of(elf)?)?;
        Some(Box::new(builtins::Builtins(elf)))
    }
}

impl Compiler for Node {
    fn name(&self) -> &'static str {
        "Node"
    }

    fn settings(&self) -> &'static [EnvSetting] {
        SETTINGS
    }

    fn publishes(&self, invocation: &Invocation) -> bool {
        has_flag(invocation, "--perf-basic-prof")
    }

    fn temp_files(&self, pid: u32) -> Vec<TempFile> {
        let suffix = format!("-{pid}-v8.log");
        vec![
            TempFile::File(format!("/tmp/perf-{pid}.map").into()),
            TempFile::Log { prefix: "isolate-", suffix, lines: BARE_LOG },
        ]
    }

    /// A function's entry reads `JS:*name /path/file.js:LINE:COLUMN`.
    fn method(&self, symbol: &JitSymbol) -> Option<Method> {
        let raw_name = &*symbol.name;
        let function = raw_name.split_once(':').filter(|(tag, _)| FUNCTION_TAGS.contains(tag));
        let Some((tag, rest)) = function else { return Some(Method::compiled(raw_name)) };
        let is_interpreted = rest.starts_with(INTERPRETED) || tag == "InterpretedFunction";
        // Newer versions mark code for on-stack replacement before its tier.
        let rest = rest.strip_prefix('o').filter(|it| it.starts_with(COMPILED)).unwrap_or(rest);
        let rest = rest.strip_prefix(INTERPRETED).or(rest.strip_prefix(COMPILED)).unwrap_or(rest);
        // After the tier, they mark code that is specialized for its context.
        let (name, place) = split(rest.trim_start_matches('\''));
        let name = if name.is_empty() { "(anonymous)" } else { name };
        let name = match place.rsplit_once(':') {
            Some((place, _column)) if place.starts_with("node:") => format!("{name} ({place})"),
            Some((place, _column)) => format!("{name} ({})", file_name(place)),
            None => name.to_owned(),
        };
        Some(Method { is_interpreted, ..Method::compiled(name) })
    }

    fn advice(&self, invocation: &Invocation, names: SymbolStatus) -> Option<String> {
        let lacks = match names {
            SymbolStatus::None => "has no names for its JavaScript",
            _ if has_flag(invocation, "--interpreted-frames-native-stack") => return None,
            _ => "has no names for its interpreted functions",
        };
        Some(format!("{lacks}: start it with {FLAGS}"))
    }
}

fn has_flag(invocation: &Invocation, flag: &str) -> bool {
    let is_it = |word: &&[u8]| hotwait_text::decode(word).replace('_', "-").starts_with(flag);
    invocation.options(&[VARIABLE], &[]).iter().any(is_it)
}

/// A name, as in `get size`, and a path can both hold spaces.
fn split(entry: &str) -> (&str, &str) {
    let path = [" /", " file:", " node:"].iter().filter_map(|start| entry.find(start)).min();
    path.or(entry.rfind(' ')).map_or((entry, ""), |space| (&entry[..space], &entry[space + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::jit::symbol_named;

    #[test]
    fn a_function_has_one_name_in_every_tier() {
        for (raw_name, name, is_interpreted) in [
            ("JS:*parse /srv/my app/a.js:12:3", "parse (a.js:12)", false),
            ("JS:o*'parse file:///srv/a.js:12:3", "parse (a.js:12)", false),
            ("LazyCompile:^get size /srv/a.js:1:1", "get size (a.js:1)", false),
            ("JS:~ node:internal/main/run:1:1", "(anonymous) (node:internal/main/run:1)", true),
            ("Eval:~ [eval]:1:1", "(anonymous) ([eval]:1)", true),
            ("RegExp:a b:c", "RegExp:a b:c", false),
        ] {
            assert_eq!(
                Node.method(&symbol_named(raw_name)),
                Some(Method { is_interpreted, ..Method::compiled(name) })
            );
        }
    }
}
