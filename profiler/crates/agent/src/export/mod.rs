//! Sending profiles to a fleet's store, as docs/export.md describes.
//!
//! A profile is cut into batches, which wait on disk in a form that knows no protocol. Each
//! receiver has a queue of its own, and a thread that makes requests of them.

mod batch;
mod client;
mod headers;
mod label;
mod message;
mod otlp;
mod outbox;
mod protocol;
mod pyroscope;
mod queue;
mod receiver;
mod refusal;
mod secrets;
mod sender;
mod series;
mod tables;
#[cfg(test)]
mod tests;
mod variables;

pub use label::Label;
pub use outbox::Counts;
pub use receiver::Receiver;
pub use variables::OtelVariables;

use anyhow::{Context, Result};
use client::{Client, Config};
use headers::Headers;
use hotwait_report::model::Profile;
use hotwait_text::{counted, quoted, say, warn};
use outbox::Outbox;
use protocol::Protocol;
use queue::Queue;
use sender::{Sender, Timing};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub struct Settings {
    pub otlp: Option<Receiver>,
    pub pyroscope: Option<Receiver>,
    pub headers: Option<PathBuf>,
    pub labels: Vec<Label>,
    pub variables: OtelVariables,
    /// A folder that no other exporter is using.
    pub queue: PathBuf,
    /// For all receivers together.
    pub queue_bytes: u64,
}

pub struct Exporter {
    labels: Vec<Label>,
    outboxes: Vec<Arc<Outbox>>,
}

impl Exporter {
    pub fn start(settings: Settings) -> Result<Self> {
        Self::start_with(settings, Timing::DEFAULT)
    }

    fn start_with(settings: Settings, timing: Timing) -> Result<Self> {
        let Settings { otlp, pyroscope, headers, labels, variables, queue, queue_bytes } = settings;
        label::check_together(&labels)?;
        let mut headers = headers.as_deref().map(Headers::read).transpose()?.unwrap_or_default();
        if otlp.is_none() && pyroscope.is_some() {
            // The file was written for the flags' receivers, not for one that a variable adds.
            headers.confine_shared_to(Protocol::Pyroscope);
        }
        let otlp = otlp.or_else(|| variables.endpoint.clone());
        let receivers = [
            (Protocol::Otlp, otlp, variables),
            (Protocol::Pyroscope, pyroscope, OtelVariables::default()),
        ];
        let sharers = receivers.iter().filter(|(_, receiver, _)| receiver.is_some()).count();
        let mut exporter = Self { labels, outboxes: Vec::new() };
        for (protocol, receiver, variables) in receivers {
            let folder = queue.join(protocol.name());
            let Some(receiver) = receiver else {
                // Left there, they would take room that the bound has given to the other queue.
                if let dropped @ 1.. = Queue::discard(&folder) {
                    let dropped = counted(dropped, "queued request");
                    warn(format_args!("dropped {dropped}, as --{} is not given", protocol.name()));
                }
                continue;
            };
            let queue = Queue::open(&folder, queue_bytes / sharers as u64).with_context(|| {
                format!("can't keep a queue in {}; choose another --dir", quoted(&folder))
            })?;
            let outbox = start_sender(protocol, &receiver, &headers, variables, queue, timing)?;
            exporter.outboxes.push(outbox);
        }
        Ok(exporter)
    }

    /// Encodes `profile.range` of the profile and queues it. Never waits for the network.
    pub fn send(&self, profile: &Profile) {
        if self.outboxes.is_empty() {
            return;
        }
        series::for_each_batch(profile, &self.labels, |batch| {
            let packed = batch.pack();
            self.outboxes.iter().for_each(|outbox| outbox.push(&packed));
        });
    }

    pub fn counts(&self) -> Vec<Counts> {
        self.outboxes.iter().map(|outbox| outbox.counts()).collect()
    }

    /// Tries for this long to deliver what is queued; the rest stays on disk. Prints one line for
    /// each receiver.
    pub fn finish(&self, timeout: Duration) {
        let start = Instant::now();
        self.outboxes.iter().for_each(|outbox| outbox.hurry());
        for outbox in &self.outboxes {
            outbox.wait_until_empty(timeout.saturating_sub(start.elapsed()));
            outbox.close();
            outbox.say_totals();
        }
    }
}

fn start_sender(
    protocol: Protocol,
    receiver: &Receiver,
    headers: &Headers,
    variables: OtelVariables,
    queue: Queue,
    timing: Timing,
) -> Result<Arc<Outbox>> {
    let mut config = Config {
        headers: variables.headers,
        timeout: variables.timeout.unwrap_or(timing.request),
        // Pyroscope's requests hold profiles that are compressed already.
        compresses: protocol == Protocol::Otlp && !variables.is_uncompressed,
        tls: variables.tls,
    };
    config.headers.extend(headers.of(protocol));
    let name = protocol.name();
    let client = Client::new(protocol, receiver, config)
        .with_context(|| format!("can't send to {name} at {receiver}"))?;
    let using = if variables.names.is_empty() { "" } else { ", using " };
    say(format_args!(
        "Sending profiles to {name} at {receiver}{using}{}.",
        variables.names.join(", ")
    ));
    let outbox = Arc::new(Outbox::new(protocol, receiver, queue));
    let sender = Sender::new(protocol, client, variables.attributes, Arc::clone(&outbox), timing);
    std::thread::Builder::new()
        .name(name.to_owned())
        .spawn(|| sender.run())
        .context("can't start a thread to send profiles")?;
    Ok(outbox)
}

/// The threads are not joined: one may be waiting for a receiver that never answers.
impl Drop for Exporter {
    fn drop(&mut self) {
        self.outboxes.iter().for_each(|outbox| outbox.close());
    }
}
