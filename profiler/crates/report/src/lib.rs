//! From captures to what people read: one model, its views, and their formats. It knows no BPF.
//!
//! Imports run one way: `formats` use `views`, which use `model` and `render`; `sources` use `model`.

pub mod formats;
pub mod model;
pub mod render;
pub mod sources;
pub mod views;
