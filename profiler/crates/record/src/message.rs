//! A message from the probes' ring. Whoever handles a kind of message decodes it.

use bytemuck::Pod;

#[derive(Clone, Copy)]
pub struct Message<'a>(pub &'a [u8]);

impl Message<'_> {
    /// One of [`hotwait_common::message::tag`].
    pub fn tag(self) -> Option<u32> {
        self.0.first_chunk().copied().map(u32::from_ne_bytes)
    }

    /// `None` if it has another tag.
    pub fn decode<T: Pod>(self, tag: u32) -> Option<T> {
        self.tag().filter(|own| *own == tag)?;
        bytemuck::try_pod_read_unaligned(self.0)
            .inspect_err(|_| log::debug!("a message with tag {tag} has {} bytes", self.0.len()))
            .ok()
    }

    /// For one that may come without its last fields, which are then zero.
    pub fn decode_start<T: Pod>(self, tag: u32) -> Option<T> {
        self.tag().filter(|own| *own == tag)?;
        let mut whole = T::zeroed();
        bytemuck::bytes_of_mut(&mut whole).get_mut(..self.0.len())?.copy_from_slice(self.0);
        Some(whole)
    }
}
