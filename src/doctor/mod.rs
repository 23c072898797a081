//! Which guarantees this host holds, and how: the plan that `run` would make here, in words.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod platform;
pub mod report;

use std::error::Error;
use std::fmt;

use clap::ValueEnum;
use nix::unistd::{AccessFlags, access};
use serde::Serialize;

use self::platform::System;
use crate::audit::Log;
use crate::base::denial::Guarantee;
use crate::base::state::State;
use crate::base::text::{printable, with_causes};
use crate::config::Config;
use crate::policy::machine::{self, MachinePolicy};
use crate::policy::{Policy, PolicyError, Request};
use crate::sandbox::Step;
use crate::selftest::Scratch;

const AUDIT_MEANS: &str = "a hash chain with a signed head, synced before the start";

#[derive(Serialize)]
pub struct Diagnosis {
    pub ok: bool,
    #[serde(flatten)]
    system: System,
    guarantees: Vec<GuaranteeStatus>,
    /// Its path and the hash of its text, if there is one.
    #[serde(rename = "machinePolicy")]
    machine_policy: Option<serde_json::Value>,
    /// Settings files that refuse every run.
    #[serde(rename = "invalidFiles")]
    invalid_files: Vec<String>,
}

#[derive(Serialize)]
struct GuaranteeStatus {
    name: Guarantee,
    held: bool,
    means: Option<String>,
    #[serde(flatten)]
    problem: Option<Problem>,
}

#[derive(Clone, PartialEq, Serialize)]
struct Problem {
    cause: String,
    remedy: String,
}

impl Problem {
    fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: remedy.into() }
    }
}

/// This forks, so no other thread may be running.
pub fn examine() -> Result<Diagnosis, Box<dyn Error>> {
    let all = Guarantee::value_variants();
    let (state, scratch) = (State::open(), Scratch::new("default", None, all.to_vec())?);
    let own_state = state.as_ref().unwrap_or(scratch.state());
    let mut invalid_files =
        Vec::from_iter(Config::load(own_state).err().map(|it| with_causes(&it)));
    let policy = policy_here(own_state, &scratch, &mut invalid_files)?;
    let machine_policy = policy.machine.as_ref().map(MachinePolicy::describe);
    let system = System::examine(&policy, &scratch)?;

    // A plan is not yet a sandbox: a later step may fail.
    let unlaunched = scratch.try_launch().err().map(|error| {
        let remedy = "allow that step in the container or service that this runs in";
        Problem::new(format!("a trial run failed: {error}"), remedy)
    });
    let unrecorded = state.map_err(Into::into).and_then(|state| check_chain(&state)).err();
    let verdict = |&name: &Guarantee| {
        let chain = unrecorded.as_deref().filter(|_| name == Guarantee::Audit).map(|error| {
            Problem::new(with_causes(error), "mend that, or set ARI_HOME to another folder")
        });
        let problem = system.gap(name).or(chain).or_else(|| unlaunched.clone());
        let means = problem.is_none().then(|| system.means(name));
        GuaranteeStatus { name, held: problem.is_none(), means, problem }
    };
    let guarantees: Vec<_> = all.iter().map(verdict).collect();
    let ok = invalid_files.is_empty() && guarantees.iter().all(|verdict| verdict.held);
    Ok(Diagnosis { ok, system, guarantees, machine_policy, invalid_files })
}

/// The default policy for the current folder, or for a scratch one if this cannot be a workspace.
fn policy_here(
    state: &State,
    scratch: &Scratch,
    invalid_files: &mut Vec<String>,
) -> Result<Policy, Box<dyn Error>> {
    let request = Request {
        command: vec![std::env::current_exe().step("find this program")?.into()],
        profiles: vec!["default".into()],
        accepted_gaps: Guarantee::value_variants().to_vec(),
        ..Request::default()
    };
    Ok(match Policy::resolve(request.clone(), state) {
        Err(PolicyError::WideWorkspace(_) | PolicyError::StateGranted(_)) => {
            Policy::resolve(Request { workspace: Some(scratch.empty_folder()?), ..request }, state)?
        }
        Err(error) => {
            invalid_files.push(with_causes(&error));
            let request = Request { workspace: Some(scratch.empty_folder()?), ..request };
            Policy::resolve_under(None, request, scratch.state())?
        }
        Ok(policy) => policy,
    })
}

/// What the first append checks, with nothing written.
fn check_chain(state: &State) -> Result<(), Box<dyn Error>> {
    let folder = Some(state.root().join("audit")).filter(|folder| folder.exists());
    let folder = folder.unwrap_or_else(|| state.root().to_owned());
    access(&folder, AccessFlags::W_OK | AccessFlags::X_OK).step_on("write to", &folder)?;
    Ok(Log::open(state)?.check_tail()?)
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n", self.system.heading())?;
        for GuaranteeStatus { name, means, problem, .. } in &self.guarantees {
            match problem {
                None => writeln!(f, "held  {name:10} {}", means.as_deref().unwrap_or_default())?,
                Some(Problem { cause, remedy }) => {
                    writeln!(f, "GAP   {name:10} {}\n{:17}remedy: {remedy}", printable(cause), "")?
                }
            }
        }
        if self.machine_policy.is_some() {
            writeln!(
                f,
                "\nThe machine's policy, {}, bounds every run; `profile show` lists it.",
                machine::PATH
            )?;
        }
        for problem in &self.invalid_files {
            let lines = Vec::from_iter(problem.lines().map(printable));
            writeln!(f, "\nNo run can start until this is mended: {}", lines.join("\n"))?;
        }
        f.write_str(&self.system.advice())
    }
}
