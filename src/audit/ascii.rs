//! Tests and escapes for the short texts of an event, eight bytes at a time. A call to `memchr`
//! costs more than such a text takes to read.

const ONES: u64 = u64::MAX / 255;
const HIGH_BITS: u64 = ONES * 128;

/// Picks bytes out of a word, by setting the high bit of the first. Later bits mean nothing.
pub trait Class: Fn(u64) -> u64 + Copy {}
impl<F: Fn(u64) -> u64 + Copy> Class for F {}

#[inline]
pub fn equal(word: u64, byte: u8) -> u64 {
    let difference = word ^ (ONES * u64::from(byte));
    difference.wrapping_sub(ONES) & !difference & HIGH_BITS
}

/// Whatever is not printable ASCII.
#[inline]
pub fn unprintable(word: u64) -> u64 {
    (word | word.wrapping_add(ONES) | word.wrapping_sub(ONES * 32)) & HIGH_BITS
}

#[inline]
fn first_in(word: &[u8; 8], class: impl Class) -> Option<usize> {
    let found = class(u64::from_le_bytes(*word));
    (found != 0).then(|| found.trailing_zeros() as usize / 8)
}

#[inline]
fn is_in(byte: u8, class: impl Class) -> bool {
    class(byte.into()) & 0x80 != 0
}

#[inline]
pub fn find(text: &[u8], class: impl Class) -> Option<usize> {
    let Some(last) = text.last_chunk() else {
        return text.iter().position(|byte| is_in(*byte, class));
    };
    let mut words = text.as_chunks().0.iter().enumerate();
    let found = words.find_map(|(count, word)| Some(count * 8 + first_in(word, class)?));
    found.or_else(|| Some(text.len() - 8 + first_in(last, class)?))
}

#[inline]
pub fn has(text: &[u8], class: impl Class) -> bool {
    find(text, class).is_some()
}

/// Adds `text`, with `escape` before each byte of the class.
#[inline]
pub fn push_escaped(out: &mut Vec<u8>, mut text: &[u8], class: impl Class, escape: u8) {
    while let Some(word) = text.first_chunk() {
        // Copying too much and cutting it back is quicker than a copy of unknown length.
        out.extend_from_slice(word);
        let found = first_in(word, class);
        if let Some(place) = found {
            out.truncate(out.len() - 8 + place);
            out.extend_from_slice(&[escape, word[place]]);
        }
        text = &text[found.map_or(8, |place| place + 1)..];
    }
    for &byte in text {
        if is_in(byte, class) {
            out.push(escape);
        }
        out.push(byte);
    }
}

pub fn push_number(out: &mut Vec<u8>, number: u64) {
    serde_json::to_writer(out, &number).expect("a Vec accepts every write");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_byte_is_judged_rightly_in_any_place_of_any_length() {
        let class = |word| unprintable(word) | equal(word, b'"');
        let is_special = |byte: &u8| !(b' '..=b'~').contains(byte) || *byte == b'"';
        for length in [1, 7, 8, 9, 16, 19] {
            for (byte, place) in (0..=255).flat_map(|it| (0..length).map(move |at| (it, at))) {
                let mut text = b"~ plain#text! ~~  ~"[..length].to_vec();
                text[place] = byte;
                assert_eq!(find(&text, class), text.iter().position(is_special), "{text:?}");

                text[length / 2] = b'"';
                let mut escaped = b"kept".to_vec();
                push_escaped(&mut escaped, &text, class, b'\\');
                let one = |byte: &u8| is_special(byte).then_some(b'\\').into_iter().chain([*byte]);
                assert!(b"kept".iter().copied().chain(text.iter().flat_map(one)).eq(escaped));
            }
        }
    }
}
