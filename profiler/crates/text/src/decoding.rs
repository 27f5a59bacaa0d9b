//! The one place where bytes become text.

use anyhow::{Result, ensure};
use encoding_rs::{Encoding, UTF_8};
use std::borrow::Cow;
use std::ffi::OsStr;
use std::fmt::Display;

/// A name or a path as text. A byte that is not UTF-8 is shown as `\xf6`, so that names which
/// differ only in such bytes stay apart.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let mut text = Cow::Borrowed("");
    for chunk in bytes.utf8_chunks() {
        text += chunk.valid();
        if !chunk.invalid().is_empty() {
            text.to_mut().extend(chunk.invalid().escape_ascii().map(char::from));
        }
    }
    text
}

pub fn decode_os(name: &(impl AsRef<OsStr> + ?Sized)) -> Cow<'_, str> {
    decode(name.as_ref().as_encoded_bytes())
}

/// A file as an editor or a shell saves it: UTF-8, or what its byte order mark says.
pub struct FileText<'a> {
    /// With U+FFFD in place of invalid bytes. [`Self::check`] any part that is used as data.
    pub text: Cow<'a, str>,
    encoding: &'static Encoding,
    has_invalid_bytes: bool,
}

impl<'a> FileText<'a> {
    pub fn decode(bytes: &'a [u8]) -> Self {
        let (text, encoding, has_invalid_bytes) = UTF_8.decode(bytes);
        Self { text, encoding, has_invalid_bytes }
    }

    /// Whether a file that starts so may be text. Only UTF-16, which has a mark, holds zero bytes.
    pub fn is_plausible(start: &[u8]) -> bool {
        !start.contains(&0) || Encoding::for_bom(start).is_some()
    }

    /// Fails if `part` of the text held invalid bytes. The message calls it `what`, say "line 2".
    pub fn check(&self, part: &str, what: impl Display) -> Result<()> {
        ensure!(
            !(self.has_invalid_bytes && part.contains(char::REPLACEMENT_CHARACTER)),
            "{what} is not valid {}\n  Save the file as UTF-8; `iconv -c -t UTF-8` drops what isn't.",
            self.encoding.name()
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invalid_bytes_are_escaped_and_the_rest_is_kept() {
        assert!(matches!(decode("größe\n\\".as_bytes()), Cow::Borrowed("größe\n\\")));
        assert_eq!(decode(b"gr\xf6\xdfe"), r"gr\xf6\xdfe");
        assert_eq!(decode(b"\xe9t\xe8"), r"\xe9t\xe8");
        // The kernel cuts a thread's name after 15 bytes, even inside a character.
        assert_eq!(decode(&"ääääääää".as_bytes()[..15]), r"äääääää\xc3");
    }

    #[test]
    fn a_file_is_read_by_its_byte_order_mark() {
        for bytes in
            [&b"\xc3\xa4"[..], b"\xef\xbb\xbf\xc3\xa4", b"\xff\xfe\xe4\0", b"\xfe\xff\0\xe4"]
        {
            assert!(FileText::is_plausible(bytes));
            assert_eq!(FileText::decode(bytes).text, "ä");
        }
        assert!(!FileText::is_plausible(b"\x7fELF\0"));
    }

    #[test]
    fn only_the_line_with_invalid_bytes_fails_its_check() {
        let file = FileText::decode(b"good\ngr\xf6\xdfe");
        let (good, bad) = file.text.split_once('\n').unwrap();
        file.check(good, "line 1").unwrap();
        let error = file.check(bad, "line 2").unwrap_err().to_string();
        assert!(error.starts_with("line 2 is not valid UTF-8"), "{error}");
    }
}
