//! A question from a live run, and what became of it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::text::printable;
use crate::policy::grant::Grant;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    /// Only the calls that wait now
    Once,
    /// For the rest of this run
    Run,
    /// For every run in this workspace
    Here,
    /// For every run, anywhere
    Always,
    #[value(skip)]
    No,
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Once => "once",
            Self::Run => "this run",
            Self::Here => "always here",
            Self::Always => "always",
            Self::No => "no",
        })
    }
}

/// The command chose much of this text, so whoever shows it must keep it text.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Question {
    /// A verb: `connect`, `publish`, `read`, `write`.
    pub kind: String,
    /// A host with its port, or a path.
    pub subject: String,
    /// What a yes means, in a few lines.
    pub detail: String,
    /// The change that waits, as a unified diff.
    pub diff: Option<String>,
    /// Those on offer, narrowest first.
    pub answers: Vec<Answer>,
    /// What any yes but `once` adds to the run, and `here` and `always` save.
    #[serde(skip)]
    pub grant: Option<Grant>,
}

impl Question {
    /// With `once` and `no` as its answers.
    pub fn new(kind: &str, subject: impl ToString, detail: impl ToString) -> Self {
        Self {
            kind: kind.into(),
            subject: subject.to_string(),
            detail: detail.to_string(),
            diff: None,
            answers: vec![Answer::Once, Answer::No],
            grant: None,
        }
    }

    /// With every answer.
    pub fn granting(self, grant: Grant) -> Self {
        use Answer::*;
        Self { grant: Some(grant), answers: vec![Once, Run, Here, Always, No], ..self }
    }

    pub fn without(mut self, answers: &[Answer]) -> Self {
        self.answers.retain(|answer| !answers.contains(answer));
        self
    }

    /// Questions with one topic share a refusal, and with the same diff they are one question.
    pub fn topic(&self) -> String {
        self.grant.as_ref().map_or_else(|| self.to_string(), Grant::to_string)
    }
}

impl fmt::Display for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", printable(&self.kind), printable(&self.subject))
    }
}

/// A question as the store shows it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Asked {
    pub id: String,
    pub run: String,
    pub workspace: String,
    pub question: Question,
    pub requested_at: String,
    pub expires_at: String,
}

/// What a client of the store sends to answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reply {
    pub answer: Answer,
    /// The actor in the chain.
    pub by: String,
    pub reason: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "outcome", rename_all = "lowercase")]
pub enum Outcome {
    Answered {
        answer: Answer,
        by: String,
    },
    /// The answer was a yes, which could not be carried out.
    Failed {
        answer: Answer,
        by: String,
        error: String,
    },
    Lapsed,
    /// The run ended first.
    Withdrawn,
}

/// A question that no longer waits, as the run's record and the chain keep it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Decided {
    pub id: String,
    pub kind: String,
    pub subject: String,
    /// What a yes covers.
    #[schemars(with = "Option<serde_json::Value>")]
    pub grant: Option<Grant>,
    #[serde(flatten)]
    pub outcome: Outcome,
    pub at: String,
}

impl fmt::Display for Decided {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}: ", printable(&self.kind), printable(&self.subject))?;
        match &self.outcome {
            Outcome::Answered { answer, by } => write!(f, "{answer} ({})", printable(by)),
            Outcome::Failed { answer, error, .. } => {
                write!(f, "{answer}, which failed: {}", printable(error))
            }
            Outcome::Lapsed => f.write_str("no answer in time"),
            Outcome::Withdrawn => f.write_str("the run ended first"),
        }
    }
}
