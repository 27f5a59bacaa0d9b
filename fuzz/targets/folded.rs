#![no_main]

mod every_view;

use hotwait_report::model::Filter;
use hotwait_report::sources::{self, Input};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(input) = Input::read(bytes, "fuzzed", 0) else { return };
    let unit_ns = sources::folded_unit_ns([&input], bytes.len().is_multiple_of(2));
    if let Ok(merged) = sources::merge(vec![input], unit_ns) {
        every_view::write(merged, Filter::default());
    }
});
