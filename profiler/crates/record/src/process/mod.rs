//! The target's processes and their executables.

mod backlog;
mod executable;
mod layout;
mod moved;
pub mod needed;
mod open;
mod open_files;
mod processes;
mod program;

pub use executable::{Executable, Executables};
pub use layout::Layout;
pub(crate) use open_files::OpenFile;
pub(crate) use processes::{Current, Processes, Scope};
pub(crate) use program::{ExecId, Program};
