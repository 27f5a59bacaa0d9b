//! The HTTP server of `/metrics` and `/healthz`. Any local user can reach it, so what a client can make
//! it hold is bounded.

use crate::export::Exporter;
use crate::metrics::{self, Status};
use anyhow::{Context, Result};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

const MAX_CLIENTS: usize = 16;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const TIMEOUT: Duration = Duration::from_secs(2);
const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

pub struct Endpoints {
    pub status: Arc<Mutex<Status>>,
    pub exporter: Option<Arc<Exporter>>,
}

impl Endpoints {
    /// On a thread of its own, so that a recording that hangs is seen to be unhealthy. Returns the
    /// address that it listens on.
    pub fn serve(self, address: SocketAddr) -> Result<SocketAddr> {
        let listener = hotwait_sys::net::listen(address)
            .with_context(|| format!("can't listen on {address}; give --metrics another port"))?;
        listener.set_nonblocking(true)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = {
            let _context = runtime.enter();
            tokio::net::TcpListener::from_std(listener)?
        };
        let address = listener.local_addr()?;
        let shared = Arc::new((self, listener));
        for shared in std::iter::repeat_n(shared, MAX_CLIENTS) {
            runtime.spawn(async move { shared.0.answer_clients(&shared.1).await });
        }
        let run = move || runtime.block_on(std::future::pending::<()>());
        std::thread::Builder::new().name("metrics".into()).spawn(run)?;
        Ok(address)
    }

    async fn answer_clients(&self, listener: &tokio::net::TcpListener) {
        let mut server = http1::Builder::new();
        server.keep_alive(false).half_close(true).max_buf_size(MAX_REQUEST_BYTES);
        loop {
            let Ok((client, _)) = listener.accept().await else {
                // As when descriptors have run out.
                tokio::time::sleep(TIMEOUT / 100).await;
                continue;
            };
            let service = service_fn(|request| std::future::ready(self.answer(&request)));
            let connection = server.serve_connection(TokioIo::new(client), service);
            let _ = tokio::time::timeout(TIMEOUT, connection).await;
        }
    }

    fn answer(&self, request: &Request<Incoming>) -> hyper::http::Result<Response<String>> {
        let status = self.status.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let plain = |code, text: &str| (code, PLAIN_TEXT, format!("{text}\n"));
        let (code, kind, body) = match request.uri().path() {
            _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
                plain(StatusCode::METHOD_NOT_ALLOWED, "Use GET.")
            }
            "/metrics" => {
                let receivers = self.exporter.as_deref().map(Exporter::counts).unwrap_or_default();
                (StatusCode::OK, metrics::CONTENT_TYPE, metrics::encode(&status, &receivers))
            }
            "/healthz" if status.is_healthy() => plain(StatusCode::OK, "ok"),
            "/healthz" => {
                plain(StatusCode::SERVICE_UNAVAILABLE, "Nothing has been recorded lately.")
            }
            _ => plain(StatusCode::NOT_FOUND, "There are /metrics and /healthz."),
        };
        Response::builder().status(code).header(header::CONTENT_TYPE, kind).body(body)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::{Read, Write};
    use std::net::TcpStream;

    fn start() -> SocketAddr {
        let status = Arc::new(Mutex::new(Status { samples: 42, ..Status::default() }));
        Endpoints { status, exporter: None }.serve(([127, 0, 0, 1], 0).into()).unwrap()
    }

    /// A server that hangs up on a request that it has not read may reset the connection.
    fn ask(address: SocketAddr, request: &[u8]) -> String {
        let (mut server, mut answer) = (TcpStream::connect(address).unwrap(), Vec::new());
        let _ = server.write_all(request);
        let _ = server.read_to_end(&mut answer);
        String::from_utf8(answer).unwrap()
    }

    #[test]
    fn each_path_has_its_answer() {
        let address = start();
        let get = |line: &str| ask(address, format!("{line} HTTP/1.1\r\n\r\n").as_bytes());
        assert!(get("GET /metrics?x=1").contains("\nhotwait_samples_total 42\n"));
        assert!(get("HEAD /metrics").ends_with("\r\n\r\n"));
        let codes = ["HEAD /metrics", "GET /healthz", "GET /", "POST /metrics"];
        assert_eq!(codes.map(|line| get(line)[9..12].to_owned()), ["200", "503", "404", "405"]);
    }

    #[test]
    fn silent_endless_and_boastful_clients_keep_no_others_out() {
        let address = start();
        let mut silent: Vec<_> =
            (0..MAX_CLIENTS).map(|_| TcpStream::connect(address).unwrap()).collect();
        let endless = [b"GET /metrics HTTP/1.1\r\nA: ".as_slice(), &[b'a'; 1 << 20], b"\r\n\r\n"];
        assert!(!ask(address, &endless.concat()).contains("hotwait_"));
        let boastful = b"GET /metrics HTTP/1.1\r\nContent-Length: 99999999999999\r\n\r\n";
        assert!(ask(address, boastful).starts_with("HTTP/1.1 200"));
        assert_eq!(silent[0].read(&mut [0]).unwrap(), 0);
    }
}
