//! Turns many events into text, on two cores where a second is free.

use std::ops::Range;
use std::sync::mpsc::{channel, sync_channel};
use std::sync::{Mutex, PoisonError};
use std::thread;

use super::query::Prefilter;
use super::reader::Batch;
use super::{AuditError, Filter, Log, Stored};

/// A batch and its text stay in the cache of the core that reads and renders it.
const BATCH_BYTES: usize = 128 << 10;
/// How many texts the second thread may be ahead.
const WAITING_TEXTS: usize = 4;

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
        let prefilter = Prefilter::new(filter);
        let source = Mutex::new((self.read_from(range.start).in_batches_of(BATCH_BYTES), 0_u64));
        // Gives the next batch's number, and its text unless the events have ended.
        let render_next = |batch: &mut Batch, mut rendered: Rendered| {
            let mut source = source.lock().unwrap_or_else(PoisonError::into_inner);
            let (number, has_events) = (source.1, source.0.next_batch_into(batch));
            source.1 += 1;
            drop(source);
            let text = has_events.map(|has_events| {
                (has_events && batch.start < range.end).then(|| {
                    rendered.text.clear();
                    (rendered.events, rendered.failures) = (0, Vec::new());
                    let events = (0..batch.len()).map(|place| batch.get(place));
                    for event in events.filter(|it| it.index < range.end && prefilter.admits(*it)) {
                        rendered.failures.extend(write(&mut rendered.text, event).err());
                        rendered.events += 1;
                    }
                    rendered
                })
            });
            (number, text)
        };
        thread::scope(|scope| {
            let ((finished, theirs), (spent, spare)) = (sync_channel(WAITING_TEXTS), channel());
            let mut helper = Some(move || {
                let mut batch = Batch::default();
                loop {
                    let (_, text) = render_next(&mut batch, spare.try_recv().unwrap_or_default());
                    let is_last = !matches!(text, Ok(Some(_)));
                    if finished.send(text).is_err() || is_last {
                        return;
                    }
                }
            });
            let (mut batch, mut own, mut next) = (Batch::default(), Rendered::default(), 0);
            loop {
                let (number, text) = render_next(&mut batch, own);
                // The second thread has the batches between this one and our last.
                for text in theirs.iter().take((number - next) as usize) {
                    let Some(rendered) = text? else { return Ok(()) };
                    take(&rendered)?;
                    let _ = spent.send(rendered);
                }
                let Some(rendered) = text? else { return Ok(()) };
                take(&rendered)?;
                (own, next) = (rendered, number + 1);
                // One batch is not worth a thread, and without one this loop does all.
                if let Some(helper) = helper.take_if(|_| number > 0) {
                    let _ = thread::Builder::new().spawn_scoped(scope, helper);
                }
            }
        })
    }
}
