//! The caps on tokens and cost, for a sandboxed run and for a tenant's agent step alike. A call's
//! cost is known only afterwards, so each holds back the most that it can cost, and the last one
//! admitted is the only one that passes a cap.

use std::time::Duration;

use serde::Serialize;
use tokio::sync::watch;
use tokio::time::timeout;

use super::ledger::{Admission, Advance, Ledger, LedgerError};
use crate::base::state::State;
use crate::base::text::printable;
use crate::policy::models::spend::{Dollars, Spend, TokenLimits};

/// How often a call that waits for those of other runs looks again.
const LOOK_AGAIN: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cap {
    MaxTokens,
    MaxCost,
    TokensPerDay,
    CostPerDay,
}

#[derive(Debug, thiserror::Error)]
pub enum BudgetError {
    #[error("this run has used {spent} tokens and its cap is {limit}; raise it with --max-tokens")]
    RunTokens { spent: u64, limit: u64 },
    #[error("this run has cost {spent} and its cap is {limit}; raise it with --max-cost")]
    RunCost { spent: Dollars, limit: Dollars },
    #[error(
        "{account} has used its {limit} tokens in the last 24 hours; wait, or raise `tokens_per_day`"
    )]
    DayTokens { account: String, limit: u64, wait: Duration },
    #[error("{account} has spent its {limit} in the last 24 hours; wait, or raise `cost_per_day`")]
    DayCost { account: String, limit: Dollars, wait: Duration },
    #[error(
        "a cost cap is set, and the model `{name}` has no price; add `\"{name}\" = {{ input = DOLLARS, \
         output = DOLLARS }}`, for a million tokens, under [prices] in config.toml, or cap tokens \
         instead", name = printable(.model)
    )]
    NoPrice { model: String },
    #[error("a cap is set, and {0} cannot be metered; drop the cap for such a call")]
    Unmetered(&'static str),
    #[error(transparent)]
    Ledger(#[from] LedgerError),
}

impl BudgetError {
    pub fn cap(&self) -> Option<Cap> {
        match self {
            Self::RunTokens { .. } => Some(Cap::MaxTokens),
            Self::RunCost { .. } => Some(Cap::MaxCost),
            Self::DayTokens { .. } => Some(Cap::TokensPerDay),
            Self::DayCost { .. } => Some(Cap::CostPerDay),
            Self::NoPrice { .. } | Self::Unmetered(_) | Self::Ledger(_) => None,
        }
    }

    /// When to come back, if waiting helps.
    pub fn wait(&self) -> Option<Duration> {
        match self {
            Self::DayTokens { wait, .. }
            | Self::DayCost { wait, .. }
            | Self::Ledger(LedgerError::TooManyRuns { wait, .. }) => Some(*wait),
            _ => None,
        }
    }
}

#[derive(Default)]
struct Balance {
    spent: Spend,
    /// What each call under way may yet cost.
    under_way: Vec<Spend>,
}

pub struct Budget {
    limits: TokenLimits,
    ledger: Ledger,
    balance: watch::Sender<Balance>,
}

/// One admitted call. Give it to [`Budget::settle`].
pub struct Reservation {
    most: Spend,
    advance: Option<Advance>,
}

impl Budget {
    /// `account` reads like `profile codex`. No file is touched until a limit needs it.
    pub fn new(limits: TokenLimits, state: &State, account: &str) -> Self {
        Self { limits, ledger: Ledger::new(state, account), balance: watch::Sender::default() }
    }

    pub fn limits(&self) -> TokenLimits {
        self.limits
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// Counts a run against `runs_per_hour`.
    pub fn start_run(&self) -> Result<(), BudgetError> {
        if self.limits.per_day().is_some() {
            // Better to refuse the run over a damaged ledger than each of its calls.
            self.ledger.spent_today()?;
        }
        Ok(self.limits.runs_per_hour.map_or(Ok(()), |limit| self.ledger.start_run(limit))?)
    }

    /// Fails if a daily cap is used up. Counts nothing.
    pub fn check_day(&self) -> Result<(), BudgetError> {
        let Some(limit) = self.limits.per_day() else { return Ok(()) };
        let account = self.ledger.account().to_owned();
        match self.ledger.waits(limit)? {
            (Some(wait), _) => Err(BudgetError::DayTokens { account, limit: limit.tokens, wait }),
            (_, Some(wait)) => Err(BudgetError::DayCost { account, limit: limit.cost, wait }),
            (None, None) => Ok(()),
        }
    }

    /// `advance` counts at once, and stands if the call is never settled. `most` is what the call
    /// may cost in all. Only one thread may call this.
    pub async fn admit(&self, advance: Spend, most: Spend) -> Result<Reservation, BudgetError> {
        let limit = self.limits.per_run();
        let mut changes = self.balance.subscribe();
        let advance = loop {
            let (spent, held) = {
                let Balance { spent, under_way } = &*changes.borrow_and_update();
                (*spent, under_way.iter().fold(*spent, |sum, call| sum.plus(*call)))
            };
            if spent.tokens >= limit.tokens {
                return Err(BudgetError::RunTokens { spent: spent.tokens, limit: limit.tokens });
            } else if spent.reaches(limit) {
                return Err(BudgetError::RunCost { spent: spent.cost, limit: limit.cost });
            } else if !held.reaches(limit) {
                let Some(per_day) = self.limits.per_day() else { break None };
                match self.ledger.admit(advance, most, per_day)? {
                    Admission::Granted(advance) => break Some(advance),
                    Admission::UsedUp => self.check_day()?,
                    Admission::Held => {}
                }
            }
            let _ = timeout(LOOK_AGAIN, changes.changed()).await;
        };
        self.balance.send_modify(|balance| balance.under_way.push(most));
        Ok(Reservation { most, advance })
    }

    pub fn settle(&self, reservation: &Reservation, spent: Spend) -> Result<(), LedgerError> {
        self.balance.send_modify(|balance| {
            let ours = balance.under_way.iter().position(|most| *most == reservation.most);
            ours.map(|index| balance.under_way.swap_remove(index));
            balance.spent = balance.spent.plus(spent);
        });
        reservation.advance.as_ref().map_or(Ok(()), |advance| self.ledger.settle(advance, spent))
    }
}
