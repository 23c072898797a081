//! A run from its admission to its last event.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use tokio::sync::oneshot;

use super::RunError;
use super::adapter::{Adapter, SetupError};
use super::budget::Account;
use super::decision::{COMPLETE_RUN, Decision};
use super::request::{DryRun, Request};
use super::results::{Results, Room};
use super::steps::Steps;
use crate::base::redact;
use crate::base::text::with_causes;
use crate::screen::Trust;
use crate::tools::launcher::LauncherError;
use crate::tools::{Caller, Gate, IfDropped, Launcher, Refusal, Rules, gather_text, random_hex};

/// Keeps the model's connections from run to run.
#[derive(Default)]
pub struct Agent {
    /// With the rules that it was made from.
    adapter: tokio::sync::Mutex<Option<(Arc<Rules>, Arc<Adapter>)>>,
    /// What kills each run under way, by its id.
    running: Mutex<BTreeMap<String, oneshot::Sender<()>>>,
}

/// What happened, also when the run ended in an error.
#[derive(Debug, Default)]
pub struct Report {
    pub error: Option<RunError>,
    id: String,
    goal: Option<String>,
    dry_run: Option<DryRun>,
    duration_ms: u64,
    pub(super) trace: Vec<&'static str>,
    pub(super) steps: Vec<Step>,
    pub(super) tokens: u64,
    /// For the steps' results, which it gets at the end.
    _room: Room,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Step {
    pub decision: Decision,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Map<String, Value>>")]
    pub action_result: Option<Box<RawValue>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "AgentStatus")]
enum Status {
    Completed,
    MaxSteps,
    Idle,
    DryRun,
    Error,
}

/// Ernest Agent's reply, with every step as well as the last.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "AgentReply")]
pub struct Reply<'a> {
    status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    decision: Option<&'a Decision>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Map<String, Value>>")]
    action_result: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    selected_goal_id: Option<&'a str>,
    state_trace: Vec<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dry_run_mode: Option<DryRun>,
    duration_ms: u64,
    request_id: &'a str,
    steps: &'a [Step],
    tokens_used: u64,
}

impl Agent {
    /// Dropping the future ends the run, and its tool.
    pub async fn run_once(
        &self,
        gate: &Gate,
        launcher: &Launcher,
        caller: &Caller,
        request: &Request,
    ) -> Report {
        let (began, mut report) = (Instant::now(), Report::default());
        report.dry_run = request.dry_run;
        let mut results = Results::new(&gate.state);
        let ended = self.run(gate, launcher, caller, request, (&mut report, &mut results)).await;
        let loaded = results.load().await.map_err(RunError::Results).map(|(results, room)| {
            let steps = report.steps.iter_mut().zip(results);
            steps.for_each(|(step, result)| step.action_result = Some(result));
            report._room = room;
        });
        report.error = ended.and(loaded).err();
        report.duration_ms = began.elapsed().as_millis() as u64;
        report
    }

    /// False if this process has no such run under way.
    pub fn kill(&self, id: &str) -> bool {
        self.running().remove(id).is_some_and(|kill| kill.send(()).is_ok())
    }

