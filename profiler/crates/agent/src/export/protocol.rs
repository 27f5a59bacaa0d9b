//! What differs between the two protocols.

use super::batch::Batch;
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

    pub fn headers(self) -> [(&'static str, &'static str); 2] {
        match self {
            Self::Otlp => otlp::HEADERS,
            Self::Pyroscope => pyroscope::HEADERS,
        }
    }

    pub fn encode(self, batch: &Batch) -> Body {
        match self {
            Self::Otlp => otlp::encode(batch),
            Self::Pyroscope => pyroscope::encode(batch),
        }
    }

    /// Whether a status that doesn't mean "busy" may still go away in another try. OTLP forbids
    /// all; Grafana's own client repeats timeouts, conflicts and internal errors.
    pub fn is_retryable(self, status: u16) -> bool {
        self == Self::Pyroscope && matches!(status, 408 | 409 | 500)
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
