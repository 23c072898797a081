//! The `[agent]` table of config.toml. Ernest Agent's variables fill what it leaves out.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use crate::base::units::Span;
pub use crate::egress::model::provider::from_env;
use crate::policy::models::spend::{self, Dollars};

const USUAL_STEPS: u32 = 10;
const MOST_STEPS: u32 = 50;
const RUN_TIMEOUT: Duration = Duration::from_secs(600);
const CODEX_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Debug, thiserror::Error)]
#[error("the variable {0} must be a whole number above 0")]
pub struct BadNumber(&'static str);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub provider: Option<String>,
    pub model: Option<String>,
    /// Model servers that may be private, or speak plain HTTP.
    pub allowlist: Option<Vec<String>>,
    /// A server that answers `POST /generate`.
    pub local_url: Option<String>,
    pub codex_folder: Option<PathBuf>,
    pub max_output_tokens: Option<NonZeroU64>,
    /// For one request to the model.
    pub model_timeout: Option<Span>,
    /// For a whole run.
    pub timeout: Option<Span>,
    pub max_steps: Option<NonZeroU32>,
    /// For each tenant, apart from the others.
    pub budget: Limits,
    pub tenants: BTreeMap<String, Limits>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub runs_per_hour: Option<u64>,
    #[serde(deserialize_with = "spend::tokens")]
    pub tokens_per_day: Option<u64>,
    pub cost_per_day: Option<Dollars>,
    /// Failed runs in a row that open the circuit breaker.
    pub failure_threshold: Option<NonZeroU64>,
    pub cooldown: Option<Span>,
}

impl Settings {
    pub fn limits(&self, tenant: &str) -> Limits {
        let (own, all) = (self.tenants.get(tenant).copied().unwrap_or_default(), self.budget);
        Limits {
            runs_per_hour: own.runs_per_hour.or(all.runs_per_hour),
            tokens_per_day: own.tokens_per_day.or(all.tokens_per_day),
            cost_per_day: own.cost_per_day.or(all.cost_per_day),
            failure_threshold: own.failure_threshold.or(all.failure_threshold),
            cooldown: own.cooldown.or(all.cooldown),
        }
    }

    pub fn steps(&self) -> Result<u32, BadNumber> {
        let steps =
            self.max_steps.map_or_else(|| number("MAX_MULTI_ACT_STEPS"), |n| Ok(Some(n)))?;
        Ok(steps.map_or(USUAL_STEPS, NonZeroU32::get).min(MOST_STEPS))
    }

    pub fn run_timeout(&self) -> Result<Duration, BadNumber> {
        time(self.timeout, "RUN_ONCE_TIMEOUT_MS", RUN_TIMEOUT)
    }

    pub fn codex_timeout(&self) -> Result<Duration, BadNumber> {
        time(self.model_timeout, "CODEX_TIMEOUT_MS", CODEX_TIMEOUT)
    }
}

fn number(name: &'static str) -> Result<Option<NonZeroU32>, BadNumber> {
    from_env(name).map(|text| text.parse().map_err(|_| BadNumber(name))).transpose()
}

fn time(set: Option<Span>, name: &'static str, usual: Duration) -> Result<Duration, BadNumber> {
    match set {
        Some(Span(time)) => Ok(time),
        None => Ok(number(name)?.map_or(usual, |ms| Duration::from_millis(ms.get().into()))),
    }
}
