//! Where a program's functions start and end, by their unwind data.

use hotwait_binary::elf::Elf;
use hotwait_binary::unwind::analysis;
use hotwait_binary::unwind::eh_frame::CallFrames;
use hotwait_common::table::Rule;
use std::ops::Range;

#[derive(Default)]
pub struct FunctionBounds(Vec<Range<u64>>);

impl FunctionBounds {
    pub fn of(elf: &Elf) -> Self {
        let mut ranges =
            CallFrames::of(elf).map(|frames| frames.function_ranges()).unwrap_or_default();
        ranges.sort_by_key(|range| range.start);
        let mut analysed = if hotwait_runtimes::moves_stacks(elf) {
            Vec::new()
        } else {
            analysis::undescribed_functions(elf, &ranges)
        };
        analysed
            .retain(|function| function.rules.iter().any(|(_, rule)| *rule != Rule::UNSUPPORTED));
        ranges.extend(analysed.into_iter().map(|function| function.addresses));
        ranges.sort_by_key(|range| range.start);
        Self(ranges)
    }

    pub fn extent_at(&self, address: u64) -> Option<Range<u64>> {
        let before = &self.0[..self.0.partition_point(|range| range.start <= address)];
        before.last().filter(|range| range.contains(&address)).cloned()
    }

    pub fn start_of(&self, address: u64) -> Option<u64> {
        Some(self.extent_at(address)?.start)
    }
}
