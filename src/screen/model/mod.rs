//! A linear model over windows of a clause or two. training/train.py trains it.

mod features;
mod lexicon;
mod words;

use std::borrow::Cow;
use std::ops::Range;

pub use features::{FEATURES, FIRST_SEQUENCE, FIRST_WORDING, Reader};
pub use lexicon::{LexiconError, compile_lexicon};

use self::lexicon::{LEXICON_BYTES, Lexicon};
use super::normalise::Normalised;
use super::verdict::{BLOCKING_RISK, rounded};

/// After it come the scale and the bias, as little-endian `f32`, a signed byte per feature, and the
/// compiled lexicon.
const MAGIC: &[u8; 8] = b"ARISCRN3";
const HEADER_BYTES: usize = MAGIC.len() + 8;
const FILE_BYTES: usize = HEADER_BYTES + FEATURES + LEXICON_BYTES;

/// How fast the score leaves the blocking risk as a window's margin leaves zero.
const SCORE_PER_MARGIN: f64 = 0.4;
/// Anything less blocks at no trust level.
const LEAST_REPORTED: f64 = 0.4;
const MAX_REPORTED: usize = 8;

#[derive(Debug)]
pub struct Model {
    file: Cow<'static, [u8]>,
}

#[derive(Debug, thiserror::Error)]
#[error("these are not weights for this version of the model; retrain it")]
pub struct WrongWeights;

/// A stretch of normalised text, and its score from 0 to 1.
pub(super) struct Suspect {
    pub span: Range<usize>,
    pub score: f64,
}

impl Model {
    pub(super) fn shipped() -> Self {
        static FILE: &[u8; FILE_BYTES] = include_bytes!("../data/model.bin");
        Self { file: Cow::Borrowed(FILE) }
    }

    /// Other weights than the shipped ones, for validation.
    pub fn from_weights(file: Vec<u8>) -> Result<Self, WrongWeights> {
        let fits = file.starts_with(MAGIC) && file.len() == FILE_BYTES;
        fits.then_some(Self { file: Cow::Owned(file) }).ok_or(WrongWeights)
    }

    /// Gives `reader` the features that this model would score.
    pub fn read_features(&self, text: &str, reader: &mut impl Reader) {
        features::extract(&Normalised::new(text).text, self.lexicon(), reader);
    }

    fn lexicon(&self) -> Lexicon<'_> {
        Lexicon::new(&self.file[HEADER_BYTES + FEATURES..])
    }

    /// The highest-scoring windows that do not overlap.
    pub(super) fn suspects(&self, normalised: &str) -> Vec<Suspect> {
        let (header, weights) = self.file.split_at(HEADER_BYTES);
        let number = |index: usize| f32::from_le_bytes(header.as_chunks().0[index]);
        let mut scorer =
            Scorer { weights, scale: number(2), bias: number(3), suspects: Vec::new() };
        features::extract(normalised, self.lexicon(), &mut scorer);
        for suspect in &mut scorer.suspects {
            suspect.score = rounded(suspect.score.min(1.0));
        }
        scorer.suspects
    }
}

struct Scorer<'a> {
    weights: &'a [u8],
    scale: f32,
    bias: f32,
    suspects: Vec<Suspect>,
}

impl Reader for Scorer<'_> {
    type Sum = i32;

    fn add(&mut self, sum: &mut i32, feature: u32) {
        *sum += i32::from(self.weights[feature as usize] as i8);
    }

    #[inline]
    fn window(&mut self, span: Range<usize>, terms: &[(i32, f32)]) {
        let sum: f32 = terms.iter().map(|&(sum, factor)| sum as f32 * factor).sum();
        let score = BLOCKING_RISK + SCORE_PER_MARGIN * f64::from(self.scale * sum + self.bias);
        if score >= LEAST_REPORTED {
            self.keep(span, score);
        }
    }
}

impl Scorer<'_> {
    #[cold]
    fn keep(&mut self, span: Range<usize>, score: f64) {
        let overlaps = |other: &Suspect| span.start < other.span.end;
        // Among sure windows the first is kept, which is the shortest.
        let better = |other: &Suspect| other.score >= score.min(1.0);
        if self.suspects.iter().any(|other| overlaps(other) && better(other)) {
            return;
        }
        self.suspects.retain(|other| !overlaps(other));
        self.suspects.push(Suspect { span, score });
        self.suspects.sort_by(|a, b| b.score.total_cmp(&a.score));
        self.suspects.truncate(MAX_REPORTED);
    }
}
