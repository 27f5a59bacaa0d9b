//! One page that needs no network: the data, the styles and the script of `profiler/crates/report/web`.

mod data;

use crate::model::Profile;
use crate::model::stacks::{By, StackView};
use regex::Regex;
use std::io::{self, Write};

const PAGE: &str = include_str!("../../../web/page.html");
const STYLES: &str = include_str!("../../../web/page.css");
/// Each after those that it imports, as they are joined into one module.
const MODULES: [&str; 9] = [
    include_str!("../../../web/dom.js"),
    include_str!("../../../web/model.js"),
    include_str!("../../../web/tree.js"),
    include_str!("../../../web/colours.js"),
    include_str!("../../../web/flame.js"),
    include_str!("../../../web/timeline.js"),
    include_str!("../../../web/tables.js"),
    include_str!("../../../web/measured.js"),
    include_str!("../../../web/main.js"),
];

/// What the page opens with.
#[derive(Clone, Copy, Default)]
pub struct Opening {
    pub view: Option<StackView>,
    pub table: Option<&'static str>,
}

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

pub fn write(
    profile: &Profile,
    opening: Opening,
    by: &[By],
    out: &mut dyn Write,
) -> io::Result<()> {
    let imports = Regex::new(r"(?m)^import [^;]*;\n").map_err(io::Error::other)?;
    let script = MODULES.concat();
    let page = PAGE.replacen("<style></style>", &format!("<style>\n{STYLES}</style>"), 1);
    let start = page.split("</body>").next().unwrap_or_default();
    write!(out, r#"{start}<script id="data" type="application/json">"#)?;
    super::json::write_compact(&data::Page::of(profile, opening, by), &mut InScript(out))?;
    let script = imports.replace_all(&script, "");
    writeln!(out, "</script>\n<script type=\"module\">\n{script}</script>\n</body>\n</html>")
}
