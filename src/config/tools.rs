//! The `[tools.NAME]` tables of config.toml.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schema::Schema;
use crate::base::units::{Bytes, Span};
use crate::policy::network::HostRule;
use crate::screen::Trust;

/// One `[tools.NAME]` table. docs/reference/tools.md describes each key.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Declared {
    pub enabled: Option<bool>,
    pub description: Option<String>,
    pub command: Option<Vec<String>>,
    pub stdin: Option<String>,
    pub schema: Option<Schema>,
    pub profile: Option<String>,
    pub hosts: Vec<HostRule>,
    pub env: BTreeMap<String, String>,
    pub timeout: Option<Span>,
    pub approval_timeout: Option<Span>,
    pub max_output: Option<Bytes>,
    #[serde(default, deserialize_with = "any_case")]
    pub output_trust: Option<Trust>,
    pub redact: Option<bool>,
    pub allowed_agents: Vec<String>,
    #[serde(default, alias = "required_trust_level", deserialize_with = "any_case")]
    pub min_trust: Option<Trust>,
    pub tier: Option<Tier>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "UPPERCASE", try_from = "String")]
#[schemars(!try_from)]
pub enum Tier {
    Read,
    Write,
    Destructive,
    Admin,
}

impl TryFrom<String> for Tier {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match name.trim().to_ascii_uppercase().as_str() {
            "READ" | "READ_ONLY" => Ok(Self::Read),
            "WRITE" | "WRITE_SAFE" => Ok(Self::Write),
            "DESTRUCTIVE" | "WRITE_DESTRUCTIVE" => Ok(Self::Destructive),
            "ADMIN" => Ok(Self::Admin),
            _ => Err(format!("`{name}` is not a tier; use READ, WRITE, DESTRUCTIVE or ADMIN")),
        }
    }
}

impl Tier {
    pub fn needs_approval(self) -> bool {
        self >= Self::Destructive
    }

    pub fn risk(self) -> f64 {
        match self {
            Self::Read => 0.1,
            Self::Write => 0.3,
            Self::Destructive => 0.6,
            Self::Admin => 0.9,
        }
    }
}

fn any_case<'de, D: serde::Deserializer<'de>>(level: D) -> Result<Option<Trust>, D::Error> {
    let name = String::deserialize(level)?.trim().to_lowercase();
    Trust::deserialize(serde::de::value::StringDeserializer::new(name)).map(Some)
}