    fn running(&self) -> MutexGuard<'_, BTreeMap<String, oneshot::Sender<()>>> {
        let mut running = self.running.lock().unwrap_or_else(PoisonError::into_inner);
        running.retain(|_, kill| !kill.is_closed());
        running
    }

    async fn run(
        &self,
        gate: &Gate,
        launcher: &Launcher,
        caller: &Caller,
        request: &Request,
        (report, results): (&mut Report, &mut Results),
    ) -> Result<(), RunError> {
        let rules = gate.rules();
        report.id = random_hex::<8>().map_err(|error| Refusal::from(LauncherError::Io(error)))?;
        let (account, deadline, timeout) = match admit(gate, &rules, caller, request).await {
            Ok(admitted) => admitted,
            Err(error) => {
                let action = format!("run_blocked_{}", error.code().0);
                let details = json!({"request": report.id, "error": with_causes(&error)});
                gate.recorder.record(caller.event(&action, details)).await?;
                return Err(error);
            }
        };
        let caller = &caller.clone().within("request", &report.id);
        let (kill, killed) = oneshot::channel();
        self.running().insert(report.id.clone(), kill);
        let about = json!({"request": report.id, "dryRun": request.dry_run});
        gate.recorder.record_unsynced(caller.event("agent_run_started", about.clone())).await?;
        let mut unfinished =
            IfDropped(&gate.recorder, Some(caller.event("agent_run_cancelled", about.clone())));

        let work = async {
            report.trace.push("observe");
            let goal = request.selected_goal();
            let situation =
                json!({"goal": goal, "observation": request.observation, "memory": request.memory});
            let mut text = String::new();
            gather_text(&situation, &mut text);
            // A token vouches for the program that calls, not for what that program has seen.
            let source = request.source.unwrap_or(Trust::Untrusted);
            gate.screen(&caller.clone().lowered_to(source), &text).await?;
            let Some(goal) = goal else { return Ok(()) };
            report.goal = Some(goal.id.clone());

            let caller = &caller.clone().lowered_to(request.source.unwrap_or(caller.trust));
            let (id, dry) = (report.id.clone(), request.dry_run.is_some());
            gate.open_workspace(&caller.tenant)?;
            let (account, rules) = (&account, &rules);
            let mut steps =
                Steps { gate, launcher, rules, caller, account, id, dry, report, results };
            if request.dry_run == Some(DryRun::WithoutLlm) {
                return steps.check_candidate(&goal).await;
            }
            steps.follow(&*self.adapter(gate, rules).await?, &situation).await?;
            Ok(account.succeeded()?)
        };
        let ended = tokio::select! {
            biased;
            _ = killed => Err(RunError::Killed),
            timed = tokio::time::timeout_at(deadline, work) => {
                timed.unwrap_or(Err(RunError::Timeout(timeout)))
            }
        };
        unfinished.1 = None;

        let mut details = about;
        details["steps"] = report.steps.len().into();
        details["tokens"] = report.tokens.into();
        details["status"] = json!(if ended.is_ok() { report.status() } else { Status::Error });
        if let Err(error) = &ended {
            details["code"] = error.code().0.into();
            details["error"] = with_causes(error).into();
            if error.counts_as_failure() && request.dry_run != Some(DryRun::WithoutLlm) {
                details["breakerOpen"] = account.failed().ok().into();
            }
        }
        gate.recorder.record(caller.event("agent_run_ended", details)).await?;
        ended
    }

    /// Made on first use, so that a gateway which runs no agent needs no model.
    async fn adapter(&self, gate: &Gate, rules: &Arc<Rules>) -> Result<Arc<Adapter>, RunError> {
        let mut cached = self.adapter.lock().await;
        if let Some((_, adapter)) = cached.as_ref().filter(|(old, _)| Arc::ptr_eq(old, rules)) {
            return Ok(adapter.clone());
        }
        let (state, shared) = (gate.state.clone(), rules.clone());
        // A key may come from a command.
        let made: Result<Adapter, SetupError> =
            tokio::task::spawn_blocking(move || Adapter::new(&shared.config, &state))
                .await
                .map_err(|_| Refusal::Closing)?;
        Ok(cached.insert((rules.clone(), Arc::new(made?))).1.clone())
    }
}

/// The tenant, the kill switch, the budget and the breaker. Also gives the run's deadline, which
/// includes the wait for the tenant's earlier runs.
async fn admit(
    gate: &Gate,
    rules: &Rules,
    caller: &Caller,
    request: &Request,
) -> Result<(Account, tokio::time::Instant, std::time::Duration), RunError> {
    if request.tenant_id.as_ref().is_some_and(|tenant| *tenant != caller.tenant) {
        return Err(RunError::OtherTenant(caller.tenant.clone()));
    }
    gate.check_kill_switch()?;
    let settings = &rules.config.agent;
    let timeout = settings.run_timeout()?;
    let deadline = tokio::time::Instant::now() + timeout;
    let admitted = Account::admit(&gate.state, &caller.tenant, settings.limits(&caller.tenant));
    let admitted = tokio::time::timeout_at(deadline, admitted).await;
    Ok((admitted.map_err(|_| RunError::Timeout(timeout))??, deadline, timeout))
}

impl Report {
    fn status(&self) -> Status {
        let is_done = self.steps.last().is_some_and(|it| it.decision.action_type == COMPLETE_RUN);
        match (&self.error, &self.goal, self.dry_run) {
            (Some(_), ..) => Status::Error,
            (_, None, _) => Status::Idle,
            (.., Some(_)) => Status::DryRun,
            _ if is_done => Status::Completed,
            _ => Status::MaxSteps,
        }
    }

    pub fn reply(&self) -> Reply<'_> {
        let (error, last) = (self.error.as_ref(), self.steps.last());
        let last_state = if error.is_some() { "error" } else { "complete" };
        Reply {
            status: self.status(),
            error: error.map(|error| redact::text(&with_causes(error)).into_owned()),
            code: error.map(|error| error.code().0),
            retry_after: error.and_then(RunError::retry_after),
            decision: last.map(|step| &step.decision),
            action_result: last.and_then(|step| step.action_result.as_deref()),
            selected_goal_id: self.goal.as_deref(),
            state_trace: [&self.trace[..], &[last_state]].concat(),
            dry_run_mode: self.dry_run,
            duration_ms: self.duration_ms,
            request_id: &self.id,
            steps: &self.steps,
            tokens_used: self.tokens,
        }
    }
}
