//! The loop's part in questions: where they come from, and where they are shown.

use std::fs::File;
use std::io::Seek;
use std::os::fd::OwnedFd;

use super::Supervision;
use crate::approvals::Reply;
use crate::base::denial::Denial;
use crate::base::paths::read_open;
use crate::base::text::{tell, with_causes};
use crate::keeper::channel::{MAX_PROPOSED, Verdict};
use crate::policy::grant::Grant;
use crate::run::offers;
use crate::run::questions::Waiter;
use crate::run::report::Report;
use crate::run::terminal::Relay;

/// How many of a run's servers `why` names.
const MAX_SERVERS: usize = 8;

impl Supervision<'_> {
    /// The call has failed, but a yes would let the next one through.
    pub(super) fn denied(&mut self, denial: Denial) {
        let denial = offers::advise(denial, self.grants.context.policy);
        // Git tries the mode of its config whenever it sets up a repository.
        let is_habit = denial.is_routine() || denial.action == "change";
        if let Some(questions) = self.questions.as_mut().filter(|_| !is_habit)
            && let Some(question) = offers::about_file(&denial, false, None, &self.grants)
        {
            questions.ask(question, None, &self.grants);
        }
        self.record.deny(denial);
    }

    pub(super) fn ask_for_call(&mut self, call: u64, denial: Denial, mut handed: Vec<OwnedFd>) {
        let read =
            |mut file: File| file.rewind().and_then(|()| read_open(&file, MAX_PROPOSED)).ok();
        let proposed = handed.pop().map(File::from).and_then(read);
        let (denial, grants) = (offers::advise(denial, self.grants.context.policy), &self.grants);
        let question = offers::about_file(&denial, true, proposed.as_deref(), grants);
        // A call does not wait for what only the next run gets.
        let grant = question.as_ref().and_then(|question| question.grant.as_ref());
        let may_wait = grant.is_some_and(|grant| grants.obstacle(grant).is_none());
        let mut waiter = Some(Waiter::Call(call));
        if let Some((questions, question)) = self.questions.as_mut().zip(question) {
            questions.ask(question, waiter.take_if(|_| may_wait), grants);
        }
        waiter.into_iter().for_each(|waiter| waiter.hear(Verdict::Refused, grants));
    }

    pub(super) fn offer_port(&mut self, port: u16, report: &mut Report) {
        let policy = self.grants.context.policy;
        if policy.saved_ports.contains(&port) && !policy.network.publish.contains(&port) {
            if let Err(error) = self.grants.add(&Grant::Publish(port)) {
                let failures = self.questions.as_mut().map(|questions| &mut questions.failures);
                failures.unwrap_or(&mut report.notices).push(with_causes(&error));
            }
        } else if !policy.network.publish.contains(&port) {
            self.servers += 1;
            if self.servers <= MAX_SERVERS {
                self.record.hint(format!(
                    "A server took port {port}, which the host reaches only once it is published: \
                     add --publish {port}, or while it runs, `ari-supervise allow --publish {port}`."
                ));
            }
            if let Some(questions) = &mut self.questions {
                questions.ask(offers::about_server(port), None, &self.grants);
            }
        }
    }

    /// `ready` says which of the questions' sources are.
    pub(super) fn hear_answers(&mut self, ready: &[bool]) {
        let Some(questions) = &mut self.questions else { return };
        let is_being_read = self.relay.as_ref().is_some_and(Relay::is_showing_question);
        questions.serve(ready, is_being_read, &self.grants);
        if let Some((id, answer)) = self.relay.as_mut().and_then(Relay::take_answer) {
            questions.answer(
                &id,
                Reply { answer, by: "terminal".into(), reason: None },
                &self.grants,
            );
        }
    }

    pub(super) fn present_questions(&mut self) {
        let Some(questions) = &mut self.questions else { return };
        let mut failures = std::mem::take(&mut questions.failures);
        if let Some(relay) = &mut self.relay {
            relay.present(questions.first(), &mut failures);
        }
        failures.iter().for_each(|failure| tell(failure));
        if questions.first().is_none() || self.relay.as_ref().is_some_and(Relay::can_ask) {
            return;
        }
        for asked in questions.all().filter(|asked| self.named.insert(asked.id.clone())) {
            tell(&format!(
                "{}? Answer within a minute: `ari-supervise approve {id}`, or `deny {id}`",
                asked.question,
                id = asked.id
            ));
        }
    }
}
