//! Every run in the chain. One that has ended is packed, beside the words that find it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::time::SystemTime;

use super::rows::{Row, Status};
use crate::base::state::State;

/// Runs with no end on record. Past this, the half that has been silent longest counts as lost.
const MAX_UNENDED: usize = 2000;
/// A shorter word would be the start of too many ids.
const MIN_ID_CHARACTERS: usize = 6;

/// Runs are keyed by the index of their first event.
#[derive(Default)]
pub struct Index {
    places: HashMap<Box<str>, u64>,
    unended: BTreeMap<u64, Row>,
    ended: BTreeMap<u64, Packed>,
}

pub struct Packed {
    words: Box<str>,
    row: Box<[u8]>,
    pub last_seen: SystemTime,
}

impl Packed {
    fn new(row: &Row) -> Self {
        let last_seen = humantime::parse_rfc3339(row.ended_at.as_ref().unwrap_or(&row.timestamp));
        Self {
            words: row.words().into(),
            row: postcard::to_extend(row, Vec::new()).unwrap_or_default().into(),
            last_seen: last_seen.unwrap_or(SystemTime::UNIX_EPOCH),
        }
    }

    pub fn row(&self) -> Option<Row> {
        postcard::from_bytes(&self.row).ok()
    }

    pub fn meets(&self, search: &Search) -> bool {
        search.finds(&self.words)
    }
}

/// Words that a run must all have, in any order and case.
pub struct Search(Vec<String>);

impl Search {
    pub fn new(text: &str) -> Self {
        let text = text.to_lowercase();
        let (mut words, mut terms) = (text.split_whitespace().peekable(), Vec::new());
        while let Some(word) = words.next() {
            let code = words.next_if(|next| word == "exit" && next.parse::<u8>().is_ok());
            terms.push(code.map_or_else(|| word.to_owned(), |code| format!("\nexit {code}\n")));
        }
        Self(terms)
    }

    /// `words` is from [`Row::words`].
    pub fn finds(&self, words: &str) -> bool {
        let (id, rest) = words.split_at(words.find('\n').unwrap_or(0));
        let is_id = |term: &str| term.len() >= MIN_ID_CHARACTERS && id.starts_with(term);
        self.0.iter().all(|term| rest.contains(term.as_str()) || is_id(term))
    }
}

impl Index {
    pub fn get(&self, id: &str) -> Option<Row> {
        let place = self.places.get(id)?;
        self.unended.get(place).cloned().or_else(|| self.ended.get(place)?.row())
    }

    /// To be changed, and [put](Self::put) back.
    pub fn take(&mut self, id: &str) -> Option<Row> {
        let place = self.places.get(id)?;
        self.unended.remove(place).or_else(|| self.ended.remove(place)?.row())
    }

    pub fn put(&mut self, row: Row) {
        if !self.places.contains_key(row.request_id.as_str()) {
            self.places.insert(row.request_id.as_str().into(), row.first_event);
        }
        if row.status != Status::Running {
            self.ended.insert(row.first_event, Packed::new(&row));
            return;
        }
        self.unended.insert(row.first_event, row);
        if self.unended.len() > MAX_UNENDED {
            let mut last_events: Vec<_> = self.unended.values().map(|it| it.last_event).collect();
            last_events.sort_unstable();
            self.lose(|row| row.last_event <= last_events[last_events.len() / 2]);
        }
    }

    pub fn lose(&mut self, is_lost: impl Fn(&Row) -> bool) {
        for (place, mut row) in self.unended.extract_if(.., |_, row| is_lost(row)) {
            row.status = Status::Lost;
            self.ended.insert(place, Packed::new(&row));
        }
    }

    /// Those under way, newest first. The run records tell which have ended unrecorded.
    pub fn running(&mut self, state: &State) -> Vec<Row> {
        let checked = self.unended.values().map(|row| row.clone().checked(state));
        let (mut running, over): (Vec<_>, _) = checked.partition(|it| it.status == Status::Running);
        for mut row in over {
            // One with a report has its end event on the way, which counts its denials.
            let as_told = self.unended.remove(&row.first_event);
            row.denied = as_told.map_or(row.denied, |told| told.denied);
            self.put(row);
        }
        running.sort_unstable_by_key(|row| Reverse(row.first_event));
        running
    }

    /// Newest first.
    pub fn ended(&self) -> impl Iterator<Item = &Packed> {
        self.ended.values().rev()
    }
}
