//! A tokio server, some of whose tasks block. A request's query is the port of a slow backend.

use std::io::{Read, Result, Write};
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

const REQUEST: &[u8] = b"GET / HTTP/1.0\r\n\r\n";

async fn fetch_rates(backend: &str) -> Result<()> {
    let mut backend = TcpStream::connect(backend).await?;
    backend.write_all(REQUEST).await?;
    backend.read_to_end(&mut Vec::new()).await.map(drop)
}

#[inline(never)]
fn fetch_blocking(backend: &str) -> Result<()> {
    let mut backend = std::net::TcpStream::connect(backend)?;
    backend.write_all(REQUEST)?;
    backend.read_to_end(&mut Vec::new()).map(drop)
}

#[inline(never)]
fn await_report() {
    let (_sender, receiver) = std::sync::mpsc::channel::<()>();
    assert!(receiver.recv_timeout(Duration::from_millis(100)).is_err());
}

async fn serve(mut client: TcpStream) -> Result<()> {
    let mut request = [0; 256];
    let length = client.read(&mut request).await?;
    let request = str::from_utf8(&request[..length]).unwrap_or_default();
    match request.split(' ').nth(1).and_then(|target| target.split_once('?')) {
        Some(("/rates", port)) => fetch_rates(&format!("127.0.0.1:{port}")).await?,
        Some(("/blocking", port)) => fetch_blocking(&format!("127.0.0.1:{port}"))?,
        Some(("/report", _)) => await_report(),
        _ => tokio::task::spawn_blocking(|| ()).await?,
    }
    client.write_all(b"HTTP/1.0 200 OK\r\n\r\n").await
}

#[tokio::main(worker_threads = 3)]
async fn main() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("port={}", listener.local_addr()?.port());
    loop {
        tokio::spawn(serve(listener.accept().await?.0));
    }
}
