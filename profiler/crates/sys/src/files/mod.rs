//! Opening other people's files, and writing our own, as a program that may be root.

mod in_root;
mod new;
mod open;
mod status;
mod timeout;

pub use in_root::open_path_in;
pub use new::{NewFile, OutputLock};
pub use open::{in_memory, open_path, open_regular, path_of, read_at_most};
pub use status::{FileVersion, is_deleted, is_same};
pub use timeout::{TIMEOUT, TimeoutThread, with_timeout};
