//! The allocators' functions, by their symbols.

use hotwait_common::event::role;

/// jemalloc's, where it is built not to replace the C library's.
const PREFIXES: [&str; 2] = ["je_", "_rjem_"];
/// What follows `_Znwm` or `_ZdlPv` in the forms that only construct an object in its place.
const PLACEMENTS: [&str; 2] = ["Pv", "S_"];

/// C++'s operators come back marked, as they mostly call another file's `malloc`.
pub fn role_of(symbol: &[u8]) -> Option<(u32, bool)> {
    let symbol = str::from_utf8(symbol).ok()?.split('@').next()?;
    let operators = [
        ("_Znwm", role::MALLOC),
        ("_Znam", role::MALLOC),
        ("_ZdlPv", role::FREE),
        ("_ZdaPv", role::FREE),
    ];
    if let Some((rest, role)) =
        operators.iter().find_map(|(start, role)| Some((symbol.strip_prefix(start)?, *role)))
    {
        return (!PLACEMENTS.contains(&rest) && !rest.contains('.')).then_some((role, true));
    }
    let role = match PREFIXES.iter().find_map(|it| symbol.strip_prefix(it)).unwrap_or(symbol) {
        "malloc" | "valloc" | "pvalloc" | "mallocx" => role::MALLOC,
        "calloc" => role::CALLOC,
        "realloc" | "rallocx" => role::REALLOC,
        "memalign" | "aligned_alloc" => role::MEMALIGN,
        "posix_memalign" => role::POSIX_MEMALIGN,
        "free" | "free_sized" | "free_aligned_sized" | "dallocx" | "sdallocx" => role::FREE,
        "mmap" | "mmap64" => role::MMAP,
        "mremap" => role::MREMAP,
        "munmap" => role::MUNMAP,
        _ => return None,
    };
    Some((role, false))
}
