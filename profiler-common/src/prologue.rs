//! The instructions at which a function is sure to have no frame pointer of its own: on its way in
//! and out. Following the frame pointer from there would miss its caller.

/// How many bytes above the stack pointer the return address lies. `code` holds the bytes of the
/// next instruction, and of those after it.
#[inline(always)]
pub fn return_address_offset(code: u64) -> Option<u64> {
    match code.to_le_bytes() {
        // push rbp; ret; jmp [rip+N]
        [0x55 | 0xc3 | 0xc2, ..] | [0xff, 0x25, ..] => Some(0),
        // HotSpot's leaves make room first: mov [rsp+N], rbp; mov rbp, rsp; add rbp, N
        [0x48, 0x89, 0x6c, 0x24, bytes, 0x48, 0x8b, 0xec]
        | [0x48, 0x8b, 0xec, 0x48, 0x83, 0xc5, bytes, _] => Some(u64::from(bytes) + 8),
        // mov rbp, rsp
        [0x48, 0x89, 0xe5, ..] | [0x48, 0x8b, 0xec, ..] => Some(8),
        // HotSpot probes the stack before its push, and polls for a safepoint before its return.
        [0x89, 0x84, 0x24, _, _, _, _, 0x55]
        | [0x49, 0x3b, 0xa7 | 0x67, ..]
        | [0x0f, 0x87, _, _, _, _, 0xc3, _] => Some(0),
        _ => None,
    }
}

/// What is about to be added to a frame pointer that equals the stack pointer.
#[inline(always)]
pub fn frame_pointer_shortfall(code: u64) -> u64 {
    if let [0x48, 0x83, 0xc5, bytes, ..] = code.to_le_bytes() { bytes.into() } else { 0 }
}
