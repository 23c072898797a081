//! Why the gate did not let something through.

use std::path::PathBuf;

use super::launcher::LauncherError;
use super::tokens::TokenError;
use super::{RecordError, Scope};
use crate::approvals::StoreError;
use crate::base::units::Span;
use crate::screen::{Assessment, TooLarge, Trust, Verdict};

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the kill switch is on; an operator lifts it with `ari-supervise kill-switch off`")]
    KillSwitch,
    #[error("there is no such tool; GET /api/tools lists them, and config.toml declares more")]
    UnknownTool,
    #[error("{0}")]
    Arguments(String),
    /// The arguments fit the schema, but not the workspace or each other.
    #[error("{0}")]
    Unusable(String),
    #[error("the argument `{0}` leads out of the workspace; name a path inside it")]
    OutsideWorkspace(String),
    #[error(
        "the text reads as a prompt injection (risk {}); `ari-supervise scan` shows where",
        .0.risk_score
    )]
    Injection(Verdict),
    #[error(
        "the guardian rates this a risk of {} ({}); send it with higher trust, or reword it",
        .0.risk_score, [&.0.patterns[..], &.0.anomalies].concat().join(", ")
    )]
    Suspicious(Assessment),
    #[error(transparent)]
    TooLarge(#[from] TooLarge),
    #[error("this token lacks the scope {0}; `ari-supervise token create --scope {0}` makes one")]
    Scope(Scope),
    #[error(
        "cannot give this tenant the workspace {path}: {why}; set `tenants_folder` under \
         [gateway], or name a folder under [gateway.workspaces]"
    )]
    NoWorkspace { path: PathBuf, why: String },
    #[error("the agent {agent} may not call {tool}; add it to the tool's `allowed_agents`")]
    Agent { tool: String, agent: String },
    #[error("{tool} needs {needs} trust and the caller has {has}; use a token with more")]
    Trust { tool: String, has: Trust, needs: Trust },
    #[error("the tier of {tool} is too risky for {has} trust; use a token with more")]
    Tier { tool: String, has: Trust },
    #[error("an operator denied this call{}", .0.iter().map(|why| format!(": {why}")).collect::<String>())]
    Denied(Option<String>),
    #[error(
        "nobody approved this call within {0}; call again and run `ari-supervise approvals`, or \
         raise `approval_timeout`"
    )]
    Lapsed(Span),
    #[error("this call's token was revoked or expired while it waited; call again with another")]
    TokenEnded,
    #[error("the caller withdrew this call")]
    Withdrawn,
    #[error("too many of this caller's calls await approval; decide some, then call again")]
    TooManyWaiting,
    #[error("ari-supervise is shutting down; call again once it is back")]
    Closing,
    #[error("the request cannot be put on the record")]
    Record(#[from] RecordError),
    #[error(transparent)]
    Approvals(#[from] StoreError),
    #[error(transparent)]
    Tokens(#[from] TokenError),
    #[error(transparent)]
    Launch(#[from] LauncherError),
}

impl Refusal {
    /// A name for programs, and the HTTP status.
    pub fn code(&self) -> (&'static str, u16) {
        match self {
            Self::KillSwitch => ("kill_switch", 403),
            Self::UnknownTool => ("unknown_tool", 404),
            Self::Arguments(_) => ("invalid_arguments", 400),
            Self::Unusable(_) => ("unusable_arguments", 409),
            Self::OutsideWorkspace(_) => ("outside_workspace", 403),
            Self::Injection(_) => ("injection", 403),
            Self::Suspicious(_) => ("suspicious", 403),
            Self::TooLarge(_) => ("too_large", 413),
            Self::Scope(_) => ("out_of_scope", 403),
            Self::NoWorkspace { .. } => ("no_workspace", 500),
            Self::Agent { .. } => ("agent_not_allowed", 403),
            Self::Trust { .. } => ("trust_too_low", 403),
            Self::Tier { .. } => ("tier_too_high", 403),
            Self::Denied(_) => ("approval_denied", 403),
            Self::Lapsed(_) => ("approval_lapsed", 403),
            Self::TokenEnded => ("token_ended", 403),
            Self::Withdrawn => ("withdrawn", 403),
            Self::TooManyWaiting => ("too_many_waiting", 429),
            Self::Closing => ("shutting_down", 503),
            Self::Record(_) => ("audit_failed", 503),
            Self::Approvals(_) | Self::Tokens(_) => ("approvals_failed", 500),
            Self::Launch(_) => ("launch_failed", 500),
        }
    }
}
