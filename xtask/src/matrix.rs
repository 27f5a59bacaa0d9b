//! The checks that are too slow for every change, by the area that they cover.

use crate::shell::{say, timed};
use crate::vm::selection::Selection;
use crate::{deploy, install, suite, vm};
use anyhow::{Result, ensure};
use clap::ValueEnum;

#[derive(Clone, Copy, ValueEnum)]
pub enum Area {
    /// The other versions of CPython, .NET, Go, the JVM, Node, Perl, PHP and Ruby
    Runtimes,
    /// The long list of guest tests on 6.1 and 6.12, and the refusal on 5.10
    Kernels,
    /// The arm64 guest
    Arm64,
    /// Installing from the Debian package, from git and from `cargo package`
    Install,
    /// The package under systemd, the image, and the Kubernetes manifests
    Deploy,
}

impl Area {
    fn check(self) -> Result<()> {
        match self {
            Self::Runtimes => suite::test_other_versions(),
            Self::Kernels => {
                vm::too_old::test()?;
                vm::x86_64::test(&[vm::OLDEST, vm::NEWEST].map(String::from), &Selection::Long)
            }
            Self::Arm64 => vm::arm64::test(vm::OLDEST, None),
            Self::Install => install::check(false),
            Self::Deploy => deploy::check(&[]),
        }
    }

    fn name(self) -> String {
        self.to_possible_value().map(|it| it.get_name().to_owned()).unwrap_or_default()
    }
}

/// No areas means all. Each takes minutes, so one that fails does not hold back the others.
pub fn check(areas: &[Area]) -> Result<()> {
    let mut failed = Vec::new();
    for area in if areas.is_empty() { Area::value_variants() } else { areas } {
        if let Err(error) = timed(&format!("matrix {}", area.name()), || area.check()) {
            say(format!("{error:#}"));
            failed.push(area.name());
        }
    }
    ensure!(failed.is_empty(), "these areas failed: {}", failed.join(", "));
    Ok(())
}
