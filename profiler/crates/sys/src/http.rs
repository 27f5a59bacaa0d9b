//! What hotwait's HTTP clients have in common.

use std::sync::{Arc, LazyLock};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

pub const USER_AGENT: &str = concat!("hotwait/", env!("CARGO_PKG_VERSION"));

/// Trusts the system's roots, or those in `SSL_CERT_FILE` and `SSL_CERT_DIR`.
pub fn tls() -> TlsConfig {
    // All clients share one copy of the roots.
    static SHARED: LazyLock<TlsConfig> = LazyLock::new(load_tls);
    SHARED.clone()
}

fn load_tls() -> TlsConfig {
    let trusted = rustls_native_certs::load_native_certs().certs;
    let trusted: Vec<_> = trusted.iter().map(|it| Certificate::from_der(it).to_owned()).collect();
    #[allow(deprecated, reason = "the other provider would add minutes of C to every install")]
    TlsConfig::builder()
        .root_certs(RootCerts::new_with_certs(&trusted))
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .build()
}
