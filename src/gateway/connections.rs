//! The open connections. When there are too many, the one that has been idle longest is closed, so
//! that clients which send nothing, or half a request, cannot keep an operator out.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

/// Connections beyond `max_connections`, which tenants' requests therefore cannot fill.
const RESERVE: usize = 64;

#[derive(Clone, Default)]
pub struct Connections(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    /// Connections with no admitted request under way, longest idle first, with what closes each.
    idle: BTreeMap<u64, Arc<Notify>>,
    next_key: u64,
    busy: usize,
}

pub struct Connection {
    pub client: SocketAddr,
    all: Connections,
    /// Its latest key in `idle`.
    key: Mutex<u64>,
    evicted: Arc<Notify>,
}

/// Keeps its connection from being closed.
pub struct Busy<'a>(&'a Connection);

impl Table {
    fn add_idle(&mut self, evicted: &Arc<Notify>) -> u64 {
        self.next_key += 1;
        self.idle.insert(self.next_key, evicted.clone());
        self.next_key
    }
}

impl Connections {
    pub fn open(&self, client: SocketAddr, limit: usize) -> Connection {
        let (mut table, evicted) = (lock(&self.0), Arc::default());
        while table.idle.len() + table.busy >= limit + RESERVE
            && let Some((_, oldest)) = table.idle.pop_first()
        {
            oldest.notify_one();
        }
        let key = Mutex::new(table.add_idle(&evicted));
        Connection { client, all: self.clone(), key, evicted }
    }

    pub fn count(&self) -> usize {
        let table = lock(&self.0);
        table.idle.len() + table.busy
    }
}

impl Connection {
    /// `None` if `limit` requests are under way already.
    pub fn begin_request(&self, limit: usize) -> Option<Busy<'_>> {
        let mut table = lock(&self.all.0);
        (table.busy < limit).then_some(())?;
        table.idle.remove(&lock(&self.key))?;
        table.busy += 1;
        Some(Busy(self))
    }

    /// Returns when the connection must make way.
    pub async fn evicted(&self) {
        self.evicted.notified().await;
    }
}

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        let mut table = lock(&self.0.all.0);
        table.busy -= 1;
        *lock(&self.0.key) = table.add_idle(&self.0.evicted);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        lock(&self.all.0).idle.remove(&lock(&self.key));
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
