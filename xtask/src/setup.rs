//! Installing all that CI needs, so that the downloads can overlap a build.

use crate::shell::{both, install_packages};
use crate::{artifacts, runtimes, suite, toolchain, vm, web};
use anyhow::Result;

pub fn install() -> Result<()> {
    // What lint needs comes first, as CI runs it meanwhile.
    install_packages(&[toolchain::PACKAGES, web::NPM].concat())?;
    let for_lint = || web::install().and_then(|()| toolchain::Bpf::get());
    let for_tests = || {
        let packages = [
            artifacts::PACKAGES,
            suite::PACKAGES,
            web::BROWSERS,
            runtimes::PACKAGES,
            vm::x86_64::PACKAGES,
        ];
        install_packages(&packages.concat())?;
        runtimes::install(runtimes::USUAL)?;
        vm::x86_64::kernel(vm::OLDEST)
    };
    both(for_lint, for_tests).map(drop)
}
