//! Reading numbers out of other people's bytes.

/// A little-endian number, or an array of them.
pub fn at<T: bytemuck::Pod>(bytes: &[u8], offset: usize) -> Option<T> {
    bytes.get(offset..)?.get(..size_of::<T>()).map(bytemuck::pod_read_unaligned)
}
