//! A receiver that notes each request, and answers as a test tells it to.

use flate2::read::GzDecoder;
use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::time::Instant;

#[derive(Clone)]
pub struct Request {
    /// `POST /path`
    pub line: String,
    pub headers: BTreeMap<String, String>,
    /// Decompressed.
    pub body: Vec<u8>,
    pub time: Instant,
}

impl Request {
    /// Empty if it is missing.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    /// The line without its query.
    pub fn route(&self) -> &str {
        self.line.split_once('?').map_or(&self.line, |(route, _)| route)
    }
}

/// Empty to hang up without a word.
pub type Reply = Vec<u8>;

pub fn reply(status: u16, headers: &[&str], body: &[u8]) -> Reply {
    let headers: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
    let length = body.len();
    let head = format!(
        "HTTP/1.1 {status} X\r\n{headers}Connection: close\r\nContent-Length: {length}\r\n\r\n"
    );
    [head.as_bytes(), body].concat()
}

pub fn status(status: u16) -> Reply {
    reply(status, &[], b"")
}

pub fn gunzip(packed: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    GzDecoder::new(packed).read_to_end(&mut bytes).unwrap();
    bytes
}

pub struct Mock {
    pub url: String,
    pub address: SocketAddr,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Mock {
    /// Gives these replies, and status 200 from then on.
    pub fn scripted(replies: Vec<Reply>) -> Self {
        Self::new(move |number, _| replies.get(number).cloned().unwrap_or_else(|| status(200)))
    }

    /// `answer` is given each request with its number, from 0.
    pub fn new(answer: impl Fn(usize, &Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::with_tls(None, answer)
    }

    pub fn with_tls(
        tls: Option<Arc<rustls::ServerConfig>>,
        answer: impl Fn(usize, &Request) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let address = listener.local_addr().unwrap();
        let url = format!("{scheme}://{address}");
        let requests = Arc::new(Mutex::new(Vec::new()));
        let noted = Arc::clone(&requests);
        let note_and_answer = Arc::new(move |request: Request| {
            let mut noted = noted.lock().unwrap();
            let number = noted.len();
            noted.push(request.clone());
            drop(noted);
            answer(number, &request)
        });
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (tls, answer) = (tls.clone(), Arc::clone(&note_and_answer));
                std::thread::spawn(move || match tls {
                    Some(tls) => {
                        let connection = rustls::ServerConnection::new(tls).unwrap();
                        serve(rustls::StreamOwned::new(connection, socket), &*answer)
                    }
                    None => serve(socket, &*answer),
                });
            }
        });
        Self { url, address, requests }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

fn serve(stream: impl Read + Write, answer: &dyn Fn(Request) -> Reply) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let lines = stream.by_ref().lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let headers = head.iter().filter_map(|line| line.split_once(": "));
    let headers: BTreeMap<_, _> =
        headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    let Some(length) = headers.get("content-length") else { return Ok(()) };
    let mut body = vec![0; length.parse().unwrap()];
    stream.read_exact(&mut body)?;
    if headers.get("content-encoding").is_some_and(|it| it == "gzip") {
        body = gunzip(&body);
    }
    let line = head[0].trim_end_matches(" HTTP/1.1").to_owned();
    stream.get_mut().write_all(&answer(Request { line, headers, body, time: Instant::now() }))?;
    stream.get_mut().flush()
}
