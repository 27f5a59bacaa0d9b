//! Each test runs twice: as the parent, and again in its worker.

use super::{Channel, Worker, enter, workers_cpu_ns, workers_memory_bytes};
use crate::files;
use rustix::net::{AddressFamily, SocketType, socket};
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::time::Duration;

const NAME: &str = "sandboxed";

fn worker(test: &str, work: impl FnOnce(Channel)) -> Worker {
    if std::env::args().next().as_deref() == Some(NAME) {
        work(enter().unwrap().0);
        std::process::exit(0);
    }
    let test = format!("sandbox::tests::{test}");
    Worker::spawn(NAME, &["--exact", &test, "--nocapture", "--test-threads=1"]).unwrap()
}

#[test]
fn a_worker_reads_what_it_is_handed_and_reaches_nothing_else() {
    let worker = worker("a_worker_reads_what_it_is_handed_and_reaches_nothing_else", |parent| {
        let (path, handed) = parent.receive(4096).unwrap();
        let (path, handed) = (String::from_utf8(path).unwrap(), handed.unwrap());
        let reopened = File::open(files::path_of(&handed)).unwrap();
        let mut content = vec![0; reopened.metadata().unwrap().len() as usize];
        reopened.read_exact_at(&mut content, 0).unwrap();
        let attempts = [
            ("open", File::open(&path).is_ok()),
            ("stat", fs::metadata(&path).is_ok()),
            ("write", handed.write_at(b"x", 0).is_ok()),
            ("socket", socket(AddressFamily::INET, SocketType::DGRAM, None).is_ok()),
            ("local socket", socket(AddressFamily::UNIX, SocketType::STREAM, None).is_ok()),
            ("allocate", Vec::<u8>::new().try_reserve(super::MEMORY_BYTES as usize).is_ok()),
        ];
        let allowed: Vec<&str> = attempts.iter().filter(|it| it.1).map(|it| it.0).collect();
        parent.send(format!("{} {allowed:?}", content.escape_ascii()).as_bytes(), None).unwrap();
    });
    // Every user may read this file.
    let path = std::env::temp_dir().join(format!("hotwait-sandbox-{}", std::process::id()));
    fs::write(&path, "not handed").unwrap();
    let handed = files::in_memory(b"handed").unwrap();
    worker.channel.send(path.to_str().unwrap().as_bytes(), Some(&handed)).unwrap();
    let answer = worker.channel.receive(4096).map(|it| String::from_utf8(it.0).unwrap());
    fs::remove_file(path).unwrap();
    assert_eq!(answer.ok().as_deref(), Some("handed []"), "{}", worker.kill());
}

#[test]
fn a_worker_that_is_silent_or_says_too_much_is_refused_and_its_use_is_counted() {
    let test = "a_worker_that_is_silent_or_says_too_much_is_refused_and_its_use_is_counted";
    let worker = worker(test, |parent| {
        parent.receive(0).unwrap();
        parent.send(&[0; 101], None).unwrap();
        parent.receive(0).unwrap();
    });
    assert!(workers_memory_bytes() > 0);
    worker.channel.set_timeout(Duration::from_millis(100));
    assert_eq!(worker.channel.receive(100).unwrap_err().kind(), ErrorKind::TimedOut);
    worker.channel.set_timeout(Duration::from_secs(60));
    worker.channel.send(&[], None).unwrap();
    assert_eq!(worker.channel.receive(100).unwrap_err().kind(), ErrorKind::InvalidData);
    let before = workers_cpu_ns();
    drop(worker);
    assert!(before > 0 && workers_cpu_ns() >= before);
}
