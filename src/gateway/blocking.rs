//! Work that blocks, on a bounded number of threads. Each thread's stack counts against a memory cap.

use tokio::sync::Semaphore;

use super::Failure;

/// One for each kind of work, so that a kill never waits behind a search.
pub struct Threads(Semaphore);

impl Threads {
    pub const fn new(count: usize) -> Self {
        Self(Semaphore::const_new(count))
    }

    /// The thread counts until `work` ends, also if the client has left by then.
    pub async fn run<T: Send + 'static>(
        &'static self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let turn = self.0.acquire().await;
        let working = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            work()
        });
        working.await.map_err(|error| Failure::internal(&error))
    }
}
