//! speedscope's own format: one sampled profile, of distinct stacks in the order of their names.

use super::format::Format;
use super::stacks::{profile_title, sorted_stacks};
use crate::model::{NameId, Quantity, StackView, Weight};
use crate::render::write_compact_json;
use crate::views::Request;
use hotwait_capture::sum;
use serde::Serialize;
use serde_json::json;
use std::io::{self, Write};

pub const FORMAT: Format = Format::new("speedscope", write_stacks);

#[derive(Serialize)]
struct File<'a> {
    #[serde(flatten)]
    about: serde_json::Value,
    profiles: [Sampled<'a>; 1],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Sampled<'a> {
    r#type: &'static str,
    name: String,
    unit: &'static str,
    start_value: u64,
    end_value: Weight,
    samples: Vec<&'a [NameId]>,
    weights: Vec<Weight>,
}

fn write_stacks(request: &Request, view: StackView, out: &mut dyn Write) -> io::Result<()> {
    let stacks = sorted_stacks(request, view);
    let is_time = stacks.unit.is_time();
    let weight = |ns| if is_time { Weight::Whole(ns) } else { stacks.unit.weight(ns) };
    let (samples, weights) = stacks.rows().map(|(path, ns)| (path, weight(ns))).unzip();
    let frames: Vec<_> =
        stacks.names().iter().map(|name| json!({"name": name.to_string()})).collect();
    let about = json!({
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "exporter": concat!("hotwait@", env!("CARGO_PKG_VERSION")),
        "name": profile_title(request.profile),
        "shared": {"frames": frames},
    });
    let profile = Sampled {
        r#type: "sampled",
        name: stacks.view.title(),
        unit: match stacks.unit.quantity {
            _ if is_time => "nanoseconds",
            Quantity::Bytes => "bytes",
            _ => "none",
        },
        start_value: 0,
        end_value: weight(sum(stacks.rows().map(|(_, ns)| ns))),
        samples,
        weights,
    };
    write_compact_json(&File { about, profiles: [profile] }, out)
}
