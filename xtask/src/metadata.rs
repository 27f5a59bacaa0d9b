//! What cargo knows of the packages.

use crate::shell::{cargo, output};
use anyhow::{Context, Result};
use serde_json::Value;
use std::path::{Path, PathBuf};

pub struct Package {
    pub name: String,
    pub version: String,
    pub licence: Option<String>,
    pub folder: PathBuf,
    pub is_published: bool,
    /// Its direct dependencies, but for those of its tests and its build script.
    pub dependencies: Vec<String>,
}

pub fn workspace_members() -> Result<Vec<Package>> {
    packages("--no-deps")
}

pub fn with_dependencies() -> Result<Vec<Package>> {
    packages("--filter-platform=host-tuple")
}

fn packages(flag: &str) -> Result<Vec<Package>> {
    let json = output(cargo().args(["metadata", "--locked", "--format-version=1", flag]))?;
    let metadata: Value = serde_json::from_str(&json)?;
    let packages = metadata["packages"].as_array().and_then(|it| it.iter().map(parse).collect());
    packages.context("cargo metadata's list of packages has an unknown form")
}

fn parse(package: &Value) -> Option<Package> {
    let text = |value: &Value| value.as_str().map(str::to_owned);
    let normal = package["dependencies"].as_array()?.iter().filter(|it| it["kind"].is_null());
    Some(Package {
        name: text(&package["name"])?,
        version: text(&package["version"])?,
        licence: text(&package["license"]),
        folder: Path::new(package["manifest_path"].as_str()?).parent()?.to_owned(),
        is_published: package["publish"].is_null(),
        dependencies: normal.map(|it| text(&it["name"])).collect::<Option<_>>()?,
    })
}
