//! URLs, labels and the file of headers.

use crate::export::headers::Headers;
use crate::export::protocol::Protocol;
use crate::export::secrets::Secrets;
use crate::export::{Label, Receiver, label};

fn read_headers(bytes: &[u8]) -> anyhow::Result<Headers> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("headers"), bytes).unwrap();
    Headers::read(&folder.path().join("headers"))
}

#[test]
fn a_url_is_shown_without_its_secrets() {
    let receiver: Receiver = "HTTPS://ann:p%2Fw@d@[::1]:4318/otlp/?key=k".parse().unwrap();
    assert_eq!(
        format!("{receiver} {receiver:?}"),
        "https://[::1]:4318/otlp https://[::1]:4318/otlp"
    );
    assert_eq!(receiver.login.as_deref(), Some(&b"ann:p/w@d"[..]));
    assert_eq!(receiver.url_of("/v1"), "https://[::1]:4318/otlp/v1?key=k");
    assert_eq!(receiver.url_of("/otlp"), "https://[::1]:4318/otlp?key=k");
}

#[test]
fn a_bad_url_is_refused_without_being_repeated() {
    for url in [
        "ann:hunter2@localhost",
        "ftp://ann:hunter2@localhost",
        "http://ann:hunter2",
        "http://ann:12/hunter2@localhost",
        "http://ann:12?hunter2@localhost",
        "http://ann:hunter2@",
        "http://localhost:65536?hunter2",
        "http://localhost/a b?hunter2",
    ] {
        assert!(!url.parse::<Receiver>().expect_err(url).contains("hunter2"));
    }
}

#[test]
fn labels_are_those_that_both_protocols_take() {
    let long = format!("a={}", "x".repeat(2049));
    for bad in ["a", "=b", "a=", "1a=b", "a.b=c", "ä=b", "__name__=b", "pod=b", "a=b\n", &long] {
        assert!(bad.parse::<Label>().is_err(), "{bad}");
    }
    let labels: Vec<Label> = (0..17).map(|it| format!("_a{it}=ä b").parse().unwrap()).collect();
    assert!(label::check_together(&labels[..16]).is_ok());
    assert!(label::check_together(&labels).is_err());
    assert!(label::check_together(&[labels[0].clone(), labels[0].clone()]).is_err());
}

#[test]
fn headers_read_the_same_however_they_were_saved() {
    let clean = "# Ours\n\nX-Key:  a: #b \n[pyroscope]\nX-Scope-OrgID: shop\n";
    let marked = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let utf16 =
        |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    for bytes in
        [clean.as_bytes(), marked.as_bytes(), &utf16(u16::to_le_bytes), &utf16(u16::to_be_bytes)]
    {
        let [otlp, pyroscope] = Protocol::ALL.map(|it| read_headers(bytes).unwrap().of(it));
        assert_eq!((otlp.len(), pyroscope.len()), (1, 2));
        assert_eq!(otlp["x-key"], "a: #b");
        assert_eq!(pyroscope["x-scope-orgid"], "shop");
    }
}

#[test]
fn a_bad_header_is_named_by_its_line_alone() {
    for line in [
        "hunter2",
        "a hunter2: b",
        "hunter2:",
        "a: hunter2\0",
        "a: hunter2é",
        "[hunter2]",
        "Content-Type: hunter2",
    ] {
        let error = read_headers(format!("# Ours\r\nA: b\r\n{line}").as_bytes()).err().expect(line);
        let error = format!("{error:#}");
        assert!(error.contains("line 3 ") && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn an_echo_is_hidden_even_in_part_or_in_another_form() {
    let mut secrets = Secrets::default();
    // That is `ann:hunter2`.
    secrets.add(b"Basic YW5uOmh1bnRlcjI=");
    secrets.add(b"key=sw%C3%B6rd");
    for echo in ["YW5uOm…", "'HUNTER2'", "ann", "swörd", "%68%75%6e%74", "616e6e3a68756e74657232"]
    {
        assert_eq!(secrets.hide_in(&format!("no\n{echo} here")), "no [hidden] here");
    }
}
