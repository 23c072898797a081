//! Stops new tool calls and agent steps in every process, and runs too if the operator says so. It
//! is on while `$ARI_HOME/kill-switch` exists, so it outlasts a restart.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Caller, GateError, Recorder};
use crate::base::state::State;
use crate::records::{Run, RunError};

/// The file's content while the switch covers runs.
const RUNS: &str = "runs\n";

pub struct KillSwitch {
    path: PathBuf,
    state: State,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Position {
    /// Whether tool calls and agent steps are refused.
    pub on: bool,
    /// Whether every run is ended and refused too. Only turning the switch off lifts that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub runs: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("the kill switch is on, and covers runs; `ari-supervise kill-switch off` lifts it")]
pub struct RunsStopped;

impl KillSwitch {
    pub fn new(state: &State) -> Self {
        Self { path: state.root().join("kill-switch"), state: state.clone() }
    }

    /// If that cannot be told, it is.
    pub fn is_on(&self) -> bool {
        !self.path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound)
    }

    pub fn position(&self) -> Position {
        Position { on: self.is_on(), runs: self.check_runs().is_err() }
    }

    pub fn check_runs(&self) -> Result<(), RunsStopped> {
        let is_covered = self.path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0);
        if is_covered { Err(RunsStopped) } else { Ok(()) }
    }

    /// A broken chain does not keep the switch from going on, only from going off.
    pub async fn set(
        &self,
        Position { on, runs }: Position,
        by: &Caller,
        recorder: &Recorder,
    ) -> Result<(), GateError> {
        let failed = |source| GateError::KillSwitch { path: self.path.clone(), source };
        if on {
            self.turn_on(runs).map_err(failed)?;
            let recorded = recorder.record(by.event("kill_switch_on", json!({"runs": runs}))).await;
            if runs {
                let state = self.state.clone();
                let ended = tokio::task::spawn_blocking(move || end_runs(&state)).await;
                ended.map_err(|error| failed(error.into()))??;
            }
            return Ok(recorded?);
        }
        recorder.record(by.event("kill_switch_off", json!({}))).await?;
        match fs::remove_file(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.and_then(|()| self.sync()).map_err(failed),
        }
    }

    fn turn_on(&self, runs: bool) -> io::Result<()> {
        let mut file = File::options().write(true).create(true).truncate(false).open(&self.path)?;
        if runs {
            file.write_all(RUNS.as_bytes())?;
        }
        file.sync_all().and_then(|()| self.sync())
    }

    fn sync(&self) -> io::Result<()> {
        File::open(self.path.with_file_name("."))?.sync_all()
    }
}

fn end_runs(state: &State) -> Result<(), RunError> {
    let mut runs = Run::all(state)?;
    runs.retain(|run| run.live);
    Run::kill(&runs)
}
