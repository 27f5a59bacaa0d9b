#![no_main]

use hotwait_binary::unwind::table::Table;

libfuzzer_sys::fuzz_target!(|elf: &[u8]| {
    let file = hotwait_sys::files::in_memory(elf).expect("memory");
    let table = Table::compile(&file, hotwait_runtimes::runtime_code);
    if let Ok(elf) = hotwait_binary::elf::Elf::parse(&hotwait_binary::elf::Reader::cached(&file)) {
        hotwait_runtimes::engine_in(&elf);
    }
    assert!(table.rows[0].start.0 == 0 && table.rows.is_sorted_by(|a, b| a.start < b.start));
});
