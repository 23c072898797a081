//! The questions that a run has put, until each is answered, lapses or is withdrawn.

use std::collections::HashSet;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant, SystemTime};

use serde_json::json;
use tokio::sync::oneshot;

use super::grants::{GrantError, Grants};
use crate::approvals::store::{CLIENT_PATIENCE, Posted};
use crate::approvals::{Answer, Asked, Asker, Decided, Inbox, Outcome, Question, Reply, Store};
use crate::audit::{self, Event};
use crate::base::text::with_causes;
use crate::keeper::channel::{SupervisorMessage, Verdict};
use crate::policy::grant::Grant;
use crate::records::LiveRecord;
use crate::records::control::{read_line, write_line};
use crate::screen::Trust;

const PATIENCE: Duration = Duration::from_secs(60);
/// Any more at once are refused unasked.
const MAX_WAITING: usize = 8;

/// Who needs the answer.
pub(super) enum Waiter {
    Task(oneshot::Sender<bool>),
    /// A system call that the keeper holds.
    Call(u64),
}

struct Waiting {
    asked: Asked,
    posted: Posted,
    lapses_at: Instant,
    waiters: Vec<Waiter>,
}

pub(super) struct Questions<'a> {
    store: Store,
    record: &'a LiveRecord,
    inbox: Inbox,
    /// Oldest first.
    waiting: Vec<Waiting>,
    /// Topics whose grant has been given, each with whether it counts in this run.
    granted: HashSet<(String, bool)>,
    /// Yeses that could not be carried out, to tell the user.
    pub failures: Vec<String>,
}

impl<'a> Questions<'a> {
    pub fn new(grants: &Grants, record: &'a LiveRecord) -> io::Result<Self> {
        let inbox = Inbox::new(&grants.context.policy.wiring.needless)?;
        let (waiting, granted, failures) = Default::default();
        Ok(Self {
            store: Store::new(grants.context.state),
            record,
            inbox,
            waiting,
            granted,
            failures,
        })
    }

    pub fn asker(&self) -> Asker {
        self.inbox.asker.clone()
    }

    /// The oldest, and how many wait behind it.
    pub fn first(&self) -> Option<(&Asked, usize)> {
        self.waiting.first().map(|first| (&first.asked, self.waiting.len() - 1))
    }

    pub fn all(&self) -> impl Iterator<Item = &Asked> {
        self.waiting.iter().map(|waiting| &waiting.asked)
    }

    pub fn sources(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let listeners = self.waiting.iter().map(|waiting| waiting.posted.listener.as_fd());
        [self.inbox.as_fd()].into_iter().chain(listeners)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.waiting.iter().map(|waiting| waiting.lapses_at).min()
    }

    pub fn ask(&mut self, question: Question, waiter: Option<Waiter>, grants: &Grants) {
        let topic = question.topic();
        let is_granted = |now| self.granted.contains(&(topic.clone(), now));
        let is_like = |waiting: &Waiting| {
            waiting.asked.question.topic() == topic && waiting.asked.question.diff == question.diff
        };
        let verdict = if is_granted(true) {
            Verdict::Granted
        } else if let Some(like) = self.waiting.iter().position(is_like) {
            return self.waiting[like].waiters.extend(waiter);
        } else if !is_granted(false)
            && self.waiting.len() < MAX_WAITING
            && self.inbox.asker.may_ask(&question)
            && question.grant.as_ref().is_none_or(|grant| grants.check(grant).is_ok())
            && let Ok(mut waiting) = self.post(question, grants)
        {
            waiting.waiters.extend(waiter);
            return self.waiting.push(waiting);
        } else {
            Verdict::Refused
        };
        waiter.into_iter().for_each(|waiter| waiter.hear(verdict, grants));
    }

    fn post(&self, mut question: Question, grants: &Grants) -> Result<Waiting, GrantError> {
        let id = self.store.new_id()?;
        if let Some(risk) = question.grant.as_ref().and_then(super::risks::of_network_grant) {
            question.detail += &format!("\nTake care: {risk}.");
        }
        let details = json!({
            "run": grants.context.run,
            "question": id,
            "kind": question.kind,
            "subject": question.subject,
            "diff": question.diff.as_ref().map(|diff| audit::fingerprint(diff.as_bytes())),
        });
        let event = Event::new("question_asked", "supervisor", Trust::System, details);
        grants.context.chain.append(&[event])?;
        let posted = self.store.post(&id)?;
        let asked = Asked {
            id,
            run: grants.context.run.to_string(),
            workspace: grants.context.policy.files.workspace.to_string_lossy().into(),
            question,
            requested_at: timestamp(Duration::ZERO),
            expires_at: timestamp(PATIENCE),
        };
        Ok(Waiting { asked, posted, lapses_at: Instant::now() + PATIENCE, waiters: Vec::new() })
    }

    /// `ready` says which of [`Self::sources`] are. Nothing lapses while `is_being_read`.
    pub fn serve(&mut self, ready: &[bool], is_being_read: bool, grants: &Grants) {
        let visited = self.waiting.iter().zip(ready.iter().skip(1)).filter(|(_, ready)| **ready);
        let replies = Vec::from_iter(visited.filter_map(|(waiting, _)| waiting.hear_client().ok()));
        for (id, reply, client) in replies {
            if let Some(outcome) = self.answer(&id, reply, grants) {
                let _ = write_line(&client, &outcome);
            }
        }
        if ready.first() == Some(&true) {
            for (question, sender) in self.inbox.take() {
                self.ask(question, Some(Waiter::Task(sender)), grants);
            }
        }
        if is_being_read {
            self.postpone();
        }
        let now = Instant::now();
        for waiting in Vec::from_iter(self.waiting.extract_if(.., |it| now >= it.lapses_at)) {
            self.inbox.refuse(&waiting.asked.question);
            self.close(waiting, Outcome::Lapsed, Verdict::Refused, grants);
        }
    }

