//! What passes between a protocol's encoding and the client.

pub struct Body {
    pub bytes: Vec<u8>,
    /// With nothing in it compressed, which is how receivers measure.
    pub plain_bytes: usize,
}

/// What a receiver says besides its status.
#[derive(Default)]
pub struct Feedback {
    pub rejected_profiles: u64,
    pub message: String,
}
