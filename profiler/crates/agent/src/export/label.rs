//! The labels that hotwait sets, and the user's. The rules are Pyroscope's, the stricter ones.

use hotwait_text::failure::wrong_call;
use std::str::FromStr;

pub const SERVICE: &str = "service_name";
pub const HOST: &str = "host";
pub const PROCESS: &str = "process";
pub const CONTAINER: &str = "container";
pub const CONTAINER_ID: &str = "container_id";
pub const NAMESPACE: &str = "namespace";
pub const POD: &str = "pod";
pub const UNIT: &str = "unit";
pub const WAIT: &str = "wait";
pub const IDLE: &str = "idle";
/// One value for all would make nonsense of these.
pub const RESERVED: [&str; 8] =
    [PROCESS, CONTAINER, CONTAINER_ID, NAMESPACE, POD, UNIT, WAIT, IDLE];

const MAX_NAME_BYTES: usize = 1024;
pub const MAX_VALUE_BYTES: usize = 2048;
/// Of the 30 that a series may have, the others are hotwait's and Pyroscope's own.
const MAX_LABELS: usize = 16;

#[derive(Clone, Debug)]
pub struct Label {
    pub(super) name: String,
    pub(super) value: String,
}

impl FromStr for Label {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, value) = text.split_once('=').ok_or("write NAME=VALUE, as in region=eu-1")?;
        let is_word = name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        Err(if !is_word {
            "a name is made of ASCII letters, digits and _, and starts with no digit".to_owned()
        } else if name.starts_with("__") {
            "names that start with __ are Pyroscope's own; choose another".to_owned()
        } else if RESERVED.contains(&name) {
            format!("hotwait sets `{name}` itself; choose another name")
        } else if name.len() > MAX_NAME_BYTES {
            format!("a name has at most {MAX_NAME_BYTES} bytes")
        } else if value.is_empty() || value.len() > MAX_VALUE_BYTES {
            format!("a value has 1 to {MAX_VALUE_BYTES} bytes")
        } else if value.contains(char::is_control) {
            "a value has no line breaks or other control characters".to_owned()
        } else {
            return Ok(Self { name: name.to_owned(), value: value.to_owned() });
        })
    }
}

pub fn check_together(labels: &[Label]) -> anyhow::Result<()> {
    if labels.len() > MAX_LABELS {
        return Err(wrong_call(format!(
            "--label is given {} times, and Pyroscope would refuse more than {MAX_LABELS}\n  Leave some out.",
            labels.len()
        )));
    }
    for (index, Label { name, .. }) in labels.iter().enumerate() {
        if labels[..index].iter().any(|earlier| earlier.name == *name) {
            return Err(wrong_call(format!("--label sets `{name}` twice\n  Leave one out.")));
        }
    }
    Ok(())
}
