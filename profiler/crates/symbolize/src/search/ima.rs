//! Checking the IMA signature that a debuginfod server sends with a file.
//!
//! A signature is the type 3, the version 2, the digest's number, four bytes of the key's id and two of
//! length; and then an ordinary RSA or ECDSA signature of the file's content.

use anyhow::{Context, Result, bail, ensure};
use hotwait_sys::files;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer};
use std::fs::{self, File};
use webpki::{EndEntityCert, RawPublicKeyEntity, ring};

pub const HEADER: &str = "x-debuginfod-imasignature";
const USUAL_FOLDER: &str = "/etc/keys/ima";
const MAX_KEY_BYTES: u64 = 1 << 20;
/// The file is checked in memory.
const MAX_SIGNED_BYTES: u64 = 2 << 30;

/// The certificates and public keys that are trusted, in DER.
pub struct Keys(Vec<Vec<u8>>);

impl Keys {
    pub fn from_environment() -> Self {
        let folders = std::env::var_os("DEBUGINFOD_IMA_CERT_PATH").unwrap_or(USUAL_FOLDER.into());
        let entries = std::env::split_paths(&folders).flat_map(fs::read_dir).flatten().flatten();
        let contents = entries
            .flat_map(|it| files::read_at_most(&files::open_path(&it.path())?, MAX_KEY_BYTES));
        let mut keys = Vec::new();
        for content in contents {
            keys.extend(CertificateDer::pem_slice_iter(&content).flatten().map(|it| it.to_vec()));
            let bare = SubjectPublicKeyInfoDer::pem_slice_iter(&content);
            keys.extend(bare.flatten().map(|it| it.to_vec()));
            const DER_SEQUENCE: u8 = 0x30;
            keys.extend((content.first() == Some(&DER_SEQUENCE)).then_some(content));
        }
        Self(keys)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `header` is the signature in hexadecimal.
    pub fn check(&self, file: &File, header: Option<&str>) -> Result<()> {
        let digits = header.context("it came without a signature")?.trim();
        let byte = |at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok();
        let bytes: Option<Vec<u8>> = (0..digits.len()).step_by(2).map(byte).collect();
        let Some([3, 2, digest, _, _, _, _, _, _, signature @ ..]) = bytes.as_deref() else {
            bail!("its signature is of an unknown kind");
        };
        let algorithms: &[&dyn SignatureVerificationAlgorithm] = match digest {
            4 => &[
                ring::ECDSA_P256_SHA256,
                ring::ECDSA_P384_SHA256,
                ring::RSA_PKCS1_2048_8192_SHA256,
            ],
            5 => &[
                ring::ECDSA_P256_SHA384,
                ring::ECDSA_P384_SHA384,
                ring::RSA_PKCS1_2048_8192_SHA384,
            ],
            6 => &[ring::RSA_PKCS1_2048_8192_SHA512],
            _ => bail!("its signature has a digest other than SHA-256, SHA-384 or SHA-512"),
        };
        let content = files::read_at_most(file, MAX_SIGNED_BYTES)
            .context("its signature can't be checked")?;
        let has_signed = |key: &[u8], algorithm| {
            let by_certificate = EndEntityCert::try_from(&CertificateDer::from(key))
                .and_then(|it| it.verify_signature(algorithm, &content, signature));
            by_certificate.is_ok()
                || RawPublicKeyEntity::try_from(&SubjectPublicKeyInfoDer::from(key))
                    .and_then(|it| it.verify_signature(algorithm, &content, signature))
                    .is_ok()
        };
        ensure!(
            self.0.iter().any(|key| algorithms.iter().any(|it| has_signed(key, *it))),
            "no key in DEBUGINFOD_IMA_CERT_PATH has signed it"
        );
        Ok(())
    }
}
