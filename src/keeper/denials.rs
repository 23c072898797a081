//! The keeper tells the supervisor what was refused.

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
}

impl Denials {
    pub fn new(channel: Arc<Channel>) -> Self {
        Self { channel, told: Arc::default() }
    }

    /// Each denial is sent once, and one more than the supervisor lists, so that it knows of more.
    pub fn record(&self, mut denial: Denial) {
        for text in [&mut denial.target, &mut denial.reason].into_iter().chain(&mut denial.flag) {
            text.truncate(text.floor_char_boundary(MAX_TEXT));
        }
        let mut told = self.told.lock().unwrap_or_else(PoisonError::into_inner);
        let was_exceeded = told.is_exceeded;
        if told.admit(&denial) || told.is_exceeded != was_exceeded {
            // With the supervisor gone, the run is ending anyway.
            let _ = self.channel.send(&KeeperMessage::Denied(denial), &[]);
        }
    }

    pub fn tell(&self, news: &KeeperMessage) {
        let _ = self.channel.send(news, &[]);
    }
}
