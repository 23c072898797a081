//! The keeper tells the supervisor what was refused.

use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, PoisonError};

use super::channel::{Channel, KeeperMessage};
use crate::base::denial::{Denial, DenialQuota};

/// Keeps a message within the channel's size.
const MAX_TEXT: usize = 4096;

/// Clones share one quota.
#[derive(Clone)]
pub struct Denials {
    channel: Arc<Channel>,
    told: Arc<Mutex<DenialQuota>>,
    /// `Some` during [`Denials::collect`].
    collected: Arc<Mutex<Option<Vec<Denial>>>>,
}

impl Denials {
    pub fn new(channel: Arc<Channel>) -> Self {
        Self { channel, told: Arc::default(), collected: Arc::default() }
    }

    /// Each denial is sent once, and one more than the supervisor lists, so that it knows of more.
    pub fn record(&self, mut denial: Denial) {
        for text in [&mut denial.target, &mut denial.reason].into_iter().chain(&mut denial.flag) {
            text.truncate(text.floor_char_boundary(MAX_TEXT));
        }
        if let Some(collected) = &mut *self.collected.lock().unwrap_or_else(PoisonError::into_inner)
        {
            return collected.push(denial);
        }
        let mut told = self.told.lock().unwrap_or_else(PoisonError::into_inner);
        let was_exceeded = told.is_exceeded;
        if told.admit(&denial) || told.is_exceeded != was_exceeded {
            // With the supervisor gone, the run is ending anyway.
            let _ = self.channel.send(&KeeperMessage::Denied(denial), &[]);
        }
    }

    /// Gives the denials of `work` in place of sending them.
    pub fn collect<T>(&self, work: impl FnOnce() -> T) -> (T, Vec<Denial>) {
        let collected = || self.collected.lock().unwrap_or_else(PoisonError::into_inner);
        *collected() = Some(Vec::new());
        let outcome = work();
        (outcome, collected().take().unwrap_or_default())
    }

    pub fn send(
        &self,
        news: &KeeperMessage,
        descriptors: &[BorrowedFd<'_>],
    ) -> std::io::Result<()> {
        self.channel.send(news, descriptors)
    }

    pub fn tell(&self, news: &KeeperMessage) {
        let _ = self.send(news, &[]);
    }
}
