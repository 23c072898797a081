//! Text from a file, and for a terminal or a page. Whatever an agent or a file chose stays text.

use std::borrow::Cow;
use std::error::Error;
use std::ffi::OsStr;
use std::fmt::Write as _;
use std::io::Write as _;
use std::os::unix::ffi::OsStrExt;

#[derive(Debug, thiserror::Error)]
#[error("it is not UTF-8 text; save it as UTF-8")]
pub struct NotText;

/// UTF-8, or the UTF-16 that a byte order mark announces, as Windows writes it.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, NotText> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed { Err(NotText) } else { Ok(text) }
}

/// One line, with controls, invisible direction marks and bytes that are not UTF-8 escaped.
pub fn printable(text: impl AsRef<OsStr>) -> String {
    let mut shown = String::new();
    for chunk in text.as_ref().as_bytes().utf8_chunks() {
        for character in chunk.valid().chars() {
            if steers_display(character) {
                shown.extend(character.escape_default());
            } else {
                shown.push(character);
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(shown, "\\x{byte:02x}");
        }
    }
    shown
}

/// One line of JSON with the same meaning, and the same characters escaped.
pub fn printable_json(value: &serde_json::Value) -> String {
    escape_json(&value.to_string())
}

/// Escapes unprintable characters in JSON that is text already. Its layout stays.
pub fn escape_json(json: &str) -> String {
    let mut shown = String::new();
    for character in json.chars() {
        if character != '\n' && steers_display(character) {
            for unit in character.encode_utf16(&mut [0; 2]) {
                let _ = write!(shown, "\\u{unit:04x}");
            }
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Also what takes no room, and so can hide text. The joiners that scripts and emoji need stay.
fn steers_display(character: char) -> bool {
    character.is_control()
        || matches!(character,
            '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{fff9}'..='\u{fffb}'
            | '\u{e0000}'..='\u{e007f}')
}

/// A word that is safe to paste into a shell.
pub fn shell_word(word: impl AsRef<OsStr>) -> String {
    let word = printable(word);
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-+=:,./@%".contains(c);
    if !word.is_empty() && word.chars().all(plain) { word } else { quoted(word) }
}

/// One word of a shell's, whatever it holds.
pub fn quoted(word: impl AsRef<OsStr>) -> String {
    format!("'{}'", word.as_ref().to_string_lossy().replace('\'', r"'\''"))
}

/// An error followed by each of its causes.
pub fn with_causes(error: &dyn Error) -> String {
    let chain = std::iter::successors(Some(error), |error| (*error).source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// Tells the user something on stderr. A closed stderr is no reason to stop.
pub fn tell(message: &str) {
    let lines: Vec<String> = crate::base::redact::text(message).lines().map(printable).collect();
    let _ =
        std::io::stderr().write_all(format!("ari-supervise: {}\n", lines.join("\n")).as_bytes());
}
