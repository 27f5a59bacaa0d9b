//! What differs between the two protocols.

use super::batch::{Batch, Pair};
use super::message::{Body, Feedback};
use super::{otlp, pyroscope};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Otlp,
    Pyroscope,
}

impl Protocol {
    pub const ALL: [Self; 2] = [Self::Otlp, Self::Pyroscope];

    /// Also that of its option, and of its queue's folder.
    pub fn name(self) -> &'static str {
        match self {
            Self::Otlp => "otlp",
            Self::Pyroscope => "pyroscope",
        }
    }

    pub fn path(self) -> &'static str {
        match self {
            Self::Otlp => otlp::PATH,
            Self::Pyroscope => pyroscope::PATH,
        }
    }

    pub fn headers(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Otlp => otlp::HEADERS,
            Self::Pyroscope => pyroscope::HEADERS,
        }
    }

    /// `attributes` are OTLP's, for each resource.
    pub fn encode(self, batch: &Batch, attributes: &[Pair]) -> Body {
        match self {
            Self::Otlp => otlp::encode(batch, attributes),
            Self::Pyroscope => pyroscope::encode(batch),
        }
    }

    pub fn feedback_on_success(self, answer: &[u8]) -> Feedback {
        match self {
            Self::Otlp => otlp::partial_success(answer).unwrap_or_default(),
            Self::Pyroscope => Feedback::default(),
        }
    }

    /// `None` if the answer is not in the protocol's form, as a proxy's isn't.
    pub fn error_message(self, answer: &[u8]) -> Option<String> {
        match self {
            Self::Otlp => otlp::error_message(answer),
            Self::Pyroscope => pyroscope::error_message(answer),
        }
    }
}
