//! Errors that set an exit status of their own. Any other error is hotwait's failure.

use crate::quoting::{listed, quoted};
use std::fmt;

pub const WRONG_CALL: u8 = 2;
pub const REGRESSION: u8 = 3;
pub const OWN_FAILURE: u8 = 125;
pub const CANNOT_RUN: u8 = 126;
pub const NOT_FOUND: u8 = 127;

#[derive(Debug)]
pub struct Failure {
    pub status: u8,
    pub message: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

pub fn wrong_call(message: impl Into<String>) -> anyhow::Error {
    Failure { status: WRONG_CALL, message: message.into() }.into()
}

pub fn ambiguous(
    kind: &str,
    word: &str,
    candidates: impl Iterator<Item = String>,
) -> anyhow::Error {
    wrong_call(format!(
        "{} fits more than one {kind}\n  Choose among these:{}",
        quoted(word),
        listed(candidates)
    ))
}

pub fn status_of(error: &anyhow::Error) -> u8 {
    error.downcast_ref::<Failure>().map_or(OWN_FAILURE, |failure| failure.status)
}
