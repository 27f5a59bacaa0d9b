//! Running a walker outside the kernel, on any memory.

use crate::managed::AddressSpace;
use crate::managed::fuzz::Repeated;
use bytemuck::Zeroable;
use hotwait_common::frame::{CodeId, Entry, Frame, MAX_INTERPRETER_FRAMES};
use hotwait_common::interpreter::bytecode::register;
use hotwait_common::interpreter::machine::{self, Host, Machine};
use hotwait_common::interpreter::{CODE_WORDS, CodeMessage, Walker};

/// Fewer than the probes take, as most walks of random memory go round in circles.
const STEPS: usize = 2000;

struct Process<'a> {
    memory: &'a dyn AddressSpace,
    machine: Machine,
    message: CodeMessage,
    copies: usize,
    frames: usize,
}

impl Host for Process<'_> {
    fn machine(&mut self) -> &mut Machine {
        &mut self.machine
    }

    fn read(&mut self, first: u8, bytes: u8, address: u64) -> bool {
        let into = bytemuck::cast_slice_mut(&mut self.machine.registers[first.into()..]);
        self.memory.read(address, &mut into[..bytes.into()])
    }

    fn thread_register(&mut self, number: u64) -> u64 {
        number
    }

    fn locate(&mut self, address: u64) -> Entry {
        if address.is_multiple_of(16) { Entry::Frame(0) } else { Entry::Holding(address) }
    }

    fn push(&mut self, _: Frame) -> bool {
        self.frames += 1;
        self.frames < MAX_INTERPRETER_FRAMES
    }

    fn begin_names(&mut self, _: CodeId) -> bool {
        self.copies = 0;
        true
    }

    /// It panics where a walker makes more copies than the probes have room for.
    fn copy(&mut self, address: u64) {
        let copy = &mut self.message.copies[self.copies];
        (copy.address, copy.bytes) = (address, copy.content.len() as u64);
        self.memory.read(address, &mut copy.content);
        self.copies += 1;
    }

    fn send_names(&mut self, first_word: u8) {
        self.message
            .words
            .copy_from_slice(&self.machine.registers[first_word.into()..][..CODE_WORDS]);
        decode(&self.message, self.memory);
    }
}

fn decode(message: &CodeMessage, memory: &dyn AddressSpace) {
    let read = |address, bytes| {
        let mut content = vec![0; bytes];
        memory.read(address, &mut content).then_some(content)
    };
    crate::decode_code(message, &read).frame_at(message.words[0] as u32);
}

/// Takes the bytes for the memory that the walker reads, and then for the words that it sends.
pub fn fuzz(walker: &Walker, bytes: &[u8]) {
    let (memory, mut words) = (&Repeated(bytes), [0; CODE_WORDS]);
    if bytes.is_empty() {
        return;
    }
    memory.read(0, bytemuck::cast_slice_mut(&mut words));
    let message = CodeMessage { language: walker.language, words, ..Zeroable::zeroed() };
    let mut process = Process { memory, machine: Machine::zeroed(), message, copies: 0, frames: 0 };
    let inputs = &mut process.machine.registers[1..register::FIRST_FREE.into()];
    inputs.copy_from_slice(&words[..inputs.len()]);
    for _ in 0..STEPS {
        let instruction = &walker.instructions[process.machine.next as usize];
        if !machine::step(&mut process, instruction) {
            break;
        }
    }
    assert_eq!(process.machine.registers[usize::from(register::ZERO)], 0);
    decode(&message, memory);
}

#[cfg(test)]
mod tests {
    use crate::registry::{fuzz_interpreters, walkers};
    use proptest::prelude::*;

    #[test]
    fn each_release_has_a_walker() {
        let all = walkers();
        assert!(all.iter().all(Option::is_some));
        let mut languages = Vec::from_iter(all.iter().flatten().map(|it| it.language));
        languages.dedup();
        assert_eq!(
            languages,
            [b"Python\0\0", b"Ruby\0\0\0\0", b"PHP\0\0\0\0\0", b"Perl\0\0\0\0"].map(|it| *it)
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(24))]
        #[test]
        fn any_memory_is_walked_and_decoded(
            words in prop::collection::vec(prop_oneof![4 => 0u64..512, 1 => any::<u64>()], 0..64),
        ) {
            fuzz_interpreters(bytemuck::cast_slice(&words));
        }
    }
}
