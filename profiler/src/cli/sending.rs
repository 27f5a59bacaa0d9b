//! The flags that say where the agent sends its profiles.

use anyhow::Result;
use hotwait_agent::export::{self, Label, OtelVariables, Receiver};
use hotwait_text::failure::wrong_call;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct SendingFlags {
    /// Send profiles to this OpenTelemetry receiver, over HTTP, in place of OTEL_EXPORTER_OTLP_ENDPOINT
    #[arg(long, value_name = "URL", help_heading = "Sending")]
    otlp: Option<String>,
    /// Send profiles to this Pyroscope server
    #[arg(long, value_name = "URL", help_heading = "Sending")]
    pyroscope: Option<String>,
    /// Add the headers in this file to each request, as NAME: VALUE lines
    #[arg(long, value_name = "FILE", help_heading = "Sending")]
    headers: Option<PathBuf>,
    /// Add this label to each profile; repeatable
    #[arg(long, value_name = "NAME=VALUE", help_heading = "Sending")]
    label: Vec<Label>,
}

impl SendingFlags {
    /// What makes the exporter's settings from its queue's folder and size; `None` if nothing is sent.
    pub fn checked(&self) -> Result<impl FnOnce(PathBuf, u64) -> Option<export::Settings> + use<>> {
        let otlp = receiver("--otlp", self.otlp.as_deref())?;
        let pyroscope = receiver("--pyroscope", self.pyroscope.as_deref())?;
        let variables =
            OtelVariables::read(otlp.is_some(), &self.label, |name| std::env::var_os(name))?;
        let sends = otlp.is_some() || variables.has_endpoint() || pyroscope.is_some();
        if !sends && (self.headers.is_some() || !self.label.is_empty()) {
            return Err(wrong_call(
                "--headers and --label are for what is sent\n  Give --otlp or --pyroscope, or leave them out.",
            ));
        }
        let (headers, labels) = (self.headers.clone(), self.label.clone());
        Ok(move |queue, queue_bytes| {
            sends.then_some(export::Settings {
                otlp,
                pyroscope,
                headers,
                labels,
                variables,
                queue,
                queue_bytes,
            })
        })
    }
}

/// clap would repeat a URL that it refuses, with its password.
fn receiver(flag: &str, url: Option<&str>) -> Result<Option<Receiver>> {
    url.map(str::parse)
        .transpose()
        .map_err(|why| wrong_call(format!("{flag} has no usable URL: {why}")))
}
