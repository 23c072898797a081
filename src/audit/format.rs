//! The forms of an export. Each event's bytes depend on that event alone, which lets an
//! interrupted export go on.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};

use super::ascii::{has, is_unprintable, push_escaped, push_number};
use super::{Fault, Fields, Stored, otlp};
use crate::base::text::printable;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// The stored lines, which `audit verify` accepts
    #[default]
    #[value(alias = "json")]
    Jsonl,
    /// OpenTelemetry logs as OTLP/JSON, one request a line
    Otlp,
    /// A table that is safe to open in a spreadsheet
    Csv,
}

impl Format {
    pub(super) fn header(self) -> &'static str {
        match self {
            // Without the byte order mark, Excel does not read UTF-8.
            Self::Csv => {
                "\u{feff}index,id,timestamp,action,actor,trustLevel,details,previousHash,hash\r\n"
            }
            Self::Jsonl | Self::Otlp => "",
        }
    }

    pub(super) fn write(self, out: &mut Vec<u8>, event: Stored) -> io::Result<()> {
        let fields = || event.fields_unchecked().map_err(io::Error::other);
        // With no escape in the line, no string in it holds a quote. Most need only this one look.
        let is_odd = |byte| is_unprintable(byte) | (byte == b'\\') | (byte == b';');
        let is_plain = || !has(event.line, is_odd);
        match self {
            Self::Jsonl => out.write_all(event.line).and_then(|()| out.write_all(b"\n")),
            Self::Otlp => otlp::write(out, event.index, &fields()?, is_plain()),
            Self::Csv => write_csv(out, event.index, &fields()?, is_plain()),
        }
    }
}

/// A line of `audit list`.
pub fn write_row(out: &mut Vec<u8>, event: Stored) -> Result<(), Fault> {
    let (fields, start) = (event.fields_unchecked()?, out.len());
    let _ = write!(out, "{:>6}", event.index);
    let Fields { timestamp, action, actor, details, .. } = &fields;
    for (cell, width) in [(&**timestamp, 0_usize), (action, 16), (actor, 10), (details, 0)] {
        out.extend_from_slice(b"  ");
        out.extend_from_slice(cell.as_bytes());
        out.resize(out.len() + width.saturating_sub(cell.len()), b' ');
    }
    out.truncate(start + out[start..].trim_ascii_end().len());
    if has(&out[start..], is_unprintable) {
        let row = printable(&*String::from_utf8_lossy(&out[start..]));
        out.splice(start.., row.into_bytes());
    }
    out.push(b'\n');
    Ok(())
}

fn write_csv(out: &mut Vec<u8>, index: u64, event: &Fields, is_plain: bool) -> io::Result<()> {
    let Fields { id, timestamp, action, actor, trust_level, details, previous_hash, hash } = event;
    let cells = [&**id, timestamp, action, actor, trust_level, details, previous_hash, hash];
    push_number(out, index);
    for cell in cells {
        out.extend_from_slice(b",\"");
        let bytes = cell.as_bytes();
        let starts_well = bytes.first().is_some_and(|it| it.is_ascii_alphanumeric() || *it == b'{');
        // Details that start with a letter or digit are a number, `true` or `false`.
        if is_plain && bytes.first().is_some_and(u8::is_ascii_alphanumeric) {
            out.extend_from_slice(bytes);
        } else if starts_well && !has(bytes, |byte| is_unprintable(byte) | (byte == b';')) {
            push_escaped(out, bytes, |byte| byte == b'"', b'"');
        } else {
            out.extend_from_slice(spreadsheet_text(cell).as_bytes());
        }
        out.push(b'"');
    }
    out.write_all(b"\r\n")
}

/// Puts an apostrophe before whatever could start a formula, and doubles quotes. A spreadsheet
/// set to split at semicolons or tabs ignores our quotes, so a cell can start after those too.
fn spreadsheet_text(cell: &str) -> String {
    let mut safe = String::with_capacity(cell.len() + 16);
    let mut may_start_cell = true;
    for character in cell.chars() {
        if may_start_cell && matches!(character, '=' | '+' | '-' | '@' | '＝' | '＋' | '－' | '＠')
        {
            safe.push('\'');
        }
        safe.extend((character == '"').then_some('"'));
        safe.push(character);
        let is_skipped = character == '"' || character.is_whitespace() || character.is_control();
        may_start_cell =
            matches!(character, ';' | '\t' | '\r' | '\n') || (may_start_cell && is_skipped);
    }
    safe
}
