//! Tests and escapes for the short texts of an event, which take less time to read than a call to
//! `memchr` costs.

#[inline]
pub fn is_unprintable(byte: u8) -> bool {
    !(b' '..=b'~').contains(&byte)
}

/// With no early exit, so that the compiler vectorises it.
#[inline]
pub fn has(text: &[u8], test: impl Fn(u8) -> bool) -> bool {
    text.iter().fold(0, |found, byte| found | u8::from(test(*byte))) != 0
}

/// JSON escapes these two of the printable characters.
#[inline]
pub fn is_quote_or_backslash(byte: u8) -> bool {
    (byte == b'"') | (byte == b'\\')
}

/// Eight bytes at a time.
#[inline(always)]
pub fn find_quote_or_backslash(text: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::MAX / 255;
    let mut at = 0;
    while let Some(word) = text[at..].first_chunk() {
        // The lowest bit that this sets is in the first byte that is equal.
        let equal = |byte: u8| {
            let difference = u64::from_le_bytes(*word) ^ (ONES * u64::from(byte));
            difference.wrapping_sub(ONES) & !difference & (ONES * 128)
        };
        match equal(b'"') | equal(b'\\') {
            0 => at += 8,
            found => return Some(at + found.trailing_zeros() as usize / 8),
        }
    }
    Some(at + text[at..].iter().position(|byte| is_quote_or_backslash(*byte))?)
}

/// Adds `text`, with `escape` before each byte that needs it.
#[inline]
pub fn push_escaped(out: &mut Vec<u8>, text: &[u8], needs: impl Fn(u8) -> bool, escape: u8) {
    let (start, mut length) = (out.len(), 0);
    out.resize(start + 2 * text.len(), escape);
    let room = &mut out[start..];
    for &byte in text {
        length += usize::from(needs(byte));
        room[length] = byte;
        length += 1;
    }
    out.truncate(start + length);
}

pub fn push_number(out: &mut Vec<u8>, number: u64) {
    serde_json::to_writer(out, &number).expect("a Vec accepts every write");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_byte_is_judged_rightly_in_any_place() {
        for (byte, place) in (0..=255).flat_map(|it| (0..19).map(move |at| (it, at))) {
            let mut text = *b"~ plain#text! ]]  ~";
            text[place] = byte;
            let expected = b"\"\\".contains(&byte).then_some(place);
            assert_eq!(find_quote_or_backslash(&text), expected, "{text:?}");
            assert_eq!(has(&text, is_unprintable), !byte.is_ascii_graphic() && byte != b' ');
        }
        let mut out = b"kept ".to_vec();
        push_escaped(&mut out, br#""\a""#, is_quote_or_backslash, b'\\');
        assert_eq!(out, br#"kept \"\\a\""#);
    }
}
