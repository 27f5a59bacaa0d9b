//! A JIT's function is interrupted on its way in and out.

use bytemuck::Zeroable;
use hotwait_common::arch::Register;
use hotwait_common::frame::{CodeOffset, Incomplete, ModuleId, ProcessAddress};
use hotwait_common::table::{Mapping, Rule};
use hotwait_common::unwind::{Cursor, Memory, Step, Tables};

const CODE: u64 = 0x1000;
const RETURN_ADDRESS: u64 = 0x1800;
/// Where that lies.
const ENTRY: u64 = 0x9000;
const CALLERS_FRAME: u64 = 0x9100;
const STALE: u64 = 0x1900;

/// Its bytes, and before it the stack pointer's depth and the frame pointer.
type Instruction = (&'static [u8], u64, u64);

struct Machine(Vec<u8>);

impl Memory for Machine {
    fn word(&self, address: u64) -> Result<u64, Incomplete> {
        Ok(match address {
            CODE..RETURN_ADDRESS => {
                bytemuck::pod_read_unaligned(&self.0[(address - CODE) as usize..][..8])
            }
            ENTRY => RETURN_ADDRESS,
            _ => STALE,
        })
    }
}

impl Tables for Machine {
    fn mapping_near(&self, _: ProcessAddress) -> Option<&Mapping> {
        None
    }

    fn may_be_anonymous_code(&self, _: ProcessAddress) -> bool {
        true
    }

    fn rule(&self, _: ModuleId, _: CodeOffset) -> Option<&Rule> {
        None
    }
}

#[test]
fn its_caller_is_found_at_every_instruction() {
    let function: &[Instruction] = &[
        (&[0x55], 0, CALLERS_FRAME),
        (&[0x48, 0x8b, 0xec], 8, CALLERS_FRAME),
        (&[0x5d], 8, ENTRY - 8),
        (&[0xc3], 0, CALLERS_FRAME),
    ];
    let machine = Machine(function.iter().flat_map(|it| it.0).chain(&[0; 8]).copied().collect());
    let mut cursor = Cursor::zeroed();
    (cursor.first.pc, cursor.first.syscall) = (CODE, -1);
    for (bytes, depth, rbp) in function {
        cursor.first.sp = ENTRY - depth;
        cursor.first.general[usize::from(Register::RBP.0)] = *rbp;
        cursor.rewind();
        assert_eq!(cursor.step(&machine, &machine, drop), Step::Caller);
        let found = (cursor.address().0 + 1, cursor.stack_pointer());
        assert_eq!(found, (RETURN_ADDRESS, ENTRY + 8), "at {bytes:x?}");
        cursor.first.pc += bytes.len() as u64;
    }
}
