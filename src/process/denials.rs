//! The keeper tells the supervisor what was refused.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use super::channel::{Channel, News};
use crate::runs::{Denial, MAX_DENIALS};

/// Keeps a message within the channel's size.
const MAX_TEXT: usize = 4096;

pub struct Denials {
    channel: Arc<Channel>,
    told: HashSet<Denial>,
}

impl Denials {
    pub fn new(channel: Arc<Channel>) -> Self {
        Self { channel, told: HashSet::new() }
    }

    /// Each denial is sent once, and one more than the supervisor lists, so that it knows of more.
    pub fn record(&mut self, mut denial: Denial) {
        for text in [&mut denial.target, &mut denial.reason].into_iter().chain(&mut denial.flag) {
            text.truncate(text.floor_char_boundary(MAX_TEXT));
        }
        if self.told.len() <= MAX_DENIALS && self.told.insert(denial.clone()) {
            // With the supervisor gone, the run is ending anyway.
            let _ = self.channel.send(&News::Denied(denial), &[]);
        }
    }

    pub fn tell(&self, news: &News) {
        let _ = self.channel.send(news, &[]);
    }

    /// A protected name that was allowed in a folder that the run made.
    pub fn flag(&self, path: &Path) {
        let _ = self.channel.send(&News::Flagged(path.to_string_lossy().into()), &[]);
    }
}
