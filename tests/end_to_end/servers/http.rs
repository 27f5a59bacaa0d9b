use super::{assert_idle, assert_leads, copy_source, record_during, slow_backend};
use hotwait_test_macros::parallel_test;
use hotwait_tests::{Endpoint, Go, Lab, Running, nginx};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::time::Duration;

const DELAY: Duration = Duration::from_millis(100);
const REQUESTS: usize = 4;

fn get(mut stream: impl Read + Write, target: &str) {
    stream.write_all(format!("GET {target} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    assert!(answer.contains(" 200 "), "{answer}");
}

struct Server<'a> {
    lab: &'a Lab,
    process: Running,
    port: u16,
    backend: u16,
}

impl<'a> Server<'a> {
    /// It prints its port after `port=`.
    fn start(lab: &'a Lab, line: &str) -> Self {
        let mut process = lab.start(line);
        let port = process.await_line("port=").parse().unwrap();
        let server = Self { lab, process, port, backend: slow_backend(DELAY) };
        // Code is loaded, and threads are started, for the first request.
        server.get("/rates");
        server
    }

    fn get(&self, path: &str) {
        let stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        get(stream, &format!("{path}?{}", self.backend));
    }

    #[track_caller]
    fn assert_stall(&self, path: &str, words: &[&str], has_peer: bool) {
        let load = || (0..REQUESTS).for_each(|_| self.get(path));
        let recorded = record_during(self.lab, self.process.pid(), load);
        assert_leads(&recorded, words, has_peer.then_some(self.backend));
    }

    #[track_caller]
    fn assert_idle(&self) {
        assert_idle(self.lab, self.process.pid());
    }
}

#[parallel_test]
fn nginx_stalls_on_its_upstream_and_not_on_its_clients() {
    let (lab, backend) = (Lab::default(), slow_backend(DELAY));
    let socket = lab.path("nginx.sock");
    let location = format!("proxy_pass http://127.0.0.1:{backend};");
    let nginx = nginx(&lab, &Endpoint::Unix(socket.clone()), &location);
    // It says nothing, and stays open.
    let _client = UnixStream::connect(&socket).unwrap();
    let request = || get(UnixStream::connect(&socket).unwrap(), "/");
    request();
    let recorded = record_during(&lab, nginx.pid(), || (0..REQUESTS).for_each(|_| request()));
    assert_leads(&recorded, &["poll", "awaits the answer"], Some(backend));
    assert_idle(&lab, nginx.pid());
}

fn gunicorn<'a>(lab: &'a Lab, flags: &str) -> Server<'a> {
    copy_source(lab, "app.py");
    copy_source(lab, "gunicorn.conf.py");
    Server::start(lab, &format!("gunicorn -b 127.0.0.1:0 {flags} app:app"))
}

#[parallel_test]
fn gunicorn_stalls_in_its_handlers_and_not_in_its_arbiter() {
    let lab = Lab::default();
    let server = gunicorn(&lab, "");
    server.assert_stall("/rates", &["fetch_rates (app.py"], true);
    server.assert_stall("/thumbnail", &["child", "make_thumbnail (app.py", "inside a job"], false);
    server.assert_stall("/fraud", &["sleep", "check_fraud (app.py", "inside a job"], false);
    server.assert_idle();
}

#[parallel_test]
fn gunicorns_threads_are_idle_between_requests() {
    let lab = Lab::default();
    let server = gunicorn(&lab, "--threads 4");
    server.assert_stall("/fraud", &["sleep", "check_fraud (app.py", "inside a job"], false);
    server.assert_idle();
}

#[parallel_test]
fn a_jvm_stalls_on_its_backend_and_not_in_its_own_threads() {
    let lab = Lab::default();
    copy_source(&lab, "Server.java");
    lab.run("javac -J-XX:TieredStopAtLevel=1 Server.java").ok();
    let server = Server::start(&lab, "java -XX:-UsePerfData -cp . Server");
    server.assert_stall("/rates", &["net"], true);
    server.assert_idle();
}

#[parallel_test]
fn node_stalls_on_its_backend_and_in_exec_sync() {
    let lab = Lab::default();
    copy_source(&lab, "server.cjs");
    let server = Server::start(&lab, "node server.cjs");
    server.assert_stall("/rates", &["poll"], true);
    server.assert_stall("/thumbnail", &["poll", "node.rules"], false);
    server.assert_idle();
    let script = lab.record("--no-clock -- node server.cjs alone");
    assert_leads(&script, &["makeThumbnail", "node.rules"], None);
}

#[parallel_test]
fn go_stalls_on_its_backend_and_not_in_its_scheduler() {
    let lab = Lab::default();
    copy_source(&lab, "server.go");
    Go::debians().build(&lab, "server.go");
    let server = Server::start(&lab, "./server");
    server.assert_stall("/rates", &["main.fetchRates", "awaits the answer"], true);
    server.assert_stall("/thumbnail", &["child", "main.makeThumbnail"], false);
    server.assert_idle();
}

#[parallel_test]
fn tokio_stalls_where_a_task_blocks_and_not_where_its_workers_park() {
    let lab = Lab::default();
    let server = Server::start(&lab, env!("CARGO_BIN_EXE_tokio_server"));
    server.assert_stall("/rates", &["poll"], true);
    server.assert_stall("/blocking", &["net", "fetch_blocking"], true);
    server.assert_stall("/report", &["futex", "await_report"], false);
    server.get("/start-a-blocking-thread");
    server.assert_idle();
}
