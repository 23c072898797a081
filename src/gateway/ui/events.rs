//! The chain for a reader: pages of a search, and a stream of what is added.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::Method;
use hyper::body::Frame;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, mpsc};

use super::{Ui, clipped, gist, internal, runs, shown, view};
use crate::audit::{AuditError, Filter, Log, Stored};
use crate::base::text::{printable, printable_json};
use crate::gateway::http::reply;
use crate::gateway::route::{list_of, object, typed};
use crate::gateway::{Access, Answer, Call, Failure, Gateway, Pace, Route, front};

const PAGE: u64 = 50;
const MAX_PAGE: u64 = 500;
/// Longer details are shown as the start of their text.
const MAX_DETAILS_BYTES: usize = 32 << 10;
const STREAM_INTERVAL: Duration = Duration::from_millis(250);
/// In intervals. It lets a client tell a quiet chain from a dead connection.
const KEEP_ALIVE: u32 = 60;

pub fn routes(ui: &Arc<Ui>) -> Vec<Route> {
    let mut search =
        view(ui, "/ui/audit", "Search the chain, newest first", search).gives(object(&[
            ("total", typed("integer")),
            ("events", list_of(typed("object"))),
            ("older", typed("boolean")),
        ]));
    for name in ["q", "action", "run", "tenant"] {
        search = search.parameter(name, typed("string"));
    }
    for name in ["from", "before", "limit"] {
        search = search.parameter(name, json!({"type": "integer", "minimum": 0}));
    }
    let stream = {
        let ui = ui.clone();
        move |gateway, call| stream(ui.clone(), gateway, call)
    };
    vec![
        search,
        view(ui, "/ui/audit/verify", "Verify the whole chain now", verify)
            .gives(object(&[("valid", typed("boolean")), ("details", typed("string"))])),
        view(ui, "/ui/audit/names", "The chain's actions and tenants", names)
            .gives(typed("object")),
        Route::new(Method::GET, "/ui/events", "The latest events, then each new one", stream)
            .access(Access::TenantViewer)
            .pace(Pace::Viewing)
            .gives_as("text/event-stream", typed("string")),
    ]
}

fn names(ui: &Ui, _: &Gateway, _: &Call) -> Answer {
    let summary = ui.summary();
    shown(json!({"actions": summary.actions, "tenants": summary.tenants}))
}

fn verify(ui: &Ui, gateway: &Gateway, _: &Call) -> Answer {
    let health = gateway.chain_health.verify_now(&ui.state);
    shown(json!({"valid": health.valid, "events": health.events, "details": health.details}))
}

fn details_of(text: &str) -> Value {
    let parsed = (text.len() <= MAX_DETAILS_BYTES).then(|| serde_json::from_str(text).ok());
    parsed.flatten().unwrap_or_else(|| clipped(text, MAX_DETAILS_BYTES).into())
}

/// Each word of `q` must be in the event as its row shows it, or as it is stored.
fn search(ui: &Ui, _: &Gateway, call: &Call) -> Answer {
    let text = |name| call.query(name).map(|it| it.trim().to_owned()).filter(|it| !it.is_empty());
    let (action, run, tenant) = (text("action"), text("run"), text("tenant"));
    let wanted = text("q").unwrap_or_default();
    let (words, wanted) = (gist::stored_words(&wanted), wanted.to_ascii_lowercase());
    let mut filter = Filter { words, action, run, tenant, ..Filter::default() };
    let range = call.number("from")?.unwrap_or(0)..call.number("before")?.unwrap_or(u64::MAX);
    let limit = call.number("limit")?.unwrap_or(PAGE).min(MAX_PAGE) as usize;
    let (mut log, mut events) = (Log::open(&ui.state).map_err(internal)?, Vec::new());
    log.add_archive().map_err(internal)?;
    let run = filter.run.as_ref().and_then(|id| ui.summary().runs.get(id));
    if run.as_ref().is_none_or(|run| run.call.is_some()) {
        let known = run.map_or(0..u64::MAX, |run| run.first_event..run.last_event + 1);
        log.include_call(&mut filter, known).map_err(internal)?;
    }
    let keep = |event: Stored| {
        let (mut row, gist) = row_of(event);
        let searched = format!("{} {}", printable(&gist), String::from_utf8_lossy(event.line));
        let searched = searched.to_ascii_lowercase();
        let has = |word: &str| searched.contains(word.trim_end_matches('…'));
        row["gist"] = clipped(&gist, gist::MAX_BYTES).into();
        wanted.split_whitespace().all(has).then(|| events.push(row)).is_some()
    };
    log.newest_taken(&filter, range, limit + 1, keep).map_err(internal)?;
    let older = events.len() > limit;
    events.truncate(limit);
    shown(json!({"total": log.total().map_err(internal)?, "events": events, "older": older}))
}

