//! The Rust half of train.py, so that training and scoring share one extraction.
//!
//! `lexicon FILE` writes the compiled lexicon. The other two read one JSON string a line on stdin:
//! `features MODEL` writes little-endian arrays, each after its length, and `score MODEL` writes the
//! sanitizer's score for each text.

use std::error::Error;
use std::io::{self, BufWriter, Write};
use std::ops::Range;

use ari_supervise::screen::model::{self, Model, Reader};
use ari_supervise::screen::{Sanitizer, Settings, Trust};

/// A sparse matrix with a row for each window, and the windows that belong to each text.
#[derive(Default)]
struct Matrix {
    features: Vec<u32>,
    /// The bits of an `f32`.
    values: Vec<u32>,
    window_ends: Vec<u32>,
    text_ends: Vec<u32>,
    sums: Vec<Vec<u32>>,
}

impl Reader for Matrix {
    /// An index into `sums`, once something has been added.
    type Sum = Option<usize>;

    fn add(&mut self, sum: &mut Self::Sum, feature: u32) {
        let index = *sum.get_or_insert_with(|| {
            self.sums.push(Vec::new());
            self.sums.len() - 1
        });
        self.sums[index].push(feature);
    }

    fn window(&mut self, _: Range<usize>, terms: &[(Self::Sum, f32)]) {
        for &(sum, factor) in terms {
            self.features.extend(sum.iter().flat_map(|&index| &self.sums[index]));
            self.values.resize(self.features.len(), factor.to_bits());
        }
        self.window_ends.push(self.features.len() as u32);
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let texts = serde_json::Deserializer::from_reader(io::stdin().lock()).into_iter::<String>();
    let mut out = BufWriter::new(io::stdout().lock());
    match &arguments[..] {
        [mode, source] if mode == "lexicon" => {
            out.write_all(&model::compile_lexicon(&std::fs::read_to_string(source)?)?)?;
        }
        [mode, weights] if mode == "features" => {
            let model = Model::from_weights(std::fs::read(weights)?)?;
            let mut all = Matrix::default();
            for text in texts {
                model.read_features(&text?, &mut all);
                all.sums.clear();
                all.text_ends.push(all.window_ends.len() as u32);
            }
            let layout = [model::FIRST_SEQUENCE, model::FIRST_WORDING].map(|it| it as u32).to_vec();
            for array in [layout, all.features, all.values, all.window_ends, all.text_ends] {
                for number in std::iter::once(array.len() as u32).chain(array) {
                    out.write_all(&number.to_le_bytes())?;
                }
            }
        }
        [mode, weights] if mode == "score" => {
            let model = Model::from_weights(std::fs::read(weights)?)?;
            let sanitizer = Sanitizer::new(&Settings::default())?.with_model(model);
            for text in texts {
                writeln!(out, "{}", sanitizer.scan(&text?, Trust::Standard)?.score)?;
            }
        }
        _ => return Err("usage: screen_tool lexicon FILE | features MODEL | score MODEL".into()),
    }
    Ok(out.flush()?)
}
