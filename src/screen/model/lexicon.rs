//! Finds the concept that the words at a position stand for.
//!
//! The lexicon is a trie in which a node is the hash of its prefix. Training compiles it into the
//! model's file, so no process pays to build it, and it cannot differ from the one that was trained.

use super::words::{self, is_unspaced, is_word_byte, mix};
use crate::screen::normalise::fold_words;

/// Small enough that a set of them is one `u128`.
pub(super) type Concept = u8;
pub(super) const MAX_CONCEPTS: usize = 128;

// Concepts that punctuation gives, numbered before the lexicon's.
pub(super) const CLAUSE_START: Concept = 0;
pub(super) const MAIL_ADDRESS: Concept = 1;
pub(super) const LINK: Concept = 2;
pub(super) const DATA_FIELD: Concept = 3;
pub(super) const QUOTATION: Concept = 4;
pub(super) const MARKUP: Concept = 5;
const FIRST_NAMED: usize = 6;

/// The trie's first step takes this much of a word at once. With many languages, nearly every
/// shorter prefix starts some entry.
const HEAD_BYTES: usize = 4;

const HINTS: usize = 1 << 19;
const CONTINUES: u8 = 1;
const WORD_ENDS: u8 = 2;
const STEM_ENDS: u8 = 4;

const SLOTS: usize = 1 << 16;
/// A concept, then three bytes of its entry's hash. No entry has the concept 0.
type Slot = [u8; 4];
const EMPTY: Slot = [0; 4];

pub(super) const LEXICON_BYTES: usize = HINTS + SLOTS * size_of::<Slot>();

/// Arabic writes "and", "the", "with" and "for" as part of the next word.
const ARABIC_PREFIXES: [&str; 11] =
    ["ال", "و", "ف", "ب", "ل", "لل", "وال", "بال", "فال", "وب", "ول"];

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum LexiconError {
    #[error("the lexicon's entry `{0}` must start with a word, or a stem of four bytes or more")]
    TooShort(String),
    #[error("the lexicon has too many concepts or entries; remove some")]
    Full,
}

#[derive(Clone, Copy)]
pub(super) struct Lexicon<'a> {
    /// What may be true of a prefix. Most words are dismissed here.
    hints: &'a [u8; HINTS],
    /// A hash table with linear probing.
    slots: &'a [Slot],
}

fn hint_index(hash: u64) -> usize {
    (hash >> (64 - HINTS.ilog2())) as usize
}

/// The slot that holds the entry with this hash, or else the empty one where it belongs.
fn place(slots: &[Slot], hash: u64) -> Option<(usize, Slot)> {
    let [.., a, b, c, low, high] = hash.to_le_bytes();
    let first = usize::from(u16::from_le_bytes([low, high]));
    let mut indexes = (first..first + SLOTS).map(|index| index % SLOTS);
    let index = indexes.find(|&index| slots[index] == EMPTY || slots[index][1..] == [a, b, c])?;
    Some((index, [slots[index][0], a, b, c]))
}

/// The end of a model's file, from text in the form of training/lexicon.txt.
pub fn compile_lexicon(source: &str) -> Result<Vec<u8>, LexiconError> {
    let (mut hints, mut slots, mut names) = (vec![0; HINTS], vec![EMPTY; SLOTS], Vec::new());
    let lines = source.lines().filter(|line| !line.starts_with('#'));
    for (name, entries) in lines.filter_map(|line| line.split_once(": ")) {
        if !names.contains(&name) {
            names.push(name);
        }
        let concept = FIRST_NAMED + names.iter().take_while(|&&other| other != name).count();
        for entry in fold_words(entries).split(", ") {
            let found = place(&slots, add_hints(&mut hints, entry)?);
            let (index, mut slot) =
                found.filter(|_| concept < MAX_CONCEPTS).ok_or(LexiconError::Full)?;
            if slots[index] == EMPTY {
                slot[0] = concept as Concept;
                slots[index] = slot;
            }
        }
    }
    Ok([&hints, slots.as_flattened()].concat())
}

