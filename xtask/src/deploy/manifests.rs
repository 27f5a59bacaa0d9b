//! Applies the manifests to Kubernetes' API server, which must refuse a spoilt copy of each.

use super::api_server::{self, ApiServer};
use crate::shell::{output, run, say};
use anyhow::{Result, ensure};
use serde_json::Value;
use std::fs;
use std::process::{Command, Output};

pub const DAEMONSET: &str = "deploy/daemonset.yaml";
pub const POD: &str = "deploy/kubernetes.yaml";
/// The oldest that the docs name, and a recent one.
const VERSIONS: [&str; 2] = ["1.30", "1.34"];
/// What to replace with what, and the server's complaint.
const FAULTS: [[&str; 3]; 2] = [
    ["readOnlyRootFilesystem", "readOnlyRootFileSystem", "unknown field"],
    ["type: Unconfined", "type: unconfined", "Unsupported value"],
];

/// As kubectl parses it.
pub fn read(path: &str) -> Result<Value> {
    let (program, home) = (api_server::install_kubectl(VERSIONS[0])?, tempfile::tempdir()?);
    let unchanged = ["patch", "--local", "--type=merge", "--patch={}", "--output=json", "-f", path];
    Ok(serde_json::from_str(&output(api_server::kubectl(&program, home.path()).args(unchanged))?)?)
}

pub fn check() -> Result<()> {
    for version in VERSIONS {
        say(format!("applying the manifests to Kubernetes {version}"));
        let server = ApiServer::start(version)?;
        let label = "pod-security.kubernetes.io/enforce=privileged";
        run(server.kubectl().args(["create", "namespace", "profiling"]))?;
        run(server.kubectl().args(["label", "namespace", "profiling", label]))?;
        // A pod needs it, and there is no controller to make it.
        run(in_namespace(&server).args(["create", "serviceaccount", "default"]))?;
        for path in [DAEMONSET, POD] {
            check_one(&server, path)?;
        }
        run(in_namespace(&server).args(["get", "daemonset/hotwait-agent", "pod/hotwait"]))?;
    }
    Ok(())
}

fn check_one(server: &ApiServer, path: &str) -> Result<()> {
    let manifest = fs::read_to_string(path)?.replace("nodeName: NODE", "nodeName: node-1");
    for [right, wrong, complaint] in FAULTS {
        let done = apply(server, &manifest.replace(right, wrong))?;
        let said = String::from_utf8_lossy(&done.stderr);
        ensure!(
            !done.status.success() && said.contains(complaint),
            "{path} with `{wrong}` was not refused with `{complaint}`:\n{said}"
        );
        say(format!("{path} with `{wrong}` is refused: {complaint}"));
    }
    let done = apply(server, &manifest)?;
    ensure!(done.status.success(), "{path} is refused:\n{}", String::from_utf8_lossy(&done.stderr));
    Ok(())
}

fn apply(server: &ApiServer, manifest: &str) -> Result<Output> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, manifest)?;
    let strictly = ["apply", "--validate=strict", "--warnings-as-errors", "-f"];
    Ok(in_namespace(server).args(strictly).arg(file.path()).output()?)
}

fn in_namespace(server: &ApiServer) -> Command {
    let mut kubectl = server.kubectl();
    kubectl.arg("--namespace=profiling");
    kubectl
}
