//! The Codex CLI as a model. It only decides: whatever it did itself would not pass the gate, so
//! it gets no shell, and a workspace that it cannot change. It does its own retries.

use std::path::PathBuf;
use std::time::Duration;

use bstr::ByteSlice;
use serde_json::Value;

use super::{Answer, ModelError, Place, SetupError};
use crate::agent::prompt::Prompt;
use crate::base::redact;
use crate::config::agent::{Settings, from_env};
use crate::egress::model::meter::Reading;
use crate::egress::model::usage::Usage;
use crate::keeper::channel::Limit;
use crate::tools::launcher::Finished;
use crate::tools::{Job, paths};

/// Codex's own instructions, and an answer.
pub const USUAL_TOKENS: u64 = 16_000;
const MAX_OUTPUT_BYTES: u64 = 16 << 20;

const COMMAND: [&str; 7] = [
    "codex",
    // Before `exec`, where the profile's go: Codex drops those if any come after it.
    "-c",
    "features.shell_tool=false",
    "exec",
    "--json",
    "--skip-git-repo-check",
    "--ephemeral",
];

pub struct Codex {
    pub model: Option<String>,
    folder: PathBuf,
    timeout: Duration,
}

impl Codex {
    pub fn new(settings: &Settings) -> Result<Self, SetupError> {
        let folder = settings.codex_folder.clone().or_else(|| Some(from_env("CODEX_CWD")?.into()));
        Ok(Self {
            model: settings.model.clone(),
            folder: folder.unwrap_or_default(),
            timeout: settings.codex_timeout()?,
        })
    }

    pub async fn ask(&self, prompt: &Prompt, place: Place<'_>) -> Result<Answer, ModelError> {
        let folder = paths::inside(&place.workspace, &self.folder)
            .map_err(|error| ModelError::CodexFolder(Some(error)))?
            .ok_or(ModelError::CodexFolder(None))?;
        let model = self.model.iter().map(|model| format!("--model={model}"));
        let job = Job {
            command: COMMAND
                .map(String::from)
                .into_iter()
                .chain(model)
                .chain(["-".into()])
                .collect(),
            workspace: place.workspace,
            read_only: true,
            folder,
            timeout: Some(self.timeout),
            max_tokens: place.tokens_left,
            input: prompt.as_text().into(),
            max_output: MAX_OUTPUT_BYTES,
            origin: place.origin,
            ..Job::default()
        };
        let finished = place.launcher.run(job).await?;
        let events: Vec<Value> =
            finished.stdout.lines().filter_map(|line| serde_json::from_slice(line).ok()).collect();
        Ok(Answer { text: self.text(&finished, &events), usage: usage(&finished, &events) })
    }

    fn text(&self, finished: &Finished, events: &[Value]) -> Result<String, ModelError> {
        let ending = &finished.ending;
        if finished.truncated {
            return Err(ModelError::TooLarge);
        }
        let mut items = events.iter().rev().map(|event| &event["item"]);
        let answer = items.find(|item| item["type"] == "agent_message");
        if let (0, Some(text)) = (ending.exit_code, answer.and_then(|item| item["text"].as_str())) {
            return Ok(text.to_owned());
        }
        let stderr = String::from_utf8_lossy(&finished.stderr);
        let late =
            ending.limits_hit.contains(&Limit::Time).then(|| ModelError::Timeout(self.timeout));
        let late = late.map(|error| error.to_string());
        let failure = events.iter().rev().find_map(|event| event["error"]["message"].as_str());
        let said = late.as_deref().or(ending.error.as_deref()).or(failure);
        let said = said.or(stderr.trim().lines().next_back()).unwrap_or("it gave no reason");
        let (said, code, run) = (redact::text(said), ending.exit_code, &ending.run);
        Err(ModelError::Codex(format!("{said:.500} (status {code}; `ari-supervise why {run}`)")))
    }
}

/// As our route counted it. With a subscription there is no route, and only Codex's word.
fn usage(finished: &Finished, events: &[Value]) -> Option<Reading> {
    let counted = serde_json::from_value::<Usage>(finished.ending.network["tokens"].clone()).ok();
    counted
        .filter(|usage| usage.total > 0)
        .or_else(|| events.iter().rev().find_map(|event| event.get("usage")).map(Usage::read))
        .map(Reading::from)
}
