//! What became of the latest calls and questions that waited for a person, as the chain tells it.

use std::collections::VecDeque;

use serde::Serialize;
use serde_json::Value;

use super::rows::{Details, text};
use super::{clipped, gist};
use crate::approvals::Answer;

const KEPT: usize = 200;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Outcome {
    Approved,
    Denied,
    /// The answer was a yes, and yet nothing came of it.
    Failed,
    Lapsed,
    Withdrawn,
}

#[derive(Serialize)]
pub struct Decision {
    id: String,
    /// A tool, or a question's verb.
    what: Option<String>,
    about: String,
    run: Option<String>,
    /// `None` while it waits, and if its process was killed.
    outcome: Option<Outcome>,
    answer: Option<String>,
    by: Option<String>,
    reason: Option<String>,
    at: String,
}

/// The one with the latest news comes first.
#[derive(Default, Serialize)]
pub struct Decisions(VecDeque<Decision>);

impl Decisions {
    pub fn add(&mut self, action: &str, time: &str, actor: &str, details: &Details) -> Option<()> {
        let id = details.approval.as_str().or(details.question.as_str())?;
        let answer = serde_json::from_value::<Answer>(details.answer.clone()).ok();
        let (outcome, reason) = match action {
            "approval_requested" | "question_asked" => {
                self.0.truncate(KEPT - 1);
                self.0.push_front(Decision::new(id, time, details));
                return Some(());
            }
            "approval_granted" if details.error.is_null() => (Outcome::Approved, &details.reason),
            "approval_granted" | "tool_refused" | "question_failed" => {
                (Outcome::Failed, &details.error)
            }
            "question_answered" if answer != Some(Answer::No) => {
                (Outcome::Approved, &details.reason)
            }
            "approval_denied" | "question_answered" => (Outcome::Denied, &details.reason),
            "approval_lapsed" | "question_lapsed" => (Outcome::Lapsed, &Value::Null),
            "approval_withdrawn" | "question_withdrawn" => (Outcome::Withdrawn, &Value::Null),
            _ => return None,
        };
        let mut decision = self.0.remove(self.0.iter().position(|each| each.id == id)?)?;
        if ["approval_granted", "approval_denied", "question_answered"].contains(&action) {
            decision.by = Some(actor.to_owned());
            decision.answer = answer.map(|answer| answer.to_string());
        }
        (decision.outcome, decision.reason) = (Some(outcome), text(reason));
        decision.at = time.to_owned();
        self.0.push_front(decision);
        Some(())
    }
}

impl Decision {
    fn new(id: &str, time: &str, details: &Details) -> Self {
        let arguments = || clipped(&gist::inline(&details.arguments), gist::MAX_BYTES);
        Self {
            id: id.to_owned(),
            what: text(&details.tool).or_else(|| text(&details.kind)),
            about: text(&details.subject).unwrap_or_else(arguments),
            run: text(&details.run),
            outcome: None,
            answer: None,
            by: None,
            reason: None,
            at: time.to_owned(),
        }
    }
}
