//! Keeping secrets out of a server's words. An echo may be cut short, escaped or in other case,
//! so a word is hidden if it has even a few characters in common with one.

use base64::prelude::{BASE64_STANDARD, Engine};
use hotwait_text::printable;
use percent_encoding::percent_decode_str;
use std::collections::BTreeSet;

const HIDDEN: &str = "[hidden]";
const MIN_MATCH_CHARS: usize = 4;
/// No word of a sentence has this many letters and digits in a row, but an encoded secret does.
const OPAQUE_CHARS: usize = 16;
const MAX_SHOWN_CHARS: usize = 300;

#[derive(Default)]
pub struct Secrets {
    telltales: BTreeSet<String>,
}

fn unescaped(text: &str) -> String {
    hotwait_text::decode(&percent_decode_str(text).collect::<Vec<u8>>()).into_owned()
}

impl Secrets {
    pub fn add(&mut self, secret: &[u8]) {
        let text = hotwait_text::decode(secret);
        self.add_form(&text);
        self.add_form(&unescaped(&text));
        // `Basic` holds a name and a password, which a server may repeat as it read them.
        for decoded in text.split(' ').filter_map(|word| BASE64_STANDARD.decode(word).ok()) {
            self.add_form(&hotwait_text::decode(&decoded));
        }
    }

    fn add_form(&mut self, text: &str) {
        let text = printable(text).to_lowercase();
        for part in text.split([' ', ':', '=', '&', '+']).filter(|part| !part.is_empty()) {
            let chars: Vec<char> = part.chars().collect();
            let windows = chars.windows(MIN_MATCH_CHARS.min(chars.len()));
            self.telltales.extend(windows.map(String::from_iter));
        }
    }

    /// One short line that is safe to print.
    pub fn hide_in(&self, text: &str) -> String {
        let text = printable(text);
        let words = text.split_whitespace().map(|it| if self.shows_in(it) { HIDDEN } else { it });
        let chars = words.flat_map(|word| word.chars().chain([' '])).take(MAX_SHOWN_CHARS);
        chars.collect::<String>().trim_end().to_owned()
    }

    fn shows_in(&self, word: &str) -> bool {
        let is_opaque =
            word.split(|c: char| !c.is_ascii_alphanumeric()).any(|run| run.len() >= OPAQUE_CHARS);
        let forms = [word, &unescaped(word)].map(str::to_lowercase);
        self.telltales.iter().any(|it| is_opaque || forms.iter().any(|form| form.contains(it)))
    }
}
