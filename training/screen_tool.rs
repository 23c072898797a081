//! The Rust half of train.py, so that training and scoring share one extraction.
//!
//! `lexicon FILE` writes the compiled lexicon. The other two read a JSON value a line on stdin:
//! `fit MODEL SEEDS` learns from rows with that model's lexicon, and writes the weights and then the
//! bias as little-endian `f32`. `score MODEL` writes the sanitizer's score for each string.

mod fit;

use std::error::Error;
use std::io::{self, BufWriter, Write};

use ari_supervise::screen::model::{self, Model};
use ari_supervise::screen::{Sanitizer, Settings, Trust};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let mut out = BufWriter::new(io::stdout().lock());
    match &arguments[..] {
        [mode, source] if mode == "lexicon" => {
            out.write_all(&model::compile_lexicon(&std::fs::read_to_string(source)?)?)?;
        }
        [mode, weights, seeds] if mode == "fit" => {
            let model = Model::from_weights(std::fs::read(weights)?)?;
            let mut texts = Vec::new();
            for line in io::stdin().lines() {
                texts.push(fit::Text::read(serde_json::from_str(&line?)?, &model));
            }
            for weight in fit::fit(&texts, seeds.parse()?) {
                out.write_all(&weight.to_le_bytes())?;
            }
        }
        [mode, weights] if mode == "score" => {
            let model = Model::from_weights(std::fs::read(weights)?)?;
            let sanitizer = Sanitizer::new(&Settings::default())?.with_model(model);
            for line in io::stdin().lines() {
                let text: String = serde_json::from_str(&line?)?;
                writeln!(out, "{}", sanitizer.scan(&text, Trust::Standard)?.score)?;
            }
        }
        _ => return Err("usage: screen_tool lexicon FILE | fit MODEL SEEDS | score MODEL".into()),
    }
    Ok(out.flush()?)
}
