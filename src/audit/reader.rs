//! Reads a log's events in order, a batch at a time.

use std::collections::HashSet;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;

use encoding_rs::{Encoding, UTF_8};

use super::array::ArrayLines;
use super::error::cannot;
use super::head::Position;
use super::log::Part;
use super::{AuditError, Bookmark, Fields, Log, Problem, line};
use crate::base::text::NotText;

const BATCH_BYTES: usize = 1 << 20;
/// Whoever follows the chain lives long, and would keep the memory.
const FOLLOWING_BATCH_BYTES: usize = 64 << 10;

/// An event as it is stored. Reading does not verify it.
#[derive(Clone, Copy, Debug)]
pub struct Stored<'a> {
    pub index: u64,
    /// Compact JSON, without the newline.
    pub line: &'a [u8],
}

impl<'a> Stored<'a> {
    pub fn fields(&self) -> Result<Fields<'a>, super::Fault> {
        Fields::parse(self.line).map_err(|problem| problem.at(self.index))
    }

    /// Quicker, as the details need not be JSON. For an event that has been verified, or is only shown.
    pub fn fields_unchecked(&self) -> Result<Fields<'a>, super::Fault> {
        Fields::parse_unchecked(self.line).map_err(|problem| problem.at(self.index))
    }
}

/// Consecutive events of one file.
#[derive(Default)]
pub(super) struct Batch {
    /// The index of the first.
    pub start: u64,
    text: Vec<u8>,
    lines: Vec<Range<u32>>,
}

impl Batch {
    pub fn len(&self) -> usize {
        self.lines.len()
    }

    pub fn get(&self, place: usize) -> Stored<'_> {
        let Range { start, end } = self.lines[place];
        Stored { index: self.start + place as u64, line: &self.text[start as usize..end as usize] }
    }

    /// Holds only the unfinished line that follows the first `split` bytes of `earlier`.
    fn go_on_from(&mut self, earlier: &Self, split: usize) {
        self.start = earlier.start + earlier.len() as u64;
        self.lines.clear();
        earlier.text[split..].clone_into(&mut self.text);
    }
}

pub struct Reader<'a> {
    log: &'a Log,
    from: u64,
    /// Spares reading its segment from the start.
    resume: Option<Position>,
    /// The first is the one being read.
    parts: &'a [Part],
    source: Option<Box<dyn Read + Send>>,
    batch: Batch,
    batch_bytes: usize,
    /// How much of the batch's text is whole lines, and how many of them `next_event` has given.
    split: usize,
    given: usize,
    /// Reported once the lines before it have been.
    problem: Option<Problem>,
    repeats: Repeats,
}

impl Log {
    /// Goes straight to the segment that holds `index`.
    pub fn read_from(&self, index: u64) -> Reader<'_> {
        let reaches = |part: &Part| part.first_event.is_some_and(|first| first <= index);
        Reader {
            log: self,
            from: index,
            resume: None,
            parts: &self.parts[self.parts.iter().rposition(reaches).unwrap_or(0)..],
            source: None,
            batch: Batch::default(),
            batch_bytes: BATCH_BYTES,
            split: 0,
            given: 0,
            problem: None,
            repeats: Repeats::default(),
        }
    }

    /// Reads only what was added since. The log must [hold](Self::holds) the bookmark.
    pub fn read_after(&self, Bookmark(place): &Bookmark) -> Reader<'_> {
        Reader { resume: Some(*place), ..self.read_from(place.events) }
            .in_batches_of(FOLLOWING_BATCH_BYTES)
    }
}

