//! The server's tools. A definition is pinned when it is first seen; one that differs from its pin,
//! or reads as an injection, is held until a person approves it.

use std::collections::{HashMap, HashSet};
use std::error::Error;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::message::{self, Message};
use super::pins::name_of;
use super::relay::{Relay, Stage};
use crate::base::text::{printable, tell, with_causes};
use crate::base::units::Span;
use crate::config::tools::Tier;
use crate::tools::{Refusal, for_the_chain, random_hex};

const LISTING_PATIENCE: Duration = Duration::from_secs(30);
const MAX_PAGES: usize = 1000;
const MAX_NAMES: usize = 10_000;
/// A server that is still starting may announce a change while we list.
const MAX_LISTINGS: usize = 5;
/// Nobody is waiting on this approval, so it may stand for a working day and more.
const APPROVAL_PATIENCE: Span = Span(Duration::from_secs(24 * 3600));

#[derive(Clone, Debug, thiserror::Error)]
pub enum Unavailable {
    #[error("the server lists no such tool, or --tool leaves it out")]
    Unknown,
    #[error(
        "the tool is held, as its definition has changed or reads as a prompt injection; \
         `ari-supervise approvals` shows it, and `approve` releases it"
    )]
    Held,
    #[error("cannot get the server's list of tools: {0}")]
    Listing(String),
}

impl Unavailable {
    pub fn code(&self) -> &'static str {
        if matches!(self, Self::Held) { "tool_held" } else { "unknown_tool" }
    }
}

#[derive(Default)]
pub struct Catalogue {
    /// As last listed. `None` is held.
    tiers: HashMap<String, Option<Tier>>,
    /// The hashes of definitions that await a person, or that one has denied.
    asked: HashSet<[u8; 32]>,
    /// How often the server has said that its list changed.
    changes: u64,
    /// Every name so far, until the first listing is complete.
    names: Vec<String>,
    has_checked_flags: bool,
}

impl Catalogue {
    /// The next call lists the tools again.
    pub fn forget(&mut self) {
        self.tiers.clear();
        self.changes += 1;
    }
}

impl Relay {
    /// A client may call from a list that it kept, so we ask the server ourselves if need be.
    pub fn tier_of(&self, tool: &str, params: &Value) -> Result<Tier, Unavailable> {
        let mut listed_at = None;
        for _ in 0..MAX_LISTINGS {
            let catalogue = self.catalogue();
            match catalogue.tiers.get(tool) {
                Some(Some(tier)) => return Ok(*tier),
                _ if listed_at != Some(catalogue.changes) => listed_at = Some(catalogue.changes),
                Some(None) => return Err(Unavailable::Held),
                None => return Err(Unavailable::Unknown),
            }
            drop(catalogue);
            self.list_all(params).map_err(Unavailable::Listing)?;
        }
        Err(Unavailable::Listing("it keeps changing".into()))
    }

    fn list_all(&self, call: &Value) -> Result<(), String> {
        // Without a session, these say which protocol a request speaks.
        let mut meta: Map<_, _> = call["_meta"].as_object().cloned().unwrap_or_default();
        meta.retain(|key, _| key.starts_with("io.modelcontextprotocol/"));
        let mut params = if meta.is_empty() { json!({}) } else { json!({"_meta": meta}) };
        for _ in 0..MAX_PAGES {
            match &self.list_page(&params)?["nextCursor"] {
                Value::Null => return Ok(()),
                cursor => params["cursor"] = cursor.clone(),
            }
        }
        Err(format!("it has more than {MAX_PAGES} pages"))
    }

    fn list_page(&self, params: &Value) -> Result<Value, String> {
        let id = json!(format!("ari-{}", random_hex::<8>().map_err(|error| error.to_string())?));
        let (lister, page) = mpsc::channel();
        self.open(&id, "tools/list", Stage::Own(lister))?;
        let request = json!({"jsonrpc": "2.0", "id": id, "method": "tools/list", "params": params});
        self.tell_server(&message::line(&request));
        let page = page.recv_timeout(LISTING_PATIENCE);
        self.requests().remove(&id.to_string());
        page.map_err(|_| "it did not answer")?
    }

    /// Leaves in `response` only the tools that are on offer.
    pub fn vet_listing(self: &Arc<Self>, response: &mut Message) -> Result<(), String> {
        let Some(listed) = response.body.pointer_mut("/result/tools").map(Value::take) else {
            return self.screen("tools/list", &response.body);
        };
        self.screen("tools/list", &response.body)?;
        let Value::Array(mut tools) = listed else { return Err("it holds no list".into()) };
        self.check_flags(&tools, response.body["result"]["nextCursor"].is_null());
        let (count, wanted) = (tools.len(), &self.options.tools);
        tools.retain(|tool| wanted.is_empty() || wanted.iter().any(|name| name == name_of(tool)));
        self.sift(&mut tools).map_err(|error| with_causes(&*error))?;
        let all_offered = tools.len() == count;
        response.body["result"]["tools"] = tools.into();
        if !all_offered {
            response.line = message::line(&response.body);
        }
        Ok(())
    }

