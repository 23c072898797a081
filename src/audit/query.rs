//! Paging and search.

use std::collections::VecDeque;
use std::ops::Range;

use memchr::memmem::Finder;
use regex::bytes::Regex;
use serde_json::value::RawValue;

use super::fields::About;
use super::{AuditError, Log, Period, Reader, Stored, canonical};

/// An event must meet every condition that is given.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
pub struct Filter {
    /// Only events with this action, such as run_started
    #[arg(long)]
    pub action: Option<String>,
    /// Only events of the run or agent step whose id starts like this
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
    /// Texts that it must all hold, in any case.
    #[arg(skip)]
    pub words: Vec<String>,
    /// The ids of the tool call that started `run`, and of its approval. Their events count too.
    #[arg(skip)]
    pub call: Vec<String>,
}

pub struct Matches<'a> {
    reader: Reader<'a>,
    prefilter: Prefilter<'a>,
}

impl Log {
    pub fn search<'a>(&'a self, filter: &'a Filter, from: u64) -> Matches<'a> {
        Matches { reader: self.read_from(from), prefilter: Prefilter::new(filter) }
    }

    /// A tool call is on record before its run has an id, so only the run's events can link the two.
    pub fn include_call(&self, filter: &mut Filter, within: Range<u64>) -> Result<(), AuditError> {
        let Some(run) = filter.run.clone() else { return Ok(()) };
        let own = Filter { run: Some(run.clone()), ..Filter::default() };
        self.newest_taken(&own, within, 1, |event| {
            let Some(about) = event.fields().ok().and_then(|it| it.about()) else { return false };
            if about.run.as_ref().is_some_and(|id| id.starts_with(&run)) {
                let ids = about.and_origin().flat_map(|it| [&it.call, &it.approval]).flatten();
                filter.call = ids.map(|id| id.to_string()).collect();
            }
            !filter.call.is_empty() || event.fields().is_ok_and(|it| it.action == "run_started")
        })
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
    /// Needles whose case does not matter.
    any_case: Vec<Regex>,
    /// One of these must occur, if there are any.
    ids: Vec<Finder<'static>>,
}

impl<'a> Prefilter<'a> {
    pub fn new(filter: &'a Filter) -> Self {
        let as_stored = |before: &str, text: &String, after: &str| {
            let mut quoted = Vec::new();
            canonical::write_string(&mut quoted, text);
            [before.as_bytes(), &quoted[1..quoted.len() - 1], after.as_bytes()].concat()
        };
        let finder = |bytes: Vec<u8>| Finder::new(&bytes).into_owned();
        let (mut needles, mut any_case) = (Vec::new(), Vec::new());
        let contains = filter.contains.iter().map(|text| (text, filter.ignore_case));
        for (text, ignores_case) in contains.chain(filter.words.iter().map(|word| (word, true))) {
            let bytes = as_stored("", text, "");
            let escaped = || String::from_iter(bytes.iter().map(|byte| format!(r"\x{byte:02x}")));
            // A text too long for a regex is still looked for as it is.
            match ignores_case.then(|| Regex::new(&format!("(?i-u){}", escaped()))) {
                Some(Ok(regex)) => any_case.push(regex),
                _ => needles.push(finder(bytes)),
            }
        }
        for (before, name) in [(r#""tenant":""#, &filter.tenant), (r#""action":""#, &filter.action)]
        {
            needles.extend(name.iter().map(|name| finder(as_stored(before, name, "\""))));
        }
        let ids = filter.run.iter().chain(&filter.call).map(|id| finder(as_stored(":\"", id, "")));
        Self { filter, needles, any_case, ids: ids.collect() }
    }

    /// False if no line in `text` can match.
    pub fn may_match(&self, text: &[u8]) -> bool {
        let occurs = |needle: &Finder| needle.find(text).is_some();
        (self.ids.is_empty() || self.ids.iter().any(occurs))
            && self.needles.iter().all(occurs)
            && self.any_case.iter().all(|regex| regex.is_match(text))
    }

    pub fn admits(&self, event: Stored) -> bool {
        let Filter { action, run, tenant, call, .. } = self.filter;
        if !self.may_match(event.line) || !self.filter.period.holds(event) {
            return false;
        }
        if action.is_none() && run.is_none() && tenant.is_none() {
            return true;
        }
        // A line that cannot be parsed is passed on, so that the caller reports it.
        let Ok(fields) = event.fields() else { return true };
        let is_about = |test: &dyn Fn(&About) -> bool| {
            fields.about().is_some_and(|about| about.and_origin().any(test))
        };
        let is_of = |it: &About, start: &String| {
            [&it.run, &it.request].into_iter().flatten().any(|id| id.starts_with(start))
                || [&it.call, &it.approval]
                    .into_iter()
                    .flatten()
                    .any(|id| call.iter().any(|c| c == id))
        };
        action.as_ref().is_none_or(|action| fields.action == **action)
            && run.as_ref().is_none_or(|start| is_about(&|it| is_of(it, start)))
            && tenant
                .as_deref()
                .is_none_or(|name| is_about(&|it| it.tenant.as_deref() == Some(name)))
    }
}
