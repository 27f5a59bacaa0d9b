#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| hotwait_runtimes::fuzz_interpreters(bytes));
