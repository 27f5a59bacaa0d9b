//! A V8 with any layout, for fuzzing.

use super::V8;
use super::layout::Offsets;
use crate::managed::Inspector;

pub fn arbitrary(next: &mut dyn FnMut() -> u16) -> Box<dyn Inspector> {
    let is_new = next() % 2 == 1;
    let offsets = Offsets {
        version: String::new(),
        layout: bytemuck::cast(std::array::from_fn::<u16, 8, _>(|_| next())),
        script_type: next(),
        scope_info_type: next(),
        code_type: next(),
        stream_type: is_new.then(&mut *next),
        shared_wrapper_type: is_new.then(&mut *next),
        shared_name: next(),
        scope_info_variables: next(),
        has_fixed_positions: is_new,
        bytecodes: next(),
        bytecode_positions: next(),
        code_deopt_data: next(),
        code_flags: next(),
        code_instructions: next(),
        deopt_literals: next(),
        deopt_function: next(),
        has_position_flags: is_new,
        bytecode_sizes: (0..next()).map(|_| next() as u8).collect(),
    };
    Box::new(V8 { offsets: offsets.into(), scripts: Default::default(), code_map: 0 })
}
