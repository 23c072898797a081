//! The client's messages. Calls go to the gate, and the rest straight on.

use std::collections::hash_map::Entry;
use std::io::{self, BufRead};
use std::sync::atomic::Ordering;
use std::sync::mpsc::SyncSender;

use serde_json::Value;
use tokio::sync::oneshot;

use super::calls::{Call, GATED, Work};
use super::elicitation;
use super::message::{self, INVALID_REQUEST, Kind, Malformed, Message};
use super::relay::{Open, Relay, Stage};
use crate::base::text::with_causes;

const MAX_OPEN: usize = 1024;

impl Relay {
    pub fn hear_client(
        &self,
        mut client: impl BufRead,
        queue: &SyncSender<Work>,
    ) -> io::Result<()> {
        while let Some(read) = Message::read(&mut client)? {
            match read {
                Ok(message) if message.kind == Kind::Request => self.take_request(message, queue),
                Ok(message) if message.method() == "notifications/cancelled" => {
                    self.cancel(message)
                }
                // Without an id, a call would pass the gate unseen.
                Ok(message) if GATED.contains(&message.method()) => {
                    self.note_dropped("client", &message::MessageError::Shape)
                }
                Ok(message) => {
                    self.take_answer(message).inspect(|message| self.tell_server(&message.line));
                }
                Err(Malformed { error, id, is_request, .. }) => {
                    self.note_dropped("client", &error);
                    let answer = message::error(&id, error.code(), &with_causes(&error));
                    if is_request || id.is_null() {
                        self.tell_client(&answer);
                    } else {
                        self.tell_server(&answer);
                    }
                }
            }
        }
        Ok(())
    }

    fn take_request(&self, request: Message, queue: &SyncSender<Work>) {
        let gated = GATED.contains(&request.method());
        let (sender, wanted) = oneshot::channel();
        let stage = if gated { Stage::Waiting { _wanted: sender } } else { Stage::Sent(None) };
        if let Err(reason) = self.open(request.id(), request.method(), stage) {
            return self.tell_client(&message::error(request.id(), INVALID_REQUEST, reason));
        }
        if request.method() == "initialize" {
            self.has_session.store(true, Ordering::Relaxed);
            let can_elicit = elicitation::is_offered(&request.params()["capabilities"]);
            self.can_elicit.store(can_elicit, Ordering::Relaxed);
        }
        if gated {
            let call = self.take_retry(Call { request, wanted });
            let _ = call.map(|call| queue.send(Work::Call(call)));
        } else {
            self.tell_server(&request.line);
        }
    }

    pub fn open(&self, id: &Value, method: &str, stage: Stage) -> Result<(), &'static str> {
        let mut requests = self.requests();
        let full = requests.len() >= MAX_OPEN;
        match requests.entry(id.to_string()) {
            _ if full => return Err("1024 requests are unanswered; wait for some, or cancel them"),
            Entry::Occupied(_) => return Err("a request with this id is still unanswered"),
            Entry::Vacant(place) => {
                place.insert(Open { id: id.clone(), method: method.into(), stage })
            }
        };
        Ok(())
    }

    fn cancel(&self, notice: Message) {
        let open = self.requests().remove(&notice.params()["requestId"].to_string());
        match open.map(|open| open.stage) {
            // The server has not heard of it.
            Some(Stage::Waiting { .. }) => return,
            Some(Stage::Sent(Some(call))) => self.note("tool_cancelled", call.about),
            _ => {}
        }
        self.tell_server(&notice.line);
    }
}
