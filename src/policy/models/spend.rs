//! Tokens and dollars: as people type them, and as caps count them.

use std::fmt;
use std::str::FromStr;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const NANOS: f64 = 1e9;

/// In billionths, so that sums are exact.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Dollars(pub u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Spend {
    pub tokens: u64,
    pub cost: Dollars,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct TokenLimits {
    pub max_tokens: Option<u64>,
    pub max_cost: Option<Dollars>,
    pub runs_per_hour: Option<u64>,
    pub tokens_per_day: Option<u64>,
    pub cost_per_day: Option<Dollars>,
}

impl TokenLimits {
    /// On tokens or on cost: either needs every call to be metered.
    pub fn has_cap(&self) -> bool {
        self.max_tokens.is_some() || self.tokens_per_day.is_some() || self.caps_cost()
    }

    pub fn caps_cost(&self) -> bool {
        self.max_cost.is_some() || self.cost_per_day.is_some()
    }

    pub fn per_run(&self) -> Spend {
        Spend::limit(self.max_tokens, self.max_cost)
    }

    pub fn per_day(&self) -> Option<Spend> {
        let limit = Spend::limit(self.tokens_per_day, self.cost_per_day);
        (limit != Spend::UNLIMITED).then_some(limit)
    }
}

impl Spend {
    pub const UNLIMITED: Self = Self { tokens: u64::MAX, cost: Dollars(u64::MAX) };

    pub fn tokens(tokens: u64) -> Self {
        Self { tokens, cost: Dollars(0) }
    }

    fn limit(tokens: Option<u64>, cost: Option<Dollars>) -> Self {
        Self { tokens: tokens.unwrap_or(u64::MAX), cost: cost.unwrap_or(Self::UNLIMITED.cost) }
    }

    pub fn plus(self, other: Self) -> Self {
        let cost = Dollars(self.cost.0.saturating_add(other.cost.0));
        Self { tokens: self.tokens.saturating_add(other.tokens), cost }
    }

    /// In tokens or in cost.
    pub fn reaches(self, limit: Self) -> bool {
        let reaches = |used, limit| limit != u64::MAX && used >= limit;
        reaches(self.tokens, limit.tokens) || reaches(self.cost.0, limit.cost.0)
    }
}

impl Dollars {
    pub fn new(dollars: f64) -> Self {
        Self((dollars * NANOS).round() as u64)
    }

    pub fn as_f64(self) -> f64 {
        self.0 as f64 / NANOS
    }
}

/// `5`, `0.50`, `$1,000`, `5 USD`.
impl FromStr for Dollars {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_ascii_lowercase();
        let bare = lower.strip_suffix("usd").unwrap_or(&lower).trim_matches(['$', ' ']);
        let dollars = decimal(bare).filter(|dollars| *dollars <= 1e9).map(Self::new);
        dollars.ok_or_else(|| format!("`{text}` is not a number of dollars, such as 5 or 0.50"))
    }
}

/// In cents, or in as many more places as it takes to show two digits.
impl fmt::Display for Dollars {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let places = self.0.checked_ilog10().map_or(2, |size| 10_usize.saturating_sub(size as _));
        let text = format!("{:.*}", places.clamp(2, 9), self.as_f64());
        let cents_end = text.find('.').map_or(0, |point| point + 3);
        write!(f, "${}{}", &text[..cents_end], text[cents_end..].trim_end_matches('0'))
    }
}

impl Serialize for Dollars {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.as_f64())
    }
}

impl<'de> Deserialize<'de> for Dollars {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        written(deserializer)?.parse().map_err(D::Error::custom)
    }
}

/// `500000`, `500,000`, `500k`, `1.5M`. The units are powers of 1000.
pub fn parse_tokens(text: &str) -> Result<u64, String> {
    let lower = text.trim().to_ascii_lowercase();
    let units = [("k", 1e3), ("m", 1e6), ("b", 1e9), ("g", 1e9), ("", 1.0)];
    let count = units.iter().find_map(|(unit, factor)| {
        let number = lower.strip_suffix(unit)?.trim_end();
        // `500.000` is half a million in much of the world.
        let is_ambiguous = unit.is_empty() && number.contains('.') && !number.contains('e');
        Some(decimal(number).filter(|_| !is_ambiguous)? * factor)
    });
    let count = count.filter(|count| (count - count.round()).abs() < 1e-3);
    let problem = || format!("`{text}` is not a number of tokens, such as 500k, 2M or 500,000");
    count.map(|count| count.round() as u64).ok_or_else(problem)
}

/// For `deserialize_with`.
pub fn tokens<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    parse_tokens(&written(deserializer)?).map(Some).map_err(D::Error::custom)
}

/// A setting is a number, or text as a flag takes it.
fn written<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a number, or text such as \"500k\"")]
    enum Written {
        Text(String),
        Number(f64),
    }
    Ok(match Written::deserialize(deserializer)? {
        Written::Text(text) => text,
        Written::Number(number) => number.to_string(),
    })
}

/// Separators may only stand between thousands, so that `1,5` is never taken for 15.
fn decimal(text: &str) -> Option<f64> {
    let (whole, fraction) = text.split_at(text.find('.').unwrap_or(text.len()));
    let groups: Vec<_> = whole.split([',', '_', ' ']).collect();
    let is_grouped = groups[1..].iter().all(|group| group.len() == 3) && !whole.starts_with("0,");
    let number: f64 = (groups.concat() + fraction).parse().ok()?;
    (is_grouped && number.is_finite() && number >= 0.0).then_some(number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_are_read_as_meant_or_refused() {
        for text in ["500000", "500k", "500 K", "0.5M", "500,000", "500_000", " 500 000", "5e5"] {
            assert_eq!(parse_tokens(text), Ok(500_000), "{text}");
        }
        assert_eq!(parse_tokens("4.1m"), Ok(4_100_000));
        for text in ["", "k", "-1", "1,5M", "500.000", "1.5", "2X", "nan", "inf", "1,,000", "2Mi"] {
            assert!(parse_tokens(text).is_err(), "{text}");
        }
    }

    #[test]
    fn dollars_are_read_as_meant_or_refused() {
        for (text, shown) in
            [("5", "$5.00"), ("$0.50", "$0.50"), ("1,000 USD", "$1000.00"), (".00042$", "$0.00042")]
        {
            assert_eq!(text.parse::<Dollars>().unwrap().to_string(), shown);
        }
        for text in ["", "$", "-1", "0,50", "0,500", "5 EUR", "inf", "1e30"] {
            assert!(text.parse::<Dollars>().is_err(), "{text}");
        }
    }
}
