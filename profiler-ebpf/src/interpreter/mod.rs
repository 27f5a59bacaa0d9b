//! Taking an interpreter's frames, by the walker that the recorder has published for it. See
//! [`hotwait_common::interpreter`].

pub mod lock;
mod names;
mod native;
pub mod walk;
