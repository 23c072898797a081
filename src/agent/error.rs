//! Why a run ended early.

use std::time::Duration;

use super::adapter::{ModelError, SetupError};
use super::decision::DecisionError;
use crate::base::units::Span;
use crate::config::agent::BadNumber;
use crate::egress::model::budget::BudgetError;
use crate::egress::model::ledger::LedgerError;
use crate::tools::{RecordError, Refusal};

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("the first candidate action is no tool; GET /api/tools lists them")]
    UnknownCandidate,
    #[error("this token belongs to the tenant {0}; leave `tenantId` out, or use another token")]
    OtherTenant(String),
    #[error(transparent)]
    Budget(#[from] BudgetError),
    #[error(
        "the circuit breaker is open: the last {failures} runs of {account} failed; `ari-supervise \
         audit list --action agent_run_ended` says why"
    )]
    Breaker { account: String, failures: u64, wait: Duration },
    #[error("no model can be asked")]
    Setup(#[from] SetupError),
    #[error(transparent)]
    Setting(#[from] BadNumber),
    #[error(transparent)]
    Model(#[from] ModelError),
    #[error("the model's answer missed the decision schema twice")]
    Decision(#[source] DecisionError),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the run took more than {}; raise `timeout` in [agent]", Span(*.0))]
    Timeout(Duration),
    #[error("an operator killed the run")]
    Killed,
    #[error("cannot hold the steps' results in the state folder; make room on its disk")]
    Results(#[source] std::io::Error),
}

impl From<RecordError> for RunError {
    fn from(error: RecordError) -> Self {
        Refusal::from(error).into()
    }
}

impl From<LedgerError> for RunError {
    fn from(error: LedgerError) -> Self {
        BudgetError::from(error).into()
    }
}

impl RunError {
    /// A name for programs, and the HTTP status: Ernest Agent's, where it has one.
    pub fn code(&self) -> (&'static str, u16) {
        match self {
            Self::UnknownCandidate => ("unknown_tool", 400),
            Self::OtherTenant(_) => ("other_tenant", 403),
            Self::Breaker { .. } => ("circuit_breaker", 429),
            Self::Budget(error) if error.wait().is_some() => ("budget", 429),
            Self::Budget(BudgetError::NoPrice { .. }) => ("not_configured", 500),
            Self::Budget(_) => ("ledger_failed", 500),
            Self::Setup(_) | Self::Setting(_) => ("not_configured", 500),
            Self::Model(_) => ("model_failed", 500),
            Self::Decision(_) => ("invalid_decision", 400),
            Self::Refused(
                refusal @ (Refusal::Injection(_) | Refusal::Suspicious(_) | Refusal::UnknownTool),
            ) => (refusal.code().0, 500),
            Self::Refused(refusal) => refusal.code(),
            Self::Results(_) => ("internal", 500),
            Self::Timeout(_) => ("timeout", 504),
            Self::Killed => ("killed", 403),
        }
    }

    /// In whole seconds, for `Retry-After`.
    pub fn retry_after(&self) -> Option<u64> {
        let wait = match self {
            Self::Budget(error) => error.wait()?,
            Self::Breaker { wait, .. } => *wait,
            _ => return None,
        };
        Some(wait.as_secs() + 1)
    }

    /// The breaker is for runs that go wrong, not for those that a limit or a switch stops.
    pub(super) fn counts_as_failure(&self) -> bool {
        use Refusal::{Closing, KillSwitch};
        !matches!(self, Self::Budget(_) | Self::Killed | Self::Refused(Closing | KillSwitch))
    }
}
