//! What a call costs: the shipped table, under the `[prices]` of config.toml.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::bound::{Bound, LONGEST_OUTPUT};
use super::meter::Reading;
use super::usage::Part;

static SHIPPED: LazyLock<Prices> = LazyLock::new(|| {
    toml::from_str(include_str!("prices.toml")).expect("a test reads the shipped prices")
});

/// Providers' names for the tier that has the list price.
const STANDARD_TIERS: [&str; 6] =
    ["auto", "default", "standard", "on_demand", "unspecified", "traffic_type_unspecified"];
/// Anthropic's hour and OpenAI's twelve hours both cost this many times the input price.
const LONG_CACHE_WRITE: f64 = 2.0;
/// Bedrock's prefixes for a model that stays in one region.
const REGIONS: [&str; 6] = ["us.", "eu.", "apac.", "au.", "jp.", "us-gov."];

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(try_from = "f64")]
struct Rate(f64);

impl TryFrom<f64> for Rate {
    type Error = &'static str;

    fn try_from(price: f64) -> Result<Self, Self::Error> {
        let valid = price.is_finite() && price >= 0.0;
        valid.then_some(Self(price)).ok_or("a price is a number of dollars, zero or more")
    }
}

/// In dollars for a million tokens. A kind of input or output with no price has the plain one.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    input: Rate,
    cached: Option<Rate>,
    cache_write: Option<Rate>,
    cache_write_long: Option<Rate>,
    audio_input: Option<Rate>,
    image_input: Option<Rate>,
    output: Rate,
    audio_output: Option<Rate>,
    image_output: Option<Rate>,
    /// Dollars for one web search, and for a second of transcribed audio.
    search: Option<Rate>,
    second: Option<Rate>,
    long: Option<LongPrompt>,
    /// Factors on the price of all tokens: by service tier, and for staying in one region.
    #[serde(default)]
    tiers: BTreeMap<String, Rate>,
    regional: Option<Rate>,
    max_output: Option<u64>,
}

