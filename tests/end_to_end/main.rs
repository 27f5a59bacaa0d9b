//! These load the real probes. `stacks`, `targets` and `waits` also run on other kernels, in a
//! guest that has only the workloads and busybox.

mod captures;
mod commands;
mod kinds;
mod load;
mod programs;
mod refusals;
mod reports;
mod stacks;
mod targets;
mod waits;