    /// The user is at work on the questions, so each gets its full time again.
    fn postpone(&mut self) {
        for waiting in &mut self.waiting {
            waiting.lapses_at = Instant::now() + PATIENCE;
            waiting.asked.expires_at = timestamp(PATIENCE);
        }
    }

    /// `None` if no such question waits, or it does not offer that answer.
    pub fn answer(&mut self, id: &str, reply: Reply, grants: &Grants) -> Option<Outcome> {
        let Reply { answer, by, reason } = reply;
        let takes_it =
            |it: &Waiting| it.asked.id == id && it.asked.question.answers.contains(&answer);
        let waiting = self.waiting.remove(self.waiting.iter().position(takes_it)?);
        let question = &waiting.asked.question;
        let details = json!({
            "run": grants.context.run,
            "question": id,
            "kind": question.kind,
            "subject": question.subject,
            "grant": question.grant,
            "answer": answer,
            "reason": reason,
        });
        let event = Event::new("question_answered", &by, Trust::Operator, details);
        let recorded = grants.context.chain.append(&[event]).map_err(GrantError::from);
        let carried_out = recorded.and_then(|()| match (answer, &question.grant) {
            (Answer::No, _) => Ok(Verdict::Refused),
            (Answer::Once, _) | (_, None) => Ok(Verdict::Once),
            (_, Some(grant)) => {
                let counts_now = grants.obstacle(grant).is_none();
                counts_now.then(|| grants.add(grant)).transpose()?;
                grants.save(grant, answer)?;
                self.note_granted(grant, counts_now, &by, grants);
                Ok(if counts_now { Verdict::Granted } else { Verdict::Refused })
            }
        });
        if answer == Answer::No || carried_out.is_err() {
            self.inbox.refuse(question);
        }
        let (outcome, verdict) = match carried_out {
            Ok(verdict) => (Outcome::Answered { answer, by }, verdict),
            Err(error) => {
                let error = with_causes(&error);
                self.failures.push(error.clone());
                (Outcome::Failed { answer, by, error }, Verdict::Refused)
            }
        };
        self.close(waiting, outcome.clone(), verdict, grants);
        self.postpone();
        Some(outcome)
    }

    /// A grant answers every question that asks for it.
    pub fn note_granted(&mut self, grant: &Grant, counts_now: bool, by: &str, grants: &Grants) {
        self.granted.insert((grant.to_string(), counts_now));
        let is_met = |it: &mut Waiting| {
            counts_now && it.asked.question.grant.as_ref().is_some_and(|it| grant.covers(it))
        };
        for waiting in Vec::from_iter(self.waiting.extract_if(.., is_met)) {
            let outcome = Outcome::Answered { answer: Answer::Run, by: by.into() };
            self.close(waiting, outcome, Verdict::Granted, grants);
        }
    }

    pub fn withdraw_all(mut self, grants: &Grants) {
        for waiting in std::mem::take(&mut self.waiting) {
            self.close(waiting, Outcome::Withdrawn, Verdict::Refused, grants);
        }
    }

    fn close(&self, waiting: Waiting, outcome: Outcome, verdict: Verdict, grants: &Grants) {
        let Waiting { asked: Asked { id, question, .. }, waiters, .. } = waiting;
        let action = match outcome {
            Outcome::Answered { .. } => None,
            Outcome::Failed { .. } => Some("question_failed"),
            Outcome::Lapsed => Some("question_lapsed"),
            Outcome::Withdrawn => Some("question_withdrawn"),
        };
        if let Some(action) = action {
            let details = json!({"run": grants.context.run, "question": id});
            // It grants nothing, and the end event tells of a chain that cannot be written.
            let event = Event::new(action, "supervisor", Trust::System, details);
            let _ = grants.context.chain.append(&[event]);
        }
        let Question { kind, subject, grant, .. } = question;
        let at = timestamp(Duration::ZERO);
        self.record.decided(Decided { id, kind, subject, grant, outcome, at });
        waiters.into_iter().for_each(|waiter| waiter.hear(verdict, grants));
    }
}

impl Waiting {
    /// An error if the client only came to look.
    fn hear_client(&self) -> io::Result<(String, Reply, UnixStream)> {
        let (client, _) = self.posted.listener.accept()?;
        // On macOS it takes after the listener.
        client.set_nonblocking(false)?;
        client.set_read_timeout(Some(CLIENT_PATIENCE))?;
        client.set_write_timeout(Some(CLIENT_PATIENCE))?;
        write_line(&client, &self.asked)?;
        Ok((self.asked.id.clone(), read_line(&client)?, client))
    }
}

impl Waiter {
    pub fn hear(self, verdict: Verdict, grants: &Grants) {
        // Whoever has gone needs no answer.
        match self {
            Self::Task(sender) => _ = sender.send(verdict != Verdict::Refused),
            Self::Call(call) => {
                _ = grants.channel.send(&SupervisorMessage::Answer { call, verdict }, &[])
            }
        }
    }
}

fn timestamp(from_now: Duration) -> String {
    humantime::format_rfc3339_millis(SystemTime::now() + from_now).to_string()
}
