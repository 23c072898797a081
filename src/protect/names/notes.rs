//! `$ARI_HOME/unfinished/RUN`: what the end of a run must clean up, written down before each change
//! that calls for it. Whichever process outlives the others reads the file and does that work.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::dotenv::UsersText;
use super::earlier_runs::Stamps;
use crate::base::denial::Denial;
use crate::base::run_id::RunId;
use crate::base::stamp::Stamp;
use crate::base::state::State;

const FOLDER: &str = "unfinished";

/// Stored by position: add variants at the end.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Note {
    /// A protected name that is allowed because the run made its folder.
    Flagged(OsString),
    Dotenv(OsString, UsersText),
    /// A rebase's folder, and the commands that it held before the run touched it.
    Rebase(OsString, Vec<Vec<u8>>),
    /// The run has written a file that could be a profile.
    Profile(OsString),
    /// The files above have been disarmed, with these results.
    Disarmed(Vec<Denial>),
    /// The protected files that the run made, as it left them.
    Made(Vec<Stamp>),
    /// The run has given a remote a URL. This is the name of its mark.
    Remote(String),
    /// No keeper sees this run's changes, so its grants must be searched.
    Sweep(Box<super::Sweep>),
    /// A file was disarmed during the run. The user must hear of it, whoever is killed.
    Altered(Denial),
    /// A flagged file ended as the run found it.
    Unchanged(OsString),
}

/// The supervisor and the keeper share one lock on the file, so it is free once both are gone.
#[derive(Debug)]
pub struct Notes {
    file: File,
    path: PathBuf,
    /// Only for a run of this process's own.
    pub(super) stamps: Option<Stamps>,
}

impl Notes {
    /// Call this before the fork.
    pub fn create(state: &State, run: &RunId, workspace: &Path) -> io::Result<Self> {
        let path = state.root().join(FOLDER).join(run.as_str());
        let open = || File::options().read(true).append(true).create(true).mode(0o600).open(&path);
        loop {
            let file = open()
                .or_else(|_| state.folder(FOLDER).map_err(io::Error::other).and_then(|_| open()))?;
            file.lock()?;
            // Until it was locked, another command could take it for a dead run's and remove it.
            if file.metadata()?.nlink() > 0 {
                let stamps = Some(Stamps::open(state.workspace_path(workspace).join("made")));
                return Ok(Self { file, path, stamps });
            }
        }
    }

    /// The notes of every run that is live, or that ended without cleaning up.
    pub fn all(state: &State) -> impl Iterator<Item = Self> {
        let paths = fs::read_dir(state.root().join(FOLDER)).into_iter().flatten().flatten();
        paths.map(|item| item.path()).filter_map(|path| {
            Some(Self {
                file: File::options().read(true).append(true).open(&path).ok()?,
                path,
                stamps: None,
            })
        })
    }

    pub fn run(&self) -> &str {
        self.path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.file.metadata().is_ok_and(|found| found.len() == 0)
    }

    /// Succeeds only if no other process is in charge of them, or has finished with them.
    pub fn take_over(&self) -> bool {
        self.file.try_lock().is_ok() && !self.is_removed()
    }

    pub fn is_removed(&self) -> bool {
        self.file.metadata().is_ok_and(|found| found.nlink() == 0)
    }

    pub(super) fn append(&self, note: &Note) -> io::Result<()> {
        // Each is framed by zeros, so one that a full disk cut short spoils no other.
        let framed = postcard::to_stdvec_cobs(note).map_err(io::Error::other)?;
        (&self.file).write_all(&[&[0], &framed[..]].concat())?;
        // The change may outlast a power cut, and must still be cleaned up.
        let comes_before_a_change = !matches!(note, Note::Made(_) | Note::Disarmed(_));
        if comes_before_a_change { self.file.sync_data() } else { Ok(()) }
    }

    pub(super) fn read(&self) -> io::Result<Vec<Note>> {
        let mut bytes = vec![0; self.file.metadata()?.len() as usize];
        self.file.read_exact_at(&mut bytes, 0)?;
        Ok(bytes.split_mut(|byte| *byte == 0).flat_map(postcard::from_bytes_cobs).collect())
    }

    /// Call once their results are in the run's record.
    pub fn remove(&self) {
        // If they stay, the next command repeats work that changes nothing the second time.
        let _ = fs::remove_file(&self.path);
    }
}
