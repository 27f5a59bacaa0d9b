//! What the scheduler's probes share: which tasks are followed, their totals, and their waits' causes.

pub mod cgroup;
pub mod context;
mod follow;
pub mod handover;
pub mod history;
pub mod loops;
pub mod run_queue;
pub mod sampling;
pub mod snapshot;
pub mod target;
pub mod wait;

pub use follow::follow;
