//! A proxy that leads every client to one mock, and so looks up no name.

use super::mock::Mock;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

pub struct Proxy {
    pub address: String,
    heads: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    /// It speaks HTTP and SOCKS 5.
    pub fn to(mock: &Mock) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let heads = Arc::new(Mutex::new(Vec::new()));
        let (noted, target) = (Arc::clone(&heads), mock.address);
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let noted = Arc::clone(&noted);
                std::thread::spawn(move || relay(&client, TcpStream::connect(target)?, &noted));
            }
        });
        Self { address, heads }
    }

    /// All that it was told about each request.
    pub fn heads(&self) -> Vec<String> {
        self.heads.lock().unwrap().clone()
    }
}

fn relay(mut client: &TcpStream, server: TcpStream, noted: &Mutex<Vec<String>>) -> io::Result<()> {
    let (mut reader, mut head) = (BufReader::new(client), String::new());
    let is_socks = reader.fill_buf()?.starts_with(&[5]);
    if is_socks {
        head = socks_target(&mut reader, client)?;
    } else {
        while reader.read_line(&mut head)? > 2 {}
    }
    noted.lock().unwrap().push(head.clone());
    if is_socks {
        client.write_all(&[5, 0, 0, 1, 127, 0, 0, 1, 0, 0])?;
    } else if head.starts_with("CONNECT ") {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    } else {
        let (method, url) = head.split_once("http://").unwrap();
        (&server).write_all(format!("{method}{}", &url[url.find('/').unwrap()..]).as_bytes())?;
    }
    std::thread::scope(|scope| {
        scope.spawn(|| io::copy(&mut reader, &mut &server));
        io::copy(&mut &server, &mut client)?;
        client.shutdown(Shutdown::Write)
    })
}

/// For a client that gives no password, and names a host.
fn socks_target(reader: &mut impl Read, mut client: &TcpStream) -> io::Result<String> {
    let mut read = |bytes: usize| {
        let mut buffer = vec![0; bytes];
        reader.read_exact(&mut buffer).map(|()| buffer)
    };
    let methods = read(2)?[1];
    read(methods.into())?;
    client.write_all(&[5, 0])?;
    let name_bytes = read(5)?[4];
    let name = read(name_bytes.into())?;
    read(2)?;
    Ok(format!("SOCKS {}", name.escape_ascii()))
}
