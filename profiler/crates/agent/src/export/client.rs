//! One request to a receiver. Only this file holds secrets, and no text leaves it with one.

use super::headers::Headers;
use super::message::Feedback;
use super::protocol::Protocol;
use super::receiver::Receiver;
use super::secrets::Secrets;
use base64::prelude::{BASE64_STANDARD, Engine};
use hotwait_sys::http;
use std::io::Read;
use std::time::{Duration, SystemTime};
use ureq::http::header::{AUTHORIZATION, CONTENT_TYPE, DATE, RETRY_AFTER};
use ureq::http::{HeaderMap, HeaderValue, StatusCode};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: u64 = 64 << 10;
/// A receiver's mistake must not silence a host for days.
pub const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

pub struct Client {
    protocol: Protocol,
    agent: ureq::Agent,
    url: String,
    headers: HeaderMap,
    secrets: Secrets,
}

pub struct Response {
    pub status: StatusCode,
    pub retry_after: Duration,
    /// Such as a login page, which comes with status 200.
    pub is_web_page: bool,
    pub feedback: Feedback,
}

impl Client {
    pub fn new(
        protocol: Protocol,
        receiver: &Receiver,
        headers: &Headers,
        timeout: Duration,
    ) -> Self {
        let mut headers = headers.of(protocol);
        let basic =
            receiver.login.as_ref().map(|it| format!("Basic {}", BASE64_STANDARD.encode(it)));
        if let Some(mut basic) = basic.and_then(|it| HeaderValue::try_from(it).ok()) {
            basic.set_sensitive(true);
            // The URL's is for this receiver, and the file's may be meant for the other.
            headers.insert(AUTHORIZATION, basic);
        }
        let mut secrets = Secrets::default();
        headers.values().for_each(|value| secrets.add(value.as_bytes()));
        receiver.query.iter().for_each(|query| secrets.add(query.as_bytes()));
        for (name, value) in protocol.headers() {
            headers.insert(name, HeaderValue::from_static(value));
        }
        let mut config = ureq::Agent::config_builder()
            .tls_config(http::tls())
            .user_agent(http::USER_AGENT)
            .http_status_as_error(false)
            // A redirect could lead the headers anywhere.
            .max_redirects(0)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_global(Some(timeout));
        if receiver.is_loopback {
            config = config.proxy(None);
        }
        let (agent, url) = (config.build().into(), receiver.url_of(protocol.path()));
        Self { protocol, agent, url, headers, secrets }
    }

    /// The error says why no answer came.
    pub fn post(&self, body: &[u8]) -> Result<Response, String> {
        let mut request = self.agent.post(&self.url);
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        let response =
            request.send(body).map_err(|error| self.secrets.hide_in(&error.to_string()))?;
        let (head, body) = response.into_parts();
        let mut answer = Vec::new();
        // The status has settled the request's outcome, even if the rest is cut off.
        let _ = body.into_reader().take(MAX_ANSWER_BYTES).read_to_end(&mut answer);
        let is_of_type = |start: &str| {
            head.headers
                .get(CONTENT_TYPE)
                .is_some_and(|it| it.as_bytes().starts_with(start.as_bytes()))
        };
        let mut feedback = Feedback::default();
        if head.status.is_success() {
            feedback = self.protocol.feedback_on_success(&answer);
        } else if let Some(message) = self.protocol.error_message(&answer) {
            feedback.message = message;
        } else if is_of_type("text/plain") {
            feedback.message = hotwait_text::decode(&answer).into_owned();
        }
        feedback.message = self.secrets.hide_in(&feedback.message);
        Ok(Response {
            status: head.status,
            retry_after: retry_after(&head.headers, SystemTime::now()).unwrap_or_default(),
            is_web_page: is_of_type("text/html"),
            feedback,
        })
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
