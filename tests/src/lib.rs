//! Runs the real hotwait on workloads that measure themselves.

mod agent;
mod asserts;
mod cgroup;
mod dotnet;
mod exclusion;
mod finished;
mod folded;
mod go;
mod lab;
mod memory;
mod paths;
mod running;
mod servers;

pub use agent::{Agent, Metrics};
pub use asserts::{assert_near, list, number, row};
pub use cgroup::Cgroup;
pub use dotnet::{ASSEMBLIES, DotNet};
pub use finished::Finished;
pub use folded::Folded;
pub use go::Go;
pub use lab::{Lab, Recorded};
pub use memory::{bpf_objects, memory_with_maps};
pub use paths::{hotwait, runtime, source, workload};
pub use running::Running;
pub use servers::{Endpoint, POSTGRESQL_SETTING, PhpSite, nginx, postgresql};
