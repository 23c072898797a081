//! Whether the chain verifies, for `/metrics`.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::{Mutex, watch};

use crate::audit::Log;
use crate::base::state::State;

/// Verifying takes at most one part in this many of a core, however often it is asked for.
const REST_FACTOR: u32 = 20;
/// A scrape waits this long for a fresh verdict, and otherwise reports the last.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct Health {
    pub valid: bool,
    pub events: u64,
    pub verified_at: SystemTime,
}

pub struct ChainHealth {
    latest: watch::Sender<Health>,
    /// When the next verification may start. It is locked during one.
    due: Arc<Mutex<Instant>>,
}

impl ChainHealth {
    /// For a chain of `events` that was verified just now.
    pub fn new(events: u64) -> Self {
        let health = Health { valid: true, events, verified_at: SystemTime::now() };
        Self { latest: watch::Sender::new(health), due: Arc::new(Mutex::new(Instant::now())) }
    }

    pub async fn check(&self, state: &State) -> Health {
        if let Ok(mut due) = self.due.clone().try_lock_owned()
            && *due <= Instant::now()
        {
            let (state, latest) = (state.clone(), self.latest.clone());
            let verifying = tokio::task::spawn_blocking(move || {
                let began = Instant::now();
                let verdict = Log::open(&state).and_then(|log| log.verify(None));
                let (valid, events) = verdict.map_or((false, 0), |it| (it.valid, it.events));
                latest.send_replace(Health { valid, events, verified_at: SystemTime::now() });
                *due = began + began.elapsed() * REST_FACTOR;
            });
            let _ = tokio::time::timeout(PATIENCE, verifying).await;
        }
        *self.latest.borrow()
    }
}
