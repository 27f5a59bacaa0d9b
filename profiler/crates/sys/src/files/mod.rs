//! Opening other people's files, and writing our own, as a program that may be root.

mod new;
mod open;
mod status;
mod timeout;

pub use new::{Claim, NewFile};
pub use open::{handle, handle_in, in_memory, open_regular, path_of, read_at_most};
pub use status::{FileVersion, is_deleted, is_same};
pub use timeout::{TIMEOUT, with_timeout};

// TEMPORARY
pub fn sudo_user() -> Option<(nix::unistd::Uid, nix::unistd::Gid)> {
    crate::users::sudo_user().map(|user| (user.uid.into(), user.gid.into()))
}
