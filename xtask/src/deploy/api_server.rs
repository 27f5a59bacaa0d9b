//! Kubernetes' API server with its etcd, on loopback, until it is dropped. It has no nodes.

use crate::runtimes::conda_package;
use crate::shell::succeeds;
use anyhow::{Result, bail};
use serde_json::json;
use std::fs::{self, File};
use std::io::Read;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use tempfile::TempDir;

const START_TIMEOUT: Duration = Duration::from_secs(180);
const LOG: &str = "servers.log";

pub struct ApiServer {
    servers: Vec<Child>,
    kubectl: PathBuf,
    folder: TempDir,
}

/// It reads no configuration of the user's, so it can't reach a cluster of theirs.
pub fn kubectl(program: &Path, folder: &Path) -> Command {
    let mut kubectl = Command::new(program);
    kubectl.env_clear().env("HOME", folder).env("KUBECONFIG", folder.join("kubeconfig"));
    kubectl
}

pub fn install_kubectl(version: &str) -> Result<PathBuf> {
    Ok(conda_package(&format!("kubernetes-client={version}"))?.join("bin/kubectl"))
}

impl ApiServer {
    pub fn start(version: &str) -> Result<Self> {
        let etcd = conda_package("etcd")?.join("bin/etcd");
        let server = conda_package(&format!("kubernetes-server={version}"))?;
        let (kubectl, folder) = (install_kubectl(version)?, tempfile::tempdir()?);
        let mut this = Self { servers: Vec::new(), kubectl, folder };
        let [clients, peers, port] = free_ports()?;
        let [clients, peers] = [clients, peers].map(|port| format!("http://127.0.0.1:{port}"));
        this.write_credentials(port)?;
        this.spawn(Command::new(etcd).args([
            format!("--listen-client-urls={clients}"),
            format!("--advertise-client-urls={clients}"),
            format!("--listen-peer-urls={peers}"),
            format!("--initial-advertise-peer-urls={peers}"),
            format!("--initial-cluster=default={peers}"),
        ]))?;
        this.spawn(Command::new(server.join("bin/kube-apiserver")).args([
            &format!("--etcd-servers={clients}"),
            &format!("--secure-port={port}"),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            // The others refuse a loopback address.
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=192.0.2.0/24",
            "--token-auth-file=tokens",
            "--authorization-mode=RBAC",
            // It makes this key before it reads it.
            "--cert-dir=.",
            "--service-account-key-file=apiserver.key",
            "--service-account-signing-key-file=apiserver.key",
            "--service-account-issuer=https://127.0.0.1",
        ]))?;
        this.await_readiness()?;
        Ok(this)
    }

    pub fn kubectl(&self) -> Command {
        kubectl(&self.kubectl, self.folder.path())
    }

    fn write_credentials(&self, port: u16) -> Result<()> {
        let mut random = [0; 16];
        File::open("/dev/urandom")?.read_exact(&mut random)?;
        let token = format!("{:032x}", u128::from_ne_bytes(random));
        fs::write(self.folder.path().join("tokens"), format!("{token},admin,1,system:masters\n"))?;
        let cluster = json!({
            "server": format!("https://127.0.0.1:{port}"),
            "certificate-authority": "apiserver.crt",
        });
        let config = json!({
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        });
        Ok(fs::write(self.folder.path().join("kubeconfig"), config.to_string())?)
    }

    fn spawn(&mut self, server: &mut Command) -> Result<()> {
        let log = File::options().create(true).append(true).open(self.folder.path().join(LOG))?;
        server.env_clear().current_dir(&self.folder).stdout(log.try_clone()?).stderr(log);
        self.servers.push(server.spawn()?);
        Ok(())
    }

    fn await_readiness(&mut self) -> Result<()> {
        let started = Instant::now();
        while !succeeds(self.kubectl().args(["get", "--raw=/readyz", "--request-timeout=5s"])) {
            let has_ended = self.servers.iter_mut().any(|it| !matches!(it.try_wait(), Ok(None)));
            if has_ended || started.elapsed() > START_TIMEOUT {
                let log = fs::read_to_string(self.folder.path().join(LOG))?;
                bail!("the API server did not start:\n{log}");
            }
            std::thread::sleep(Duration::from_millis(500));
        }
        Ok(())
    }
}

impl Drop for ApiServer {
    fn drop(&mut self) {
        for server in &mut self.servers {
            let _ = server.kill();
            let _ = server.wait();
        }
    }
}

/// All are held at once, so that they differ.
fn free_ports() -> Result<[u16; 3]> {
    let bind = || TcpListener::bind("127.0.0.1:0");
    let [first, second, third] = [bind()?, bind()?, bind()?];
    Ok([first.local_addr()?.port(), second.local_addr()?.port(), third.local_addr()?.port()])
}
