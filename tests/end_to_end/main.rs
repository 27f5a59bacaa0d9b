//! These load the real probes. `cgroups`, `stacks`, `targets` and `waits` also run on other kernels,
//! in a guest that has only the workloads and busybox.

mod binaries;
mod captures;
mod cgroups;
mod commands;
mod containers;
mod kinds;
mod load;
mod processes;
mod programs;
mod refusals;
mod reports;
mod stacks;
mod symbol_dirs;
mod symbols;
mod targets;
mod waits;
