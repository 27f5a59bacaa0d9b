//! A receiver's URL, with its secret parts kept apart.

use hyper::Uri;
use percent_encoding::percent_decode_str;
use reqwest::Url;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

const FORM: &str = "write an http or https URL, as in https://profiles.example.com:4318";

#[derive(Clone)]
pub struct Receiver {
    /// The scheme, host, port and path.
    place: String,
    /// No protocol's path is added.
    is_exact: bool,
    /// `USER:PASSWORD`, decoded.
    pub(super) login: Option<Vec<u8>>,
    pub(super) query: Option<String>,
    pub(super) is_loopback: bool,
}

impl Receiver {
    /// Adds a protocol's path, unless it is there already.
    pub(super) fn url_of(&self, path: &str) -> String {
        let path = if self.is_exact || self.place.ends_with(path) { "" } else { path };
        match &self.query {
            Some(query) => format!("{}{path}?{query}", self.place),
            None => format!("{}{path}", self.place),
        }
    }

    /// A URL that is used as it is. No error repeats any of the text.
    pub(super) fn exact(text: &str) -> Result<Self, String> {
        let (scheme, rest) = text.trim().split_once("://").ok_or(FORM)?;
        let scheme = scheme.to_ascii_lowercase();
        let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        // With one of those in a password, its start would pass for the host.
        if rest.contains(['@', '#']) {
            return Err("in a password or a query, write / ? # @ as %2F %3F %23 %40".to_owned());
        }
        let (login, address) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let uri = Uri::try_from(format!("{scheme}://{address}{rest}")).map_err(|_| FORM)?;
        let host = uri.host().filter(|host| !host.is_empty()).ok_or(FORM)?;
        if !matches!(scheme.as_str(), "http" | "https") {
            return Err(FORM.to_owned());
        }
        if host != address && uri.port_u16().is_none_or(|port| port == 0) {
            return Err("a port is a number from 1 to 65535".to_owned());
        }
        Url::parse(&uri.to_string()).map_err(|_| FORM)?;
        let ending = if login.contains(':') { "" } else { ":" };
        Ok(Self {
            place: format!("{scheme}://{address}{path}"),
            is_exact: true,
            login: (!login.is_empty())
                .then(|| percent_decode_str(login).chain(ending.bytes()).collect()),
            query: (!query.is_empty()).then(|| query.to_owned()),
            is_loopback: host.eq_ignore_ascii_case("localhost")
                || host.trim_matches(['[', ']']).parse().is_ok_and(|it: IpAddr| it.is_loopback()),
        })
    }
}

impl FromStr for Receiver {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let exact = Self::exact(text)?;
        Ok(Self { place: exact.place.trim_end_matches('/').to_owned(), is_exact: false, ..exact })
    }
}

impl fmt::Display for Receiver {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.place)
    }
}

impl fmt::Debug for Receiver {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
