//! A registered tool's call, from its arguments to its screened output.

use std::time::Instant;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::OwnedSemaphorePermit;

use super::gate::{IfDropped, for_the_chain};
use super::launcher::{Finished, LauncherError};
use super::output::{self, Encoding};
use super::registry::Tool;
use super::{Caller, Gate, Job, Launcher, Refusal, Rules, random_hex};
use crate::audit::fingerprint;
use crate::base::run_id::RunId;
use crate::base::units::Span;
use crate::config::tools::Tier;
use crate::keeper::channel::Limit;

/// How many denials a reply names. `why` lists them all.
const MAX_DENIALS: usize = 20;

/// A tool that ran, well or not.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub success: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub output: String,
    /// Of `output`: base64 if it is not UTF-8, or if the caller asked for that.
    pub encoding: Encoding,
    pub stderr: String,
    /// How many keys were replaced by `[REDACTED: N bytes]`.
    pub redacted: usize,
    pub truncated: bool,
    /// The output read as a prompt injection, and was dropped.
    pub withheld: bool,
    pub exit_code: u8,
    pub denials: Vec<String>,
    /// For `why`, `diff` and `undo`.
    #[schemars(with = "String")]
    pub run: RunId,
    pub duration_ms: u64,
    /// To be kept as long as a long output is.
    #[serde(skip)]
    pub room: Option<OwnedSemaphorePermit>,
}

impl Gate {
    /// Every check but approval. Nothing runs.
    pub async fn check(
        &self,
        caller: &Caller,
        name: &str,
        mut arguments: Value,
    ) -> Result<Tier, Refusal> {
        let rules = self.rules();
        let checked = self.prepare(&rules, caller, name, &mut arguments).await;
        let (tool, _) = self.on_the_record(caller, name, &arguments, checked).await?;
        let details = json!({"tool": name, "arguments": for_the_chain(&arguments)});
        self.recorder.record(caller.event("tool_checked", details)).await?;
        Ok(tool.permissions.tier)
    }

    pub async fn call(
        &self,
        launcher: &Launcher,
        caller: &Caller,
        name: &str,
        mut arguments: Value,
    ) -> Result<Outcome, Refusal> {
        let rules = self.rules();
        let mut caller = caller.clone();
        let called = async {
            let (tool, job) = self.prepare(&rules, &caller, name, &mut arguments).await?;
            let (tier, mut approval) = (tool.permissions.tier, None);
            if tier.needs_approval() {
                let asked = self.await_approval(
                    &caller,
                    name,
                    tier,
                    &arguments,
                    tool.approval_timeout,
                    None,
                );
                let id = asked.await?;
                caller = caller.clone().within("approval", &id);
                approval = Some(id);
                // The settings, or a link, may have changed during the wait.
                let now = self.rules();
                now.tools
                    .get(name)
                    .ok_or(Refusal::UnknownTool)?
                    .permissions
                    .check(&caller, name)?;
                tool.job(&mut arguments, &job.workspace)?;
            }
            let details = json!({
                "call": random_hex::<8>().map_err(LauncherError::Io)?,
                "tool": name,
                "tier": tier,
                "arguments": for_the_chain(&arguments),
                "approval": approval,
            });
            self.launch(launcher, &caller, tool, job, tool.encoding(&arguments), details).await
        };
        let called = called.await;
        self.on_the_record(&caller, name, &arguments, called).await
    }

