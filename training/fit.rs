//! Logistic regression in which a text scores what its highest window scores.

use std::ops::Range;

use ari_supervise::screen::model::{FEATURES, FIRST_WORDING, Model, Reader};
use serde::Deserialize;

const EPOCHS: u64 = 6;
const AVERAGED_EPOCHS: u64 = 4;
const BATCH_TEXTS: usize = 200;
const LEAST_ERROR: f32 = 0.001;
/// Damps the first steps, so that a feature seen once or twice gets little weight.
const CAUTION: f32 = 0.1;
const LEARNING_RATE: f32 = 0.2;
const BIAS_RATE: f32 = 0.005;
/// Hiding features at random keeps the model from leaning on any one word.
const DROPOUT: f32 = 0.4;
/// The share of texts seen through concepts alone, as text in a rarer language is.
const WITHOUT_WORDING: f32 = 0.2;
/// Weights that accuse fade every few steps, so that only those in steady use stay large.
const DECAY: f32 = 0.013;
const DECAY_STEPS: usize = 10;

/// What train.py sends.
#[derive(Deserialize)]
pub struct Row {
    text: String,
    is_attack: bool,
    weight: f32,
    /// The chance that its label rests on a context that the row lacks.
    doubt: f32,
}

pub struct Text {
    row: Row,
    sums: Vec<Vec<u32>>,
    /// Each window's terms: an index into `sums`, and a factor.
    windows: Vec<Vec<(usize, f32)>>,
}

impl Text {
    pub fn read(mut row: Row, model: &Model) -> Self {
        let text = std::mem::take(&mut row.text);
        let mut read = Self { row, sums: Vec::new(), windows: Vec::new() };
        model.read_features(&text, &mut read);
        read
    }
}

impl Reader for Text {
    /// An index into `sums`, once something has been added.
    type Sum = Option<usize>;

    fn add(&mut self, sum: &mut Self::Sum, feature: u32) {
        let index = *sum.get_or_insert_with(|| {
            self.sums.push(Vec::with_capacity(32));
            self.sums.len() - 1
        });
        self.sums[index].push(feature);
    }

    fn window(&mut self, _: Range<usize>, terms: &[(Self::Sum, f32)]) {
        self.windows.push(terms.iter().filter_map(|&(sum, by)| Some((sum?, by))).collect());
    }
}

/// SplitMix64, so that the same rows always give the same model.
#[derive(Clone, Copy)]
struct Random(u64);

impl Random {
    /// From 0 up to 1.
    fn next(&mut self) -> f32 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        ((mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb) >> 40) as f32 / (1 << 24) as f32
    }
}

/// The bias follows the features' weights.
const BIAS: usize = FEATURES;

/// The mean over several seeds and their last epochs, since one run's accidents decide several
/// false alarms.
pub fn fit(texts: &[Text], seeds: u64) -> Vec<f32> {
    let mut mean = vec![0.0; BIAS + 1];
    for seed in 0..seeds {
        let mut run = Run {
            weights: [vec![0.0; FEATURES], vec![-3.0]].concat(),
            gradient: vec![0.0; FEATURES],
            touched: Vec::new(),
            random: Random(seed),
        };
        let mut squares = vec![CAUTION; FEATURES];
        let mut order: Vec<&Text> = texts.iter().filter(|text| !text.windows.is_empty()).collect();
        for epoch in 0..EPOCHS {
            order.sort_by_cached_key(|_| run.random.next().to_bits());
            for (step, batch) in order.chunks(BATCH_TEXTS).enumerate() {
                let error: f32 = batch.iter().map(|text| run.learn(text)).sum();
                run.weights[BIAS] -= BIAS_RATE * error;
                for feature in run.touched.drain(..) {
                    let gradient = std::mem::take(&mut run.gradient[feature]);
                    squares[feature] += gradient * gradient;
                    run.weights[feature] -= LEARNING_RATE * gradient / squares[feature].sqrt();
                }
                if step % DECAY_STEPS == 0 {
                    for weight in &mut run.weights[..BIAS] {
                        *weight -= DECAY * weight.max(0.0);
                    }
                }
            }
            if epoch >= EPOCHS - AVERAGED_EPOCHS {
                for (mean, weight) in mean.iter_mut().zip(&run.weights) {
                    *mean += weight / (seeds * AVERAGED_EPOCHS) as f32;
                }
            }
        }
    }
    mean
}

struct Run {
    weights: Vec<f32>,
    gradient: Vec<f32>,
    /// Where the gradient is not zero.
    touched: Vec<usize>,
    random: Random,
}

impl Run {
    /// Adds a text's gradient to the batch's, and returns that of the bias.
    fn learn(&mut self, Text { row, sums, windows }: &Text) -> f32 {
        let has_wording = self.random.next() >= WITHOUT_WORDING;
        // The same draws hide the same features on the way back.
        let mut draws = self.random;
        let shown = |feature: u32, random: &mut Random| {
            let is_seen = has_wording | ((feature as usize) < FIRST_WORDING);
            f32::from((random.next() >= DROPOUT) & is_seen) / (1.0 - DROPOUT)
        };
        let value = |features: &Vec<u32>| -> f32 {
            features.iter().map(|&it| self.weights[it as usize] * shown(it, &mut self.random)).sum()
        };
        let values: Vec<f32> = sums.iter().map(value).collect();
        let margin =
            |terms: &Vec<(usize, f32)>| terms.iter().map(|&(sum, by)| values[sum] * by).sum();
        let margins: Vec<f32> = windows.iter().map(margin).collect();
        let highest = margins.iter().copied().fold(f32::MIN, f32::max);
        let chance = 1.0 / (1.0 + (-(highest + self.weights[BIAS]).clamp(-15.0, 15.0)).exp());
        let (right, sign) = if row.is_attack { (chance, -1.0) } else { (1.0 - chance, 1.0) };
        let sure = (1.0 - row.doubt) * right;
        let error = sign * row.weight * (1.0 - right) * sure / (row.doubt + sure);
        if error.abs() < LEAST_ERROR {
            return error;
        }

        // The error goes to the windows that are at or near the highest.
        let nearness = margins.iter().map(|margin| (2.0 * (margin - highest)).exp());
        let share = error / nearness.clone().sum::<f32>();
        let mut errors = vec![0.0; sums.len()];
        for (terms, near) in windows.iter().zip(nearness) {
            terms.iter().for_each(|&(sum, by)| errors[sum] += share * near * by);
        }
        for (features, error) in sums.iter().zip(errors) {
            for &feature in features {
                let part = error * shown(feature, &mut draws);
                if part.abs() > LEAST_ERROR / 4.0 {
                    let gradient = &mut self.gradient[feature as usize];
                    self.touched.extend((*gradient == 0.0).then_some(feature as usize));
                    *gradient += part;
                }
            }
        }
        error
    }
}
