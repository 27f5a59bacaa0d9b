#![no_main]

use hotwait_symbolize::Query;

libfuzzer_sys::fuzz_target!(|elf: &[u8]| {
    let start = if elf.len().is_multiple_of(2) { 0x1000 } else { 0x40_1000 };
    let query = |location: u32| Query {
        location,
        address: start + 13 * u64::from(location),
        is_variable: location == 0,
        function_start: None,
    };
    let file = hotwait_sys::files::in_memory(elf).expect("memory");
    let queries: Vec<Query> = (0..48).map(query).collect();
    hotwait_symbolize::worker::fuzz(file, &queries, elf.len().is_multiple_of(5));
});
