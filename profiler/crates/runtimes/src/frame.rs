//! A place in a program's source.

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SourceFrame {
    pub name: String,
    pub file: Vec<u8>,
    pub line: u32,
}
