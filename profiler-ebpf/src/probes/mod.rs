//! The programs. Each returns 0, which also keeps a perf event from writing a sample of its own.

mod clock;
mod lifecycle;
mod membership;
mod migrate;
mod mmap;
mod overflow;
mod resume;
mod sweep;
mod switch;
mod uprobe;
mod waking;
