//! Who this process runs as, and for whom.

use nix::unistd;
use rustix::process::{Gid, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use std::ffi::CString;
use std::io;
use std::path::PathBuf;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
}

/// An entry of the password database.
pub struct Account {
    pub name: String,
    pub home: PathBuf,
}

pub fn effective_uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

pub fn is_root() -> bool {
    effective_uid() == 0
}

/// The user who ran sudo, where that is how we came to be root.
pub fn sudo_user() -> Option<User> {
    // To the kernel, -1 is no id but "leave it as it is".
    let id = |name| std::env::var(name).ok()?.parse().ok().filter(|id| *id != u32::MAX);
    let user = User { uid: id("SUDO_UID")?, gid: id("SUDO_GID")? };
    (is_root() && user.uid != 0).then_some(user)
}

pub fn account(uid: u32) -> io::Result<Option<Account>> {
    let found = unistd::User::from_uid(uid.into())?;
    Ok(found.map(|it| Account { name: it.name, home: it.dir }))
}

/// Takes on the user's ids and groups. It holds for the calling thread, which is to `exec` next.
pub(crate) fn switch_to(user: User, account: Option<&Account>) -> io::Result<()> {
    let (uid, gid) = (Uid::from_raw(user.uid), Gid::from_raw(user.gid));
    match account {
        Some(account) => unistd::initgroups(&CString::new(&*account.name)?, user.gid.into())?,
        None => thread::set_thread_groups(&[gid])?,
    }
    thread::set_thread_res_gid(gid, gid, gid)?;
    Ok(thread::set_thread_res_uid(uid, uid, uid)?)
}

/// Emptying the inheritable set empties the ambient one too.
pub(crate) fn drop_capabilities() -> io::Result<()> {
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    Ok(thread::set_capabilities(None, sets)?)
}
