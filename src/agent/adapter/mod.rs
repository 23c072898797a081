//! The models: each takes a prompt and gives text.

mod allowlist;
mod codex;
mod dialect;
mod error;
mod http;
mod retry;

use std::path::PathBuf;

use self::codex::Codex;
pub use self::error::{ModelError, SetupError};
use self::http::Http;
use super::prompt::Prompt;
use crate::base::state::State;
use crate::config::Config;
use crate::config::agent::from_env;
use crate::egress::model::meter::Reading;
use crate::egress::model::provider::Provider;
use crate::egress::model::usage::estimate;
use crate::egress::model::vault::KeySource;
use crate::tools::Launcher;

const MOCK_ANSWER: &str = r#"{"actionType":"complete_run","confidence":1}"#;

pub struct Adapter {
    pub provider: String,
    kind: Kind,
}

enum Kind {
    Http(Box<Http>),
    Codex(Codex),
    /// The same answer every time, for testing a client.
    Mock(String),
}

/// What a model that is a program needs.
pub struct Place<'a> {
    pub launcher: &'a Launcher,
    pub workspace: PathBuf,
    pub tokens_left: Option<u64>,
    /// Whom a sandbox would run for.
    pub origin: serde_json::Value,
}

pub struct Answer {
    pub text: Result<String, ModelError>,
    /// `None` if the model may have done the work without saying what it cost.
    pub usage: Option<Reading>,
}

impl From<ModelError> for Answer {
    fn from(error: ModelError) -> Self {
        Self { usage: error.cost_nothing().then(Reading::default), text: Err(error) }
    }
}

impl Adapter {
    pub fn new(config: &Config, state: &State) -> Result<Self, SetupError> {
        let has_key = |name: &&str| {
            config.providers.get(*name).is_some_and(|provider| provider.key.is_some())
                || KeySource::find(&Provider::named(name)).is_some()
        };
        let by_key = || ["openai", "anthropic"].into_iter().find(has_key).unwrap_or("codex").into();
        let named = config.agent.provider.clone().or_else(|| from_env("LLM_PROVIDER"));
        let mut provider = named.unwrap_or_else(by_key);
        if !config.providers.contains_key(&provider) {
            provider.make_ascii_lowercase();
        }
        let kind = match provider.as_str() {
            "codex" => Kind::Codex(Codex::new(&config.agent)?),
            "mock" => Kind::Mock(from_env("MOCK_LLM_RESPONSE").unwrap_or(MOCK_ANSWER.into())),
            name => Kind::Http(Http::new(name, config, state)?.into()),
        };
        Ok(Self { provider, kind })
    }

    /// Empty where the other side chooses.
    pub fn model(&self) -> &str {
        match &self.kind {
            Kind::Http(http) => &http.model,
            Kind::Codex(codex) => codex.model.as_deref().unwrap_or_default(),
            Kind::Mock(_) => "",
        }
    }

    /// What one answer may cost beside its prompt.
    pub fn output_tokens(&self) -> u64 {
        match &self.kind {
            Kind::Http(http) => http.output_tokens,
            Kind::Codex(_) => codex::USUAL_TOKENS,
            Kind::Mock(text) => estimate(text.len()),
        }
    }

    /// One try.
    pub async fn ask(&self, prompt: &Prompt, place: Place<'_>) -> Answer {
        let answer = match &self.kind {
            Kind::Http(http) => http.ask(prompt).await,
            Kind::Codex(codex) => codex.ask(prompt, place).await,
            Kind::Mock(text) => Ok(Answer { text: Ok(text.clone()), usage: None }),
        };
        answer.unwrap_or_else(Answer::from)
    }
}
