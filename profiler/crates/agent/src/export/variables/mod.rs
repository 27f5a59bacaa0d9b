//! OpenTelemetry's environment variables, which concern the OTLP receiver alone. Any of them may
//! hold a secret, so no error repeats a value.

mod certificates;
mod pairs;

use super::batch::Pair;
use super::label::{self, Label};
use super::otlp;
use super::receiver::Receiver;
use anyhow::Result;
use hotwait_sys::http::Tls;
use hotwait_text::failure::wrong_call;
use hotwait_text::warn;
use reqwest::header::HeaderMap;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::Duration;

/// Stands for "no limit" too, as a request that never ends would hold up the queue.
const MAX_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct OtelVariables {
    pub(super) endpoint: Option<Receiver>,
    pub(super) headers: HeaderMap,
    pub(super) timeout: Option<Duration>,
    pub(super) is_uncompressed: bool,
    pub(super) tls: Tls,
    pub(super) attributes: Vec<Pair>,
    /// Of those that were read.
    pub(super) names: Vec<String>,
}

struct Variable {
    name: String,
    value: OsString,
}

struct Reader<'a> {
    get: &'a dyn Fn(&str) -> Option<OsString>,
    names: Vec<String>,
}

impl OtelVariables {
    /// `has_flag` says that `--otlp` is given. With no receiver, the variables are another program's.
    pub fn read(
        has_flag: bool,
        labels: &[Label],
        get: impl Fn(&str) -> Option<OsString>,
    ) -> Result<Self> {
        if get("OTEL_SDK_DISABLED").is_some_and(|it| it.eq_ignore_ascii_case("true")) {
            return Ok(Self::default());
        }
        let mut reader = Reader { get: &get, names: Vec::new() };
        let mut endpoint = None;
        if !has_flag {
            let Some(variable) = reader.option("ENDPOINT") else { return Ok(Self::default()) };
            endpoint = Some(endpoint_in(&variable)?);
            reader.option("PROTOCOL").as_ref().map(check_protocol).transpose()?;
        }
        let headers = reader.option("HEADERS").as_ref().map(pairs::headers).transpose()?;
        let timeout = reader.option("TIMEOUT").as_ref().map(timeout_in).transpose()?;
        let is_uncompressed = reader.option("COMPRESSION").as_ref().map(is_none).transpose()?;
        Ok(Self {
            endpoint,
            headers: headers.unwrap_or_default(),
            timeout,
            is_uncompressed: is_uncompressed.unwrap_or(false),
            tls: certificates::read(&mut reader)?,
            attributes: attributes(&mut reader, labels)?,
            names: reader.names,
        })
    }

    pub fn has_endpoint(&self) -> bool {
        self.endpoint.is_some()
    }
}

impl Reader<'_> {
    /// An empty one counts as unset.
    fn variable(&mut self, name: &str) -> Option<Variable> {
        let value = (self.get)(name).filter(|value| !value.is_empty())?;
        self.names.push(name.to_owned());
        Some(Variable { name: name.to_owned(), value })
    }

    /// The form for profiles replaces the one for all signals.
    fn option(&mut self, option: &str) -> Option<Variable> {
        self.variable(&format!("OTEL_EXPORTER_OTLP_PROFILES_{option}"))
            .or_else(|| self.variable(&format!("OTEL_EXPORTER_OTLP_{option}")))
    }
}

impl Variable {
    fn text(&self) -> Result<&str> {
        let text = self.value.to_str().map(str::trim);
        text.ok_or_else(|| self.error("is not valid UTF-8", "Set it again, in UTF-8."))
    }

    fn error(&self, cause: &str, cure: &str) -> anyhow::Error {
        wrong_call(format!("{} {cause}\n  {cure}", self.name))
    }
}

fn endpoint_in(variable: &Variable) -> Result<Receiver> {
    let text = variable.text()?;
    let receiver =
        if variable.name.contains("_PROFILES_") { Receiver::exact(text) } else { text.parse() };
    receiver.map_err(|why| {
        variable.error(&format!("has no usable URL: {why}"), "Correct it, or give --otlp.")
    })
}

fn check_protocol(variable: &Variable) -> Result<()> {
    let protocol = variable.text()?.to_ascii_lowercase();
    let asked = match protocol.as_str() {
        "http/protobuf" => return Ok(()),
        "grpc" | "http/json" => &protocol,
        _ => "an unknown protocol",
    };
    Err(variable.error(
        &format!("asks for {asked}, and hotwait sends only http/protobuf"),
        "Give --otlp with the receiver's HTTP port, usually 4318. \
         To send nothing, set OTEL_SDK_DISABLED=true.",
    ))
}

fn timeout_in(variable: &Variable) -> Result<Duration> {
    match variable.text()?.parse() {
        Ok(0) => Ok(MAX_TIMEOUT),
        Ok(milliseconds) => Ok(Duration::from_millis(milliseconds).min(MAX_TIMEOUT)),
        Err(_) => {
            Err(variable
                .error("is no number of milliseconds", "Write it without a unit, as in 10000."))
        }
    }
}

fn is_none(compression: &Variable) -> Result<bool> {
    match compression.text()?.to_ascii_lowercase().as_str() {
        "none" => Ok(true),
        "gzip" => Ok(false),
        _ => Err(compression.error("asks for an unknown compression", "Write gzip or none.")),
    }
}

/// Without those that `--label` sets.
fn attributes(reader: &mut Reader, labels: &[Label]) -> Result<Vec<Pair>> {
    let listed = reader.variable("OTEL_RESOURCE_ATTRIBUTES");
    let mut all =
        BTreeMap::from_iter(listed.as_ref().map(pairs::decode).transpose()?.into_iter().flatten());
    if let Some(service) = reader.variable("OTEL_SERVICE_NAME") {
        all.insert(otlp::attribute_key(label::SERVICE).to_owned(), service.text()?.to_owned());
    }
    // Kubernetes' operators set these to the agent's own pod, which is not every process's.
    for key in label::RESERVED.map(otlp::attribute_key) {
        if all.remove(key).is_some() {
            warn(format_args!(
                "{key} in OTEL_RESOURCE_ATTRIBUTES is ignored, as hotwait sets it for each process"
            ));
        }
    }
    all.retain(|key, value| {
        !value.is_empty() && labels.iter().all(|label| otlp::attribute_key(&label.name) != key)
    });
    Ok(all.into_iter().map(|(name, value)| Pair { name, value }).collect())
}