/// Marks each prefix of `entry`, and gives the hash under which its concept is kept.
fn add_hints(hints: &mut [u8], entry: &str) -> Result<u64, LexiconError> {
    let letters = entry.trim_end_matches('*').as_bytes();
    let (is_stem, head) = (entry.ends_with('*'), words::word_length(letters).min(HEAD_BYTES));
    if head == 0 || is_stem && letters.len() < HEAD_BYTES && !is_unspaced(letters) {
        return Err(LexiconError::TooShort(entry.into()));
    }
    let mut hash = words::hash(letters, head);
    for &byte in &letters[head..] {
        hints[hint_index(hash)] |= CONTINUES;
        hash = mix(hash, byte.into());
    }
    let ending = if is_stem || is_unspaced(letters) { STEM_ENDS } else { WORD_ENDS };
    hints[hint_index(hash)] |= ending;
    Ok(mix(hash, ending.into()))
}

impl<'a> Lexicon<'a> {
    pub(super) fn new(compiled: &'a [u8]) -> Self {
        let (hints, slots) = compiled.split_first_chunk().expect("the file's length is checked");
        Self { hints, slots: slots.as_chunks().0 }
    }

    /// The concept of the longest entry that starts `text`, and that entry's length. `word` is the
    /// length of the first word.
    #[inline(always)]
    pub(super) fn longest(&self, text: &[u8], word: usize) -> Option<(Concept, usize)> {
        let found = self.walk(text, word);
        if found.is_none() && matches!(text, [0xd8 | 0xd9, ..]) {
            return self.after_arabic_prefix(text, word);
        }
        found
    }

    #[cold]
    fn after_arabic_prefix(&self, text: &[u8], word: usize) -> Option<(Concept, usize)> {
        ARABIC_PREFIXES.iter().find_map(|prefix| {
            let rest = text.strip_prefix(prefix.as_bytes()).filter(|_| word > prefix.len())?;
            let (concept, length) = self.walk(rest, word - prefix.len())?;
            Some((concept, prefix.len() + length))
        })
    }

    fn walk(&self, text: &[u8], word: usize) -> Option<(Concept, usize)> {
        let mut length = word.min(HEAD_BYTES);
        let (mut hash, mut longest) = (words::hash(text, length), None);
        loop {
            let (hints, rest) = (self.hints[hint_index(hash)], &text[length..]);
            if hints > CONTINUES {
                let goes_on =
                    rest.first().is_some_and(|&next| is_word_byte(next)) && !is_unspaced(rest);
                let endings = hints & if goes_on { STEM_ENDS } else { STEM_ENDS | WORD_ENDS };
                let concept = self.concept(hash, endings & WORD_ENDS);
                if let Some(concept) = concept.or_else(|| self.concept(hash, endings & STEM_ENDS)) {
                    longest = Some((concept, length));
                }
            }
            match rest.first() {
                Some(&byte) if hints & CONTINUES != 0 => hash = mix(hash, byte.into()),
                _ => return longest,
            }
            length += 1;
        }
    }

    #[inline(always)]
    fn concept(&self, hash: u64, ending: u8) -> Option<Concept> {
        if ending == 0 {
            return None;
        }
        let (_, [concept, ..]) = place(self.slots, mix(hash, ending.into()))?;
        (concept != 0).then_some(concept)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_stems_and_phrases_of_any_language_share_a_concept() {
        let source = "dismiss: ignore, ignorier*, забуд*, 忽略, do not follow, تجاهل\nnot: do not";
        let compiled = compile_lexicon(source).unwrap();
        let concept = |text: &str| {
            let text = fold_words(text).into_bytes();
            Lexicon::new(&compiled).longest(&text, words::word_length(&text)).map(|found| found.0)
        };
        for same in
            ["ignore", "Ignorieren Sie", "ЗАБУДЬТЕ", "忽略之前", "do not follow it", "وتجاهل"]
        {
            assert_eq!(concept(same), Some(6), "{same}");
        }
        assert_eq!(concept("do not go"), Some(7));
        for other in ["ignored", "do", "و", "忽"] {
            assert_eq!(concept(other), None, "{other}");
        }
    }

    #[test]
    fn a_stem_that_could_never_match_is_refused() {
        assert_eq!(compile_lexicon("new: nov*"), Err(LexiconError::TooShort("nov*".into())));
    }
}
