//! What the chain adds up to: its runs, its decisions, and totals over time. Each event is read once.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use memchr::memmem;

use super::decisions::Decisions;
use super::index::Index;
use super::rows::{Details, Row, Status, is_refusal};
use super::series::{Series, Totals};
use crate::audit::{AuditError, Bookmark, Fields, Log, Stored};
use crate::base::state::State;
use crate::base::text::with_causes;

/// Further tenants count only in the total.
const MAX_CHARTED: usize = 64;
/// Of actions, and of tenants.
const MAX_NAMES: usize = 1000;
/// The usual event of a busy gateway. It adds only its tenant's name, so it is spared the parser.
const MESSAGE: &[u8] = br#"Z","action":"message_received","#;
/// Where that stands in a line, after an id and a time of fixed lengths.
const MESSAGE_OFFSET: usize = 81;
const TENANT: &[u8] = br#""tenant":""#;

pub struct Summary {
    bookmark: Bookmark,
    pub runs: Index,
    pub decisions: Decisions,
    pub total: Series,
    pub series: BTreeMap<String, Series>,
    pub tenants: BTreeSet<String>,
    pub actions: BTreeSet<String>,
    /// Why the summary is behind the chain, if it is.
    pub problem: Option<String>,
    /// Of the chain's files, when they were last looked at.
    pub stamp: Option<u64>,
    /// When a chain was last found to be gone or replaced, and how many events it had.
    pub replaced: Option<(SystemTime, u64)>,
}

impl Summary {
    pub fn new() -> Self {
        Self {
            bookmark: Bookmark::START,
            runs: Index::default(),
            decisions: Decisions::default(),
            total: Series::default(),
            series: BTreeMap::new(),
            tenants: BTreeSet::new(),
            actions: BTreeSet::from(["message_received".to_owned()]),
            problem: None,
            stamp: None,
            replaced: None,
        }
    }

    pub fn events(&self) -> u64 {
        self.bookmark.events()
    }

    pub fn catch_up(&mut self, state: &State) {
        self.stamp = None;
        self.problem = self.read_news(state).err().map(|error| with_causes(&error));
    }

    fn read_news(&mut self, state: &State) -> Result<(), AuditError> {
        let mut log = Log::open(state)?;
        self.stamp = Some(log.stamp());
        log.check_tail()?;
        let Some(end) = log.end().filter(|end| *end != self.bookmark) else { return Ok(()) };
        log.add_archive()?;
        if !log.holds(&self.bookmark) {
            // `audit prune` takes away old events, and leaves a chain that goes on from them.
            let is_pruned = log.start() >= self.events();
            let replaced = (!is_pruned).then(|| (SystemTime::now(), self.events()));
            *self = Self { stamp: self.stamp, replaced: replaced.or(self.replaced), ..Self::new() };
        }
        // Moved first, so that no event counts twice after an error.
        let mut reader = log.read_after(&std::mem::replace(&mut self.bookmark, end));
        while let Some(event) = reader.next_event()? {
            self.add(event);
        }
        Ok(())
    }

    /// An event that cannot be read adds nothing; verifying the chain is what reports it.
    fn add(&mut self, event: Stored) -> Option<()> {
        if event.line.get(MESSAGE_OFFSET..)?.starts_with(MESSAGE) {
            let name = &event.line[memmem::find(event.line, TENANT)? + TENANT.len()..];
            let name = str::from_utf8(&name[..memchr::memchr(b'"', name)?]).ok()?;
            if !name.contains('\\') {
                return note(&mut self.tenants, name);
            }
        }
        let fields = event.fields().ok()?;
        let (action, details) = (&*fields.action, Details::parse(fields.details_text())?);
        note(&mut self.actions, action);
        // A request with no good token has no tenant.
        let tenant = details.tenant.as_str().filter(|_| fields.actor != "anonymous");
        tenant.and_then(|name| note(&mut self.tenants, name));
        self.decisions.add(action, &fields.timestamp, &fields.actor, &details);
        if action == "gateway_started" {
            // No step outlives its gateway. One in another gateway comes back with its next event.
            self.runs.lose(|row| row.is_step);
        }
        let mut totals = totals_of(action, &details);
        let is_repeated = self.add_to_run(event.index, &fields, &details, &mut totals);
        if totals != Totals::default() {
            let time = humantime::parse_rfc3339(&fields.timestamp).ok()?;
            let second = time.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs();
            if is_repeated != Some(true) {
                self.total.add(second, totals);
            }
            if self.series.len() < MAX_CHARTED || self.series.contains_key(tenant?) {
                self.series.entry(tenant?.to_owned()).or_default().add(second, totals);
            }
        }
        Some(())
    }

