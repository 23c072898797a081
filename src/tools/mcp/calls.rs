//! A call's way through the gate. Its event is on the disk before the server hears of it.

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::thread;

use serde_json::{Value, json};
use tokio::sync::oneshot::{self, error::TryRecvError};

use super::elicitation::Question;
use super::message::{self, Kind, Message};
use super::relay::{Relay, SentCall, Stage};
use super::rounds;
use crate::base::text::{printable, tell, with_causes};
use crate::config::tools::Tier;
use crate::screen::Trust;
use crate::tools::approvals::Decision;
use crate::tools::launcher::LauncherError;
use crate::tools::{Elsewhere, Permissions, RecordError, Refusal, for_the_chain, random_hex};

/// The last two count as READ tools.
pub const GATED: [&str; 3] = ["tools/call", "resources/read", "prompts/get"];

pub enum Work {
    Call(Call),
    /// For the server, from the thread that reads it and so must never wait for it.
    Answer(Vec<u8>),
    /// The client has left.
    End,
}

pub struct Call {
    pub request: Message,
    /// Closes when the client cancels.
    pub wanted: oneshot::Receiver<()>,
}

impl Relay {
    pub fn take_calls(self: &Arc<Self>, work: Receiver<Work>) {
        for work in work {
            match work {
                Work::Call(call) => self.take_call(call),
                Work::Answer(line) => self.tell_server(&line),
                Work::End => break,
            }
        }
        self.gate.close();
    }

    fn take_call(self: &Arc<Self>, mut call: Call) {
        let request = &call.request;
        let (tool, _) = subject(request);
        let tier = match request.method() {
            "tools/call" => self.tier_of(tool, request.params()),
            _ => Ok(Tier::Read),
        };
        let paused = self.paused().take(request);
        let refused = match tier {
            Ok(tier) if tier.needs_approval() && paused.is_none() => {
                tell(&format!("{} needs approval; see `ari-supervise approvals`", printable(tool)));
                // Other calls go on while a person decides.
                let (relay, id) = (self.clone(), request.id().clone());
                if let Err(error) =
                    thread::Builder::new().spawn(move || relay.pass(call, tier, None))
                {
                    self.requests().remove(&id.to_string());
                    let reason = format!("cannot wait for approval: {error}");
                    self.tell_client(&message::refusal(&id, "tools/call", &reason));
                }
                return;
            }
            Ok(tier) => return self.pass(call, tier, paused),
            Err(refused) => refused,
        };
        let (tool, reason) = (for_the_chain(&tool.into()), with_causes(&refused));
        let details = json!({"tool": tool, "code": refused.code(), "error": reason});
        let event = self.caller.event("tool_refused", details);
        // A chain that cannot be written is no reason to let the call through.
        let _ = self.runtime.block_on(self.gate.recorder.record(event));
        self.turn_down(&mut call, &reason);
    }

    /// `paused` is the admitted call that this one continues.
    fn pass(&self, mut call: Call, tier: Tier, paused: Option<Value>) {
        let about = match self.runtime.block_on(self.admit(&mut call, tier, paused)) {
            Ok(about) => about,
            Err(refusal) => return self.turn_down(&mut call, &with_causes(&refusal)),
        };
        let identity = rounds::identity(&call.request);
        let mut requests = self.requests();
        match requests.get_mut(&call.request.id().to_string()).filter(|_| call.is_wanted()) {
            Some(open) => open.stage = Stage::Sent(Some(SentCall { about, identity })),
            None => return self.note("tool_cancelled", about),
        }
        drop(requests);
        self.tell_server(&call.request.line);
    }

