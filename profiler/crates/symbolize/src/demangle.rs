//! From a symbol to the name in the source.

/// Demangled, without a symbol version or the prefix of glibc's internal aliases.
pub fn demangle(symbol: &[u8]) -> String {
    let name = hotwait_text::decode(symbol);
    let name = name.split_once('@').map_or(&*name, |(plain, _)| plain);
    let name = name.strip_prefix("__GI_").unwrap_or(name);
    if let Ok(rust) = rustc_demangle::try_demangle(name) {
        return format!("{rust:#}");
    }
    let cpp = || cpp_demangle::Symbol::new(name).ok()?.demangle().ok();
    name.starts_with("_Z").then(cpp).flatten().unwrap_or_else(|| name.to_owned())
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn names_lose_their_decorations_and_nothing_else() {
        assert_eq!(demangle(b"memcpy@@GLIBC_2.14"), "memcpy");
        assert_eq!(demangle(b"__GI___lll_lock_wait"), "__lll_lock_wait");
        assert_eq!(demangle(b"_ZN3app5parse17h0123456789abcdefE"), "app::parse");
        assert_eq!(demangle(b"_ZN3app5parseEi"), "app::parse(int)");
        // As a mangled type, this would read `float`.
        assert_eq!(demangle(b"f"), "f");
    }
}
