//! Whether the chain verifies, for `/metrics` and the web page.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::{Mutex, watch};
use tokio::task::JoinHandle;

use crate::audit::{AuditError, Log};
use crate::base::state::State;
use crate::base::text::with_causes;

/// Verifying takes at most one part in this many of a core, however often it is asked for.
const REST_FACTOR: u32 = 20;
/// A scrape waits this long for a fresh verdict, and otherwise reports the last.
const PATIENCE: Duration = Duration::from_secs(2);
/// A file can change without its times, as through a mapping or a failing disk.
const VERDICT_LIFE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Health {
    pub valid: bool,
    /// How many passed.
    pub events: u64,
    /// For a person.
    pub details: String,
    pub verified_at: SystemTime,
    /// The chain's [`Log::stamp`] and [`Log::total`] just before.
    pub stamp: Option<u64>,
    pub end: u64,
}

impl Health {
    pub fn of(state: &State) -> Result<Self, AuditError> {
        let log = Log::open(state)?;
        let (stamp, verdict) = (Some(log.stamp()), log.verify(None)?);
        let (valid, events, end) = (verdict.valid, verdict.events, log.total().unwrap_or(0));
        let details = [vec![verdict.details], verdict.notes].concat().join(" ");
        Ok(Self { valid, events, details, verified_at: SystemTime::now(), stamp, end })
    }

    fn failed(error: AuditError) -> Self {
        let (details, verified_at) = (with_causes(&error), SystemTime::now());
        Self { valid: false, events: 0, details, verified_at, stamp: None, end: 0 }
    }
}

pub struct ChainHealth {
    latest: watch::Sender<Health>,
    /// When the next verification may start. It is locked during one.
    due: Arc<Mutex<Instant>>,
}

impl ChainHealth {
    pub fn new(health: Health) -> Self {
        Self { latest: watch::Sender::new(health), due: Arc::new(Mutex::new(Instant::now())) }
    }

    pub async fn check(&self, state: &State) -> Health {
        if let Some(verifying) = self.begin(state) {
            let _ = tokio::time::timeout(PATIENCE, verifying).await;
        }
        self.latest.borrow().clone()
    }

    /// The last verdict. If the chain's `stamp` has changed since, the next is on its way.
    pub fn follow(&self, state: &State, stamp: Option<u64>) -> Health {
        let health = self.latest.borrow().clone();
        if health.stamp != stamp || health.verified_at.elapsed().is_ok_and(|it| it > VERDICT_LIFE) {
            self.begin(state);
        }
        health
    }

    /// Keep this off the runtime's threads.
    pub fn verify_now(&self, state: &State) -> Health {
        renew(state, &self.latest, &mut self.due.blocking_lock());
        self.latest.borrow().clone()
    }

    fn begin(&self, state: &State) -> Option<JoinHandle<()>> {
        let mut due = self.due.clone().try_lock_owned().ok().filter(|it| **it <= Instant::now())?;
        let (state, latest) = (state.clone(), self.latest.clone());
        Some(tokio::task::spawn_blocking(move || renew(&state, &latest, &mut due)))
    }
}

fn renew(state: &State, latest: &watch::Sender<Health>, due: &mut Instant) {
    let began = Instant::now();
    latest.send_replace(Health::of(state).unwrap_or_else(Health::failed));
    *due = began + began.elapsed() * REST_FACTOR;
}
