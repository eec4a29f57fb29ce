//! Arbitrary bytes as text, and text made safe to show.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Byte `b` that is not UTF-8 travels as this private-use code point plus `b`.
const ESCAPE_BASE: u32 = 0x10_FE00;

fn escaped_byte(c: char) -> Option<u8> {
    u8::try_from(u32::from(c).checked_sub(ESCAPE_BASE)?).ok()
}

fn escape(byte: &u8) -> char {
    char::from_u32(ESCAPE_BASE + u32::from(*byte)).expect("the escape range holds only characters")
}

/// Every escape starts with this byte in UTF-8, and almost no real text has it.
fn may_hold_escapes(bytes: &[u8]) -> bool {
    bytes.contains(&0xF4)
}

/// Turns any bytes into text that [`decode`] turns back exactly.
pub fn encode(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        if may_hold_escapes(chunk.valid().as_bytes()) {
            for c in chunk.valid().chars() {
                match escaped_byte(c) {
                    Some(_) => {
                        text.extend(c.encode_utf8(&mut [0; 4]).as_bytes().iter().map(escape))
                    }
                    None => text.push(c),
                }
            }
        } else {
            text.push_str(chunk.valid());
        }
        text.extend(chunk.invalid().iter().map(escape));
    }
    text
}

pub fn decode(text: &str) -> Cow<'_, [u8]> {
    if !may_hold_escapes(text.as_bytes()) {
        return Cow::Borrowed(text.as_bytes());
    }
    let mut bytes = Vec::with_capacity(text.len());
    for c in text.chars() {
        match escaped_byte(c) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
    Cow::Owned(bytes)
}

pub fn from_path(path: &Path) -> String {
    encode(path.as_os_str().as_bytes())
}

pub fn to_path(text: &str) -> PathBuf {
    OsStr::from_bytes(&decode(text)).into()
}

/// One line that can't move a cursor, recolour a terminal or pose as another line.
pub fn one_line(text: &str) -> Cow<'_, str> {
    spell_out(text, &[])
}

/// Like [`one_line`], for text whose line breaks and tabs are meant.
pub fn printable(text: &str) -> Cow<'_, str> {
    spell_out(text, &['\n', '\t'])
}

fn spell_out<'a>(text: &'a str, kept: &[char]) -> Cow<'a, str> {
    let reorders = |c| matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    let is_unsafe = |c: char| {
        (c.is_control() && !kept.contains(&c)) || reorders(c) || escaped_byte(c).is_some()
    };
    if !text.contains(is_unsafe) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match escaped_byte(c) {
            Some(byte) => drop(write!(shown, "\\x{byte:02x}")),
            None if is_unsafe(c) => shown.extend(c.escape_default()),
            None => shown.push(c),
        }
    }
    Cow::Owned(shown)
}

/// "1 file", "2 files".
pub fn count(amount: usize, noun: &str) -> String {
    format!("{amount} {noun}{}", if amount == 1 { "" } else { "s" })
}

/// The first few items, then how many more there are.
pub fn some_of<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let named: Vec<_> = items.by_ref().take(5).map(|item| item.to_string()).collect();
    match items.count() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

/// The start of the first line that has any text.
pub fn headline(text: &str) -> String {
    const LONGEST: usize = 72;
    let line = text.lines().map(str::trim).find(|line| !line.is_empty()).unwrap_or_default();
    match line.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn any_bytes_come_back_exactly(
            parts in prop::collection::vec(
                prop_oneof![any::<Vec<u8>>(), Just("\u{10FE41}é".as_bytes().to_vec())], 0..4)
        ) {
            let bytes = parts.concat();
            prop_assert_eq!(decode(&encode(&bytes)).into_owned(), bytes);
        }
    }

    #[test]
    fn shown_text_cannot_steer_a_terminal() {
        assert_eq!(one_line(&encode(b"a\x1b[2J\n\xff")), "a\\u{1b}[2J\\n\\xff");
        assert_eq!(printable("a\tb\n\r"), "a\tb\n\\r");
    }
}
