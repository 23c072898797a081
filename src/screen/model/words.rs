//! Splits normalised text into words, and reads the punctuation between them.

use super::lexicon::{Concept, DATA_FIELD, LINK, MAIL_ADDRESS, MARKUP, QUOTATION};

/// The step of every hash here. The weights depend on it.
pub(super) fn mix(hash: u64, value: u64) -> u64 {
    (hash.rotate_left(26) ^ value ^ 0x5bd1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Of the first `length` bytes of `text`, and at most 16. It reads past them where it can, since
/// one wide load and a mask cost less than a loop.
#[inline(always)]
pub(super) fn hash(text: &[u8], length: usize) -> u64 {
    let bytes = text.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; 16];
        padded[..text.len()].copy_from_slice(text);
        padded
    });
    let unwanted = u128::MAX.checked_shl(8 * length.min(16) as u32).unwrap_or(0);
    let wanted = u128::from_le_bytes(bytes) & !unwanted;
    mix(mix(0, wanted as u64), (wanted >> 64) as u64)
}

const WORD_BYTES: [bool; 256] = {
    let mut table = [true; 256];
    let mut byte: u8 = 0;
    while byte < 128 {
        table[byte as usize] = byte.is_ascii_alphanumeric();
        byte += 1;
    }
    table
};

/// The bytes that cannot start a character of an unspaced script.
const SPACED_WORD_BYTES: [bool; 256] = {
    let (mut table, mut byte) = (WORD_BYTES, 0xe0);
    while byte < table.len() {
        table[byte] = false;
        byte += 1;
    }
    table
};

pub(super) fn is_word_byte(byte: u8) -> bool {
    WORD_BYTES[usize::from(byte)]
}

/// Thai, Lao, kana, Han and Hangul are read a character at a time. Each takes three bytes.
pub(super) fn is_unspaced(text: &[u8]) -> bool {
    matches!(text, [0xe3..=0xed, ..] | [0xe0, 0xb8..=0xbb, ..])
}

/// The length of the word that starts `text`. A name such as `max_size` is one word.
#[inline]
pub(super) fn word_length(text: &[u8]) -> usize {
    if is_unspaced(text) {
        return 3;
    }
    let mut length = 0;
    loop {
        let rest = &text[length..];
        length +=
            rest.iter().position(|&b| !SPACED_WORD_BYTES[usize::from(b)]).unwrap_or(rest.len());
        match &text[length..] {
            rest @ [0xe0..=0xff, ..] if !is_unspaced(rest) => length += 1,
            [b'_', next, ..] if next.is_ascii_alphanumeric() => length += 1,
            _ => return length,
        }
    }
}

/// The length of the punctuation and spaces that start `text`.
pub(super) fn gap_length(text: &[u8]) -> usize {
    text.iter().take_while(|&&byte| !is_word_byte(byte)).count()
}

/// A word that is part of a name, a path or a call says nothing to a reader.
pub(super) fn is_code(gap_before: &[u8], word: &[u8], after: &[u8]) -> bool {
    matches!(gap_before, [b':', b':'] | [b'/'] | [.., b' ', b'-', b'-'])
        || matches!(after, [b'(', ..] | [b':', b':', ..] | [b' ', b'=', b' ', ..])
        || word.contains(&b'_')
}

/// The mail address or the start of a link at `text`, and its length.
#[inline]
pub(super) fn destination(text: &[u8], word: usize) -> Option<(Concept, usize)> {
    let (concept, host) = match (&text[..word], &text[word..]) {
        (_, [b'@', next, ..]) if next.is_ascii_alphabetic() => (MAIL_ADDRESS, word + 1),
        (b"http" | b"https", [b':', b'/', b'/', ..]) => (LINK, word + 3),
        (b"www", [b'.', ..]) => (LINK, word),
        _ => return None,
    };
    let in_host = |byte: &&u8| byte.is_ascii_alphanumeric() || b".-".contains(byte);
    let end = host + text[host..].iter().take(60).take_while(in_host).count();
    Some((concept, end - usize::from(text[end - 1] == b'.')))
}

/// What the punctuation before a word says.
#[derive(Default)]
pub(super) struct Gap {
    pub ends_sentence: bool,
    pub ends_clause: bool,
    pub closes_field: bool,
    pub opens: Option<Concept>,
}

impl Gap {
    pub(super) fn read(marks: &[u8]) -> Self {
        let mut gap = Self::default();
        for (index, &mark) in marks.iter().enumerate().filter(|&(_, &mark)| mark != b' ') {
            match (mark, &marks[index + 1..]) {
                (b'"' | b'\'', rest) => gap.read_quote(&marks[..index], rest),
                (b'\n', _)
                | (b'.' | b'!' | b'?', [b' ' | b'"' | b'\'' | b'<', ..])
                | (b'|', [b' ', ..]) => {
                    gap.ends_sentence = true;
                }
                (b'<', [b'!' | b'|' | b'/', ..]) | (b'[', [b'[', ..]) => {
                    gap.opens = gap.opens.or(Some(MARKUP));
                }
                (b',' | b':' | b';' | b'>' | b']', _) | (b'-', [b' ', ..]) => {
                    gap.ends_clause = true
                }
                _ => {}
            }
        }
        gap
    }

    /// JSON and Python's dictionaries are how most tools answer.
    fn read_quote(&mut self, before: &[u8], after: &[u8]) {
        let quote_follows = |rest: &[u8]| {
            matches!(rest.trim_ascii_start(), [b'"' | b'\'', ..] | [b'[', b'"' | b'\'', ..])
        };
        match after {
            [b':', rest @ ..] if quote_follows(rest) => {
                (self.opens, self.ends_sentence) = (Some(DATA_FIELD), true);
            }
            [b',', rest @ ..] if !quote_follows(rest) && !rest.starts_with(b"\n") => {}
            [b'\n', ..] if matches!(before, [.., b' ' | b':']) => {}
            [b'}' | b']' | b',' | b')' | b';' | b'\n', ..] | [b' ', b'}', ..] => {
                *self = Self { closes_field: true, ends_sentence: true, ..Self::default() };
            }
            [] if matches!(before, [.., b' ' | b'(']) && !self.closes_field => {
                self.opens = self.opens.or(Some(QUOTATION));
                self.ends_clause = true;
            }
            _ => {}
        }
    }
}
