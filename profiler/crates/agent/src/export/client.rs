//! One request to a receiver. No text leaves this file with a secret in it.

use super::batch::gzip;
use super::message::Feedback;
use super::protocol::Protocol;
use super::receiver::Receiver;
use super::refusal::Refusal;
use super::secrets::Secrets;
use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use hotwait_sys::http::{self, Proxies, Tls};
use reqwest::blocking;
use reqwest::header::{AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE, DATE, RETRY_AFTER};
use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::redirect::Policy;
use std::io::Read;
use std::time::{Duration, SystemTime};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: u64 = 64 << 10;
/// A receiver's mistake must not silence a host for days.
pub const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

pub struct Config {
    pub headers: HeaderMap,
    pub timeout: Duration,
    pub compresses: bool,
    pub tls: Tls,
}

pub struct Client {
    protocol: Protocol,
    http: blocking::Client,
    url: String,
    headers: HeaderMap,
    timeout: Duration,
    compresses: bool,
    secrets: Secrets,
}

pub struct Response {
    pub status: u16,
    /// `None` for a success.
    pub refusal: Option<Refusal>,
    pub retry_after: Duration,
    pub feedback: Feedback,
}

impl Client {
    pub fn new(protocol: Protocol, receiver: &Receiver, config: Config) -> Result<Self> {
        let Config { mut headers, timeout, compresses, tls } = config;
        let basic =
            receiver.login.as_ref().map(|it| format!("Basic {}", BASE64_STANDARD.encode(it)));
        if let Some(mut basic) = basic.and_then(|it| HeaderValue::try_from(it).ok()) {
            basic.set_sensitive(true);
            // The URL's is for this receiver, and the file's may be meant for the other.
            headers.insert(AUTHORIZATION, basic);
        }
        let proxies =
            if receiver.is_loopback { Proxies::default() } else { Proxies::from_environment()? };
        let mut secrets = Secrets::default();
        headers.values().for_each(|value| secrets.add(value.as_bytes()));
        receiver.query.iter().for_each(|query| secrets.add(query.as_bytes()));
        proxies.secrets().for_each(|secret| secrets.add(secret.as_bytes()));
        for (name, value) in protocol.headers() {
            headers.insert(*name, HeaderValue::from_static(value));
        }
        if compresses {
            headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        let builder = http::builder(tls, &proxies)?
            // A redirect could lead the headers anywhere.
            .redirect(Policy::none())
            .connect_timeout(CONNECT_TIMEOUT);
        let http = blocking::ClientBuilder::from(builder).build()?;
        let url = receiver.url_of(protocol.path());
        Ok(Self { protocol, http, url, headers, timeout, compresses, secrets })
    }

    /// The error says why no answer came.
    pub fn post(&self, body: Vec<u8>) -> Result<Response, String> {
        let request = self.http.post(&self.url).headers(self.headers.clone()).timeout(self.timeout);
        let sent = request.body(if self.compresses { gzip(&body) } else { body }).send();
        let mut response = sent.map_err(|error| self.secrets.hide_in(&http::reason(&error)))?;
        let mut answer = Vec::new();
        // The status has settled the request's outcome, even if the rest is cut off.
        let _ = response.by_ref().take(MAX_ANSWER_BYTES).read_to_end(&mut answer);
        let (status, headers) = (response.status(), response.headers());
        let is_of_type = |start: &str| {
            headers.get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(start.as_bytes()))
        };
        let mut feedback = Feedback::default();
        if status.is_success() {
            feedback = self.protocol.feedback_on_success(&answer);
        } else if let Some(message) = self.protocol.error_message(&answer) {
            feedback.message = message;
        } else if is_of_type("text/plain") {
            feedback.message = hotwait_text::decode(&answer).into_owned();
        }
        // A login page comes with status 200.
        let refusal = (!status.is_success() || is_of_type("text/html"))
            .then(|| Refusal::of(self.protocol, status.as_u16(), &feedback.message));
        feedback.message = self.secrets.hide_in(&feedback.message);
        let retry_after = retry_after(headers, SystemTime::now()).unwrap_or_default();
        Ok(Response { status: status.as_u16(), refusal, retry_after, feedback })
    }
}

pub fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let text_of = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let date_in = |name| httpdate::parse_http_date(text_of(name)?).ok();
    let asked = match text_of(RETRY_AFTER)?.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        // The date is on the receiver's clock, which may differ from this host's.
        Err(_) => date_in(RETRY_AFTER)?.duration_since(date_in(DATE).unwrap_or(now)).ok()?,
    };
    Some(asked.min(MAX_RETRY_AFTER))
}
