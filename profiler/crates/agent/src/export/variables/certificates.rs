//! The PEM files that the variables name. No error shows a path, which may be a pasted key.

use super::{Reader, Variable};
use anyhow::Result;
use hotwait_sys::http::Tls;
use hotwait_text::FileText;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use std::fs::File;
use std::io::Read;
use std::path::Path;

/// Many times the size of a system's whole bundle.
const MAX_FILE_BYTES: u64 = 4 << 20;

pub fn read(reader: &mut Reader) -> Result<Tls> {
    let roots = reader.option("CERTIFICATE").as_ref().map(roots_in).transpose()?;
    let (chain, key) = match (reader.option("CLIENT_CERTIFICATE"), reader.option("CLIENT_KEY")) {
        (None, None) => return Ok(Tls { roots, identity: None }),
        (Some(chain), Some(key)) => (chain, key),
        (Some(alone), None) | (None, Some(alone)) => {
            return Err(alone.error(
                "is set alone",
                "Set both OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY.",
            ));
        }
    };
    let tls = Tls { roots, identity: Some((certificates_in(&chain)?, key_in(&key)?)) };
    tls.check_identity().map_err(|error| {
        let cause = format!("doesn't go with {} ({error})", chain.name);
        key.error(&cause, "Name the key that the first certificate in that file was made for.")
    })?;
    Ok(tls)
}

fn roots_in(variable: &Variable) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates_in(variable)?);
    if roots.is_empty() { Err(lacks_certificate(variable)) } else { Ok(roots) }
}

fn certificates_in(variable: &Variable) -> Result<Vec<CertificateDer<'static>>> {
    let text = text_of(variable)?;
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    all.ok().filter(|all| !all.is_empty()).ok_or_else(|| lacks_certificate(variable))
}

fn lacks_certificate(variable: &Variable) -> anyhow::Error {
    variable.error("names a file without a valid certificate", "Name one in the PEM format.")
}

fn key_in(variable: &Variable) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(text_of(variable)?.as_bytes()).map_err(|_| {
        let cure = "Name one in the PEM format, without a passphrase.";
        variable.error("names a file without a usable private key", cure)
    })
}

fn text_of(variable: &Variable) -> Result<String> {
    let (path, mut bytes) = (Path::new(&variable.value), Vec::new());
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
    if let Err(error) = read {
        let cause = format!("names a file that can't be read: {error}");
        return Err(variable.error(&cause, "Set it to the path of a file that the agent may read."));
    }
    Ok(FileText::decode(&bytes).text.into_owned())
}
