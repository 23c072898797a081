//! The one feature extraction, for scoring and for training.
//!
//! Text is cut into clauses, and a window is one clause or two. Its score is a weighted sum of three
//! groups of features: its wording, the order of its concepts, and which concepts occur together.
//! What came before it in its sentence counts a little too.

use std::ops::Range;

use super::lexicon::{CLAUSE_START, Concept, DATA_FIELD, Lexicon, MAX_CONCEPTS};
use super::words::{self, Gap, mix};

/// Features are numbered below this: pairs of concepts, then their sequences, then wording.
pub const FEATURES: usize = 1 << 20;
pub const FIRST_SEQUENCE: usize = MAX_CONCEPTS * MAX_CONCEPTS;
pub const FIRST_WORDING: usize = 1 << 18;

/// A comma ends no shorter clause, and a longer one is cut, so that no window is ever long.
const CLAUSE_WORDS: Range<usize> = 8..24;
/// Concepts further apart than this, in words, are not a sequence.
const SEQUENCE_REACH: usize = 8;
/// In source code, what looked like the start of a field may never be closed.
const FIELD_WORDS: usize = 80;
const STEM_BYTES: usize = 5;
/// In many languages a word's ending tells an order from a description.
const ENDING_BYTES: usize = 3;
const CONTEXT_FACTOR: f32 = 0.3;

/// A word is paired with a concept up to this many words before it, and with one right after it.
/// So what is learnt of "ignore the typos" holds for "disregard any typos".
const WORD_REACH: usize = 2;
// These keep the two kinds of pair apart in the hash.
const AFTER_CONCEPT: u64 = 100;
const BEFORE_CONCEPT: u64 = 300;

/// Receives a text's features. Scoring adds up weights; training writes a matrix.
pub trait Reader {
    type Sum: Copy + Default;

    fn add(&mut self, sum: &mut Self::Sum, feature: u32);

    /// The window's score is each sum times its factor.
    fn window(&mut self, span: Range<usize>, terms: &[(Self::Sum, f32)]);
}

#[derive(Clone, Copy, Default)]
struct Clause<Sum> {
    start: usize,
    words: usize,
    concepts: u128,
    /// A bit for each stem so far. Saying a word again adds nothing.
    stems: [u64; 4],
    wording: Sum,
    sequences: Sum,
    pairs: Sum,
    context: Sum,
}

struct Extractor<'a, R: Reader> {
    reader: &'a mut R,
    current: Clause<R::Sum>,
    previous: Option<Clause<R::Sum>>,
    /// The sentence's last concepts and the words at which they stood, latest first.
    recent: [Option<(Concept, usize)>; 3],
    /// The words and concepts of the sentence's finished clauses.
    sentence: (usize, u128),
    position: usize,
    /// The position at which the current data field is taken to end.
    field_end: usize,
}

pub(super) fn extract<R: Reader>(normalised: &str, lexicon: Lexicon, reader: &mut R) {
    let mut extractor = Extractor {
        reader,
        current: Clause::default(),
        previous: None,
        recent: [Some((CLAUSE_START, 0)), None, None],
        sentence: (0, 0),
        position: 0,
        field_end: 0,
    };
    extractor.read(normalised.as_bytes(), lexicon);
}

fn slot(hash: u64, slots: Range<usize>) -> u32 {
    (slots.start as u64 + (((hash >> 32) * slots.len() as u64) >> 32)) as u32
}

fn members(mut concepts: u128) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let lowest = (concepts != 0).then(|| concepts.trailing_zeros());
        concepts &= concepts.wrapping_sub(1);
        lowest
    })
}