    /// A misspelled `--tool` would otherwise only leave the client without tools.
    fn check_flags(&self, page: &[Value], is_last: bool) {
        let mut catalogue = self.catalogue();
        if catalogue.has_checked_flags {
            return;
        }
        let room = MAX_NAMES.saturating_sub(catalogue.names.len());
        catalogue
            .names
            .extend(page.iter().take(room).map(|tool| format!("{:.200}", name_of(tool))));
        if !is_last {
            return;
        }
        catalogue.has_checked_flags = true;
        let names = std::mem::take(&mut catalogue.names);
        let offered = self.options.tools.iter().map(|name| ("--tool", name));
        let tiered = self.options.tiers.iter().map(|(name, _)| ("--tier", name));
        for (flag, name) in offered.chain(tiered.filter(|(_, name)| *name != "*")) {
            if !names.contains(name) {
                let known = names.join(", ");
                tell(&printable(format!(
                    "{flag} names `{name}`, but the server's tools are: {known:.1000}"
                )));
            }
        }
    }

    fn sift(self: &Arc<Self>, tools: &mut Vec<Value>) -> Result<(), Box<dyn Error>> {
        let mut accepted = self.pins.read()?;
        let (mut new, mut held, mut tiers) = (Vec::new(), Vec::new(), HashMap::new());
        for tool in tools.iter() {
            let name = name_of(tool);
            let pinned = accepted.entry(name.to_owned()).or_default();
            let objection = match pinned.last() {
                _ if pinned.contains(tool) => None,
                Some(before) => Some(json!({"reason": "it has changed", "before": before})),
                None => self
                    .screen(&format!("{name:.100}"), tool)
                    .err()
                    .map(|why| json!({"reason": why})),
            };
            // If a name is listed twice, the stricter standing holds.
            let tier = tiers.entry(name.to_owned()).or_insert(Some(Tier::Read));
            *tier = tier.filter(|_| objection.is_none()).map(|other| other.max(self.tier(tool)));
            if let Some(mut objection) = objection {
                objection["definition"] = tool.clone();
                held.push(objection);
            } else if pinned.is_empty() {
                pinned.push(tool.clone());
                new.push(tool.clone());
            }
        }
        if !new.is_empty() {
            self.pins.accept(&new)?;
            self.note("mcp_tools_pinned", json!({"tools": names(new.iter())}));
        }
        tools.retain(|tool| tiers[name_of(tool)].is_some());
        let mut catalogue = self.catalogue();
        catalogue.tiers.extend(tiers);
        held.retain(|objection| catalogue.asked.insert(hash(objection)));
        drop(catalogue);
        if !held.is_empty() {
            let relay = self.clone();
            std::thread::Builder::new().spawn(move || relay.seek_approval(held))?;
        }
        Ok(())
    }

    /// MCP's defaults: a tool that says nothing may destroy.
    fn tier(&self, tool: &Value) -> Tier {
        let given = |name: &str| self.options.tiers.iter().rfind(|(named, _)| named == name);
        let hints = &tool["annotations"];
        match given(name_of(tool)).or_else(|| given("*")) {
            Some((_, tier)) => *tier,
            None if hints["readOnlyHint"] == true => Tier::Read,
            None if hints["destructiveHint"] == false => Tier::Write,
            None => Tier::Destructive,
        }
    }

    /// One approval covers a listing, as an upgrade changes many tools at once.
    fn seek_approval(&self, held: Vec<Value>) {
        let definitions: Vec<Value> = held.iter().map(|held| held["definition"].clone()).collect();
        let named = names(definitions.iter());
        self.note("mcp_tools_held", json!({"tools": named}));
        let named = printable(named.to_string());
        tell(&format!("holding the tools {named:.500}; see `ari-supervise approvals`"));
        let (shown, patience) = (json!({"held": held}), Some(APPROVAL_PATIENCE));
        let asked = self.gate.await_approval(
            &self.caller,
            "tools/list",
            Tier::Admin,
            &shown,
            patience,
            None,
        );
        let approved = self.runtime.block_on(asked);
        if matches!(approved, Err(Refusal::Denied(_))) {
            return;
        }
        let pinned = approved.is_ok().then(|| self.pins.accept(&definitions));
        held.iter().for_each(|objection| _ = self.catalogue().asked.remove(&hash(objection)));
        match pinned {
            Some(Err(error)) => tell(&with_causes(&error)),
            Some(Ok(())) if self.has_session.load(Ordering::Relaxed) => {
                let notice =
                    json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"});
                self.tell_client(&message::line(&notice));
            }
            _ => {}
        }
    }
}

fn hash(objection: &Value) -> [u8; 32] {
    Sha256::digest(objection["definition"].to_string()).into()
}

fn names<'a>(tools: impl Iterator<Item = &'a Value>) -> Value {
    for_the_chain(&tools.map(name_of).collect())
}
