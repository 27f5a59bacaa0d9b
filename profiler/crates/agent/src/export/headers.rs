//! The file of `--headers`. Any part of it may be a secret, so errors give only a line's number.

use super::protocol::Protocol;
use anyhow::{Context, Result, anyhow, ensure};
use hotwait_text::FileText;
use hotwait_text::quoted;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use std::fs::File;
use std::io::Read;
use std::path::Path;

const MAX_FILE_BYTES: u64 = 64 << 10;
const FORM: &str =
    "Write each header as `Name: value`, in UTF-8, or in UTF-16 with a byte order mark.";
/// These say how a request or its answer is encoded.
const RESERVED: [&str; 5] =
    ["accept-encoding", "content-encoding", "content-length", "content-type", "transfer-encoding"];

/// Each with the protocol that it is confined to.
#[derive(Default)]
pub struct Headers(Vec<(Option<Protocol>, HeaderName, HeaderValue)>);

impl Headers {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let mut bytes = Vec::new();
            File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
            ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is over 64 KiB\n  {FORM}");
            let file = FileText::decode(&bytes);
            file.check(&file.text, "it")?;
            Self::parse(&file.text)
        };
        read().with_context(|| format!("can't use the headers in {}", quoted(path)))
    }

    fn parse(text: &str) -> Result<Self> {
        let text = text.replace("\r\n", "\n");
        let (mut headers, mut section) = (Vec::new(), None);
        for (number, line) in (1..).zip(text.split(['\n', '\r']).map(str::trim)) {
            let title = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
            if let Some(title) = title {
                let protocol = Protocol::ALL.into_iter().find(|it| it.name() == title);
                section = Some(protocol.with_context(|| {
                    format!(
                        "line {number} starts an unknown section\n  Write [otlp] or [pyroscope]."
                    )
                })?);
            } else if !line.is_empty() && !line.starts_with('#') {
                let parts = line.split_once(':').ok_or("has no colon");
                let (name, value) = parts
                    .and_then(|(name, value)| parse(name, value))
                    .map_err(|why| anyhow!("line {number} {why}\n  {FORM}"))?;
                ensure!(
                    !is_reserved(&name),
                    "line {number} sets a header that hotwait must set itself\n  Remove the line."
                );
                headers.push((section, name, value));
            }
        }
        Ok(Self(headers))
    }

    /// Those outside any section then go to this protocol's receiver alone.
    pub fn confine_shared_to(&mut self, protocol: Protocol) {
        self.0.iter_mut().for_each(|(only, ..)| *only = only.or(Some(protocol)));
    }

    pub fn of(&self, protocol: Protocol) -> HeaderMap {
        let headers = self.0.iter().filter(|(only, ..)| only.is_none_or(|only| only == protocol));
        headers.map(|(_, name, value)| (name.clone(), value.clone())).collect()
    }
}

pub fn is_reserved(name: &HeaderName) -> bool {
    RESERVED.contains(&name.as_str())
}

pub fn parse(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let name = name.trim().parse().map_err(|_| "doesn't start with a header's name")?;
    let value = Some(value.trim()).filter(|it| !it.is_empty()).ok_or("has no value")?;
    let value = HeaderValue::from_str(value).ok().filter(|_| value.is_ascii());
    let mut value = value.ok_or("has a value that is not printable ASCII")?;
    value.set_sensitive(true);
    Ok((name, value))
}
