//! The loop of an admitted run: ask, decide, act.

use serde_json::{Value, json};

use super::RunError;
use super::adapter::{Adapter, Answer, Place};
use super::budget::Account;
use super::decision::{COMPLETE_RUN, Decision, PURSUE_GOAL};
use super::prompt::Prompt;
use super::request::Goal;
use super::results::Results;
use super::run::{Report, Step};
use crate::audit::fingerprint;
use crate::base::text::with_causes;
use crate::egress::model::budget::BudgetError;
use crate::egress::model::meter::Reading;
use crate::egress::model::usage::{Usage, estimate};
use crate::policy::models::spend::{Dollars, Spend};
use crate::tools::{Caller, Gate, Launcher, Refusal, Rules, for_the_chain};

pub(super) struct Steps<'a> {
    pub gate: &'a Gate,
    pub launcher: &'a Launcher,
    pub rules: &'a Rules,
    pub caller: &'a Caller,
    pub account: &'a Account,
    pub id: String,
    /// Check the first action, and run none.
    pub dry: bool,
    pub report: &'a mut Report,
    pub results: &'a mut Results,
}

impl Steps<'_> {
    pub async fn follow(&mut self, model: &Adapter, situation: &Value) -> Result<(), RunError> {
        let tools = self.rules.tools_for(self.caller).map(|tool| json!(tool.describe()));
        let opening = Prompt::new(tools, situation);
        for _ in 0..self.rules.config.agent.steps()? {
            let decision = self.decide(model, &opening).await?;
            self.act(&decision).await?;
            if self.dry || decision.action_type == COMPLETE_RUN {
                break;
            }
        }
        Ok(())
    }

    /// A dry run with no model: the caller's first candidate stands for the decision.
    pub async fn check_candidate(&mut self, goal: &Goal) -> Result<(), RunError> {
        let candidate = goal.candidate_actions.first();
        let decision = Decision {
            action_type: candidate.map_or(PURSUE_GOAL, |first| &first.action).to_owned(),
            confidence: 1.0,
            action_payload: candidate.and_then(|first| first.payload.clone()),
            reasoning: None,
        };
        self.act(&decision).await.map_err(|error| match error {
            RunError::Refused(Refusal::UnknownTool) => RunError::UnknownCandidate,
            error => error,
        })
    }

    /// An answer that misses the schema gets one more try.
    async fn decide(&mut self, model: &Adapter, opening: &Prompt) -> Result<Decision, RunError> {
        let (results, _room) = self.results.load().await.map_err(RunError::Results)?;
        let mut prompt = opening.clone();
        for (step, result) in self.report.steps.iter().zip(results) {
            prompt.add_step(&step.decision, &result);
        }
        let mut corrected = false;
        loop {
            self.report.trace.push("query_llm");
            let reply = self.ask(model, &prompt).await?;
            self.report.trace.push("validate_output");
            let error = match Decision::parse(&reply) {
                Ok(decision) => return Ok(decision),
                Err(error) => error,
            };
            self.note("decision_rejected", json!({"error": with_causes(&error)})).await?;
            if std::mem::replace(&mut corrected, true) {
                return Err(RunError::Decision(error));
            }
            prompt.add_correction(&error);
        }
    }

    /// Each try is charged and recorded before it is sent.
    async fn ask(&mut self, model: &Adapter, prompt: &Prompt) -> Result<String, RunError> {
        let (text, mut retried) = (prompt.as_text(), 0);
        loop {
            self.gate.check_kill_switch()?;
            let place = Place {
                launcher: self.launcher,
                workspace: self.gate.workspace(&self.caller.tenant),
                tokens_left: self.account.tokens_left()?,
                origin: self.caller.origin(),
            };
            let (budget, prices) = (&self.account.budget, &self.rules.config.prices);
            let price = |reading: &Reading| prices.cost(&model.provider, model.model(), reading);
            let spend = |reading: &Reading| {
                let cost = Dollars::new(price(reading).map_or(0.0, |cost| cost.dollars));
                Spend { tokens: reading.usage().total, cost }
            };
            let (input, output) = (estimate(text.len()), model.output_tokens());
            let total = input.saturating_add(output);
            let worst_case = Reading::from(Usage { input, output, total, ..Usage::default() });
            if budget.limits().caps_cost() && price(&worst_case).is_none() {
                return Err(BudgetError::NoPrice { model: model.model().to_owned() }.into());
            }
            let reservation = budget.admit(spend(&worst_case), spend(&worst_case)).await?;
            let details = json!({
                "request": self.id,
                "provider": model.provider,
                "model": model.model(),
                "prompt": fingerprint(text.as_bytes()),
            });
            self.gate.recorder.record(self.caller.event("model_request", details)).await?;

            let Answer { text: reply, usage } = model.ask(prompt, place).await;
            let reading = usage.unwrap_or(Reading { estimated: true, ..worst_case });
            budget.settle(&reservation, spend(&reading))?;
            drop(reservation);
            let usage = reading.usage();
            self.report.tokens = self.report.tokens.saturating_add(usage.total);
            let cost = price(&reading);
            let estimated = reading.estimated || cost.is_some_and(|cost| cost.estimated);
            let cost = cost.map(|cost| cost.dollars);
            self.gate.totals.add_model_call(usage, cost);
            let error = match reply {
                Ok(reply) => {
                    let reply_hash = fingerprint(reply.as_bytes());
                    let details = json!({
                        "reply": reply_hash,
                        "tokens": usage,
                        "costUsd": cost,
                        "estimated": estimated,
                    });
                    return self.note("model_reply", details).await.map(|()| reply);
                }
                Err(error) => error,
            };
            let details = json!({
                "error": with_causes(&error),
                "tokens": usage,
                "costUsd": cost,
                "estimated": estimated,
            });
            self.note("model_error", details).await?;
            self.gate.check_kill_switch()?;
            tokio::time::sleep(error.retry().pause(retried).ok_or(error)?).await;
            retried += 1;
        }
    }

    /// A tool that fails, or gets arguments that it cannot use, is a result for the model to read.
    /// Any other refusal ends the run.
    async fn act(&mut self, decision: &Decision) -> Result<(), RunError> {
        self.note("agent_decision", json!({"decision": for_the_chain(&json!(decision))})).await?;
        self.report.trace.push("act");
        self.report.steps.push(Step { decision: decision.clone(), action_result: None });

        let Self { gate, launcher, caller, .. } = *self;
        let (name, arguments) = (decision.action_type.as_str(), decision.arguments());
        let acted = if [COMPLETE_RUN, PURSUE_GOAL].contains(&name) {
            Ok(json!({"success": true}))
        } else if self.dry {
            let checked = gate.check(caller, name, arguments).await;
            checked.map(|tier| json!({"success": true, "needsApproval": tier.needs_approval()}))
        } else {
            gate.call(launcher, caller, name, arguments).await.map(|outcome| json!(outcome))
        };
        let mut result = match acted {
            Ok(result) => result,
            Err(
                refusal @ (Refusal::Arguments(_)
                | Refusal::Unusable(_)
                | Refusal::OutsideWorkspace(_)),
            ) => {
                json!({"success": false, "error": with_causes(&refusal)})
            }
            Err(refusal) => return Err(refusal.into()),
        };
        if self.dry {
            result["skipped"] = true.into();
        }
        self.results.push(&result).map_err(RunError::Results)
    }

    async fn note(&self, action: &str, mut details: Value) -> Result<(), RunError> {
        details["request"] = self.id.as_str().into();
        Ok(self.gate.recorder.record_unsynced(self.caller.event(action, details)).await?)
    }
}
