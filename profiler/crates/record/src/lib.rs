//! Recording: from a target to a capture. It knows nothing of views.
//!
//! Imports run one way, from the first of these rows to the last:
//!
//! | Modules | Job |
//! |---|---|
//! | `event_loop`, `recorder`, `health` | When each step of a recording runs, and in which order |
//! | `collectors`, `symbols` | The capture's rows, and the names of its frames |
//! | `stacks`, `tasks` | From the probes' stacks to the capture's, and the tables that both unwind by; sampling parked tasks |
//! | `capture`, `options`, `instrument` | Ids in the capture; what is asked for; placing uprobes |
//! | `process`, `container`, `backend` | What the target has mapped, where it runs, and the recorder's inputs |
//! | `bpf` | The kernel's interfaces |

mod backend;
#[expect(unsafe_code, reason = "BPF and perf events have no safe interface")]
pub mod bpf;
mod capture;
mod collectors;
pub mod container;
mod event_loop;
mod generational;
mod health;
pub mod instrument;
mod message;
mod options;
mod peer;
pub mod process;
mod recorder;
#[cfg(test)]
mod replay;
mod sink;
mod stacks;
mod summary;
mod symbols;
mod target;
mod tasks;

pub use capture::InUse;
pub use event_loop::{record, runtime};
pub use options::{EventConfig, HIGH_HZ, Options, Threshold, USUAL_CHUNK};
pub use sink::{Detail, EndlessSink, Sink, Writer};
pub use summary::{Ending, EventCounts, Summary};
pub use target::Target;
