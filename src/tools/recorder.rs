//! Appends to the chain for many tasks at once: all that arrive during one write share the next.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use crate::audit::{AuditError, Chain, Event};

/// Bounds how long other processes wait for the chain's lock.
const MAX_GROUP: usize = 1024;
/// How long an event for which nobody waits may stay off the disk.
const SYNC_DELAY: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, thiserror::Error)]
pub enum RecordError {
    #[error(transparent)]
    Chain(Arc<AuditError>),
    #[error("the audit writer has stopped; start ari-supervise again")]
    Stopped,
}

struct Receipt {
    durable: bool,
    /// The event goes back too: freeing it on the thread that made it is much cheaper.
    sender: Option<oneshot::Sender<(Result<(), RecordError>, Event)>>,
}

/// Events enter the chain in the order in which they are given.
#[derive(Clone)]
pub struct Recorder(mpsc::Sender<(Event, Receipt)>);

impl Recorder {
    /// Starts a thread.
    pub fn start(chain: Chain) -> io::Result<Self> {
        let (sender, queue) = mpsc::channel();
        std::thread::Builder::new()
            .name("audit".into())
            .spawn(move || write_all(&chain, &queue))?;
        Ok(Self(sender))
    }

    /// Returns once the event, and every one before it, is on the disk.
    pub async fn record(&self, event: Event) -> Result<(), RecordError> {
        self.submit(event, true).await
    }

    /// Returns once a kill cannot lose the event. A power cut can, for [`SYNC_DELAY`].
    pub async fn record_unsynced(&self, event: Event) -> Result<(), RecordError> {
        self.submit(event, false).await
    }

    /// For where nothing can wait, such as a `Drop`.
    pub fn record_later(&self, event: Event) {
        let _ = self.0.send((event, Receipt { durable: false, sender: None }));
    }

    async fn submit(&self, event: Event, durable: bool) -> Result<(), RecordError> {
        let (sender, receipt) = oneshot::channel();
        let _ = self.0.send((event, Receipt { durable, sender: Some(sender) }));
        receipt.await.map_or(Err(RecordError::Stopped), |(result, _)| result)
    }
}

fn write_all(chain: &Chain, queue: &mpsc::Receiver<(Event, Receipt)>) {
    let mut sync_at = None::<Instant>;
    loop {
        let wait = sync_at.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
        let next = queue.recv_timeout(wait);
        let is_over = matches!(next, Err(RecvTimeoutError::Disconnected));
        if let Ok(first) = next {
            let group = std::iter::once(first).chain(queue.try_iter()).take(MAX_GROUP);
            let (events, receipts): (Vec<_>, Vec<_>) = group.unzip();
            let is_synced = receipts.iter().any(|receipt| receipt.durable);
            commit(chain, events, receipts);
            sync_at = (!is_synced).then(|| sync_at.unwrap_or(Instant::now() + SYNC_DELAY));
        }
        if sync_at.take_if(|at| is_over || *at <= Instant::now()).is_some() {
            // The next event's caller hears of a failure.
            let _ = chain.sync();
        }
        if is_over {
            return;
        }
    }
}

fn commit(chain: &Chain, events: Vec<Event>, receipts: Vec<Receipt>) {
    let durable = receipts.iter().any(|receipt| receipt.durable);
    match if durable { chain.append(&events) } else { chain.append_unsynced(&events) } {
        // One caller's event must not fail the others'.
        Err(AuditError::EventTooLarge(_)) if events.len() > 1 => {
            for (event, receipt) in events.into_iter().zip(receipts) {
                commit(chain, vec![event], vec![receipt]);
            }
        }
        result => {
            let result = result.map_err(|error| RecordError::Chain(Arc::new(error)));
            for (event, receipt) in events.into_iter().zip(receipts) {
                if let Some(sender) = receipt.sender {
                    let _ = sender.send((result.clone(), event));
                }
            }
        }
    }
}
