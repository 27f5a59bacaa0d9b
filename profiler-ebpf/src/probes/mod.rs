//! The programs: one file or folder for each collector. Each returns 0, which also keeps a perf event
//! from writing a sample of its own.

mod clock;
mod lifecycle;
mod membership;
mod mmap;
mod overflow;
mod socket_query;
mod sweep;
mod uprobe;
mod waits;