    /// Gives what later events say of the call.
    async fn admit(
        &self,
        call: &mut Call,
        tier: Tier,
        paused: Option<Value>,
    ) -> Result<Value, Refusal> {
        call.is_wanted().then_some(()).ok_or(Refusal::Withdrawn)?;
        // A call is approved once, however many rounds it takes.
        let approval =
            self.check(call, if paused.is_some() { tier.min(Tier::Write) } else { tier }).await?;
        let (tool, arguments) = subject(&call.request);
        let (action, about, details) = match paused {
            Some(about) => {
                let mut details = about.clone();
                details["input"] = for_the_chain(&call.request.params()["inputResponses"]);
                ("tool_continued", about, details)
            }
            None => {
                let about =
                    json!({"call": random_hex::<8>().map_err(LauncherError::Io)?, "tool": tool});
                let mut details = about.clone();
                details["tier"] = json!(tier);
                details["arguments"] = for_the_chain(arguments);
                details["approval"] = approval.into();
                ("tool_call", about, details)
            }
        };
        // This thread has nothing else to do, and the way to the recorder's and back takes time.
        let recorded = self.chain.append(&[self.caller.event(action, details)]);
        recorded.map_err(|error| RecordError::Chain(error.into()))?;
        Ok(about)
    }

    /// Gives the approval's id, if one was needed.
    async fn check(&self, call: &mut Call, tier: Tier) -> Result<Option<String>, Refusal> {
        // The client's trust counts through the tier.
        let permissions =
            &Permissions { allowed_agents: Vec::new(), min_trust: Trust::Hostile, tier };
        let (tool, arguments) = subject(&call.request);
        let unredacted = self.check_unredacted(tier, arguments);
        self.gate.on_the_record(&self.caller, tool, arguments, unredacted).await?;
        if !tier.needs_approval() {
            return self.gate.admit(&self.caller, tool, permissions, arguments, None).await;
        }
        let mut question = self.question(&call.request, tool, arguments);
        let (tool, arguments) = (tool.to_owned(), arguments.clone());
        let elsewhere: Elsewhere = Box::pin(ask_or_wait(question.as_mut(), call));
        let admitted =
            self.gate.admit(&self.caller, &tool, permissions, &arguments, Some(elsewhere)).await;
        let Some(question) = question else { return admitted };
        match (admitted, question.finish(call).await) {
            (Ok(_), Err(refusal)) => {
                self.gate.on_the_record(&self.caller, &tool, &arguments, Err(refusal)).await
            }
            (admitted, _) => admitted,
        }
    }

    pub fn turn_down(&self, call: &mut Call, reason: &str) {
        self.answer(call, &message::refusal(call.request.id(), call.request.method(), reason));
    }

    /// Answers in the server's place. False if the client has cancelled the call.
    pub fn answer(&self, call: &mut Call, line: &[u8]) -> bool {
        let mut requests = self.requests();
        let is_wanted = call.is_wanted();
        if is_wanted {
            requests.remove(&call.request.id().to_string());
            drop(requests);
            self.tell_client(line);
        }
        is_wanted
    }
}

async fn ask_or_wait(question: Option<&mut Question<'_>>, call: &mut Call) -> Option<Decision> {
    if let Some(question) = question {
        return question.ask(call).await;
    }
    call.cancelled().await;
    None
}

impl Call {
    /// The id alone would not tell: a client may use it again once it has cancelled.
    fn is_wanted(&mut self) -> bool {
        self.wanted.try_recv() == Err(TryRecvError::Empty)
    }

    pub async fn cancelled(&mut self) {
        if self.is_wanted() {
            let _ = (&mut self.wanted).await;
        }
    }

    /// Keeps what this call asked for, under the id of `retry`. The server sees neither our
    /// question's answer nor any argument that the person did not.
    pub fn continue_as(&mut self, retry: Self) {
        let mut body = self.request.body.take();
        body["id"] = retry.request.id().clone();
        body["params"]["_meta"] = retry.request.params()["_meta"].clone();
        *self = Self { request: Message::new(Kind::Request, body), wanted: retry.wanted };
    }
}

/// The tool's name and its arguments.
fn subject(request: &Message) -> (&str, &Value) {
    let params = request.params();
    match request.method() {
        "tools/call" => (params["name"].as_str().unwrap_or_default(), &params["arguments"]),
        method => (method, params),
    }
}
