//! Lists of the form `key=value,key=value`, with percent-encoding.

use super::Variable;
use crate::export::headers;
use anyhow::Result;
use percent_encoding::percent_decode_str;
use reqwest::header::HeaderMap;

const FORM: &str = "Write key=value,key=value in UTF-8, with %2C for a comma in a value.";

pub fn decode(variable: &Variable) -> Result<Vec<(String, String)>> {
    let entries = variable.text()?.split(',').filter(|entry| !entry.trim().is_empty());
    let decoded =
        |text: &str| Some(percent_decode_str(text.trim()).decode_utf8().ok()?.into_owned());
    let pair = |(number, entry): (u32, &str)| {
        let pair = entry.split_once('=').and_then(|(key, value)| decoded(key).zip(decoded(value)));
        pair.filter(|(key, _)| !key.is_empty())
            .ok_or_else(|| variable.error(&format!("can't be read at entry {number}"), FORM))
    };
    (1..).zip(entries).map(pair).collect()
}

pub fn headers(variable: &Variable) -> Result<HeaderMap> {
    let mut all = HeaderMap::new();
    for (number, (name, value)) in (1..).zip(decode(variable)?) {
        let error =
            |why: &str, cure| variable.error(&format!("can't be used: entry {number} {why}"), cure);
        let (name, value) = headers::parse(&name, &value).map_err(|why| error(why, FORM))?;
        if headers::is_reserved(&name) {
            return Err(error("sets a header that hotwait must set itself", "Remove the entry."));
        }
        all.append(name, value);
    }
    Ok(all)
}
