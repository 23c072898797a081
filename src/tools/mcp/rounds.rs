//! Calls that take several round trips. Since MCP 2026-07-28 a server that needs something of the
//! client answers `input_required`, and the client sends the call again with its answers.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::message::Message;

/// How long a person may take over a question.
pub const PATIENCE: Duration = Duration::from_secs(600);
const MAX_PAUSED: usize = 256;

/// Stands for a call's method, name and arguments.
pub type Identity = [u8; 32];

/// Admitted calls whose server waits for the client's input.
#[derive(Default)]
pub struct Paused(VecDeque<PausedCall>);

struct PausedCall {
    identity: Identity,
    state: Identity,
    since: Instant,
    /// What the call's events say of it.
    about: Value,
}

impl Paused {
    /// `result` is the server's `input_required`.
    pub fn add(&mut self, identity: Identity, result: &Value, about: Value) {
        if self.0.len() == MAX_PAUSED {
            self.0.pop_front();
        }
        let state = digest(result["requestState"].clone());
        self.0.push_back(PausedCall { identity, state, since: Instant::now(), about });
    }

    /// The call that `request` continues, once. A plain repeat of it is a new call.
    pub fn take(&mut self, request: &Message) -> Option<Value> {
        let (state, answers) =
            (&request.params()["requestState"], &request.params()["inputResponses"]);
        if state.is_null() && answers.is_null() {
            return None;
        }
        self.0.retain(|call| call.since.elapsed() < PATIENCE);
        let wanted = (identity(request)?, digest(state.clone()));
        let index = self.0.iter().position(|call| (call.identity, call.state) == wanted)?;
        self.0.remove(index).map(|call| call.about)
    }
}

/// `None` in the protocol versions that have no such calls.
pub fn identity(request: &Message) -> Option<Identity> {
    request.meta("protocolVersion").as_str()?;
    let params = request.params();
    Some(digest(json!([request.method(), params["name"], params["uri"], params["arguments"]])))
}

fn digest(mut value: Value) -> Identity {
    value.sort_all_objects();
    Sha256::digest(value.to_string()).into()
}
