//! The HTML report: one file that needs no network, with the data, and the styles and script of `web/`.

mod data;
mod estimates;

use super::format::{Format, Tables};
use crate::model::StackView;
use crate::render::write_compact_json;
use crate::views::Request;
use regex::Regex;
use std::io::{self, Write};

pub const FORMAT: Format = Format {
    extension: Some(".html"),
    follows_recording: true,
    overview: Some(|request, out| write(request, None, None, out)),
    tables: Tables::Own(|request, table, out| {
        write(request, table.stacks.or(request.of), table.html_table, out)
    }),
    ..Format::new("html", |request, view, out| write(request, Some(view), None, out))
};

const TEMPLATE: &str = include_str!("../../../web/report.html");
const STYLES: &str = include_str!("../../../web/report.css");
/// Each after those that it imports, as they are joined into one module.
const MODULES: [&str; 10] = [
    include_str!("../../../web/dom.js"),
    include_str!("../../../web/model.js"),
    include_str!("../../../web/margin.js"),
    include_str!("../../../web/tree.js"),
    include_str!("../../../web/colours.js"),
    include_str!("../../../web/flame.js"),
    include_str!("../../../web/timeline.js"),
    include_str!("../../../web/tables.js"),
    include_str!("../../../web/measured.js"),
    include_str!("../../../web/main.js"),
];

/// In JSON a `<` can only be in a string, where its escape keeps it from ending the script.
struct InScript<'a>(&'a mut dyn Write);

impl Write for InScript<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for (nth, part) in bytes.split(|byte| *byte == b'<').enumerate() {
            self.0.write_all(if nth == 0 { b"" } else { br"\u003c" })?;
            self.0.write_all(part)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// It holds every view, and opens with these.
fn write(
    request: &Request,
    view: Option<StackView>,
    table: Option<&'static str>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let imports = Regex::new(r"(?m)^import [^;]*;\n").map_err(io::Error::other)?;
    let script = MODULES.concat();
    let document = TEMPLATE.replacen("<style></style>", &format!("<style>\n{STYLES}</style>"), 1);
    let start = document.split("</body>").next().unwrap_or_default();
    write!(out, r#"{start}<script id="data" type="application/json">"#)?;
    write_compact_json(
        &data::HtmlData::of(request.profile, request.by, view, table),
        &mut InScript(out),
    )?;
    let script = imports.replace_all(&script, "");
    writeln!(out, "</script>\n<script type=\"module\">\n{script}</script>\n</body>\n</html>")
}
