//! Why a model cannot be asked, or did not answer.

use std::error::Error;
use std::time::Duration;

use hyper::StatusCode;

use super::retry::Retry;
use crate::base::units::Span;
use crate::config::agent::BadNumber;
use crate::egress::EgressError;
use crate::egress::dial::DialError;
use crate::egress::model::client::ClientError;
use crate::policy::models::UpstreamError;
use crate::policy::network::{HostError, Target};
use crate::tools::launcher::LauncherError;

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(
        "no provider is called `{0}`; use openai, anthropic, local, codex or mock, or declare an \
         OpenAI-compatible server as [providers.{0}] in config.toml"
    )]
    UnknownProvider(String),
    #[error("name one with `model` in [agent] of config.toml, or with {0}")]
    NoModel(String),
    #[error("the provider has neither a key nor a URL; set {0}")]
    NoKey(String),
    #[error("name the local server with `local_url` in [agent] of config.toml, or LOCAL_LLM_URL")]
    NoLocalUrl,

    #[error("the local server's URL is not valid")]
    LocalUrl(#[from] UpstreamError),
    #[error("an entry of the allowlist is not valid")]
    Allowlist(#[from] HostError),
    #[error(
        "{0} is private or speaks plain HTTP; add it to `allowlist` in [agent] of config.toml, or \
         to LOCAL_LLM_ALLOWLIST"
    )]
    NotListed(Target),
    #[error(transparent)]
    Route(#[from] EgressError),
    #[error(transparent)]
    Number(#[from] BadNumber),
}

#[derive(Debug, thiserror::Error)]
pub enum ModelError {
    #[error("cannot form the request to the model")]
    Request(#[from] hyper::http::Error),
    #[error("cannot ask the model at {server}{}", remedy(.source))]
    Reach { server: Target, source: ClientError },
    #[error("the model's reply broke off")]
    BrokenOff(#[source] Box<dyn Error + Send + Sync>),
    #[error("the model did not answer within {}; raise `model_timeout` in [agent]", Span(*.0))]
    Timeout(Duration),
    #[error("the model's server answered {}: {message}", .status.as_u16())]
    Status { status: StatusCode, message: String, retry: Retry },
    #[error("the model's reply is larger than 16 MiB")]
    TooLarge,
    #[error("the server's reply is not what {0} should give; check the provider and its URL")]
    Shape(&'static str),
    #[error("the model's answer was cut off at {0} tokens; raise `max_output_tokens` in [agent]")]
    CutOff(u64),
    #[error("Codex's folder is not inside the workspace; change `codex_folder` or CODEX_CWD")]
    CodexFolder(#[source] Option<std::io::Error>),
    #[error("cannot run Codex (`provider` in [agent] of config.toml chooses another model)")]
    CodexLaunch(#[from] LauncherError),
    #[error("Codex gave no answer: {0}")]
    Codex(String),
}

fn remedy(error: &ClientError) -> &'static str {
    let is_private = matches!(error, ClientError::Dial(DialError::NotPublic(_)));
    if is_private { " (a private server must be on the `allowlist` in [agent])" } else { "" }
}

impl ModelError {
    pub fn retry(&self) -> Retry {
        match self {
            Self::Status { retry, .. } => *retry,
            Self::Reach { source: ClientError::Dial(DialError::NotPublic(_)), .. } => Retry::Never,
            Self::Reach { .. } | Self::BrokenOff(_) | Self::Timeout(_) => Retry::Backoff,
            _ => Retry::Never,
        }
    }

    /// The request never reached a model, or was turned away.
    pub fn cost_nothing(&self) -> bool {
        match self {
            Self::Reach { source, .. } => !matches!(source, ClientError::Unanswered(_)),
            Self::CodexLaunch(error) => {
                matches!(error, LauncherError::Refused(_) | LauncherError::KillSwitch)
            }
            Self::Request(_) | Self::Status { .. } | Self::CodexFolder(_) => true,
            _ => false,
        }
    }
}
