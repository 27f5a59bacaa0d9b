//! The proxy variables. No made-up name is looked up: a proxy gets it, or its address is given.

use super::certificates;
use super::mock::{Mock, reply};
use super::process::{child, ran_as_child, stderr_of};
use super::proxy::Proxy;
use super::servers::Collector;
use hotwait_sys::http::{self, Proxies, Tls};
use reqwest::blocking::ClientBuilder;

/// `variables` are `NAME=VALUE` words, in which `PROXY` stands for this address.
fn proxies_of(variables: &str, address: &str) -> anyhow::Result<Proxies> {
    Proxies::from_variables(|wanted| {
        let mut pairs = variables.split_whitespace().filter_map(|it| it.split_once('='));
        Some(pairs.find(|(name, _)| *name == wanted)?.1.replace("PROXY", address).into())
    })
}

#[test]
fn the_variables_choose_a_proxy_as_curl_does() {
    for (variables, host, is_proxied) in [
        ("http_proxy=http://PROXY", "receiver.test", true),
        ("HTTP_PROXY=PROXY", "receiver.test", true),
        ("http_proxy= ALL_PROXY=PROXY", "receiver.test", true),
        ("all_proxy=socks5h://PROXY", "receiver.test", true),
        ("http_proxy=PROXY HTTP_PROXY=ftp://PROXY", "receiver.test", true),
        ("https_proxy=PROXY HTTPS_PROXY=PROXY", "receiver.test", false),
        ("http_proxy=PROXY no_proxy=receiver.test", "receiver.test", false),
        ("http_proxy=PROXY no_proxy=a.test,receiver.test", "eu.receiver.test", false),
        ("http_proxy=PROXY NO_PROXY=.RECEIVER.test", "eu.receiver.test", false),
        ("http_proxy=PROXY NO_PROXY= no_proxy=receiver.test", "receiver.test", false),
        ("http_proxy=PROXY no_proxy=receiver.test", "myreceiver.test", true),
        ("http_proxy=PROXY no_proxy=*", "receiver.test", false),
        ("http_proxy=PROXY no_proxy=127.0.0.0/24", "127.0.0.1", false),
        ("http_proxy=PROXY no_proxy=127.0.1.0/24", "127.0.0.1", true),
    ] {
        let mock = Mock::scripted(Vec::new());
        let proxy = Proxy::to(&mock);
        let builder =
            http::builder(Tls::default(), &proxies_of(variables, &proxy.address).unwrap());
        let client =
            ClientBuilder::from(builder.unwrap().resolve(host, mock.address)).build().unwrap();
        client.post(format!("http://{host}:{}/", mock.address.port())).body("x").send().unwrap();
        let seen = (mock.requests().len(), proxy.heads().len());
        assert_eq!(seen, (1, is_proxied.into()), "{variables} for {host}");
    }
}

#[test]
fn an_unusable_proxy_is_named_but_not_repeated() {
    for value in ["ftp://ann:hunter2@PROXY", "http://ann:hunter2", "ann:hunter2@"] {
        let error = proxies_of(&format!("HTTPS_PROXY={value}"), "127.0.0.1:1").err().expect(value);
        let error = format!("{error:#}");
        assert!(error.starts_with("HTTPS_PROXY ") && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn http_goes_to_its_proxy_without_a_tunnel_and_loopback_goes_direct() {
    if ran_as_child() {
        return;
    }
    let (folder, mock) = (tempfile::tempdir().unwrap(), Collector::default().listen());
    let proxy = Proxy::to(&mock);
    for url in ["http://receiver.test:4318", &mock.url] {
        let mut command = child(folder.path(), "otlp", url, "sent");
        let told = stderr_of(command.env("http_proxy", format!("ann:hunter2@{}", proxy.address)));
        assert!(told.ends_with(": 2 requests sent\n"), "{told}");
    }
    assert_eq!((mock.requests().len(), proxy.heads().len()), (4, 2));
    for head in proxy.heads() {
        assert!(
            head.starts_with("POST http://receiver.test:4318/v1development/profiles "),
            "{head}"
        );
        assert!(head.contains("proxy-authorization: Basic YW5uOmh1bnRlcjI="), "{head}");
    }
}

#[test]
fn https_goes_through_a_tunnel_that_shows_the_proxy_no_credentials() {
    if ran_as_child() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    certificates::make(folder.path());
    let mock = Collector::default().listen_with_tls(certificates::server(folder.path(), false));
    let proxy = Proxy::to(&mock);
    let mut command = child(folder.path(), "otlp", "https://ann:hunter2@receiver.test", "sent");
    stderr_of(command.env("HTTPS_PROXY", &proxy.address).env("SSL_CERT_FILE", "root.pem"));
    assert_eq!(mock.requests()[1].header("authorization"), "Basic YW5uOmh1bnRlcjI=");
    let head = &proxy.heads()[0];
    assert!(head.starts_with("CONNECT receiver.test:443 ") && !head.contains("Basic"), "{head}");
}

#[test]
fn a_proxy_that_refuses_its_password_costs_no_profiles() {
    if ran_as_child() {
        return;
    }
    let proxy = Mock::new(|_, _| reply(407, &["Content-Type: text/plain"], b"wrong: hunter2"));
    let folder = tempfile::tempdir().unwrap();
    let mut command = child(folder.path(), "otlp", "http://receiver.test", "failing");
    let told = stderr_of(command.env("http_proxy", format!("quixote:hunter2@{}", proxy.address)));
    for part in ["407 (wrong: [hidden]), so profiles wait on disk", "proxy's user", "sent, 2 ("] {
        assert!(told.contains(part), "{told}");
    }
}
