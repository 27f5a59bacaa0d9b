//! The maps that several parts share, with the layouts of their values. A map that only one file
//! uses is in that file. The recorder sets those sizes that are given as 1.

pub mod accounts;
pub mod control;
pub mod loops;
pub mod ring;
pub mod scratch;
pub mod tables;
pub mod threads;
