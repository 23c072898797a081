//! What the chain adds up to: the latest runs, and totals over time. Each event is read once, and
//! the memory taken does not grow with the chain.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::SystemTime;

use super::rows::{Details, Row, Status, is_refusal};
use super::series::{Series, Totals};
use crate::audit::{AuditError, Bookmark, Log, Stored};
use crate::base::state::State;
use crate::base::text::with_causes;

/// Runs with no end on record. Past this, the half that has been silent longest is forgotten.
const MAX_UNENDED: usize = 2000;
/// Further tenants count only in the total.
const MAX_TENANTS: usize = 64;
const MAX_ACTIONS: usize = 200;
/// The usual event of a busy gateway. It adds to nothing, so it is spared the parser.
const MESSAGE: &[u8] = br#"Z","action":"message_received","#;
/// Where that stands in a line, after an id and a time of fixed lengths.
const MESSAGE_OFFSET: usize = 81;

pub struct Summary {
    bookmark: Bookmark,
    max_ended: usize,
    rows: HashMap<String, Row>,
    /// Ids, by the index of the event at which each ended.
    ended: BTreeSet<(u64, String)>,
    pub total: Series,
    pub tenants: BTreeMap<String, Series>,
    pub actions: BTreeSet<String>,
    /// Why the summary is behind the chain, if it is.
    pub problem: Option<String>,
}

impl Summary {
    pub fn new(max_ended: usize) -> Self {
        Self {
            bookmark: Bookmark::START,
            max_ended,
            rows: HashMap::new(),
            ended: BTreeSet::new(),
            total: Series::default(),
            tenants: BTreeMap::new(),
            actions: BTreeSet::from(["message_received".to_owned()]),
            problem: None,
        }
    }

    pub fn events(&self) -> u64 {
        self.bookmark.events()
    }

    pub fn row(&self, id: &str) -> Option<&Row> {
        self.rows.get(id)
    }

    /// Newest first, and held against the run records.
    pub fn rows(&mut self, state: &State) -> Vec<Row> {
        let mut rows: Vec<_> = self.rows.values().map(|row| row.clone().checked(state)).collect();
        for lost in rows.iter().filter(|row| row.status == Status::Lost) {
            self.lose(&lost.request_id);
        }
        rows.sort_unstable_by_key(|row| u64::MAX - row.first_event);
        rows
    }

    pub fn catch_up(&mut self, state: &State) {
        self.problem = self.read_news(state).err().map(|error| with_causes(&error));
    }

    fn read_news(&mut self, state: &State) -> Result<(), AuditError> {
        let log = Log::open(state)?;
        log.check_tail()?;
        let Some(end) = log.end().filter(|end| *end != self.bookmark) else { return Ok(()) };
        if !log.holds(&self.bookmark) {
            *self = Self::new(self.max_ended);
        }
        // Moved first, so that no event counts twice after an error.
        let mut reader = log.read_after(&std::mem::replace(&mut self.bookmark, end));
        while let Some(event) = reader.next_event()? {
            self.add(event);
        }
        Ok(())
    }

    /// An event that cannot be read adds nothing; verifying the chain is what reports it.
    pub fn add(&mut self, event: Stored) -> Option<()> {
        if event.line.get(MESSAGE_OFFSET..)?.starts_with(MESSAGE) {
            return None;
        }
        let fields = event.fields().ok()?;
        let (action, details) = (&*fields.action, Details::parse(fields.details_text())?);
        if self.actions.len() < MAX_ACTIONS && !self.actions.contains(action) {
            self.actions.insert(action.to_owned());
        }
        if action == "gateway_started" {
            // No step outlives its gateway. One in another gateway comes back with its next event.
            self.lose_where(|row| row.is_step);
        }
        let mut totals = totals_of(action, &details);
        let (mut in_total, time, actor) = (true, &*fields.timestamp, &*fields.actor);
        if let Some(id) = details.run.as_str().or(details.request.as_str()) {
            let begins = totals.runs > 0 || is_refusal(action);
            if begins && !self.rows.contains_key(id) {
                self.rows.insert(id.to_owned(), Row::new(id, event.index, time, actor, &details));
            }
            if let Some(row) = self.rows.get_mut(id) {
                if row.status == Status::Lost && row.is_step {
                    self.ended.remove(&(row.last_event, id.to_owned()));
                    row.status = Status::Running;
                }
                let was_running = row.status == Status::Running;
                totals.add(row.apply(action, time, actor, &details));
                row.last_event = event.index;
                // These repeat, in a tenant's name, what a sandboxed run has counted already.
                let by_codex = row.is_step && row.provider.as_deref() == Some("codex");
                in_total = action != "tool_result" && !(by_codex && totals.tokens > 0);
                if was_running && row.status != Status::Running {
                    self.ended.insert((event.index, id.to_owned()));
                }
                self.trim();
            }
        }
        if totals != Totals::default() {
            let time = humantime::parse_rfc3339(time).ok()?;
            let second = time.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs();
            if in_total {
                self.total.add(second, totals);
            }
            // A request with no good token has no tenant.
            let tenant = details.tenant.as_str().filter(|_| actor != "anonymous")?;
            if self.tenants.len() < MAX_TENANTS || self.tenants.contains_key(tenant) {
                self.tenants.entry(tenant.to_owned()).or_default().add(second, totals);
            }
        }
        Some(())
    }

