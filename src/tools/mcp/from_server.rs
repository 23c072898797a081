//! The server's messages. All of their text is screened before the client sees it.

use std::io::{self, BufRead};
use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::calls::Work;
use super::message::{self, Kind, Malformed, Message, MessageError, REFUSED};
use super::relay::{Open, Relay, SentCall, Stage};
use super::rounds::Identity;
use crate::audit::fingerprint;
use crate::base::text::{tell, with_causes};
use crate::tools::for_the_chain;

/// Events that the server causes unasked. More would let it fill the disk.
const EVENTS_PER_MINUTE: u32 = 600;
/// Of one result that asks for input, for the same reason.
const MAX_RECORDED_REQUESTS: usize = 20;

/// How many such events the current minute has had.
struct Noise {
    since: Instant,
    events: u32,
}

impl Noise {
    fn is_too_much(&mut self) -> bool {
        if self.since.elapsed() >= Duration::from_secs(60) {
            *self = Self { since: Instant::now(), events: 0 };
        }
        self.events >= EVENTS_PER_MINUTE
    }
}

impl Relay {
    pub fn hear_server(
        self: &Arc<Self>,
        mut server: impl BufRead,
        queue: &SyncSender<Work>,
    ) -> io::Result<()> {
        let mut noise = Noise { since: Instant::now(), events: 0 };
        while let Some(read) = Message::read(&mut server)? {
            let answer = match read {
                Ok(message) if message.kind == Kind::Response => {
                    self.take_response(message);
                    None
                }
                Ok(mut message) => {
                    self.take_initiative(&mut message, &mut noise).err().and_then(|reason| {
                        (message.kind == Kind::Request)
                            .then(|| message::error(message.id(), REFUSED, &reason))
                    })
                }
                Err(malformed) => self.drop_malformed(malformed, &mut noise),
            };
            // A server that asks faster than it listens goes without.
            let _ = answer.map(|line| queue.try_send(Work::Answer(line)));
        }
        Ok(())
    }

    /// Passes on a request or a notification, or says why not.
    fn take_initiative(&self, message: &mut Message, noise: &mut Noise) -> Result<(), String> {
        let method = format!("{:.100}", message.method());
        if method == "notifications/tools/list_changed" {
            self.catalogue().forget();
        }
        if noise.is_too_much() {
            return Err(format!("at most {EVENTS_PER_MINUTE} requests a minute are passed on"));
        }
        self.redact(message);
        self.screen(&method, &message.body).inspect_err(|_| noise.events += 1)?;
        if message.kind == Kind::Request && method != "ping" {
            noise.events += 1;
            let params = for_the_chain(message.params());
            self.note("mcp_server_request", json!({"method": method, "params": params}));
        }
        self.tell_client(&message.line);
        Ok(())
    }

    fn take_response(self: &Arc<Self>, mut response: Message) {
        // Otherwise a server could answer a call that still awaits approval, or slip a listing
        // past the pins under another spelling of its id.
        let Some(mut open) = self.answered(response.id()) else { return };
        if let (count @ 1.., Stage::Sent(Some(call))) =
            (self.redact(&mut response), &mut open.stage)
        {
            call.about["redacted"] = count.into();
        }
        let subject = match &open.stage {
            Stage::Sent(Some(call)) => call.about["tool"].as_str().unwrap_or_default(),
            _ => &open.method,
        };
        let vetted = match open.method.as_str() {
            "tools/list" => self.vet_listing(&mut response),
            "initialize" | "server/discover" => self.vet_greeting(&mut response),
            _ => self.screen(subject, &response.body),
        };
        self.conclude(open, vetted.map(|()| response));
    }

