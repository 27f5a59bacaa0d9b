//! From the probes' stacks to the capture's, and the tables and mappings that the probes unwind by.

pub mod copy;
pub mod finish;
pub mod interpreted;
pub mod jit;
pub mod mappings;
pub mod spaces;
pub mod store;
pub mod tables;
