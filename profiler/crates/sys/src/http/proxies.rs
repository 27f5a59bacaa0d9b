//! The proxy variables. reqwest matches the hosts. Left to read the variables too, it would let an
//! empty `NO_PROXY` hide `no_proxy`, and go around a proxy whose URL it can't parse.

use anyhow::{Context, Result};
use reqwest::{ClientBuilder, NoProxy, Proxy, Url};
use std::ffi::OsString;

const SCHEMES: [&str; 6] = ["http", "https", "socks4", "socks4a", "socks5", "socks5h"];

/// The default is to use none.
#[derive(Default)]
pub struct Proxies {
    for_http: Option<Url>,
    for_https: Option<Url>,
    exceptions: String,
}

impl Proxies {
    pub fn from_environment() -> Result<Self> {
        Self::from_variables(|name| std::env::var_os(name))
    }

    /// No error repeats a value, which may hold a password.
    pub fn from_variables(get: impl Fn(&str) -> Option<OsString>) -> Result<Self> {
        let first_of = |names: &[&'static str]| {
            names.iter().find_map(|&name| {
                let value = hotwait_text::decode_os(&get(name)?).trim().to_owned();
                (!value.is_empty()).then_some((name, value))
            })
        };
        let proxy = |lower, upper| {
            let Some((name, value)) = first_of(&[lower, upper, "all_proxy", "ALL_PROXY"]) else {
                return Ok(None);
            };
            parse(&value).map(Some).with_context(|| {
                format!(
                    "{name} holds no proxy's URL; write one such as http://proxy.example.com:3128"
                )
            })
        };
        Ok(Self {
            for_http: proxy("http_proxy", "HTTP_PROXY")?,
            for_https: proxy("https_proxy", "HTTPS_PROXY")?,
            exceptions: first_of(&["no_proxy", "NO_PROXY"]).unwrap_or_default().1,
        })
    }

    /// The users and passwords, percent-encoded.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let urls = self.for_http.iter().chain(&self.for_https);
        urls.flat_map(|url| [url.username(), url.password().unwrap_or_default()])
    }

    pub(super) fn apply(&self, builder: ClientBuilder) -> Result<ClientBuilder> {
        let proxies =
            [self.for_http.clone().map(Proxy::http), self.for_https.clone().map(Proxy::https)];
        proxies.into_iter().flatten().try_fold(builder.no_proxy(), |builder, proxy| {
            let proxy = proxy.map_err(reqwest::Error::without_url)?;
            Ok(builder.proxy(proxy.no_proxy(NoProxy::from_string(&self.exceptions))))
        })
    }
}

fn parse(value: &str) -> Option<Url> {
    let scheme = if value.contains("://") { "" } else { "http://" };
    let url = Url::parse(&format!("{scheme}{value}")).ok()?;
    (url.has_host() && SCHEMES.contains(&url.scheme())).then_some(url)
}