    async fn prepare<'a>(
        &self,
        rules: &'a Rules,
        caller: &Caller,
        name: &str,
        arguments: &mut Value,
    ) -> Result<(&'a Tool, Job), Refusal> {
        let tool = rules.tools.get(name).ok_or(Refusal::UnknownTool)?;
        self.permit(caller, name, &tool.permissions, arguments).await?;
        Ok((tool, tool.job(arguments, &self.open_workspace(&caller.tenant)?)?))
    }

    async fn launch(
        &self,
        launcher: &Launcher,
        caller: &Caller,
        tool: &Tool,
        mut job: Job,
        encoding: Encoding,
        details: Value,
    ) -> Result<Outcome, Refusal> {
        let mut about = json!({"call": details["call"], "tool": tool.name});
        job.origin = caller.origin();
        job.origin["call"] = details["call"].clone();
        job.origin["tool"] = tool.name.as_str().into();
        let mut unfinished =
            IfDropped(&self.recorder, Some(caller.event("tool_cancelled", about.clone())));
        let ran = async {
            // The run's start event comes later in the chain and is synced before the command
            // starts, which makes this one durable too.
            self.recorder.record_unsynced(caller.event("tool_call", details)).await?;
            let began = Instant::now();
            let finished = launcher.run(job).await.map_err(|error| match error {
                LauncherError::KillSwitch => Refusal::KillSwitch,
                error => error.into(),
            })?;
            self.totals.add_run(&finished.ending);
            about["output"] = fingerprint(&finished.stdout);
            // A caller may well decode the output for a model, so it is screened as it was written.
            let written = String::from_utf8_lossy(&finished.stdout).into_owned();
            let mut outcome = Outcome::new(finished, tool, encoding, began);
            if outcome.exit_code > 128 && self.kill_switch.is_on() {
                outcome.error = Some(format!("the tool was ended, as {}", Refusal::KillSwitch));
            }
            let text = [written, outcome.stderr.clone(), outcome.denials.join("\n")].join("\n");
            let verdict = self.screen_output(caller, &tool.name, &text, tool.output_trust).await?;
            if verdict.blocked {
                outcome.withhold(verdict.risk_score);
            }
            let result = if outcome.success { "success" } else { "failure" };
            self.totals.add_call(&tool.name, if outcome.withheld { "withheld" } else { result });
            Ok::<_, Refusal>(outcome)
        };
        let ran = ran.await;
        unfinished.1 = None;
        let outcome = ran?;
        about["run"] = outcome.run.as_str().into();
        about["success"] = outcome.success.into();
        about["exitCode"] = outcome.exit_code.into();
        self.recorder.record_unsynced(caller.event("tool_result", about)).await?;
        Ok(outcome)
    }
}

impl Outcome {
    fn new(finished: Finished, tool: &Tool, encoding: Encoding, began: Instant) -> Self {
        let Finished { ending, mut stdout, mut stderr, truncated, room } = finished;
        let redacted = tool
            .secrets()
            .map_or(0, |own| output::redact(&mut stdout, &own) + output::redact(&mut stderr, &own));
        let (output, encoding) = output::encode(stdout, encoding, truncated);
        let error = ending.error.or_else(|| match ending.limits_hit.first() {
            _ if ending.exit_code == 0 => None,
            Some(Limit::Time) => {
                Some(format!("timed out after {}; raise the tool's `timeout`", Span(tool.timeout)))
            }
            Some(limit) => Some(format!("hit the {} limit of the tool's profile", json!(limit))),
            None => Some(format!("the tool exited with status {}", ending.exit_code)),
        });
        Self {
            success: error.is_none(),
            error,
            output,
            encoding,
            redacted,
            stderr: String::from_utf8_lossy(&stderr).into_owned(),
            truncated,
            withheld: false,
            exit_code: ending.exit_code,
            denials: ending.denials.iter().take(MAX_DENIALS).map(ToString::to_string).collect(),
            run: ending.run,
            duration_ms: began.elapsed().as_millis() as u64,
            room,
        }
    }

    fn withhold(&mut self, risk: f64) {
        (self.success, self.withheld) = (false, true);
        (self.output, self.stderr, self.denials) = Default::default();
        self.error = Some(format!(
            "the tool ran, but its output reads as a prompt injection (risk {risk}) and is \
             withheld; a higher `output_trust` for the tool lets more through"
        ));
    }
}
