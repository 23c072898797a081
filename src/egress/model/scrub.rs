//! Replaces the real key with the placeholder in a reply, also where chunks cut it in two.

use std::borrow::Cow;

use bstr::ByteSlice;
use bytes::Bytes;

/// A shorter key is a local server's dummy, such as `ollama`, and an ordinary word in replies.
pub const MIN_KEY_BYTES: usize = 8;

pub struct Scrubber<'a> {
    key: Cow<'a, [u8]>,
    placeholder: Cow<'a, [u8]>,
    /// The end of the last chunk, if a key could start that way.
    held: Vec<u8>,
}

impl<'a> Scrubber<'a> {
    pub fn new(key: &'a str, placeholder: &'a str) -> Self {
        let (key, placeholder) = (key.as_bytes().into(), placeholder.as_bytes().into());
        Self { key, placeholder, held: Vec::new() }
    }

    /// Puts as many stars in the key's place.
    pub fn masking(key: &str) -> Self {
        let (key, placeholder) = (key.as_bytes().to_vec().into(), vec![b'*'; key.len()].into());
        Self { key, placeholder, held: Vec::new() }
    }

    pub fn replace(&self, text: &[u8]) -> Vec<u8> {
        text.replace(&self.key, &self.placeholder)
    }

    /// For a header's name, which has lost its capitals.
    pub fn finds_in_lower_case(&self, name: &str) -> bool {
        let mut parts = name.as_bytes().windows(self.key.len().max(MIN_KEY_BYTES));
        parts.any(|part| part.eq_ignore_ascii_case(&self.key))
    }

    pub fn finds(&self, text: &[u8]) -> bool {
        self.key.len() >= MIN_KEY_BYTES && text.contains_str(&self.key)
    }

    /// What is held back must not depend on how the key starts, or a client that has the provider
    /// repeat its guesses could learn it a letter at a time. No whole event is ever delayed, as
    /// those end in a line break or a bracket.
    pub fn feed(&mut self, mut chunk: Bytes) -> Bytes {
        if self.key.len() < MIN_KEY_BYTES {
            return chunk;
        }
        if !self.held.is_empty() {
            self.held.extend_from_slice(&chunk);
            chunk = std::mem::take(&mut self.held).into();
        }
        let after_last = chunk.find_iter(&self.key).last().map_or(0, |at| at + self.key.len());
        let earliest = after_last.max(chunk.len().saturating_sub(self.key.len() - 1));
        let word = chunk[earliest..].iter().rev().take_while(|byte| self.may_hold(**byte)).count();
        self.held = chunk.split_off(chunk.len() - word).to_vec();
        if after_last > 0 { self.replace(&chunk).into() } else { chunk }
    }

    fn may_hold(&self, byte: u8) -> bool {
        byte.is_ascii_alphanumeric() || b"-_.+/=".contains(&byte) || self.key.contains(&byte)
    }

    pub fn finish(self) -> Bytes {
        self.held.into()
    }
}
