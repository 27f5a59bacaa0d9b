//! Whom a client trusts, and how it proves who it is.

use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use std::sync::{Arc, LazyLock};

#[derive(Default)]
pub struct Tls {
    /// In place of the system's, or those in `SSL_CERT_FILE` and `SSL_CERT_DIR`.
    pub roots: Option<RootCertStore>,
    /// The client's certificate with its chain, and its key.
    pub identity: Option<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)>,
}

/// All clients share one copy.
static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

impl Tls {
    pub(super) fn into_config(self) -> Result<ClientConfig, rustls::Error> {
        let config = ClientConfig::builder_with_provider(Arc::new(provider()))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(self.roots.map_or_else(|| Arc::clone(&SYSTEM_ROOTS), Arc::new));
        match self.identity {
            Some((chain, key)) => config.with_client_auth_cert(chain, key),
            None => Ok(config.with_no_client_auth()),
        }
    }

    /// Fails if the key can't sign, or is not the certificate's.
    pub fn check_identity(&self) -> Result<(), rustls::Error> {
        let Some((chain, key)) = &self.identity else { return Ok(()) };
        rustls::sign::CertifiedKey::from_der(chain.clone(), key.clone_key(), &provider()).map(drop)
    }
}

#[allow(deprecated, reason = "the other provider would add minutes of C to every install")]
fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}
