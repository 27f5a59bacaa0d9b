//! A running `hotwait agent`, watched through its metrics.

use crate::memory::bpf_objects;
use crate::running::Running;
use std::io::{Read, Write};
use std::net::TcpStream;

pub struct Agent {
    pub running: Running,
    pub address: String,
}

#[derive(Debug)]
pub struct Metrics(String);

impl Metrics {
    pub fn at(address: &str) -> Self {
        Self(get(address, "/metrics"))
    }

    /// `name` has its labels, and lacks `hotwait_`.
    #[track_caller]
    pub fn get(&self, name: &str) -> f64 {
        let start = format!("hotwait_{name} ");
        let value = self.0.lines().find_map(|line| line.strip_prefix(&start)?.parse().ok());
        value.unwrap_or_else(|| panic!("no {name} in {}", self.0))
    }
}

impl Agent {
    /// It was given `--metrics 0`. Returns once it records.
    pub fn watch(mut running: Running) -> Self {
        let url = running.await_line("Serving http://");
        running.await_line("Recording");
        Self { running, address: url.split('/').next().unwrap().to_owned() }
    }

    /// The whole answer, with its head.
    pub fn get(&self, path: &str) -> String {
        get(&self.address, path)
    }

    pub fn metrics(&self) -> Metrics {
        Metrics::at(&self.address)
    }

    /// The ids of its BPF programs.
    pub fn probes(&self) -> Vec<String> {
        bpf_objects(self.running.pid()).into_keys().filter(|it| it.starts_with("prog")).collect()
    }

    pub fn until(&mut self, holds: impl Fn(&Metrics) -> bool) -> Metrics {
        self.running.poll(|_| Some(Metrics::at(&self.address)).filter(&holds))
    }
}

fn get(address: &str, path: &str) -> String {
    let (mut server, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    server.write_all(format!("GET {path} HTTP/1.1\r\nHost: {address}\r\n\r\n").as_bytes()).unwrap();
    server.read_to_string(&mut answer).unwrap();
    answer
}
