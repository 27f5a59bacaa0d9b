//! The OpenTelemetry Collector's HTTP receiver, after its `receiver/otlpreceiver` and
//! `config/confighttp`.

use super::{OTLP_ROUTE, plain_error};
use crate::export::tests::mock::{Mock, Reply, Request, reply};
use opentelemetry_proto::tonic::collector::profiles::v1development::{
    ExportProfilesPartialSuccess, ExportProfilesServiceRequest, ExportProfilesServiceResponse,
};
use prost::Message;
use std::sync::Arc;

const PROTOBUF: &str = "Content-Type: application/x-protobuf";

/// gRPC's, each with the HTTP status that it becomes.
#[derive(Clone, Copy)]
pub struct Code(i32, u16);

/// `google.rpc.Status`
#[derive(Message)]
struct Status {
    #[prost(int32, tag = "1")]
    code: i32,
    #[prost(string, tag = "2")]
    message: String,
}

pub struct Collector {
    pub has_profiles_pipeline: bool,
    /// After decompression.
    pub max_body_bytes: usize,
    /// What its pipeline makes of the first requests.
    pub pipeline_errors: Vec<(Code, &'static str)>,
}

impl Default for Collector {
    fn default() -> Self {
        Self { has_profiles_pipeline: true, max_body_bytes: 20 << 20, pipeline_errors: Vec::new() }
    }
}

impl Collector {
    pub const INVALID_ARGUMENT: Code = Code(3, 400);
    pub const RESOURCE_EXHAUSTED: Code = Code(8, 429);
    pub const INTERNAL: Code = Code(13, 500);
    pub const UNAVAILABLE: Code = Code(14, 503);

    pub fn listen(self) -> Mock {
        Mock::new(move |number, request| self.answer(number, request))
    }

    pub fn listen_with_tls(self, tls: Arc<rustls::ServerConfig>) -> Mock {
        Mock::with_tls(Some(tls), move |number, request| self.answer(number, request))
    }

    fn answer(&self, number: usize, request: &Request) -> Reply {
        let encoding = request.header("content-encoding");
        if !["", "gzip"].contains(&encoding) {
            let message = format!("unsupported Content-Encoding: {encoding}");
            return error(Self::INVALID_ARGUMENT, &message);
        }
        if request.route() != OTLP_ROUTE || !self.has_profiles_pipeline {
            return plain_error(404, "404 page not found");
        }
        if request.header("content-type") != "application/x-protobuf" {
            return reply(415, &["Content-Type: text/plain"], b"415 unsupported media type");
        }
        if request.body.len() > self.max_body_bytes {
            return error(Self::INVALID_ARGUMENT, "http: request body too large");
        }
        if let Err(why) = ExportProfilesServiceRequest::decode(&request.body[..]) {
            return error(Self::INVALID_ARGUMENT, &why.to_string());
        }
        if let Some((code, message)) = self.pipeline_errors.get(number) {
            return error(*code, message);
        }
        let partial_success = Some(ExportProfilesPartialSuccess::default());
        reply(200, &[PROTOBUF], &ExportProfilesServiceResponse { partial_success }.encode_to_vec())
    }
}

fn error(Code(code, status): Code, message: &str) -> Reply {
    reply(status, &[PROTOBUF], &Status { code, message: message.to_owned() }.encode_to_vec())
}
