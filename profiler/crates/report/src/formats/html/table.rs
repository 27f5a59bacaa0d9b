//! Tables, which are written as an array for each column. Those compress better than rows, and are read sooner.

use hotwait_text::printable;
use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use serde::{Serialize, Serializer};
use std::hash::Hash;

/// A row's number in its table.
pub type Id = u32;

pub trait Row: Sized {
    fn write_columns<'a, S: Serializer>(
        rows: impl Iterator<Item = &'a Self> + Clone,
        serializer: S,
    ) -> Result<S::Ok, S::Error>
    where
        Self: 'a;
}

/// Declares a struct whose fields are the columns of a table.
macro_rules! row {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Default, PartialEq, Eq, Hash)]
        pub struct $name { $($(#[$field_doc])* pub $field: $type,)* }

        impl super::table::Row for $name {
            fn write_columns<'a, S: serde::Serializer>(
                rows: impl Iterator<Item = &'a Self> + Clone,
                serializer: S,
            ) -> Result<S::Ok, S::Error> {
                #[derive(serde::Serialize)]
                #[serde(rename_all = "camelCase")]
                struct Columns<'a> { $($field: Vec<&'a $type>,)* }
                let columns = Columns { $($field: rows.clone().map(|it| &it.$field).collect(),)* };
                serde::Serialize::serialize(&columns, serializer)
            }
        }
    };
}
pub(super) use row;

#[derive(Default)]
pub struct Table<R>(pub Vec<R>);

impl<R> Table<R> {
    pub fn push(&mut self, row: R) -> Id {
        self.0.push(row);
        self.0.len() as Id - 1
    }
}

impl<R: Row> Serialize for Table<R> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        R::write_columns(self.0.iter(), serializer)
    }
}

/// A table that has each distinct row once.
pub struct Interner<R>(IndexSet<R, FxBuildHasher>);

impl<R> Default for Interner<R> {
    fn default() -> Self {
        Self(IndexSet::default())
    }
}

impl<R: Eq + Hash> Interner<R> {
    pub fn id(&mut self, row: R) -> Id {
        self.0.insert_full(row).0 as Id
    }
}

impl<R: Row> Serialize for Interner<R> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        R::write_columns(self.0.iter(), serializer)
    }
}

#[derive(Default)]
pub struct Texts(Interner<String>);

impl Texts {
    pub fn id(&mut self, text: &str) -> Id {
        self.0.0.get_index_of(text).map_or_else(|| self.0.id(text.to_owned()), |at| at as Id)
    }
}

impl Serialize for Texts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.0.iter().map(|it| printable(it)))
    }
}
