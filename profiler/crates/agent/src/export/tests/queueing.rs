//! The queue on disk.

use super::contents::decode_otlp;
use super::mock::{Mock, status};
use super::servers::Collector;
use super::{dropped, finished, profile, queued_files, settings, start, wait_until};
use crate::export::queue::Queue;
use crate::export::{Exporter, Settings};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Arc, RwLock};

/// Sends profiles that start 0, 1, 2… nanoseconds into the recording.
fn send_numbered(exporter: &Exporter, numbers: std::ops::Range<u64>) {
    let mut profile = profile();
    for number in numbers {
        profile.range.start = number;
        exporter.send(&profile);
    }
}

fn numbers_received(mock: &Mock) -> Vec<u64> {
    let first_ns = profile().capture.recording.start_unix_ns;
    let requests = mock.requests().into_iter().map(|it| decode_otlp(&it));
    requests
        .map(|it| it.resource_profiles[0].scope_profiles[0].profiles[0].time_unix_nano - first_ns)
        .collect()
}

/// Leaves this many batches in the queue, and gives the room that each takes.
fn leave_queued(folder: &Path, batches: u64) -> u64 {
    let down = Mock::new(|_, _| status(503));
    let exporter = start(settings("otlp", &down.url, folder));
    send_numbered(&exporter, 0..batches);
    // Random ids make the sizes vary a little, which must not change the number of blocks.
    let bytes = queued_files(folder)[0].metadata().unwrap().len();
    assert!((32..4064).contains(&(bytes % 4096)), "{bytes}");
    exporter.counts()[0].queued_bytes / batches
}

#[test]
fn a_stuck_receiver_costs_the_oldest_batches_and_no_waiting() {
    let gate = Arc::new(RwLock::new(()));
    let (shut, mocks_gate) = (gate.write().unwrap(), Arc::clone(&gate));
    let mock = Mock::new(move |number, _| {
        drop(mocks_gate.read());
        status(if number == 0 { 503 } else { 200 })
    });
    let [folder, scratch] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let queue_bytes = 3 * leave_queued(scratch.path(), 1);
    let exporter = start(Settings { queue_bytes, ..settings("otlp", &mock.url, folder.path()) });
    send_numbered(&exporter, 0..1);
    wait_until("asked", || mock.requests().len() == 1);
    send_numbered(&exporter, 1..10);

    let files = queued_files(folder.path());
    assert!(files.iter().map(|it| it.metadata().unwrap().len()).sum::<u64>() <= queue_bytes);
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(files[0].ancestors().take(3).map(mode).collect::<Vec<_>>(), [0o600, 0o700, 0o700]);
    drop(shut);
    let counts = finished(&exporter);
    assert_eq!((counts.sent, dropped(&counts)), (3, vec![("queue_full", 7)]));
    assert_eq!(numbers_received(&mock), [0, 7, 8, 9]);
}

#[test]
fn the_next_start_carries_on_in_order_without_the_torn_files() {
    let folder = tempfile::tempdir().unwrap();
    leave_queued(folder.path(), 5);
    let files = queued_files(folder.path());
    let mut bytes = fs::read(&files[1]).unwrap();
    fs::write(&files[1], &bytes[..bytes.len() - 1]).unwrap();
    fs::write(&files[2], "").unwrap();
    bytes[500] ^= 1;
    fs::write(&files[3], bytes).unwrap();
    let foreign = files[0].with_file_name("notes.batch");
    fs::write(&foreign, "not hotwait's").unwrap();

    let mock = Collector::default().listen();
    let exporter = start(settings("otlp", &mock.url, folder.path()));
    send_numbered(&exporter, 5..6);
    assert_eq!(dropped(&finished(&exporter)), [("damaged", 3)]);
    assert_eq!(numbers_received(&mock), [0, 4, 5]);
    assert_eq!(queued_files(folder.path()), [foreign]);
}

#[test]
fn a_lowered_bound_holds_from_the_start_for_all_receivers_together() {
    let (folder, mock) = (tempfile::tempdir().unwrap(), Collector::default().listen());
    let queue_bytes = 4 * leave_queued(folder.path(), 5);
    let (pyroscope, otlp) = (mock.url.parse().ok(), settings("otlp", &mock.url, folder.path()));
    let exporter = start(Settings { queue_bytes, pyroscope, ..otlp });
    assert_eq!(dropped(&finished(&exporter)), [("queue_full", 3)]);
    assert_eq!(numbers_received(&mock), [3, 4]);
}

#[test]
fn the_queue_of_a_receiver_that_is_no_longer_given_is_emptied() {
    let (folder, mock) = (tempfile::tempdir().unwrap(), Collector::default().listen());
    leave_queued(folder.path(), 2);
    start(settings("pyroscope", &mock.url, folder.path()));
    assert!(queued_files(folder.path()).is_empty());
}

#[test]
fn a_halving_that_was_cut_short_is_undone() {
    let folder = tempfile::tempdir().unwrap();
    let whole = "0000000000000007";
    for name in [whole, "00000000000000070", "00000000000000081"] {
        fs::write(folder.path().join(format!("{name}.batch")), "x").unwrap();
    }
    let queue = Queue::open(folder.path(), 1 << 20).unwrap();
    assert_eq!((queue.len(), queue.oldest()), (2, Some(whole)));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
}

#[test]
fn a_queue_that_cannot_be_written_counts_its_losses_and_recovers() {
    let (folder, mock) = (tempfile::tempdir().unwrap(), Collector::default().listen());
    let exporter = start(settings("otlp", &mock.url, folder.path()));
    let queue = folder.path().join("queue/otlp");
    fs::remove_dir(&queue).unwrap();
    fs::write(&queue, "").unwrap();
    send_numbered(&exporter, 0..2);
    assert!(exporter.counts()[0].is_failing);
    fs::remove_file(&queue).unwrap();
    send_numbered(&exporter, 2..3);
    let counts = finished(&exporter);
    assert_eq!(
        (counts.sent, dropped(&counts), counts.is_failing),
        (1, vec![("unwritable", 2)], false)
    );
}
