//! How far the sender of a text is believed.

use std::fmt;

use serde::{Deserialize, Serialize};

/// More trust compares greater: `a.min(b)` is the less trusted, and `a >= b` is "at least `b`".
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    clap::ValueEnum,
    schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Trust {
    System = 5,
    Operator = 4,
    Verified = 3,
    Standard = 2,
    Untrusted = 1,
    Hostile = 0,
}

impl Trust {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::Operator => "operator",
            Self::Verified => "verified",
            Self::Standard => "standard",
            Self::Untrusted => "untrusted",
            Self::Hostile => "hostile",
        }
    }

    /// Turns a score into a risk.
    pub fn multiplier(self) -> f64 {
        match self {
            Self::System => 0.5,
            Self::Operator => 0.6,
            Self::Verified => 0.75,
            Self::Standard => 1.0,
            Self::Untrusted => 1.5,
            Self::Hostile => 2.0,
        }
    }
}

impl fmt::Display for Trust {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::Trust;
    use clap::ValueEnum;

    #[test]
    fn more_trust_compares_greater_and_multiplies_less() {
        for pair in Trust::value_variants().windows(2) {
            assert!(pair[0] > pair[1] && pair[0].multiplier() < pair[1].multiplier(), "{pair:?}");
        }
    }
}
