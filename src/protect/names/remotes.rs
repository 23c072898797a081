//! A remote that a run has written must not get the user's login in a later run.
//!
//! `$ARI_HOME/written-remotes/` holds a mark for each such URL and the config file that it is in.

use std::io;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::notes::{Note, Notes};
use crate::base::paths;
use crate::base::state::State;
use crate::protect::git::config::{Config, Setting};

const FOLDER: &str = "written-remotes";

pub fn is_remote_url(setting: &Setting) -> bool {
    ["remote", "submodule"].iter().any(|it| setting.is(it, "url") || setting.is(it, "pushurl"))
}

/// A note for each URL that `new` gives a remote and `old` did not.
pub(super) fn added(config: &Path, old: &[u8], new: &[u8]) -> Vec<Note> {
    let urls = |text| {
        let config = Config::parse(text);
        let urls = config.iter().flat_map(Config::settings).filter(|it| is_remote_url(it));
        std::collections::BTreeSet::from_iter(urls.map(name))
    };
    let place = paths::fold(config);
    let note = |url: &String| Note::Remote(digest(paths::bytes(&place), url.as_bytes()));
    urls(new).difference(&urls(old)).map(note).collect()
}

/// A submodule is only fetched from, so its URL is new again when a remote gets it.
fn name(setting: &Setting) -> String {
    format!("{} {}", setting.heading.section, String::from_utf8_lossy(setting.text()))
}

fn digest(place: &[u8], url: &[u8]) -> String {
    hex::encode(&Sha256::digest([place, url].join(&0))[..16])
}

pub(super) fn mark(state: &State, digest: &str) -> io::Result<()> {
    let folder = state.folder(FOLDER).map_err(io::Error::other)?;
    std::fs::write(folder.join(digest), "")
}

/// What runs have written, live ones included. Take it after reading the config file.
pub struct WrittenRemotes {
    noted: Option<Vec<String>>,
    folder: PathBuf,
}

impl WrittenRemotes {
    pub fn read(state: &State) -> Self {
        let all: io::Result<Vec<_>> = Notes::all(state).map(|notes| notes.read()).collect();
        let digest = |note| if let Note::Remote(digest) = note { Some(digest) } else { None };
        let noted = all.ok().map(|all| all.into_iter().flatten().filter_map(digest).collect());
        Self { noted, folder: state.root().join(FOLDER) }
    }

    pub fn contains(&self, config: &Path, url: &Setting) -> bool {
        let digest = digest(paths::bytes(&paths::fold(config)), name(url).as_bytes());
        // In this order, since a run's end makes the marks before it removes the notes.
        self.noted.as_ref().is_none_or(|noted| noted.contains(&digest))
            || self.folder.join(digest).try_exists().unwrap_or(true)
    }
}
