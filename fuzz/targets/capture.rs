#![no_main]

mod every_view;

use hotwait_capture::schema::Chunk;
use hotwait_capture::{Capture, TimeSpec, file_of};
use hotwait_report::model::Filter;
use prost::Message;

// It takes a capture, or else its chunks as one: checksums would stop nearly every change at the door.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = Capture::read(bytes);
    let Ok(chunk) = Chunk::decode(bytes) else { return };
    let Ok(capture) = Capture::read(&file_of(&[chunk])[..]) else { return };
    let from =
        bytes.len().is_multiple_of(2).then_some(TimeSpec::SinceStart { ns: capture.end_ns / 3 });
    let copies = if bytes.len().is_multiple_of(3) { 2 } else { 1 };
    let exclude =
        Vec::from_iter(regex::Regex::new("_").ok().filter(|_| bytes.len().is_multiple_of(5)));
    let filter = Filter { from, exclude, ..Filter::default() };
    every_view::write(Capture::merged(vec![capture; copies]).into(), filter);
});