/// With its whole gist.
fn row_of(event: Stored) -> (Value, String) {
    let fields = match event.fields() {
        Ok(fields) => fields,
        Err(fault) => {
            return (json!({"index": event.index, "damage": fault.to_string()}), String::new());
        }
    };
    let details = details_of(fields.details_text());
    let (gist, arguments) = (gist::of(&details), details.get("arguments").map(gist::inline));
    let row = json!({
        "index": event.index,
        "timestamp": fields.timestamp,
        "action": fields.action,
        "actor": fields.actor,
        "trustLevel": fields.trust_level,
        "details": details,
        "arguments": arguments,
        "hash": fields.hash,
    });
    (row, gist)
}

struct Stream(mpsc::Receiver<Bytes>);

impl hyper::body::Body for Stream {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.0.poll_recv(context).map(|text| text.map(|text| Ok(Frame::data(text))))
    }
}

/// Server-sent events in Ernest Agent's form. It ends with its token, and with the gateway.
async fn stream(ui: Arc<Ui>, gateway: Arc<Gateway>, call: Call) -> Answer {
    static STREAMS: Semaphore = Semaphore::const_new(32);
    let full = |_| Failure::new(429, "too_many_streams", "32 event streams are open; close one");
    let place = STREAMS.try_acquire().map_err(full)?;
    let last = call.head.headers.get("last-event-id").and_then(|id| id.to_str().ok()?.parse().ok());
    let mut next = last.map_or(0, |last: u64| last.saturating_add(1));
    let (sender, receiver) = mpsc::channel(1);
    let follow = move || {
        let _place = place;
        let filter = Filter { tenant: ui.tenant_of(&call.caller), ..Filter::default() };
        let is_admitted = || {
            ui.switches.skip_auth
                || front::authenticate(&gateway, &call.head.headers, Access::Viewer).is_ok()
        };
        for turn in (0..KEEP_ALIVE).cycle() {
            if sender.is_closed() || gateway.gate.is_closing() || !is_admitted() {
                return;
            }
            let Ok(mut text) = news(&ui, &filter, &mut next) else { return };
            text.push_str(if turn == 0 { ":\n\n" } else { "" });
            if !text.is_empty() && sender.blocking_send(text.into()).is_err() {
                return;
            }
            std::thread::sleep(STREAM_INTERVAL);
        }
    };
    std::thread::Builder::new().name("events".into()).spawn(follow).map_err(internal)?;
    Ok(reply("text/event-stream", "").map(|_| Stream(receiver).boxed_unsync()))
}

/// The last `OBS_UI_MAX_EVENTS` from the index `next` on, oldest first.
fn news(ui: &Ui, filter: &Filter, next: &mut u64) -> Result<String, AuditError> {
    let log = Log::open(&ui.state)?;
    let (total, cleared, mut frames) = (log.total()?, runs::cleared_until(ui), Vec::new());
    log.newest(filter, std::mem::replace(next, total)..total, ui.switches.max_events, |event| {
        let Some(fields) = event.fields().ok().filter(|fields| *fields.timestamp > *cleared) else {
            return;
        };
        // Operators act for all tenants, whichever their own token names.
        if filter.tenant.is_some() && ["operator", "system"].contains(&&*fields.trust_level) {
            return;
        }
        let data = details_of(fields.details_text());
        let mut json = json!({"timestamp": fields.timestamp, "eventType": fields.action});
        for (ours, theirs) in
            [("tenant", "tenantId"), ("run", "requestId"), ("request", "requestId")]
        {
            if data[ours].is_string() {
                json[theirs] = data[ours].clone();
            }
        }
        json["data"] = data;
        frames.push(format!("id: {}\ndata: {}\n\n", event.index, printable_json(&json)));
    })?;
    Ok(frames.into_iter().rev().collect())
}
