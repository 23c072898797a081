//! One run as the chain tells it: a sandboxed command, or an agent step of the gateway.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::clipped;
use super::series::Totals;
use crate::base::state::State;
use crate::records::{Run, Start};

/// These limits bound a row's memory. The run's own record has the rest.
const MAX_TEXT: usize = 1000;
const MAX_HOSTS: usize = 20;

/// What the summary reads of an event's details. Any of it may be missing, or of any type.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Details {
    pub run: Value,
    pub request: Value,
    pub tenant: Value,
    pub code: Value,
    pub mitigated: Value,
    command: Value,
    profile: Value,
    workspace: Value,
    tool: Value,
    call: Value,
    target: Value,
    provider: Value,
    model: Value,
    tokens: Value,
    cost_usd: Value,
    exit_code: Value,
    killed: Value,
    denied: Value,
    restored: Value,
    dry_run: Value,
    error: Value,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Running,
    Completed,
    DryRun,
    Error,
    Killed,
    Refused,
    /// The run's supervisor or gateway was killed, so no end is on record.
    Lost,
}

/// `requestId`, `tenantId`, `timestamp` and `status` are Ernest Agent's names.
#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub request_id: String,
    pub tenant_id: Option<String>,
    pub timestamp: String,
    pub ended_at: Option<String>,
    pub status: Status,
    pub is_step: bool,
    agent: Option<String>,
    tool: Option<String>,
    /// The id of the tool call that started it.
    call: Option<String>,
    command: Option<String>,
    profile: Option<String>,
    workspace: Option<String>,
    pub provider: Option<String>,
    model: Option<String>,
    tokens: u64,
    cost_usd: f64,
    hosts: BTreeMap<String, u64>,
    denied: u64,
    exit_code: Option<u64>,
    error: Option<String>,
    undone: bool,
    /// Indexes in the chain.
    pub first_event: u64,
    pub last_event: u64,
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(|text| clipped(text, MAX_TEXT))
}

impl Details {
    pub fn parse(json: &str) -> Option<Self> {
        serde_json::from_str(json).ok()
    }

    /// What a model call used.
    pub fn spent(&self) -> Totals {
        let tokens = self.tokens["total"].as_u64().unwrap_or(0);
        Totals { tokens, cost: self.cost_usd.as_f64().unwrap_or(0.0), ..Totals::default() }
    }
}

impl Row {
    pub fn new(id: &str, index: u64, time: &str, actor: &str, details: &Details) -> Self {
        let is_step = details.run.is_null();
        Self {
            request_id: id.to_owned(),
            tenant_id: text(&details.tenant),
            timestamp: time.to_owned(),
            is_step,
            agent: is_step.then(|| actor.to_owned()),
            command: (!is_step).then(|| clipped(&Start::words_of(&details.command), MAX_TEXT)),
            profile: text(&details.profile),
            workspace: text(&details.workspace),
            first_event: index,
            ..Self::default()
        }
    }

    /// Gives what the event tells the charts that no earlier one did.
    pub fn apply(&mut self, action: &str, time: &str, actor: &str, details: &Details) -> Totals {
        let mut news = Totals::default();
        let mut end = |status| {
            (self.status, self.ended_at) = (status, Some(time.to_owned()));
            self.error = text(&details.error);
        };
        match action {
            "run_ended" => {
                let denied = self.denied;
                self.ended_at = Some(time.to_owned());
                self.finish(details);
                news.blocks = self.denied - denied;
            }
            "agent_run_ended" if details.code == "killed" => end(Status::Killed),
            "agent_run_ended" if !details.error.is_null() => end(Status::Error),
            "agent_run_ended" if !details.dry_run.is_null() => end(Status::DryRun),
            "agent_run_ended" => end(Status::Completed),
            "agent_run_cancelled" => end(Status::Killed),
            _ if is_refusal(action) => end(Status::Refused),
            "model_request" | "model_call" | "model_reply" | "model_error" => {
                if details.model.is_string() {
                    (self.provider, self.model) = (text(&details.provider), text(&details.model));
                }
                self.tokens = self.tokens.saturating_add(details.spent().tokens);
                self.cost_usd += details.spent().cost;
            }
            "network_connect" if self.hosts.len() < MAX_HOSTS => {
                self.hosts.extend(text(&details.target).map(|host| (host, 1)));
            }
            "network_denied" => self.denied = self.denied.saturating_add(1),
            "tool_result" => {
                (self.tool, self.tenant_id) = (text(&details.tool), text(&details.tenant));
                (self.agent, self.call) = (Some(actor.to_owned()), text(&details.call));
                news = Totals { tokens: self.tokens, cost: self.cost_usd, runs: 1, blocks: 0 };
            }
            "undo_finished" => self.undone |= details.restored.as_u64() > Some(0),
            _ => {}
        }
        news
    }

    fn finish(&mut self, report: &Details) {
        (self.exit_code, self.error) = (report.exit_code.as_u64(), text(&report.error));
        self.denied = self.denied.max(report.denied.as_u64().unwrap_or(0));
        self.status = match self.exit_code {
            _ if report.killed == true => Status::Killed,
            Some(0) => Status::Completed,
            _ => Status::Error,
        };
    }

    /// The chain has no end for a run whose supervisor was killed, nor a live run's file denials.
    pub fn checked(mut self, state: &State) -> Self {
        if self.status == Status::Running && !self.is_step {
            let run = Run::find(state, &self.request_id);
            let history = run.as_ref().map(Run::history).unwrap_or_default();
            self.denied = self.denied.max(history.denials.len() as u64);
            match history.report.and_then(|report| Details::parse(&report.to_string())) {
                Some(report) => self.finish(&report),
                None if run.is_some_and(|run| run.live) => {}
                None => self.status = Status::Lost,
            }
        }
        self
    }
}

/// The run never began.
pub fn is_refusal(action: &str) -> bool {
    action == "run_refused" || action.starts_with("run_blocked_")
}
