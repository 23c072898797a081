//! Protected files that an earlier run made, and nobody has touched since. A run may remove or move them.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::notes::Notes;
use crate::base::atomic;
use crate::base::atomic::Durability;
use crate::base::stamp::Stamp;

/// The oldest are forgotten, and are then the user's. A clone has about 20.
const MAX_KEPT: usize = 50_000;

/// One workspace's list.
#[derive(Debug)]
pub struct Stamps {
    path: PathBuf,
    /// Opened before the fork, since the keeper cannot reach the state folder.
    at_launch: Option<File>,
}

impl Stamps {
    pub fn open(path: PathBuf) -> Self {
        Self { at_launch: File::open(&path).ok(), path }
    }

    pub fn add(&self, new: Vec<Stamp>) -> io::Result<()> {
        let mut all = File::open(&self.path).map_or(Vec::new(), |file| read(&file));
        all.extend(new);
        let kept = &all[all.len().saturating_sub(MAX_KEPT)..];
        atomic::write(
            &self.path,
            postcard::to_stdvec(kept).map_err(io::Error::other)?,
            Durability::Kill,
        )
    }
}

/// What cannot be read counts as the user's.
fn read(mut file: &File) -> Vec<Stamp> {
    let mut bytes = Vec::new();
    let whole = file.read_to_end(&mut bytes).ok();
    whole.and_then(|_| postcard::from_bytes(&bytes).ok()).unwrap_or_default()
}

/// The list as it was at launch, read at the first question.
pub struct EarlierRuns {
    notes: Option<Arc<Notes>>,
    known: OnceCell<HashSet<Stamp>>,
}

impl EarlierRuns {
    pub fn new(notes: Option<Arc<Notes>>) -> Self {
        Self { notes, known: OnceCell::new() }
    }

    pub fn made(&self, path: &Path) -> bool {
        let known = self.known.get_or_init(|| {
            let file =
                self.notes.as_ref().and_then(|notes| notes.stamps.as_ref()?.at_launch.as_ref());
            file.map_or(HashSet::new(), |file| read(file).into_iter().collect())
        });
        !known.is_empty() && Stamp::of_status_at(path).is_some_and(|stamp| known.contains(&stamp))
    }
}
