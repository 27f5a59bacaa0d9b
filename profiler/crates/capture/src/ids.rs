//! The numbers by which a capture's rows refer to each other. On the wire each is a `uint32`.

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl $name {
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

ids! {
    /// A thread under one name, and in one cgroup.
    ThreadId;
    /// A location and all of its callers.
    StackId;
    /// An address in a module, or a frame that has only a name.
    LocationId;
}

impl StackId {
    /// The stack without frames.
    pub const EMPTY: Self = Self(0);
}