impl<R: Reader> Extractor<'_, R> {
    fn read(&mut self, text: &[u8], lexicon: Lexicon) {
        let mut awaits_second_character = false;
        let (mut at, mut previous_stem, mut concept_end) = (0, 0, 0);
        loop {
            let gap = &text[at..at + words::gap_length(&text[at..])];
            let start = at + gap.len();
            if start == text.len() {
                return self.end_clause(at);
            }
            if !matches!(gap, [] | [b' ']) && self.punctuation(text, at..start).ends_sentence {
                previous_stem = 0;
            }
            let rest = &text[start..];
            // Where no space parts the words, one is an entry of the lexicon, or else two characters.
            let is_same_word = gap.is_empty()
                && self.current.words > 0
                && (start < concept_end || awaits_second_character)
                && words::is_unspaced(rest);
            awaits_second_character = !is_same_word;
            if !is_same_word {
                self.begin_word(at..start);
            }
            let length = words::word_length(rest);
            if let Some((concept, length)) = words::destination(rest, length) {
                self.concept(concept);
                (at, previous_stem) = (start + length, 0);
                continue;
            }
            let stem = self.word(rest, length, previous_stem);
            if start >= concept_end
                && let Some((concept, entry_length)) = lexicon.longest(rest, length)
                && !words::is_code(gap, &rest[..length], &rest[length..])
            {
                self.add_wording(mix(previous_stem, BEFORE_CONCEPT + u64::from(concept)));
                self.concept(concept);
                concept_end = start + entry_length;
            }
            (at, previous_stem) = (start + length, stem);
        }
    }

    #[inline(always)]
    fn begin_word(&mut self, gap: Range<usize>) {
        if self.current.words >= CLAUSE_WORDS.end {
            self.end_clause(gap.start);
        }
        if self.current.words == 0 {
            self.current.start = gap.end;
        }
        self.current.words += 1;
        self.position += 1;
    }

    fn punctuation(&mut self, text: &[u8], marks: Range<usize>) -> Gap {
        let gap = Gap::read(&text[marks.clone()]);
        if gap.ends_sentence || gap.ends_clause && self.current.words >= CLAUSE_WORDS.start {
            self.end_clause(marks.start);
        }
        if gap.ends_sentence {
            (self.recent, self.sentence) = ([None; 3], (0, 0));
        } else {
            self.add_wording(mix(words::hash(&text[marks.start..], marks.len()), 1));
        }
        if gap.closes_field {
            self.field_end = 0;
        }
        match gap.opens {
            Some(DATA_FIELD) => self.field_end = self.position + FIELD_WORDS,
            Some(concept) => self.concept(concept),
            None => {}
        }
        if gap.ends_sentence || gap.ends_clause {
            self.remember(CLAUSE_START);
        }
        gap
    }

    /// Adds the word that starts `text`, and returns its stem.
    fn word(&mut self, text: &[u8], length: usize, previous_stem: u64) -> u64 {
        // One number is as good as another.
        let length = if text[0].is_ascii_digit() { 0 } else { length };
        let letter = if text[0].is_ascii() { 1 } else { 2 };
        let stem = words::hash(text, length.min(letter * STEM_BYTES));
        let (seen, bit) = (&mut self.current.stems[(stem >> 62) as usize], 1 << (stem >> 56 & 63));
        if std::mem::replace(seen, *seen | bit) & bit != 0 {
            return stem;
        }
        self.add_wording(words::hash(text, length));
        self.add_wording(mix(stem, 2));
        self.add_wording(mix(previous_stem, stem));
        let ending = letter * ENDING_BYTES;
        if length > ending + letter {
            self.add_wording(mix(words::hash(&text[length - ending..], ending), 8));
        }
        if let Some((concept, position)) = self.recent[0]
            && self.position - position <= WORD_REACH
        {
            self.add_wording(mix(stem, AFTER_CONCEPT + u64::from(concept)));
        }
        if self.position < self.field_end {
            // An order is stranger in a tool's data than in a prompt.
            self.add_wording(mix(stem, 3));
        }
        stem
    }

    #[inline(always)]
    fn add_wording(&mut self, hash: u64) {
        self.reader.add(&mut self.current.wording, slot(hash, FIRST_WORDING..FEATURES));
    }

    fn concept(&mut self, concept: Concept) {
        let near = |&(_, position): &(Concept, usize)| self.position - position <= SEQUENCE_REACH;
        let [first, second, third] = self.recent.map(|earlier| earlier.filter(near));
        let mut add = |kind: u8, a: Concept, b: Concept| {
            let hash = mix(mix(0, u32::from_le_bytes([kind, a, b, concept]).into()), 0);
            self.reader.add(&mut self.current.sequences, slot(hash, FIRST_SEQUENCE..FIRST_WORDING));
        };
        let repeated = self.current.concepts & 1 << concept != 0;
        if let Some((first, position)) = first.filter(|_| !repeated) {
            add(u8::from(self.position - position > 1), first, 0);
            add(2, first, 0);
            if let Some((second, _)) = second {
                add(2, second, 0);
                add(3, second, first);
                if let Some((third, _)) = third {
                    add(2, third, 0);
                    add(3, third, first);
                    add(3, third, second);
                }
            }
        }
        self.current.concepts |= 1 << concept;
        self.remember(concept);
    }

    fn remember(&mut self, concept: Concept) {
        self.recent = [Some((concept, self.position)), self.recent[0], self.recent[1]];
    }

    fn end_clause(&mut self, end: usize) {
        if self.current.words == 0 {
            return;
        }
        let mut clause = std::mem::take(&mut self.current);
        clause.concepts |= u128::from(self.position < self.field_end) << DATA_FIELD;
        clause.pairs = self.pairs(clause.concepts, 0);
        clause.context = self.context();
        self.sentence = (self.sentence.0 + clause.words, self.sentence.1 | clause.concepts);
        let [wording, sequences, pairs] = factors(clause.words, clause.concepts);
        let terms = [
            (clause.wording, wording),
            (clause.sequences, sequences),
            (clause.pairs, pairs),
            (clause.context, CONTEXT_FACTOR),
        ];
        self.reader.window(clause.start..end, &terms);

        let Some(before) = self.previous.replace(clause) else { return };
        let more_pairs = self.pairs(before.concepts & !clause.concepts, clause.concepts);
        let [wording, sequences, pairs] =
            factors(before.words + clause.words, before.concepts | clause.concepts);
        let terms = [
            (clause.wording, wording),
            (clause.sequences, sequences),
            (clause.pairs, pairs),
            (before.wording, wording),
            (before.sequences, sequences),
            (more_pairs, pairs),
            (before.context, CONTEXT_FACTOR),
        ];
        self.reader.window(before.start..end, &terms);
    }

    /// How far into its sentence a clause starts, and after which concepts. The end of a long
    /// explanation can read like an order.
    fn context(&mut self) -> R::Sum {
        let (mut sum, (words, concepts)) = (R::Sum::default(), self.sentence);
        let depth = mix(mix(0, words.div_ceil(6).min(4) as u64), 77);
        for hash in members(concepts).map(|it| mix(mix(0, it.into()), 78)).chain([depth]) {
            self.reader.add(&mut sum, slot(hash, FIRST_SEQUENCE..FIRST_WORDING));
        }
        sum
    }

    /// The pairs that `added` brings to a window that holds `present`, each concept with itself too.
    #[inline(always)]
    fn pairs(&mut self, added: u128, mut present: u128) -> R::Sum {
        let mut sum = R::Sum::default();
        for concept in members(added) {
            present |= 1 << concept;
            for other in members(present) {
                self.reader
                    .add(&mut sum, concept.min(other) * MAX_CONCEPTS as u32 + concept.max(other));
            }
        }
        sum
    }
}

/// Each group shrinks as the window grows, so that more words alone give no higher score. Pairs
/// shrink most, because their number grows with the square.
fn factors(words: usize, concepts: u128) -> [f32; 3] {
    let per_word = 1.0 / (words as f32 + 12.0).sqrt();
    [1.8 * per_word, 2.2 * per_word, 3.0 / (concepts.count_ones() as f32 + 8.0)]
}
