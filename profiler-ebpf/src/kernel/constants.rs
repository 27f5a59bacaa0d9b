//! The constants that the loader fills in: the recording's settings, and this kernel's offsets.

use aya_ebpf::Global;
use hotwait_common::settings::{Offsets, Settings};

#[unsafe(no_mangle)]
// SAFETY: `Settings` is plain data.
pub static SETTINGS: Global<Settings> = Global::new(unsafe { core::mem::zeroed() });
#[unsafe(no_mangle)]
// SAFETY: `Offsets` is plain data.
pub static OFFSETS: Global<Offsets> = Global::new(unsafe { core::mem::zeroed() });

/// Reads one field of a constant that the loader fills in.
macro_rules! constant {
    ($global:ident as $kind:ty, $($field:tt)+) => {{
        let whole = (&raw const $crate::kernel::constants::$global).cast::<$kind>();
        // SAFETY: `Global` is transparent, and the loader has written its value.
        unsafe { core::ptr::read_volatile(&raw const (*whole).$($field)+) }
    }};
}
macro_rules! setting {
    ($field:ident) => {
        $crate::kernel::constants::constant!(SETTINGS as hotwait_common::settings::Settings, $field)
    };
}
macro_rules! offset {
    ($($field:tt)+) => {
        $crate::kernel::constants::constant!(OFFSETS as hotwait_common::settings::Offsets, $($field)+)
    };
}
pub(crate) use {constant, offset, setting};
