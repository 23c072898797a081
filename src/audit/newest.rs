//! Search from the end of this host's chain, which stops as soon as a page is full.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::error::cannot;
use super::query::Prefilter;
use super::{AuditError, Filter, Log, Stored, line};

/// Small enough to stay in the processor's cache from the read to the search.
const CHUNK_BYTES: u64 = 128 << 10;

impl Log {
    /// Gives `visit` up to `limit` matching events with an index in `range`, newest first.
    pub fn newest(
        &self,
        filter: &Filter,
        range: Range<u64>,
        limit: usize,
        mut visit: impl FnMut(Stored),
    ) -> Result<(), AuditError> {
        self.newest_taken(filter, range, limit, |event| {
            visit(event);
            true
        })
    }

    /// The same, where only the events that `take` says yes to count.
    pub fn newest_taken(
        &self,
        filter: &Filter,
        range: Range<u64>,
        mut limit: usize,
        mut take: impl FnMut(Stored) -> bool,
    ) -> Result<(), AuditError> {
        let (prefilter, mut buffer) = (Prefilter::new(filter), Vec::new());
        let mut part_end = self.total()?;
        for part in self.parts.iter().rev() {
            let first = part.first_event.unwrap_or(0);
            // One past the index of the last line that is still unread.
            let mut index = std::mem::replace(&mut part_end, first);
            if first >= range.end {
                continue;
            }
            let file = File::open(&part.path).map_err(cannot("open", &part.path))?;
            let mut unread = part.length;
            while unread > 0 {
                if limit == 0 || index <= range.start {
                    return Ok(());
                }
                let text = lines_before(&file, unread, &mut buffer);
                let text = text.map_err(cannot("read", &part.path))?;
                unread -= text.len() as u64;
                let text = text.strip_suffix(b"\n").unwrap_or(text);
                let count = memchr::memchr_iter(b'\n', text).count() as u64 + 1;
                let indexes = index.saturating_sub(count)..index;
                index = indexes.start;
                if index >= range.end || !prefilter.may_match(text) {
                    continue;
                }
                let mut end = text.len();
                let starts = memchr::memrchr_iter(b'\n', text).map(|at| at + 1).chain([0]);
                for (index, start) in indexes.rev().zip(starts) {
                    let event = Stored { index, line: &text[start..end] };
                    end = start.saturating_sub(1);
                    if limit > 0 && range.contains(&index) && prefilter.admits(event) {
                        limit -= usize::from(take(event));
                    }
                }
            }
        }
        Ok(())
    }
}

/// One or more whole lines that end at the offset `end`.
fn lines_before<'a>(file: &File, end: u64, buffer: &'a mut Vec<u8>) -> io::Result<&'a [u8]> {
    let mut size = CHUNK_BYTES;
    loop {
        let start = end.saturating_sub(size);
        buffer.resize((end - start) as usize, 0);
        file.read_exact_at(buffer, start)?;
        match memchr::memchr(b'\n', &buffer[..buffer.len() - 1]) {
            _ if start == 0 => return Ok(buffer),
            Some(newline) => return Ok(&buffer[newline + 1..]),
            None if size > line::MAX_BYTES as u64 => {
                return Err(io::Error::other("a line exceeds 4 MiB"));
            }
            None => size *= 2,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::audit::{Bookmark, Chain, Event, Filter, Log};
    use crate::base::state::State;
    use crate::screen::Trust;

    /// Several segments, with lines both far shorter and longer than a chunk.
    fn fill(state: &State, numbers: std::ops::Range<usize>) {
        let mut chain = Chain::open(state).unwrap();
        chain.segment_bytes = 300 << 10;
        for number in numbers {
            let padding = "x ".repeat(if number % 50 == 7 { 100_000 } else { number * 3 });
            let details = json!({"tenant": format!("Team{}", number % 3), "padding": padding});
            let event = Event::new(["even", "odd"][number % 2], "test", Trust::System, details);
            chain.append_unsynced(&[event]).unwrap();
        }
    }

    #[test]
    fn backwards_finds_what_forwards_does() {
        let folder = tempfile::tempdir().unwrap();
        let state = State::open_at(folder.path()).unwrap();
        fill(&state, 0..300);
        let log = Log::open(&state).unwrap();
        assert!(log.parts.len() > 2);
        let text = |text: &str| Some(text.to_owned());
        for (filter, count) in [
            (Filter::default(), 300),
            (Filter { action: text("odd"), tenant: text("Team1"), ..Filter::default() }, 50),
            (Filter { contains: text("team2"), ..Filter::default() }, 0),
            (Filter { contains: text("team2"), ignore_case: true, ..Filter::default() }, 100),
        ] {
            let all = log.page(&filter, 0, usize::MAX).unwrap();
            assert_eq!(all.len(), count);
            for (range, limit) in [(0..u64::MAX, 999), (0..158, 20), (57..208, 999), (9..9, 5)] {
                let inside = all.iter().rev().filter(|(index, _)| range.contains(index));
                let expected: Vec<_> =
                    inside.take(limit).map(|(index, json)| (*index, json.get().into())).collect();
                let mut found: Vec<(u64, Vec<u8>)> = Vec::new();
                log.newest(&filter, range, limit, |e| found.push((e.index, e.line.into())))
                    .unwrap();
                assert!(found == expected, "{filter:?}, at most {limit}");
            }
        }
    }

    #[test]
    fn a_bookmark_gives_each_event_once_and_belongs_to_one_chain() {
        let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let [state, other] = [0, 1].map(|n| State::open_at(folders[n].path()).unwrap());
        let (mut bookmark, mut seen) = (Bookmark::START, Vec::new());
        for numbers in [0..0, 0..5, 5..5, 5..58, 58..170] {
            fill(&state, numbers);
            let log = Log::open(&state).unwrap();
            assert!(log.holds(&bookmark));
            let mut reader = log.read_after(&bookmark);
            while let Some(event) = reader.next_event().unwrap() {
                seen.push((event.index, event.fields().unwrap().action == "odd"));
            }
            bookmark = log.end().unwrap();
        }
        assert_eq!(seen, (0..170).map(|n| (n, n % 2 == 1)).collect::<Vec<_>>());
        assert!(!Log::open(&other).unwrap().holds(&bookmark));
        fill(&other, 0..200);
        assert!(!Log::open(&other).unwrap().holds(&bookmark));
    }
}
