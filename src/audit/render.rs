//! Turns many events into text, on two cores where a second is free.

use std::ops::Range;
use std::thread;

use super::query::Prefilter;
use super::reader::Batch;
use super::{AuditError, Filter, Log, Stored};

/// Below this, a second thread costs more than it saves.
const EVENTS_WORTH_SHARING: usize = 512;

impl Batch {
    /// Gives each half of the batch to `work`, with its own of `states`.
    pub fn in_halves<S: Send, T: Send>(
        &self,
        [first, second]: &mut [S; 2],
        work: impl Fn(&mut S, Range<usize>) -> T + Sync,
    ) -> [T; 2] {
        let (middle, end) = (self.len().div_ceil(2), self.len());
        let (ours, theirs) = thread::scope(|scope| {
            let helper = (end >= EVENTS_WORTH_SHARING)
                .then(|| thread::Builder::new().spawn_scoped(scope, || work(second, middle..end)));
            let ours = work(first, 0..middle);
            let joined = helper.and_then(Result::ok).map(|helper| helper.join());
            (ours, joined.map(|it| it.unwrap_or_else(|panic| std::panic::resume_unwind(panic))))
        });
        [ours, theirs.unwrap_or_else(|| work(second, middle..end))]
    }
}

/// What became of some consecutive events.
#[derive(Default)]
pub struct Rendered {
    pub text: Vec<u8>,
    pub events: u64,
    /// Why each of those that are not in the text is not.
    pub failures: Vec<String>,
}

impl Log {
    /// `write` adds one matching event in `range` to a text, and `take` gets the texts in order.
    pub fn render<E: From<AuditError>>(
        &self,
        filter: &Filter,
        range: Range<u64>,
        write: impl Fn(&mut Vec<u8>, Stored) -> Result<(), String> + Sync,
        mut take: impl FnMut(&Rendered) -> Result<(), E>,
    ) -> Result<(), E> {
        let (prefilter, mut reader) = (Prefilter::new(filter), self.read_from(range.start));
        let mut halves = <[Rendered; 2]>::default();
        while let Some(batch) = reader.next_batch()?.filter(|batch| batch.start < range.end) {
            batch.in_halves(&mut halves, |half, places| {
                half.text.clear();
                (half.events, half.failures) = (0, Vec::new());
                let events = places.map(|place| batch.get(place));
                for event in events.filter(|it| it.index < range.end && prefilter.admits(*it)) {
                    half.failures.extend(write(&mut half.text, event).err());
                    half.events += 1;
                }
            });
            halves.iter().try_for_each(&mut take)?;
        }
        Ok(())
    }
}
