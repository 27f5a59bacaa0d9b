//! Joining the template, the styles, the script's modules and the data into one page.

use crate::render::write_compact_json;
use base64::engine::general_purpose::STANDARD;
use base64::write::EncoderWriter;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use regex::Regex;
use serde::Serialize;
use std::io::{self, Write};

macro_rules! modules {
    ($($name:literal)*) => { &[$(include_str!(concat!("../../../web/", $name, ".js"))),*] };
}

const TEMPLATE: &str = include_str!("../../../web/page.html");
const STYLES: &str = include_str!("../../../web/page.css");
/// Each module comes after those that it imports.
const SHARED: &[&str] = modules!(
    "page/dom" "page/data" "page/format" "page/names" "page/shorten" "page/pattern" "page/search"
    "page/address" "page/colours" "page/call_tree" "page/flame" "page/graph" "page/table" "page/chrome"
);
pub const REPORT: &[&str] = modules!(
    "model/recording" "model/groups" "model/frames" "model/placement" "model/margin" "model/selection"
    "model/causes" "model/stacks" "model/threads" "model/percentile" "model/call_chains"
    "time/axis"
    "tables/columns" "tables/holders" "tables/cause" "tables/wait_group" "tables/callers" "tables/overview"
    "tables/stalls" "tables/locks" "tables/lines" "tables/functions" "tables/processes" "tables/wait"
    "tables/lifetimes" "tables/timers" "tables/address_space"
    "time/timeline" "time/lane_list" "time/lane_bars" "time/lanes"
    "filter" "shown" "views" "report"
);
pub const DIFF: &[&str] = modules!("diff");

/// The data is compressed JSON in base64, so nothing in it can be read as markup.
pub fn write(data: &impl Serialize, modules: &[&str], out: &mut dyn Write) -> io::Result<()> {
    let document = TEMPLATE.replacen("<style></style>", &format!("<style>\n{STYLES}</style>"), 1);
    let start = document.split("</body>").next().unwrap_or_default();
    write!(out, r#"{start}<script id="data" type="text/plain">"#)?;
    let mut packed = ZlibEncoder::new(EncoderWriter::new(out, &STANDARD), Compression::default());
    write_compact_json(data, &mut packed)?;
    let out = packed.finish()?.finish()?;
    let script = script(&[SHARED, modules].concat()).map_err(io::Error::other)?;
    writeln!(out, "</script>\n<script type=\"module\">\n{script}</script>\n</body>\n</html>")
}

/// Each module gets a scope of its own, from which its exports go to all that follow.
fn script(modules: &[&str]) -> Result<String, regex::Error> {
    let imports = Regex::new(r"(?m)^import [^;]*;\n")?;
    let exports = Regex::new(r"(?m)^export ((?:const|class|function\*?) (\w+))")?;
    let scoped = |module: &&str| {
        let names = Vec::from_iter(exports.captures_iter(module).map(|it| it.extract::<2>().1[1]));
        let (names, body) = (names.join(", "), imports.replace_all(module, ""));
        let body = exports.replace_all(&body, "$1");
        format!(
            "const {{ {names} }} = await (async () => {{\n{body}return {{ {names} }};\n}})();\n"
        )
    };
    Ok(modules.iter().map(scoped).collect())
}
