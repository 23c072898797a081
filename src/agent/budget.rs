//! A tenant's account: its budget, its circuit breaker, and its turn to run. Every count is written
//! before the thing that it counts, so a kill resets nothing.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, SystemTime};

use tokio::sync::OwnedMutexGuard;

use super::RunError;
use crate::base::state::State;
use crate::config::agent::Limits;
use crate::egress::model::budget::{Budget, BudgetError};
use crate::egress::model::ledger::{Failures, LedgerError};
use crate::policy::models::spend::{Dollars, TokenLimits};

const FAILURE_THRESHOLD: u64 = 5;
const COOLDOWN: Duration = Duration::from_secs(30);

/// One admitted run. The tenant's next run waits until this is dropped.
pub struct Account {
    pub budget: Budget,
    limits: Limits,
    failures: u64,
    _turn: OwnedMutexGuard<()>,
}

/// How much of each limit is used. Only what has a limit is counted.
#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Standing {
    runs: u64,
    runs_per_hour: Option<u64>,
    tokens: u64,
    tokens_per_day: Option<u64>,
    cost_usd: Dollars,
    cost_per_day: Option<Dollars>,
    failures: u64,
    /// Until the circuit breaker closes, if it is open.
    breaker_seconds: Option<u64>,
}

impl Standing {
    pub fn of(state: &State, tenant: &str, limits: Limits) -> Result<Self, LedgerError> {
        let budget = budget_of(state, tenant, limits);
        let ledger = budget.ledger();
        let (failures, spent) = (ledger.failures()?, ledger.spent_today()?);
        Ok(Self {
            runs: ledger.runs_this_hour()?,
            runs_per_hour: limits.runs_per_hour,
            tokens: spent.tokens,
            tokens_per_day: limits.tokens_per_day,
            cost_usd: spent.cost,
            cost_per_day: limits.cost_per_day,
            failures: failures.count,
            breaker_seconds: cooldown_left(limits, failures).map(|wait| wait.as_secs() + 1),
        })
    }
}

/// Fails if the tenant has used up its runs, tokens or cost. Counts nothing, and waits for no run.
pub fn check_budget(state: &State, tenant: &str, limits: Limits) -> Result<(), BudgetError> {
    let budget = budget_of(state, tenant, limits);
    limits.runs_per_hour.map(|limit| budget.ledger().check_runs(limit)).transpose()?;
    budget.check_day()
}

impl Account {
    /// A run that is refused is not counted.
    pub async fn admit(state: &State, tenant: &str, limits: Limits) -> Result<Self, RunError> {
        let turn = queue_of(tenant).lock_owned().await;
        let budget = budget_of(state, tenant, limits);
        let recent @ Failures { count: failures, .. } = budget.ledger().failures()?;
        budget.check_day()?;
        if let Some(wait) = cooldown_left(limits, recent) {
            let account = budget.ledger().account().to_owned();
            return Err(RunError::Breaker { account, failures, wait });
        }
        budget.start_run()?;
        Ok(Self { budget, limits, failures, _turn: turn })
    }

    pub fn tokens_left(&self) -> Result<Option<u64>, LedgerError> {
        let left =
            |limit: u64| Ok(limit.saturating_sub(self.budget.ledger().spent_today()?.tokens));
        self.limits.tokens_per_day.map(left).transpose()
    }

    pub fn succeeded(&self) -> Result<(), LedgerError> {
        if self.failures == 0 {
            Ok(())
        } else {
            self.budget.ledger().set_failures(Failures::default())
        }
    }

    /// Whether that opened the breaker.
    pub fn failed(&self) -> Result<bool, LedgerError> {
        let count = self.failures.saturating_add(1);
        self.budget.ledger().set_failures(Failures { count, latest: Some(SystemTime::now()) })?;
        Ok(count >= threshold(self.limits))
    }
}

fn budget_of(state: &State, tenant: &str, limits: Limits) -> Budget {
    let Limits { runs_per_hour, tokens_per_day, cost_per_day, .. } = limits;
    let limits = TokenLimits { runs_per_hour, tokens_per_day, cost_per_day, ..Default::default() };
    Budget::new(limits, state, &format!("tenant {tenant}"))
}

fn cooldown_left(limits: Limits, failures: Failures) -> Option<Duration> {
    let cooldown = limits.cooldown.map_or(COOLDOWN, |span| span.0);
    // A clock that was put back must not hold the breaker open until it has caught up.
    let left = cooldown.checked_sub(failures.latest?.elapsed().ok()?)?;
    (failures.count >= threshold(limits)).then_some(left)
}

fn threshold(limits: Limits) -> u64 {
    limits.failure_threshold.map_or(FAILURE_THRESHOLD, u64::from)
}

/// Kept apart from the settings, so that a reload does not let a second run in.
fn queue_of(tenant: &str) -> Arc<tokio::sync::Mutex<()>> {
    static QUEUES: Mutex<BTreeMap<String, Weak<tokio::sync::Mutex<()>>>> =
        Mutex::new(BTreeMap::new());
    let mut queues = QUEUES.lock().unwrap_or_else(PoisonError::into_inner);
    queues.retain(|_, queue| queue.strong_count() > 0);
    let queue = queues.get(tenant).and_then(Weak::upgrade).unwrap_or_default();
    queues.insert(tenant.to_owned(), Arc::downgrade(&queue));
    queue
}
