//! Who is asking.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Refusal, Scope};
use crate::audit::Event;
use crate::config::gateway::DEFAULT_TENANT;
use crate::screen::Trust;

/// Fixed by the credential. Nothing that a request says can raise it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Caller {
    /// Names the credential, and is no secret.
    pub token_id: String,
    pub tenant: String,
    pub agent: String,
    pub trust: Trust,
    /// Left out for a credential that may do all that its trust allows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Vec<String>>")]
    pub scopes: Option<Vec<Scope>>,
    /// The ids of the step and the approval under which it acts. Each of its events has them.
    #[serde(skip)]
    pub within: Map<String, Value>,
}

impl Caller {
    pub fn new(token_id: &str, tenant: &str, agent: &str, trust: Trust) -> Self {
        let (token_id, tenant, agent) = (token_id.into(), tenant.into(), agent.into());
        Self { token_id, tenant, agent, trust, scopes: None, within: Map::new() }
    }

    /// Whoever can use the state folder itself.
    pub fn command_line() -> Self {
        Self::new("command-line", DEFAULT_TENANT, "command-line", Trust::Operator)
    }

    pub fn require(&self, wanted: &Scope) -> Result<(), Refusal> {
        let covers = |scopes: &Vec<Scope>| scopes.iter().any(|scope| scope.covers(wanted));
        let is_covered = self.scopes.as_ref().is_none_or(covers);
        if is_covered { Ok(()) } else { Err(Refusal::Scope(wanted.clone())) }
    }

    /// An operator administers the gateway, for every tenant.
    pub fn is_operator(&self) -> bool {
        self.trust >= Trust::Operator
    }

    pub fn lowered_to(mut self, trust: Trust) -> Self {
        self.trust = self.trust.min(trust);
        self
    }

    /// A second token for the same agent does not make a second party.
    pub fn is_same_party(&self, other: &Self) -> bool {
        self.token_id == other.token_id
            || (self.tenant == other.tenant && self.agent == other.agent)
    }

    /// `kind` is the id's name in an event.
    pub fn within(mut self, kind: &str, id: &str) -> Self {
        self.within.insert(kind.to_owned(), id.into());
        self
    }

    /// The `for` of the events that others record on this caller's behalf.
    pub fn origin(&self) -> Value {
        let mut origin = Value::Object(self.within.clone());
        origin["tenant"] = self.tenant.as_str().into();
        origin["agent"] = self.agent.as_str().into();
        origin
    }

    /// An event in this caller's name. `details` must be an object.
    pub fn event(&self, action: &str, mut details: Value) -> Event {
        self.within.iter().for_each(|(kind, id)| details[kind] = id.clone());
        details["tenant"] = self.tenant.as_str().into();
        details["tokenId"] = self.token_id.as_str().into();
        Event::new(action, &self.agent, self.trust, details)
    }
}