    /// Bad instructions are left out, so that the tools can still be used.
    fn vet_greeting(&self, response: &mut Message) -> Result<(), String> {
        let instructions = response.body.pointer_mut("/result/instructions").map(Value::take);
        self.screen("initialize", &response.body)?;
        let Some(instructions) = instructions else { return Ok(()) };
        if let Err(reason) = self.screen_instructions(&instructions) {
            tell(&format!("the server's instructions are left out: {reason}"));
            response.body["result"].as_object_mut().map(|it| it.shift_remove("instructions"));
            response.line = message::line(&response.body);
        }
        Ok(())
    }

    /// Closes the request with this id, if the server has been sent one.
    fn answered(&self, id: &Value) -> Option<Open> {
        let (mut requests, key) = (self.requests(), id.to_string());
        requests.get(&key).filter(|open| !matches!(open.stage, Stage::Waiting { .. }))?;
        requests.remove(&key)
    }

    fn conclude(&self, open: Open, outcome: Result<Message, String>) {
        if let Stage::Own(lister) = open.stage {
            let page = outcome.and_then(|mut response| {
                let result = response.body.get_mut("result");
                result.map(Value::take).ok_or_else(|| "it answered with an error".into())
            });
            return drop(lister.send(page));
        }
        if let (Stage::Sent(Some(call)), Ok(response)) = (&open.stage, &outcome)
            && let (Some(identity), result) = (call.identity, &response.body["result"])
            && result["resultType"] == "input_required"
        {
            self.pause(identity, &call.about, result);
            return self.tell_client(&response.line);
        }
        match &outcome {
            Ok(response) => self.tell_client(&response.line),
            Err(reason) => {
                let reason = format!("the server answered, but that is withheld: {reason}");
                self.tell_client(&message::refusal(&open.id, &open.method, &reason));
            }
        }
        let Stage::Sent(Some(SentCall { about: mut call, .. })) = open.stage else { return };
        let succeeded =
            |body: &Value| body.get("error").is_none() && body["result"]["isError"] != true;
        call["success"] = outcome.as_ref().is_ok_and(|response| succeeded(&response.body)).into();
        match outcome {
            Ok(response) => call["output"] = fingerprint(&response.line),
            Err(reason) => call["error"] = reason.into(),
        }
        self.note("tool_result", call);
    }

    /// The call has no result yet. Its retry goes on under the same approval.
    fn pause(&self, identity: Identity, about: &Value, result: &Value) {
        let requests = result["inputRequests"].as_object().into_iter().flat_map(|all| all.values());
        for request in requests.take(MAX_RECORDED_REQUESTS) {
            let (method, params) =
                (for_the_chain(&request["method"]), for_the_chain(&request["params"]));
            self.note(
                "mcp_server_request",
                json!({"method": method, "params": params, "call": about["call"]}),
            );
        }
        let mut details = about.clone();
        details["requests"] = result["inputRequests"].as_object().map_or(0, |all| all.len()).into();
        self.note("tool_input_required", details);
        self.paused().add(identity, result, about.clone());
    }

    /// No client is left waiting for an answer that we could not pass on.
    fn drop_malformed(&self, malformed: Malformed, noise: &mut Noise) -> Option<Vec<u8>> {
        let Malformed { error, id, is_request, line } = malformed;
        let too_large = matches!(error, MessageError::TooLarge);
        if id.is_null() && !too_large {
            // Many servers log to stdout by mistake.
            tell(&format!(
                "the server printed: {:.500}",
                String::from_utf8_lossy(&line).trim_end()
            ));
            return None;
        }
        if !noise.is_too_much() {
            noise.events += 1;
            self.note_dropped("server", &error);
        }
        let reason = with_causes(&error);
        if is_request {
            return Some(message::error(&id, error.code(), &reason));
        }
        // An oversized message might have been the answer to any of them.
        let any = || self.requests().values().map(|open| open.id.clone()).collect();
        for id in if too_large { any() } else { vec![id] } {
            self.answered(&id)
                .into_iter()
                .for_each(|open| self.conclude(open, Err(reason.clone())));
        }
        None
    }
}