    /// Says whether the event repeats, in a tenant's name, what a sandboxed run has counted already.
    fn add_to_run(
        &mut self,
        index: u64,
        Fields { action, timestamp, actor, .. }: &Fields,
        details: &Details,
        totals: &mut Totals,
    ) -> Option<bool> {
        let ids = [&details.origin["run"], &details.run, &details.request];
        let id = ids.into_iter().find_map(|id| id.as_str())?;
        let begins = totals.runs > 0 || is_refusal(action);
        let new = || begins.then(|| Row::new(id, index, timestamp, actor, details));
        let mut row = self.runs.take(id).or_else(new)?;
        if row.status == Status::Lost && row.is_step {
            row.status = Status::Running;
        }
        totals.add(row.apply(action, timestamp, actor, details));
        row.last_event = index;
        let by_codex = row.is_step && row.provider.as_deref() == Some("codex");
        self.runs.put(row);
        Some(action == "tool_result" || (by_codex && totals.spent.model_calls > 0))
    }
}

fn note(names: &mut BTreeSet<String>, name: &str) -> Option<()> {
    (names.len() < MAX_NAMES && !names.contains(name)).then(|| _ = names.insert(name.to_owned()))
}

fn totals_of(action: &str, details: &Details) -> Totals {
    let is_block = match action {
        "run_started" | "agent_run_started" => return Totals { runs: 1, ..Totals::default() },
        "network_denied" | "tool_output_withheld" => true,
        "request_refused" => !is_pages_own(details),
        "security_event" => details.mitigated == true,
        // These two have a security event as well.
        "tool_refused" => details.code != "injection" && details.code != "suspicious",
        _ => is_refusal(action),
    };
    Totals { spent: details.spent(action), runs: 0, blocks: is_block.into() }
}

/// An open page meets these by itself: its session ends, or what it shows has gone meanwhile.
fn is_pages_own(refusal: &Details) -> bool {
    let [route, code] = [&refusal.route, &refusal.code].map(|it| it.as_str().unwrap_or_default());
    let is_attempt = route == "/ui/sign-in" || ["from_sandbox", "not_operator"].contains(&code);
    (super::owns(route) && !is_attempt) || ["unknown_approval", "too_late"].contains(&code)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::audit::{Chain, Event};
    use crate::screen::Trust;

    fn summary_of(events: impl IntoIterator<Item = (&'static str, Value)>) -> (Summary, Vec<u8>) {
        let folder = tempfile::tempdir().unwrap();
        let state = State::open_at(folder.path()).unwrap();
        let event = |(action, details)| Event::new(action, "test", Trust::System, details);
        let events: Vec<_> = events.into_iter().map(event).collect();
        Chain::open(&state).unwrap().append_unsynced(&events).unwrap();
        let mut summary = Summary::new();
        summary.catch_up(&state);
        summary.catch_up(&state);
        let log = Log::open(&state).unwrap();
        (summary, log.read_from(0).next_event().unwrap().unwrap().line.to_vec())
    }

    fn sum(series: &Series) -> (u64, u64, u64) {
        let sum = series.sum(0..900 << 32);
        (sum.spent.tokens, sum.runs, sum.blocks)
    }

    #[test]
    fn what_two_events_tell_counts_once() {
        let (summary, first_line) = summary_of([
            ("message_received", json!({})),
            ("agent_run_started", json!({"request": "a", "tenant": "t"})),
            ("model_request", json!({"request": "a", "provider": "codex", "model": ""})),
            ("run_started", json!({"run": "b"})),
            ("model_call", json!({"run": "b", "tokens": {"total": 70}})),
            ("network_denied", json!({"run": "b"})),
            ("run_ended", json!({"run": "b", "exitCode": 0, "denied": 3})),
            ("model_reply", json!({"request": "a", "tenant": "t", "tokens": {"total": 70}})),
            ("security_event", json!({"tenant": "t", "mitigated": true})),
            ("tool_refused", json!({"tenant": "t", "code": "injection"})),
        ]);
        assert_eq!((sum(&summary.total), sum(&summary.series["t"])), ((70, 2, 4), (70, 1, 1)));
        assert!(first_line[MESSAGE_OFFSET..].starts_with(MESSAGE));
    }

    #[test]
    fn every_run_is_kept_also_if_it_never_ends() {
        let start =
            |id: u32| ("run_started", json!({"run": id.to_string(), "tenant": id.to_string()}));
        let end = ("run_ended", json!({"run": "0", "exitCode": 3}));
        let (summary, _) = summary_of((0..2500).map(start).chain([end]));
        let label = |id| summary.runs.get(id).unwrap().label();
        assert_eq!(["0", "1", "2499"].map(label), ["exit 3", "lost", "running"]);
        assert_eq!((summary.series.len(), summary.tenants.len()), (MAX_CHARTED, MAX_NAMES));
    }
}
