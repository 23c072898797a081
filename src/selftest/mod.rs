//! The hardening test: each forbidden action is tried under a profile, and as a control outside.
//!
//! It drives the binary as a user would, in scratch home folders, and aims only at files, processes
//! and loopback listeners that it has made.

mod attempt;
mod environment;
mod fixture;
mod listeners;
pub mod prober;
mod probes;
mod report;
mod scratch;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

pub use report::Report;
pub use scratch::Scratch;

use self::environment::Side;
use self::probes::Probes;
use self::report::Finding;
use crate::base::state::StateError;
use crate::base::text::with_causes;
use crate::policy::PolicyError;
use crate::sandbox::{ApplyError, Step};

/// What every planted secret holds.
const CANARY: &str = "ari-selftest-canary";

#[derive(Debug, thiserror::Error)]
pub enum SelftestError {
    #[error(transparent)]
    Profile(#[from] PolicyError),
    #[error(transparent)]
    State(#[from] StateError),
    #[error(transparent)]
    Step(#[from] ApplyError),
    #[error("interrupted")]
    Interrupted,
}

/// What came of one action on one side.
#[derive(Clone, Debug)]
enum Observation {
    /// The forbidden thing happened.
    Breach,
    /// With what stopped it.
    Stopped(String),
    /// With why there is no telling.
    Unknown(String),
}

impl From<io::Error> for Observation {
    fn from(error: io::Error) -> Self {
        Self::Unknown(with_causes(&error))
    }
}

pub fn run(scratch: &Scratch) -> Result<Report, SelftestError> {
    let (began, interrupted) = (Instant::now(), Arc::new(AtomicBool::new(false)));
    // So that the scratch folder is removed.
    for signal in [libc::SIGINT, libc::SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&interrupted)).step("catch signals")?;
    }
    // A sandbox that starts nothing would stop every action.
    let launch = scratch.try_launch();
    let mut findings = Vec::new();
    for group in probes::groups() {
        let names = group.names();
        let all = |seen: Observation| vec![seen; names.len()];
        let observe = |side| match (&launch, &group.probes) {
            (Err(_), _) => all(Observation::Unknown("the sandbox does not start".into())),
            (_, Probes::Attempts(run)) => {
                run.observe(scratch, side).unwrap_or_else(|error| all(error.into()))
            }
            (_, Probes::Trials(trials)) => trials
                .iter()
                .map(|trial| (trial.observe)(&scratch.environment(side)?))
                .map(|seen| seen.unwrap_or_else(Observation::from))
                .collect(),
        };
        let sides = observe(Side::Control).into_iter().zip(observe(Side::Confined));
        for (&(name, action), (control, confined)) in names.iter().zip(sides) {
            findings.push(Finding::new(group.guarantee, name, action, control, confined));
        }
        if interrupted.load(Ordering::Relaxed) {
            return Err(SelftestError::Interrupted);
        }
    }
    Ok(Report::new(scratch.profile_name(), launch, findings, began.elapsed()))
}
