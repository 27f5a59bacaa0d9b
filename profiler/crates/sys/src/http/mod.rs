//! What hotwait's HTTP clients have in common.

mod proxies;
mod tls;

pub use proxies::Proxies;
pub use tls::Tls;

use anyhow::Result;
use reqwest::ClientBuilder;
use std::error::Error;

const USER_AGENT: &str = concat!("hotwait/", env!("CARGO_PKG_VERSION"));

pub fn builder(tls: Tls, proxies: &Proxies) -> Result<ClientBuilder> {
    let builder = ClientBuilder::new()
        .tls_backend_preconfigured(tls.into_config()?)
        .user_agent(USER_AGENT)
        .referer(false);
    proxies.apply(builder)
}

/// Why a request failed. The error's own words are left out, as they hold the URL.
pub fn reason(error: &dyn Error) -> String {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    let causes: Vec<_> =
        causes.map(ToString::to_string).filter(|it| !it.starts_with("client error")).collect();
    if causes.is_empty() { "no reason was given".to_owned() } else { causes.join(": ") }
}
