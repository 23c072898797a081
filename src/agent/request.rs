//! The body of `POST /agent/run-once`. As in Ernest Agent, other keys are ignored.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Number, Value};

use super::prompt::Turn;
use crate::screen::Trust;

const MAX_TENANT_CHARACTERS: usize = 256;

#[derive(Debug, Deserialize, JsonSchema)]
#[schemars(rename = "AgentRequest")]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub observation: Observation,
    pub goal: Option<Goal>,
    /// What the caller has recalled for this step.
    #[serde(default)]
    pub memory: Vec<String>,
    #[schemars(pattern("^[^:]{1,256}$"))]
    pub tenant_id: Option<String>,
    #[serde(default)]
    pub auto_respond: bool,
    pub dry_run: Option<DryRun>,
    /// Where the observation, goal and memory come from.
    pub source: Option<Trust>,
}

#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct Observation {
    pub state: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timestamp: Option<Number>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conversation_history: Vec<Turn>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Goal {
    pub id: String,
    pub title: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub horizon: Option<Horizon>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub candidate_actions: Vec<Candidate>,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Horizon {
    Short,
    Long,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Candidate {
    #[serde(rename = "type")]
    pub action: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload: Option<Map<String, Value>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum DryRun {
    WithLlm,
    WithoutLlm,
}

impl Request {
    /// Ignoring this key for its spelling would run the tools.
    pub fn is_misspelled_dry_run(key: &str) -> bool {
        key != "dryRun" && key.replace(['_', '-', ' '], "").eq_ignore_ascii_case("dryrun")
    }

    pub fn has_valid_tenant(&self) -> bool {
        let fits = |name: &String| (1..=MAX_TENANT_CHARACTERS).contains(&name.chars().count());
        self.tenant_id.iter().all(|name| fits(name) && !name.contains(':'))
    }

    /// The caller's goal, or that of answering `state.user_message`.
    pub fn selected_goal(&self) -> Option<Goal> {
        self.goal.clone().or_else(|| {
            let message = self.observation.state.get("user_message")?.as_str()?;
            let wanted = self.auto_respond || self.dry_run == Some(DryRun::WithLlm);
            (wanted && !message.trim().is_empty()).then(|| Goal {
                id: "respond-to-user".into(),
                title: "Respond to the user's message".into(),
                ..Goal::default()
            })
        })
    }
}
