//! Paging and search.

use std::collections::VecDeque;

use memchr::memmem::Finder;
use regex::bytes::Regex;
use serde_json::value::RawValue;

use super::{AuditError, Log, Period, Reader, Stored, canonical};

/// An event must meet every condition that is given.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
pub struct Filter {
    /// Only events with this action, such as run_started
    #[arg(long)]
    pub action: Option<String>,
    /// Only events of the run whose id starts like this
    #[arg(long)]
    pub run: Option<String>,
    /// Only events that hold this text anywhere
    #[arg(long, value_name = "TEXT")]
    pub contains: Option<String>,
    /// Let --contains take capital and small ASCII letters as the same
    #[arg(short, long, requires = "contains")]
    pub ignore_case: bool,
    /// Only events of this tenant of the gateway
    #[arg(long)]
    pub tenant: Option<String>,
    #[command(flatten)]
    pub period: Period,
}

pub struct Matches<'a> {
    reader: Reader<'a>,
    prefilter: Prefilter<'a>,
}

impl Log {
    pub fn search<'a>(&'a self, filter: &'a Filter, from: u64) -> Matches<'a> {
        Matches { reader: self.read_from(from), prefilter: Prefilter::new(filter) }
    }

    /// Up to `limit` matching events at or after the index `from`, oldest first, with their indexes.
    pub fn page(
        &self,
        filter: &Filter,
        from: u64,
        limit: usize,
    ) -> Result<Vec<(u64, Box<RawValue>)>, AuditError> {
        let (mut matches, mut page) = (self.search(filter, from), Vec::new());
        while page.len() < limit
            && let Some(event) = matches.next_event()?
        {
            let json = serde_json::from_slice(event.line).map_err(|error| {
                self.broken(super::Problem::Malformed(error.to_string()).at(event.index))
            })?;
            page.push((event.index, json));
        }
        Ok(page)
    }

    /// The index from which exactly the last `count` matching events follow.
    pub fn start_of_last(&self, filter: &Filter, count: u64) -> Result<u64, AuditError> {
        if count == 0 || *filter == Filter::default() {
            return Ok(self.total()?.saturating_sub(count));
        }
        let (mut matches, mut last) = (self.search(filter, 0), VecDeque::new());
        while let Some(event) = matches.next_event()? {
            if last.len() as u64 == count {
                last.pop_front();
            }
            last.push_back(event.index);
        }
        Ok(last.front().copied().unwrap_or(0))
    }
}

impl Matches<'_> {
    pub fn next_event(&mut self) -> Result<Option<Stored<'_>>, AuditError> {
        while self.reader.advance()? {
            if self.prefilter.admits(self.reader.current()) {
                return Ok(Some(self.reader.current()));
            }
        }
        Ok(None)
    }
}

/// A filter, ready to be held against stored lines.
pub(super) struct Prefilter<'a> {
    filter: &'a Filter,
    /// Each must occur in the line, which spares most lines the parser.
    needles: Vec<Finder<'static>>,
    /// In place of the needle for `contains`.
    any_case: Option<Regex>,
}

impl<'a> Prefilter<'a> {
    pub fn new(filter: &'a Filter) -> Self {
        let as_stored = |before: &str, text: &Option<String>, after: &str| {
            let mut quoted = Vec::new();
            canonical::write_string(&mut quoted, text.as_ref()?);
            Some([before.as_bytes(), &quoted[1..quoted.len() - 1], after.as_bytes()].concat())
        };
        let contains = as_stored("", &filter.contains, "");
        // A text too long for a regex is still looked for as it is.
        let any_case = contains.as_ref().filter(|_| filter.ignore_case).and_then(|bytes| {
            let escaped: String = bytes.iter().map(|byte| format!(r"\x{byte:02x}")).collect();
            Regex::new(&format!("(?i-u){escaped}")).ok()
        });
        let needles = [
            as_stored(r#""run":""#, &filter.run, ""),
            contains.filter(|_| any_case.is_none()),
            as_stored(r#""tenant":""#, &filter.tenant, "\""),
            as_stored(r#""action":""#, &filter.action, "\""),
        ];
        let needles = needles.iter().flatten().map(|bytes| Finder::new(bytes).into_owned());
        Self { filter, needles: needles.collect(), any_case }
    }

    /// False if no line in `text` can match.
    pub fn may_match(&self, text: &[u8]) -> bool {
        self.needles.iter().all(|needle| needle.find(text).is_some())
            && self.any_case.as_ref().is_none_or(|regex| regex.is_match(text))
    }

    pub fn admits(&self, event: Stored) -> bool {
        let Filter { action, run, tenant, .. } = self.filter;
        if !self.may_match(event.line) || !self.filter.period.holds(event) {
            return false;
        }
        if action.is_none() && run.is_none() && tenant.is_none() {
            return true;
        }
        // A line that cannot be parsed is passed on, so that the caller reports it.
        let Ok(fields) = event.fields() else { return true };
        action.as_ref().is_none_or(|action| fields.action == **action)
            && run.as_ref().is_none_or(|start| fields.run().is_some_and(|id| id.starts_with(start)))
            && tenant.as_ref().is_none_or(|name| fields.tenant().is_some_and(|own| own == **name))
    }
}