/// Factors on a call whose input is `above` so many tokens.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct LongPrompt {
    above: u64,
    input: Rate,
    output: Rate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cost {
    pub dollars: f64,
    /// The reply stated something that has no price here.
    pub estimated: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Prices(BTreeMap<String, Price>);

impl Prices {
    pub fn find(&self, provider: &str, model: &str) -> Option<&Price> {
        self.own(provider, model).or_else(|| SHIPPED.own(provider, model))
    }

    /// By the provider's own line, else by the maker's, whatever the provider writes around its name.
    fn own(&self, provider: &str, model: &str) -> Option<&Price> {
        let full = format!("{provider}/{model}");
        let names = [&full, model, makers_name(model)].into_iter();
        names.flat_map(|name| [name, undated(name)]).find_map(|name| self.0.get(name))
    }

    /// `None` for a model with no price whose reply states no cost.
    pub fn cost(&self, provider: &str, model: &str, reading: &Reading) -> Option<Cost> {
        if let Some(dollars) = reading.stated_cost {
            return Some(Cost { dollars, estimated: false });
        }
        let answered = || self.find(provider, reading.model.as_ref()?);
        let price =
            self.own(provider, model).or_else(answered).or_else(|| SHIPPED.own(provider, model))?;
        let regional = reading.regional || REGIONS.iter().any(|region| model.starts_with(region));
        let mut estimated = false;
        let mut known = |rate: Option<Rate>, otherwise: f64| {
            estimated |= rate.is_none();
            rate.map_or(otherwise, |rate| rate.0)
        };
        let mut factor = if regional { known(price.regional, 1.0) } else { 1.0 };
        for tier in reading.tiers.iter().filter(|tier| !STANDARD_TIERS.contains(&tier.as_str())) {
            factor *= known(price.tiers.get(tier).copied(), 1.0);
        }
        let extras =
            [(reading.searches as f64, price.search), (reading.audio_seconds, price.second)];
        let extras = extras.into_iter().filter(|(amount, _)| *amount > 0.0);
        let mut dollars: f64 =
            extras.fold(0.0, |sum, (amount, rate)| sum + amount * known(rate, 0.0));
        for part in &reading.parts {
            let other = part.model.as_ref().filter(|other| *other != model);
            dollars += match other.map(|other| self.find(provider, other)) {
                None => price.of(part) * factor,
                Some(Some(price)) => price.of(part),
                Some(None) => price.of(part) * known(None, factor),
            };
        }
        Some(Cost { dollars, estimated })
    }
}

impl Price {
    /// What a cost cap counts for a call that was let in because its reply would state its cost, and
    /// then did not: the rates of today's dearest general models.
    pub fn unknown(reading: &Reading) -> f64 {
        let price = Self { input: Rate(30.0), output: Rate(180.0), ..Self::default() };
        reading.parts.iter().map(|part| price.of(part)).sum()
    }

    pub fn longest_output(&self) -> u64 {
        self.max_output.unwrap_or(LONGEST_OUTPUT)
    }

    /// In dollars, at the dearest of this model's rates.
    pub fn at_most(&self, bound: Bound) -> f64 {
        let dearest = |rates: &[Option<Rate>], least| {
            rates.iter().flatten().map(|rate| rate.0).fold(least, f64::max)
        };
        let inputs = [self.cache_write, self.cache_write_long, self.audio_input, self.image_input];
        let input = dearest(&inputs, self.input.0 * LONG_CACHE_WRITE);
        let output = dearest(&[self.audio_output, self.image_output], self.output.0);
        let tiers: Vec<_> = self.tiers.values().copied().map(Some).collect();
        let factor = dearest(&tiers, 1.0) * dearest(&[self.regional], 1.0);
        self.total(bound.input, bound.input as f64 * input, bound.output as f64 * output) * factor
    }

    fn of(&self, part: &Part) -> f64 {
        // Each share comes out of what the ones before it left, and the rest has the plain rate.
        let priced = |mut left: u64, shares: &[(u64, Option<Rate>)], plain: Rate| {
            let mut sum = 0.0;
            for (tokens, rate) in shares {
                let tokens = left.min(*tokens);
                left -= tokens;
                sum += tokens as f64 * rate.unwrap_or(plain).0;
            }
            sum + left as f64 * plain.0
        };
        let (usage, long_write) = (part.usage, Rate(self.input.0 * LONG_CACHE_WRITE));
        let inputs = [
            (usage.cached, self.cached),
            (part.cache_written_long, self.cache_write_long.or(Some(long_write))),
            (usage.cache_written.saturating_sub(part.cache_written_long), self.cache_write),
            (part.audio_input, self.audio_input),
            (part.image_input, self.image_input),
        ];
        let outputs =
            [(part.audio_output, self.audio_output), (part.image_output, self.image_output)];
        let input = priced(usage.input, &inputs, self.input);
        self.total(usage.input, input, priced(usage.output, &outputs, self.output))
    }

    /// `input` and `output` are in millionths of a dollar.
    fn total(&self, prompt_tokens: u64, input: f64, output: f64) -> f64 {
        let long = self.long.filter(|long| prompt_tokens > long.above);
        long.map_or(input + output, |long| input * long.input.0 + output * long.output.0) / 1e6
    }
}

/// From `openai/gpt-5`, Vertex's `claude-opus-5@default` or Bedrock's `us.anthropic.claude-opus-5-v1:0`.
fn makers_name(model: &str) -> &str {
    let name = model.rsplit('/').next().unwrap_or(model);
    let name = name.split('@').next().unwrap_or(name);
    match ["anthropic.", "openai."].iter().find_map(|maker| name.split_once(maker)) {
        Some((_, name)) => name.rsplit_once("-v").map_or(name, |(name, _)| name),
        None => name,
    }
}

/// Without a closing `-20250929` or `-2025-09-29`.
fn undated(model: &str) -> &str {
    let is_date = |text: &str| text.bytes().filter(u8::is_ascii_digit).count() == 6;
    model
        .rmatch_indices("-20")
        .find(|(at, _)| is_date(&model[at + 3..]))
        .map_or(model, |(at, _)| &model[..at])
}
