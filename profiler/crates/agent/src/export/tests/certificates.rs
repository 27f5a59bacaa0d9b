//! Certificates for the mocks and their clients.

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

/// Writes `NAME.pem` and `NAME.key` for `root`, for `server` and `client`, which it signs, and for `other`.
pub fn make(folder: &Path) {
    let signed = "-CA root.pem -CAkey root.key -addext basicConstraints=CA:FALSE \
                  -addext subjectAltName=IP:127.0.0.1,DNS:receiver.test";
    for (name, more) in [("root", ""), ("other", ""), ("server", signed), ("client", signed)] {
        let arguments = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN={name} \
             -keyout {name}.key -out {name}.pem {more}"
        );
        let mut openssl = Command::new("openssl");
        let output =
            openssl.args(arguments.split_whitespace()).current_dir(folder).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}

pub fn server(folder: &Path, checks_clients: bool) -> Arc<ServerConfig> {
    let certificate = |name| CertificateDer::from_pem_file(folder.join(name)).unwrap();
    #[allow(deprecated, reason = "it is the one provider that is built")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier = if checks_clients {
        let mut roots = RootCertStore::empty();
        roots.add(certificate("root.pem")).unwrap();
        WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider))
            .build()
            .unwrap()
    } else {
        WebPkiClientVerifier::no_client_auth()
    };
    let key = PrivateKeyDer::from_pem_file(folder.join("server.key")).unwrap();
    let config =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_client_cert_verifier(verifier);
    Arc::new(config.with_single_cert(vec![certificate("server.pem")], key).unwrap())
}
