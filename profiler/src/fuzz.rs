//! The parsers, as the fuzzers in `fuzz/` call them. Only `cargo fuzz` compiles this.

use hotwait_binary::unwind::table::Table;
use hotwait_capture::schema::Chunk;
use hotwait_capture::{Capture, file_of};
use hotwait_record::bpf::{btf, offsets};
use hotwait_report::formats::{firefox, folded, html, json, pprof, speedscope, svg, text};
use hotwait_report::model::diff::Comparison;
use hotwait_report::model::stacks::{By, StackView};
use hotwait_report::model::{Filter, Moment, Profile, Rules};
use hotwait_report::sources::{Input, with_one_unit};
pub use hotwait_runtimes::fuzz as jit;
use hotwait_symbolize::Query;
use prost::Message;
use std::io::{self, sink};

/// Takes a capture, or else its chunks as one: checksums would stop nearly every change at the door.
pub fn capture(bytes: &[u8]) {
    let _ = Capture::read(bytes);
    let Ok(chunk) = Chunk::decode(bytes) else { return };
    let Ok(capture) = Capture::read(&file_of(&[chunk])[..]) else { return };
    let from =
        bytes.len().is_multiple_of(2).then_some(Moment::SinceStart { ns: capture.end_ns / 3 });
    let copies = if bytes.len().is_multiple_of(3) { 2 } else { 1 };
    let exclude =
        Vec::from_iter(regex::Regex::new("_").ok().filter(|_| bytes.len().is_multiple_of(5)));
    report(Capture::merged(vec![capture; copies]), Filter { from, exclude, ..Filter::default() });
}

pub fn folded(bytes: &[u8]) {
    let Ok(input) = Input::read(bytes, "fuzzed", 0) else { return };
    let Ok(captures) = with_one_unit(vec![input], bytes.len().is_multiple_of(2)) else { return };
    report(Capture::merged(captures), Filter::default());
}

fn report(capture: Capture, filter: Filter) {
    thread_local!(static RULES: Rules = Rules::load(None).expect("the built-in rules"));
    if let Ok(profile) = Profile::new(capture, filter, RULES.with(Rules::clone)) {
        write_every_view(&profile).expect("a sink takes anything");
    }
}

fn write_every_view(profile: &Profile) -> io::Result<()> {
    let (out, screen) = (&mut sink(), text::Screen { width: 70, ..Default::default() });
    text::overview(profile, &text::Next::default(), screen, out)?;
    html::write(profile, html::Opening::default(), &[], out)?;
    text::summary(&profile.summary(), out)?;
    text::locks(&profile.locks(), out)?;
    text::stalls(&profile.stalls(), out)?;
    text::run_queue(&profile.run_queue(), out)?;
    text::processes(&profile.process_tree(), out)?;
    text::modules(&profile.modules(), out)?;
    text::timers(&profile.timers(), screen, out)?;
    text::lifetimes(&profile.lifetimes(), screen, out)?;
    text::address_space(&profile.address_space(), screen, out)?;
    for view in [StackView::Wall, StackView::Wakers].into_iter().chain(profile.measured_views()) {
        let stacks = profile.stacks(view, &[By::Container, By::Thread]).sorted();
        text::functions(&profile.functions(&stacks), screen, out)?;
        text::lines(&profile.lines(view), None, screen, out)?;
        speedscope::write(&stacks, "", out)?;
        pprof::write(profile, view, &[], "", out)?;
        // It refuses weights that are too large.
        let _ = firefox::write(profile, view, &[], "", out);
        let comparison = Comparison::of([profile; 2], view, &[], true);
        text::diff(&comparison, screen, out)?;
        svg::write_diff(&comparison, out)?;
        folded::write(&stacks, out)?;
        json::write_stacks(&stacks, None, out)?;
        svg::write(&stacks, "", "", out)?;
    }
    Ok(())
}

pub fn unwind_table(elf: &[u8]) {
    let table = Table::compile(
        &hotwait_sys::files::in_memory(elf).expect("memory"),
        hotwait_runtimes::runtime_code,
    );
    assert!(table.rows[0].start.0 == 0 && table.rows.is_sorted_by(|a, b| a.start < b.start));
}

pub fn symbols(elf: &[u8]) {
    let query = |location: u32| Query {
        location,
        address: if elf.len().is_multiple_of(2) { 0x1000 } else { 0x40_1000 }
            + 13 * u64::from(location),
        is_variable: location == 0,
        function_start: None,
    };
    let file = hotwait_sys::files::in_memory(elf).expect("memory");
    let queries: Vec<Query> = (0..48).map(query).collect();
    hotwait_symbolize::worker::fuzz(file, &queries, elf.len().is_multiple_of(5));
}

pub fn btf(bytes: &[u8]) {
    if let Ok(btf) = btf::Btf::parse(bytes) {
        let _ = offsets::find(&btf);
        let _ = (
            btf.offset("sample.inner.bits"),
            btf.constant("kinds", "SECOND"),
            btf.per_cpu_offset("count"),
        );
        btf::with_only(&btf.attach_targets(&["word".to_owned()]));
    }
}
