//! Where one build of V8 keeps what. It exports most of that for debuggers, as `v8dbg_` constants. The
//! rest follows from its version.

use hotwait_binary::bytes::at;
use hotwait_binary::elf::{Exports, Symbols};
use hotwait_common::runtimes::v8::{Layout, SHARED_WORDS};
use rustc_hash::FxHashMap;
use std::ffi::CStr;
use std::ops::RangeInclusive;

/// Those of Node 18 and of Node 26.
const VERSIONS: RangeInclusive<(u32, u32)> = (10, 2)..=(14, 6);
const PREFIX: &str = "v8dbg_";
const MAX_SYMBOL_BYTES: u64 = 64 << 20;
const BYTECODE_SIZES: &str = "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE";

/// Offsets are from the start of an object.
pub struct Offsets {
    pub version: String,
    pub layout: Layout,
    pub script_type: u16,
    pub scope_info_type: u16,
    pub code_type: u16,
    /// `None` where the instructions lie in the `Code` object itself.
    pub stream_type: Option<u16>,
    pub shared_wrapper_type: Option<u16>,
    pub shared_name: u16,
    pub scope_info_variables: u16,
    /// Its start and end then come before its variables, and not after them.
    pub has_fixed_positions: bool,
    pub bytecodes: u16,
    pub bytecode_positions: u16,
    /// Its table of positions follows.
    pub code_deopt_data: u16,
    pub code_flags: u16,
    /// A pointer in the `Code`, or without a stream the instructions themselves.
    pub code_instructions: u16,
    /// Indexes in deoptimization data. Inlining positions, and then the exits' start, follow the function.
    pub deopt_literals: u16,
    pub deopt_function: u16,
    /// A position's distance in the code has flags in its low bits, and no sign.
    pub has_position_flags: bool,
    /// By prefix and bytecode. Empty where the file is stripped of them.
    pub bytecode_sizes: Vec<u8>,
}

/// By their names, without the prefix and without a field's type.
struct Constants(FxHashMap<String, u16>);

impl Constants {
    fn of(exports: &Exports) -> Self {
        let constant = |(name, addresses): (&CStr, _)| {
            let name = name.to_str().ok()?.strip_prefix(PREFIX)?;
            let parts = if name.starts_with("class_") { 2 } else { 1 };
            let key = Vec::from_iter(name.split("__").take(parts)).join("__");
            Some((key, at(exports.elf.bytes(addresses)?, 0)?))
        };
        Self(exports.symbols.starting_with(PREFIX).filter_map(constant).collect())
    }

    /// The first of the names, which are separated by spaces. Fails with them all.
    fn get(&self, names: &'static str) -> Result<u16, &'static str> {
        names.split(' ').find_map(|name| self.0.get(name).copied()).ok_or(names)
    }
}

impl Offsets {
    /// Fails with what it is instead.
    pub fn of(exports: &Exports) -> Result<Self, String> {
        let number = |name| {
            let addresses = exports.find(&format!("_ZN2v88internal7Version6{name}_E"))?;
            // A zero may lie in the part of the data that the file doesn't hold.
            Some(exports.elf.bytes(addresses).and_then(|it| at::<u32>(it, 0)).unwrap_or(0))
        };
        let [Some(major), Some(minor), Some(build)] = ["major", "minor", "build"].map(number)
        else {
            return Err("built on a V8 that doesn't give its version".into());
        };
        let version = format!("V8 {major}.{minor}.{build}");
        if !VERSIONS.contains(&(major, minor)) {
            return Err(format!("built on {version}, and hotwait knows Node 18 to 26"));
        }
        let constants = Constants::of(exports);
        if constants.get("TaggedSize") == Ok(4) {
            return Err(format!("built on {version} with compressed pointers"));
        }
        let sizes = exports
            .find(BYTECODE_SIZES)
            .or_else(|| Symbols::full(exports.elf, MAX_SYMBOL_BYTES).ok()??.find(BYTECODE_SIZES));
        let sizes = sizes.filter(|it| it.end - it.start <= 3 * 256);
        let sizes = sizes.and_then(|it| exports.elf.bytes(it)).unwrap_or_default();
        Self::with(&constants, (major, minor), version.clone(), sizes.into())
            .map_err(|name| format!("built on {version}, and lacks {PREFIX}{name}"))
    }

    fn with(
        constants: &Constants,
        release: (u32, u32),
        version: String,
        bytecode_sizes: Vec<u8>,
    ) -> Result<Self, &'static str> {
        let get = |names| constants.get(names);
        let stream_type = get("type_InstructionStream").ok();
        let first_variable = get("scopeinfo_idx_first_vars")?;
        let inlining = get("DeoptimizationDataInliningPositionsIndex").unwrap_or(7);
        let shared_script =
            get("class_SharedFunctionInfo__script class_SharedFunctionInfo__script_or_debug_info")?;
        let shared_literal_id = get("class_SharedFunctionInfo__flags")?.wrapping_add(4);
        if !(shared_script..8 * SHARED_WORDS as u16).contains(&shared_literal_id) {
            return Err("class_SharedFunctionInfo__flags in its usual place");
        }
        Ok(Self {
            version,
            layout: Layout {
                map_type: get("class_Map__instance_type")?,
                function_shared: get("class_JSFunction__shared")?,
                shared_script,
                shared_literal_id,
                script_id: get("class_Script__line_ends")?.wrapping_add(8),
                shared_type: get("type_SharedFunctionInfo")?,
                bytecode_array_type: get("type_BytecodeArray")?,
                oddball_type: get("type_Oddball")?,
            },
            script_type: get("type_Script")?,
            scope_info_type: get("type_ScopeInfo")?,
            code_type: get("type_Code")?,
            stream_type,
            shared_wrapper_type: get("type_SharedFunctionInfoWrapper").ok(),
            shared_name: get("class_SharedFunctionInfo__name_or_scope_info")?,
            scope_info_variables: first_variable.wrapping_add(1).wrapping_mul(8),
            has_fixed_positions: first_variable > 3,
            bytecodes: get("class_BytecodeArray__data")?,
            bytecode_positions: if get("class_BytecodeArray__wrapper").is_ok() { 24 } else { 32 },
            code_deopt_data: if release < (11, 4) { 16 } else { 8 },
            code_flags: get("class_Code__flags").unwrap_or(48),
            code_instructions: get("class_Code__instruction_start").unwrap_or(40),
            deopt_literals: get("DeoptimizationDataLiteralArrayIndex").unwrap_or(2),
            deopt_function: inlining.wrapping_sub(1),
            has_position_flags: release >= (14, 0),
            bytecode_sizes,
        })
    }
}
