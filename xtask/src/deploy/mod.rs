//! Runs each way of deploying hotwait against the real other side.

mod api_server;
mod guests;
mod manifests;
mod podman;

use crate::dist;
use crate::shell::timed;
use anyhow::Result;
use clap::ValueEnum;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Way {
    /// The Kubernetes manifests, applied to API servers on loopback
    Manifests,
    /// The Debian package under systemd, in a guest
    Package,
    /// The image under podman and Docker, in a guest
    Image,
}

/// No ways means all.
pub fn check(ways: &[Way]) -> Result<()> {
    let wants = |way| ways.is_empty() || ways.contains(&way);
    if wants(Way::Manifests) {
        timed("the manifests", manifests::check)?;
    }
    if !wants(Way::Package) && !wants(Way::Image) {
        return Ok(());
    }
    let dist = dist::build()?;
    if wants(Way::Package) {
        timed("the package", || guests::check_package(&dist))?;
    }
    if wants(Way::Image) {
        timed("the image", || guests::check_image(&dist))?;
    }
    Ok(())
}
