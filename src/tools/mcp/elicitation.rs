//! Asking for an approval in the client's own window. The call waits in the approval store all the
//! same, so the command line and the web page can decide it too.
//!
//! In a session, the question is a request to the client. Without one (MCP 2026-07-28) it is the
//! call's result, and the answer comes with the call's retry.

use std::collections::HashMap;
use std::sync::atomic::Ordering;

use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::calls::Call;
use super::message::{self, Message};
use super::relay::Relay;
use super::rounds;
use crate::base::text::{escape_json, printable};
use crate::tools::approvals::Decision;
use crate::tools::{Caller, Refusal, random_hex};

/// Starts the id or `requestState` of each question. The rest is random, so no server can use one.
const PREFIX: &str = "ari-approval-";
const KEY: &str = "approval";
/// Longer arguments are left to `approvals`: a person must not approve what was cut off.
const MAX_SHOWN_BYTES: usize = 32 << 10;

/// The open questions.
#[derive(Default)]
pub struct Questions(HashMap<String, oneshot::Sender<Reply>>);

enum Reply {
    Response(Value),
    Retry(Call),
}

pub struct Question<'a> {
    relay: &'a Relay,
    id: String,
    form: Value,
    reply: oneshot::Receiver<Reply>,
    /// Set if the question is the call's result.
    identity: Option<rounds::Identity>,
    stage: Stage,
}

#[derive(PartialEq)]
enum Stage {
    Unasked,
    Asked,
    Answered,
}

/// Whether a client with these capabilities can show a form.
pub fn is_offered(capabilities: &Value) -> bool {
    let modes = capabilities["elicitation"].as_object();
    modes.is_some_and(|modes| modes.is_empty() || modes.contains_key("form"))
}

impl Relay {
    /// `None` if the client cannot ask it.
    pub fn question(
        &self,
        request: &Message,
        tool: &str,
        arguments: &Value,
    ) -> Option<Question<'_>> {
        let identity = rounds::identity(request);
        let can_ask = match identity {
            Some(_) => is_offered(request.meta("clientCapabilities")),
            None => self.can_elicit.load(Ordering::Relaxed),
        };
        let shown = escape_json(&format!("{arguments:#}"));
        if !can_ask || !self.options.elicit || shown.len() > MAX_SHOWN_BYTES {
            return None;
        }
        let (server, tool) = (printable(&self.caller.agent), printable(tool));
        // Some clients accept a form without fields unasked.
        let field = json!({"type": "boolean", "title": "Allow this call", "default": false});
        let form = json!({
            "message": format!("ari-supervise: allow {tool} of {server}, with these arguments?\n{shown}"),
            "requestedSchema": {"type": "object", "properties": {"allow": field}, "required": ["allow"]},
        });
        let (id, (sender, reply)) =
            (PREFIX.to_owned() + &random_hex::<16>().ok()?, oneshot::channel());
        self.questions().0.insert(id.clone(), sender);
        Some(Question { relay: self, id, form, reply, identity, stage: Stage::Unasked })
    }

    /// Gives `response` back unless it answers one of our questions.
    pub fn take_answer(&self, mut response: Message) -> Option<Message> {
        let Some(id) = ours(response.id()) else { return Some(response) };
        let question = self.questions().0.remove(id)?;
        let result = response.body.get_mut("result").map(Value::take).unwrap_or_default();
        let _ = question.send(Reply::Response(result));
        None
    }

    /// Gives `call` back unless it is the retry for one of our questions.
    pub fn take_retry(&self, mut call: Call) -> Option<Call> {
        let Some(id) = ours(&call.request.params()["requestState"]) else { return Some(call) };
        let question = self.questions().0.remove(id);
        match question {
            Some(question) => drop(question.send(Reply::Retry(call))),
            None => self.turn_down(&mut call, "that approval is used up or has lapsed; call again"),
        }
        None
    }
}

fn ours(id: &Value) -> Option<&str> {
    id.as_str().filter(|id| id.starts_with(PREFIX))
}

impl Question<'_> {
    /// The person's decision. If the client only dismisses the question, this never returns.
    /// `call` becomes its retry, where the answer comes with one.
    pub async fn ask(&mut self, call: &mut Call) -> Option<Decision> {
        let mut question = json!({"method": "elicitation/create", "params": self.form});
        self.stage = Stage::Asked;
        if self.identity.is_some() {
            let requests = json!({KEY: question});
            let result = json!({"resultType": "input_required", "inputRequests": requests, "requestState": self.id});
            let response = json!({"jsonrpc": "2.0", "id": call.request.id(), "result": result});
            self.relay.answer(call, &message::line(&response)).then_some(())?;
        } else {
            (question["jsonrpc"], question["id"]) = ("2.0".into(), self.id.as_str().into());
            self.relay.tell_client(&message::line(&question));
        }
        let is_open = self.identity.is_none();
        let reply = tokio::select! {
            reply = &mut self.reply => reply.ok()?,
            () = call.cancelled(), if is_open => return None,
        };
        match self.read(reply, call) {
            Some(decision) => Some(decision),
            None => {
                call.cancelled().await;
                None
            }
        }
    }

    /// Call this once the approval is settled. If that happened elsewhere while the question was
    /// the call's result, there is no request to answer until the retry comes.
    pub async fn finish(mut self, call: &mut Call) -> Result<(), Refusal> {
        if self.stage != Stage::Asked {
            return Ok(());
        }
        if self.identity.is_none() {
            let params = json!({"requestId": self.id, "reason": "it no longer waits"});
            let notice =
                json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params});
            self.relay.tell_client(&message::line(&notice));
            return Ok(());
        }
        let retry = tokio::time::timeout(rounds::PATIENCE, &mut self.reply).await;
        let retry = retry.ok().and_then(Result::ok);
        let retry = retry.ok_or(Refusal::Denied(Some("the client never called again".into())))?;
        match self.read(retry, call) {
            Some(Decision { approved: false, reason, .. }) => Err(Refusal::Denied(reason)),
            _ => self.relay.gate.check_kill_switch(),
        }
    }

    fn read(&mut self, reply: Reply, call: &mut Call) -> Option<Decision> {
        self.stage = Stage::Answered;
        let by = Caller { agent: "mcp-client".into(), ..self.relay.caller.clone() };
        let deny =
            |why: &str| Decision { approved: false, by: by.clone(), reason: Some(why.into()) };
        let answer = match reply {
            Reply::Response(result) => result,
            Reply::Retry(retry) => {
                let is_same = rounds::identity(&retry.request) == self.identity;
                let answer = retry.request.params()["inputResponses"][KEY].clone();
                call.continue_as(retry);
                if !is_same {
                    return Some(deny("the retry is not the call that was shown"));
                }
                answer
            }
        };
        match answer["action"].as_str() {
            Some("accept") if answer["content"]["allow"] == true => {
                Some(Decision { approved: true, by, reason: None })
            }
            Some("accept" | "decline") => Some(deny("it was declined in the client")),
            _ => None,
        }
    }
}

impl Drop for Question<'_> {
    fn drop(&mut self) {
        self.relay.questions().0.remove(&self.id);
    }
}
