//! These load the real probes. A `#[test]` has the machine to itself, a `#[pinned_test]` one CPU, and a
//! `#[parallel_test]` shares all.
//! Those that xtask/src/vm/selection.rs lists also run in a guest that has only the workloads and busybox.

mod agent;
mod allocations;
mod binaries;
mod captures;
mod causes;
mod cgroups;
mod commands;
mod containers;
mod counters;
mod debuggers;
mod faults;
mod fibers;
mod kinds;
mod lines;
mod load;
mod mappings;
mod pprof;
mod privacy;
mod processes;
mod programs;
mod refusals;
mod reports;
mod runtimes;
mod scale;
mod servers;
mod signals;
mod stacks;
mod symbol_dirs;
mod symbols;
mod targets;
mod tasks;
mod thinning;
mod timers;
mod top;
mod waits;
