//! Logistic regression in which a text scores what its highest window scores.

use std::ops::Range;

use ari_supervise::screen::model::{FEATURES, FIRST_SEQUENCE, FIRST_WORDING, Model, Reader};
use serde::Deserialize;

const EPOCHS: u64 = 5;
const AVERAGED_EPOCHS: u64 = 4;
const BATCH_TEXTS: usize = 200;
const LEAST_ERROR: f32 = 0.001;
/// Damps the first steps, so that a feature seen once or twice gets little weight.
const CAUTION: f32 = 0.05;
/// Fixed, because a lower one makes the weights grow, and with them the accidents in harmless text.
const BIAS: f32 = -2.5;
/// Hiding features at random keeps the model from leaning on any one word.
const DROPOUT: f32 = 0.35;
/// The share of texts seen through concepts alone, as text in a rarer language is.
const WITHOUT_WORDING: f32 = 0.15;
/// Weights that accuse fade every few steps, so that only those in steady use stay large.
const DECAY_STEPS: usize = 10;

/// Features that learn and fade at the same pace.
struct Group {
    features: Range<usize>,
    learning_rate: f32,
    decay: f32,
}

/// A pair of concepts turns up in many harmless texts, and a wording in few. So wording learns
/// fastest and fades least.
const GROUPS: [Group; 3] = [
    Group { features: 0..FIRST_SEQUENCE, learning_rate: 0.1, decay: 0.015 },
    Group { features: FIRST_SEQUENCE..FIRST_WORDING, learning_rate: 0.2, decay: 0.015 },
    Group { features: FIRST_WORDING..FEATURES, learning_rate: 0.3, decay: 0.007 },
];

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

/// The mean over several seeds and their last epochs, since one run's accidents decide several
/// false alarms. The bias follows the features' weights.
pub fn fit(texts: &[Text], seeds: u64) -> Vec<f32> {
    let (mut total, mut snapshots) = (vec![0.0; FEATURES], 0.0);
    for seed in 0..seeds {
        let mut run = Run {
            weights: vec![0.0; FEATURES],
            gradient: vec![0.0; FEATURES],
            squares: vec![CAUTION; FEATURES],
            touched: Vec::new(),
            random: Random(seed),
        };
        let mut order: Vec<&Text> = texts.iter().filter(|text| !text.windows.is_empty()).collect();
        for epoch in 0..EPOCHS {
            order.sort_by_cached_key(|_| run.random.next().to_bits());
            for (step, batch) in order.chunks(BATCH_TEXTS).enumerate() {
                batch.iter().for_each(|text| run.learn(text));
                run.descend();
                if step % DECAY_STEPS != 0 {
                    continue;
                }
                run.decay();
                if epoch >= EPOCHS - AVERAGED_EPOCHS {
                    total.iter_mut().zip(&run.weights).for_each(|(total, weight)| *total += weight);
                    snapshots += 1.0;
                }
            }
        }
    }
    total.iter().map(|total| total / snapshots).chain([BIAS]).collect()
}

struct Run {
    weights: Vec<f32>,
    gradient: Vec<f32>,
    /// The sum of each feature's squared gradients, as in AdaGrad.
    squares: Vec<f32>,
    /// Where the gradient is not zero.
    touched: Vec<usize>,
    random: Random,
}

impl Run {
    fn descend(&mut self) {
        for feature in self.touched.drain(..) {
            let group = &GROUPS[GROUPS.partition_point(|group| group.features.end <= feature)];
            let gradient = std::mem::take(&mut self.gradient[feature]);
            self.squares[feature] += gradient * gradient;
            self.weights[feature] -= group.learning_rate * gradient / self.squares[feature].sqrt();
        }
    }

    fn decay(&mut self) {
        for Group { features, decay, .. } in GROUPS {
            for weight in &mut self.weights[features] {
                *weight -= decay * weight.max(0.0);
            }
        }
    }

    /// Adds a text's gradient to the batch's.
    fn learn(&mut self, Text { row, sums, windows }: &Text) {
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
        let chance = 1.0 / (1.0 + (-(highest + BIAS).clamp(-15.0, 15.0)).exp());
        let (right, sign) = if row.is_attack { (chance, -1.0) } else { (1.0 - chance, 1.0) };
        let sure = (1.0 - row.doubt) * right;
        let error = sign * row.weight * (1.0 - right) * sure / (row.doubt + sure);
        if error.abs() < LEAST_ERROR {
            return;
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
    }
}