impl Reader<'_> {
    pub(super) fn in_batches_of(self, batch_bytes: usize) -> Self {
        Self { batch_bytes, ..self }
    }

    pub fn next_event(&mut self) -> Result<Option<Stored<'_>>, AuditError> {
        Ok(self.advance()?.then(|| self.current()))
    }

    pub(super) fn advance(&mut self) -> Result<bool, AuditError> {
        if self.given == self.batch.len() && self.next_batch()?.is_none() {
            return Ok(false);
        }
        self.given += 1;
        Ok(true)
    }

    pub(super) fn current(&self) -> Stored<'_> {
        self.batch.get(self.given - 1)
    }

    /// Never an empty one.
    pub(super) fn next_batch(&mut self) -> Result<Option<&Batch>, AuditError> {
        self.given = 0;
        loop {
            self.batch.start += self.batch.len() as u64;
            self.batch.lines.clear();
            self.batch.text.drain(..std::mem::take(&mut self.split));
            if let Some(problem) = self.problem.clone() {
                return Err(self.log.broken(problem.at(self.batch.start)));
            }
            let Some(part) = self.parts.first() else { return Ok(None) };
            self.fill(part).map_err(cannot("read", &part.path))?;
            let skipped = self.from.saturating_sub(self.batch.start).min(self.batch.len() as u64);
            self.batch.lines.drain(..skipped as usize);
            self.batch.start += skipped;
            if self.batch.len() > 0 {
                return Ok(Some(&self.batch));
            }
        }
    }

    /// The same in the caller's memory, so that the reader can go on meanwhile. False at the end.
    pub(super) fn next_batch_into(&mut self, batch: &mut Batch) -> Result<bool, AuditError> {
        batch.go_on_from(&self.batch, std::mem::take(&mut self.split));
        std::mem::swap(&mut self.batch, batch);
        let has_events = self.next_batch().map(|batch| batch.is_some());
        std::mem::swap(&mut self.batch, batch);
        self.batch.go_on_from(batch, std::mem::take(&mut self.split));
        has_events
    }

    fn fill(&mut self, part: &Part) -> io::Result<()> {
        // Nothing but this program writes the files under a head. Others pass through editors.
        let exact = self.log.seal.is_some();
        let source = match &mut self.source {
            Some(source) => source,
            unopened => {
                let resume = self.resume.filter(|place| part.first_event == Some(place.segment));
                let first = resume.map(|place| place.events).or(part.first_event);
                self.batch.start = first.unwrap_or(self.batch.start);
                unopened.insert(open(part, resume.map_or(0, |place| place.offset), exact)?)
            }
        };
        let (text, size) = (&mut self.batch.text, self.batch_bytes);
        text.reserve(size);
        let at_end = match source.take(size as u64).read_to_end(text) {
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                self.problem = Some(Problem::Malformed(error.to_string()));
                false
            }
            length => length? < size,
        };
        if at_end && !exact {
            text.push(b'\n');
        }

        let may_be_repeated = part.first_event.is_none() && self.parts.len() > 1;
        for newline in memchr::memchr_iter(b'\n', text) {
            let start = std::mem::replace(&mut self.split, newline + 1);
            let line =
                if exact { &text[start..newline] } else { text[start..newline].trim_ascii_end() };
            if may_be_repeated {
                self.repeats.remember(line);
            }
            if exact || !(line.is_empty() || (!may_be_repeated && self.repeats.is_repeat(line))) {
                self.batch.lines.push(start as u32..(start + line.len()) as u32);
            }
        }
        match text.len() - self.split {
            0 => {}
            _ if at_end => self.problem = Some(Problem::Malformed("its line is cut off".into())),
            line::MAX_BYTES.. => self.problem = Some(Problem::Malformed("it exceeds 4 MiB".into())),
            _ => {}
        }
        if at_end {
            (self.source, self.parts) = (None, &self.parts[1..]);
        }
        Ok(())
    }
}

fn open(part: &Part, offset: u64, exact: bool) -> io::Result<Box<dyn Read + Send>> {
    let mut file = File::open(&part.path)?;
    file.seek(SeekFrom::Start(offset))?;
    let mut file = BufReader::new(file.take(part.length.saturating_sub(offset)));
    match Encoding::for_bom(file.fill_buf()?).filter(|_| !exact) {
        Some((encoding, length)) if encoding == UTF_8 => file.consume(length),
        Some(_) => return Err(io::Error::other(NotText)),
        None => {}
    }
    let is_array = !exact && file.fill_buf()?.trim_ascii_start().starts_with(b"[");
    Ok(if is_array { Box::new(ArrayLines::new(file)) } else { Box::new(file) })
}

/// ARI's lines may begin with events that its array already holds. Only an exact copy is passed
/// over, so an edited one is still found.
#[derive(Default)]
struct Repeats {
    hasher: RandomState,
    in_array: HashSet<u64>,
}

impl Repeats {
    fn remember(&mut self, line: &[u8]) {
        self.in_array.insert(self.hasher.hash_one(line));
    }

    fn is_repeat(&mut self, line: &[u8]) -> bool {
        if self.in_array.is_empty() {
            return false;
        }
        let repeated = self.in_array.remove(&self.hasher.hash_one(line));
        if !repeated {
            self.in_array = HashSet::new();
        }
        repeated
    }
}
