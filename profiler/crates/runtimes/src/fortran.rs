//! Fortran is native code, whose compilers have their own ways of naming it.

use crate::runtime::Runtime;

const EXTENSIONS: [&str; 8] = ["f", "for", "ftn", "f77", "f90", "f95", "f03", "f08"];

pub struct Fortran;

impl Runtime for Fortran {
    fn name(&self) -> &'static str {
        "Fortran"
    }

    fn demangle(&self, symbol: &str, file: &[u8]) -> Option<String> {
        of_gfortran(symbol).or_else(|| of_flang(symbol)).or_else(|| external(symbol, file))
    }
}

/// Compilers write Fortran's own names in lower case, and their marks in capitals.
fn is_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_lowercase())
        && !name.contains(|letter: char| letter.is_ascii_uppercase())
}

/// `__module_MOD_procedure`, or `__module.submodule_MOD_procedure`
fn of_gfortran(symbol: &str) -> Option<String> {
    let (module, procedure) = symbol.strip_prefix("__")?.split_once("_MOD_")?;
    is_name(module).then(|| format!("{}::{procedure}", module.replace('.', "::")))
}

/// `_Q`, and then a capital before each name: a module, submodule, host or procedure.
fn of_flang(symbol: &str) -> Option<String> {
    let scopes = symbol.strip_prefix("_Q")?.strip_prefix(['M', 'F', 'P'])?;
    let names: Vec<&str> = scopes.split(['S', 'F', 'P']).filter(|it| !it.is_empty()).collect();
    (symbol.contains('P') && names.iter().all(|name| is_name(name))).then(|| names.join("::"))
}

/// A procedure outside any module gets an underscore, which only its source can tell from C's.
fn external(symbol: &str, file: &[u8]) -> Option<String> {
    let extension = file.rsplit(|byte| *byte == b'.').next()?;
    let is_fortran = EXTENSIONS.iter().any(|it| extension.eq_ignore_ascii_case(it.as_bytes()));
    symbol.strip_suffix('_').filter(|name| is_fortran && is_name(name)).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_in_the_source() {
        for (symbol, file, name) in [
            ("__mesh_MOD_refine", "", Some("mesh::refine")),
            ("__mesh.cells_MOD_refine", "", Some("mesh::cells::refine")),
            ("_QMmeshFrefinePsplit", "", Some("mesh::refine::split")),
            ("_QPdgemm", "", Some("dgemm")),
            ("dgemm_", "blas/dgemm.F", Some("dgemm")),
            ("dgemm_", "blas/dgemm.c", None),
            ("__CRC_MOD_table", "", None),
            ("_QPlainTextEdit", "", None),
        ] {
            assert_eq!(Fortran.demangle(symbol, file.as_bytes()).as_deref(), name, "{symbol}");
        }
    }
}
