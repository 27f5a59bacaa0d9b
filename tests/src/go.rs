//! Building Go programs.

use crate::lab::Lab;
use crate::paths::runtime;
use std::path::PathBuf;

/// One version's compiler.
pub struct Go(PathBuf);

impl Go {
    pub fn debians() -> Self {
        Self("/usr/bin/go".into())
    }

    /// conda-forge's Go 1.`minor`.
    pub fn version(minor: u32) -> Self {
        Self(runtime(&format!("go-nocgo-1.{minor}")).join("bin/go"))
    }

    #[track_caller]
    pub fn build(&self, lab: &Lab, arguments: &str) {
        // Newer versions compile their standard library once for each cache.
        let cache = runtime("").join("go-cache");
        let settings = format!("GOCACHE={} GOFLAGS= CGO_ENABLED=1 CC=gcc", cache.display());
        lab.shell(&format!("unset GOROOT; {settings} {} build {arguments}", self.0.display())).ok();
    }
}
