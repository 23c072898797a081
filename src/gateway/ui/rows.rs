//! One run as the chain tells it: a sandboxed command, or an agent step of the gateway.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::clipped;
use super::series::{Spent, Totals};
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
    pub route: Value,
    /// The tenant, step and call that a sandbox runs for, or the run whose undo is reversed.
    #[serde(rename = "for")]
    pub origin: Value,
    pub approval: Value,
    pub question: Value,
    pub kind: Value,
    pub subject: Value,
    pub answer: Value,
    pub reason: Value,
    pub arguments: Value,
    command: Value,
    profile: Value,
    workspace: Value,
    pub tool: Value,
    call: Value,
    target: Value,
    provider: Value,
    model: Value,
    tokens: Value,
    cost_usd: Value,
    estimated: Value,
    exit_code: Value,
    killed: Value,
    denied: Value,
    dry_run: Value,
    pub error: Value,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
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
#[derive(Clone, Default, Serialize, Deserialize)]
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
    pub call: Option<String>,
    command: Option<String>,
    profile: Option<String>,
    workspace: Option<String>,
    pub provider: Option<String>,
    model: Option<String>,
    pub spent: Spent,
    hosts: BTreeMap<String, u64>,
    pub denied: u64,
    exit_code: Option<u64>,
    error: Option<String>,
    /// An undo began, whatever has become of it.
    pub had_undo: bool,
    /// Indexes in the chain.
    pub first_event: u64,
    pub last_event: u64,
}

pub fn text(value: &Value) -> Option<String> {
    value.as_str().map(|text| clipped(text, MAX_TEXT))
}

impl Details {
    pub fn parse(json: &str) -> Option<Self> {
        serde_json::from_str(json).ok()
    }

    /// What a model call used, if the event is the end of one.
    pub fn spent(&self, action: &str) -> Spent {
        let (tokens, cost) = (self.tokens["total"].as_u64().unwrap_or(0), self.cost_usd.as_f64());
        let is_call = match action {
            "model_call" | "model_reply" | "model_error" => tokens > 0 || cost != Some(0.0),
            _ => false,
        };
        // A call that was turned away has no cost, which does not make its model priced or unpriced.
        if !is_call || (action == "model_error" && tokens == 0) {
            return Spent::default();
        }
        Spent {
            tokens,
            cost_usd: cost.unwrap_or(0.0),
            model_calls: 1,
            unpriced_calls: cost.is_none().into(),
            estimated_calls: (self.estimated == true).into(),
        }
    }
}

impl Row {
    pub fn new(id: &str, index: u64, time: &str, actor: &str, details: &Details) -> Self {
        let is_step = details.run.is_null();
        Self {
            request_id: id.to_owned(),
            tenant_id: text(&details.tenant).or_else(|| text(&details.origin["tenant"])),
            timestamp: time.to_owned(),
            is_step,
            agent: is_step.then(|| actor.to_owned()).or_else(|| text(&details.origin["agent"])),
            tool: text(&details.origin["tool"]),
            call: text(&details.origin["call"]),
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
                self.spent.add(details.spent(action));
            }
            "network_connect" if self.hosts.len() < MAX_HOSTS => {
                self.hosts.extend(text(&details.target).map(|host| (host, 1)));
            }
            "network_denied" => self.denied = self.denied.saturating_add(1),
            "tool_result" => {
                (self.tool, self.tenant_id) = (text(&details.tool), text(&details.tenant));
                (self.agent, self.call) = (Some(actor.to_owned()), text(&details.call));
                news = Totals { spent: self.spent, runs: 1, blocks: 0 };
            }
            "undo_started" => self.had_undo = true,
            "run_lost" => self.status = Status::Lost,
            _ => {}
        }
        news
    }

    pub fn label(&self) -> String {
        match (self.status, self.exit_code) {
            (Status::Error, Some(code @ 1..)) => format!("exit {code}"),
            (status, _) => json!(status).as_str().unwrap_or_default().replace('_', " "),
        }
    }

    /// What a search looks in: the id, and then a line for each field, in small letters.
    pub fn words(&self) -> String {
        let mut words = format!("{}\n", self.request_id);
        let status = match self.status {
            Status::Error => format!("error failed\n{}", self.label()),
            Status::Completed if !self.is_step => "completed\nexit 0".to_owned(),
            _ => self.label(),
        };
        let kind =
            if self.is_step { Some("agent step") } else { self.tool.as_ref().map(|_| "tool") };
        let own = [&self.command, &self.workspace, &self.profile, &self.tool, &self.tenant_id];
        let texts = own.into_iter().chain([&self.agent, &self.provider, &self.model]).flatten();
        for text in texts.chain(self.hosts.keys()).map(String::as_str).chain(kind) {
            words.extend([text, "\n"]);
        }
        (words + &status + "\n").to_lowercase()
    }

    /// As a reply has it.
    pub fn to_json(&self) -> Value {
        let mut json = json!(self);
        (json["tokens"], json["costUsd"]) = (self.spent.tokens.into(), self.spent.cost_usd.into());
        json["label"] = self.label().into();
        json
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