    fn lose(&mut self, id: &str) {
        if let Some(row) = self.rows.get_mut(id).filter(|row| row.status == Status::Running) {
            row.status = Status::Lost;
            self.ended.insert((row.last_event, id.to_owned()));
        }
    }

    fn lose_where(&mut self, is_lost: impl Fn(&Row) -> bool) {
        let lost = self.rows.values().filter(|row| is_lost(row));
        let lost: Vec<_> = lost.map(|row| row.request_id.clone()).collect();
        lost.iter().for_each(|id| self.lose(id));
    }

    fn trim(&mut self) {
        if self.rows.len() > self.ended.len() + MAX_UNENDED {
            let running = self.rows.values().filter(|row| row.status == Status::Running);
            let mut last_events: Vec<_> = running.map(|row| row.last_event).collect();
            last_events.sort_unstable();
            self.lose_where(|row| row.last_event <= last_events[last_events.len() / 2]);
        }
        while self.ended.len() > self.max_ended
            && let Some((_, id)) = self.ended.pop_first()
        {
            self.rows.remove(&id);
        }
    }
}

fn totals_of(action: &str, details: &Details) -> Totals {
    let is_block = match action {
        "model_call" | "model_reply" | "model_error" => return details.spent(),
        "run_started" | "agent_run_started" => return Totals { runs: 1, ..Totals::default() },
        "network_denied" | "request_refused" | "tool_output_withheld" => true,
        "security_event" => details.mitigated == true,
        // These two have a security event as well.
        "tool_refused" => details.code != "injection" && details.code != "suspicious",
        _ => is_refusal(action),
    };
    Totals { blocks: is_block.into(), ..Totals::default() }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::audit::{Chain, Event};
    use crate::gateway::ui::series::HOUR;
    use crate::screen::Trust;

    fn summary_of(events: impl IntoIterator<Item = (&'static str, Value)>) -> (Summary, Vec<u8>) {
        let folder = tempfile::tempdir().unwrap();
        let state = State::open_at(folder.path()).unwrap();
        let event = |(action, details)| Event::new(action, "test", Trust::System, details);
        let events: Vec<_> = events.into_iter().map(event).collect();
        Chain::open(&state).unwrap().append_unsynced(&events).unwrap();
        let mut summary = Summary::new(10);
        summary.catch_up(&state);
        summary.catch_up(&state);
        let log = Log::open(&state).unwrap();
        (summary, log.read_from(0).next_event().unwrap().unwrap().line.to_vec())
    }

    fn sum(series: &Series) -> (u64, u64, u64) {
        let mut sum = Totals::default();
        series.since(0, HOUR).for_each(|(_, totals)| sum.add(*totals));
        (sum.tokens, sum.runs, sum.blocks)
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
        assert_eq!((sum(&summary.total), sum(&summary.tenants["t"])), ((70, 2, 4), (70, 1, 1)));
        assert!(first_line[MESSAGE_OFFSET..].starts_with(MESSAGE));
    }

    #[test]
    fn memory_is_bounded_and_a_long_run_outlasts_short_ones() {
        let start = |id: String| ("run_started", json!({"run": id, "tenant": id}));
        let short = (0..500).flat_map(|number| {
            [start(format!("s{number}")), ("run_ended", json!({"run": format!("s{number}")}))]
        });
        let (summary, _) = summary_of([start("long".into())].into_iter().chain(short));
        assert!(summary.row("long").is_some() && summary.row("s499").is_some());
        assert_eq!((summary.rows.len(), summary.tenants.len()), (11, MAX_TENANTS));

        let (summary, _) = summary_of((0..2500).map(|number| start(number.to_string())));
        assert!(summary.rows.len() <= MAX_UNENDED && summary.row("2499").is_some());
    }
}
