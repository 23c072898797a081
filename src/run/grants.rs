//! Adds to what a live run may do, and saves that for later runs.

use std::cell::RefCell;
use std::sync::PoisonError;

use serde_json::json;

use super::LaunchError;
use super::platform::Sandbox;
use crate::approvals::{Answer, StoreError};
use crate::audit::{AuditError, Chain, Event};
use crate::base::files::Files;
use crate::base::paths::is_within;
use crate::base::run_id::RunId;
use crate::base::state::State;
use crate::egress::{Egress, EgressError};
use crate::keeper::channel::Channel;
use crate::policy::grant::Grant;
use crate::policy::saved::{Saved, SavedError};
use crate::policy::{Policy, PolicyError};
use crate::screen::Trust;
use crate::undo::AddedGrants;

#[derive(Debug, thiserror::Error)]
pub enum GrantError {
    #[error(
        "{0}, so it counts only from the next run; add --save, or start that run with the flag"
    )]
    NextRun(&'static str),
    #[cfg(target_os = "linux")]
    #[error("cannot publish port {port} on the host's loopback")]
    Publish { port: u16, source: std::io::Error },
    #[cfg(target_os = "linux")]
    #[error("the sandbox could not be widened: {0}")]
    Keeper(String),
    #[error(transparent)]
    Launch(#[from] LaunchError),
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error(transparent)]
    Egress(#[from] EgressError),
    #[error(transparent)]
    Saved(#[from] SavedError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("it cannot be put on the record")]
    Audit(#[from] AuditError),
}

/// The parts of a run that never change.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub policy: &'a Policy,
    pub state: &'a State,
    pub chain: &'a Chain,
    pub run: &'a RunId,
    pub sandbox: &'a Sandbox,
}

pub(super) struct Grants<'a> {
    pub context: Context<'a>,
    pub channel: std::sync::Arc<Channel>,
    pub egress: Egress,
    /// The policy's, with what has been added since.
    pub files: RefCell<Files>,
    pub for_undo: AddedGrants,
}

impl Grants<'_> {
    /// An error if no answer can give this.
    pub fn check(&self, grant: &Grant) -> Result<(), GrantError> {
        grant.check(self.context.policy.machine.as_ref(), self.context.state)?;
        if let Grant::Host(rule) = grant {
            self.egress.check_metered(rule)?;
        }
        Ok(())
    }

    /// Why this run cannot get it, though the next one can.
    pub fn obstacle(&self, grant: &Grant) -> Option<&'static str> {
        match grant {
            Grant::Host(_) => None,
            _ => self.context.sandbox.obstacle(grant, &self.files.borrow()),
        }
    }

    pub fn add(&self, grant: &Grant) -> Result<(), GrantError> {
        self.check(grant)?;
        if let Some(obstacle) = self.obstacle(grant) {
            return Err(GrantError::NextRun(obstacle));
        }
        if let Grant::Host(rule) = grant {
            return Ok(self.egress.allow(rule.clone())?);
        }
        let details = json!({"run": self.context.run, "grant": grant});
        self.context.chain.append(&[Event::new(
            "grant_added",
            "supervisor",
            Trust::System,
            details,
        )])?;
        let mut files = self.files.borrow_mut();
        if let Grant::Write(path) = grant
            && !is_within(path, &files.write)
        {
            self.egress.credentials().programs.distrust(path);
            self.for_undo.lock().unwrap_or_else(PoisonError::into_inner).push(path.clone());
        }
        self.context.sandbox.widen(grant, &mut files, &self.channel)
    }

    /// Does nothing for an answer that ends with the run.
    pub fn save(&self, grant: &Grant, answer: Answer) -> Result<(), SavedError> {
        match answer {
            Answer::Here => {
                Saved::here(self.context.state, &self.context.policy.files.workspace).add(grant)
            }
            Answer::Always => Saved::everywhere(self.context.state).add(grant),
            Answer::Once | Answer::Run | Answer::No => Ok(()),
        }
    }
}
