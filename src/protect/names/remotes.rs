//! A remote that a run has written must not get the user's login in a later run.
//!
//! `$ARI_HOME/written-remotes/` holds marks for each such URL and the config file that it is in.
//! Those cannot follow a copy, or a move to another file system. So the config has a mark too: a
//! comment at its top, which no run can take out.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use bstr::ByteSlice;
use sha2::{Digest, Sha256};

use super::notes::{Note, Notes};
use crate::base::paths;
use crate::base::state::State;
use crate::protect::git::config::{Config, Setting};

const FOLDER: &str = "written-remotes";
const COMMENT: &str = "# ari-supervise lends no login to a remote that a run wrote: ";

pub fn is_remote_url(setting: &Setting) -> bool {
    ["remote", "submodule"].iter().any(|it| setting.is(it, "url") || setting.is(it, "pushurl"))
}

/// Whether `url`, which is one of `urls`, is pushed to. A `pushurl` takes the place of a remote's `url`.
pub fn takes_pushes(url: &Setting, urls: &[&Setting]) -> bool {
    let is_replaced = urls.iter().any(|it| it.heading == url.heading && it.key == "pushurl");
    url.is("remote", "pushurl") || url.is("remote", "url") && !is_replaced
}

/// Notes for each URL that `new` gives a remote, or opens to pushes, and `old` did not.
pub(super) fn added(config: &Path, old: &[u8], new: &[u8]) -> Vec<Note> {
    added_urls(old, new).iter().flat_map(|url| digests(config, url)).map(Note::Remote).collect()
}

fn added_urls(old: &[u8], new: &[u8]) -> BTreeSet<String> {
    let uses = |text: &[u8]| {
        let config = Config::parse(text);
        let urls =
            Vec::from_iter(config.iter().flat_map(Config::settings).filter(|it| is_remote_url(it)));
        // Each is listed as fetched from, and again if it is pushed to.
        let of_url = |url: &&Setting| [(name(url), false), (name(url), takes_pushes(url, &urls))];
        BTreeSet::from_iter(urls.iter().flat_map(of_url))
    };
    let (old, new) = (uses(old), uses(new));
    new.difference(&old).map(|(url, _)| url.clone()).collect()
}

/// The config `new`, with a comment for each of its URLs that this run or an earlier one wrote.
pub(super) fn with_marks(old: &[u8], new: Vec<u8>) -> Vec<u8> {
    let added = added_urls(old, &new);
    let is_written = |url: &String| added.contains(url) || old.contains_str(comment(url));
    let needs_login = |url: &String| {
        url.split_once(' ')
            .is_some_and(|(_, to)| !to.starts_with('/') && !to.starts_with("file://"))
    };
    let urls = added_urls(b"", &new).into_iter().filter(needs_login).filter(is_written);
    let comments = BTreeSet::from_iter(urls.map(|url| comment(&url) + "\n"));
    let text = new.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&new);
    // Only at the top is such a line sure to be a comment, and not the rest of a value.
    let rest = text.lines_with_terminator().skip_while(|line| line.starts_with_str(COMMENT));
    let lines = comments.iter().map(String::as_bytes).chain(rest);
    [&new[..new.len() - text.len()]].into_iter().chain(lines).flatten().copied().collect()
}

/// The run can read it, so it tells nothing of a password in the URL.
fn comment(url: &str) -> String {
    let (section, address) = url.split_once(' ').unwrap_or_default();
    let digest = Sha256::digest([section, address.rsplit('@').next().unwrap_or(address)].join(" "));
    format!("{COMMENT}{}", hex::encode(&digest[..8]))
}

/// A submodule is only fetched from, so its URL is new again when a remote gets it.
fn name(setting: &Setting) -> String {
    format!("{} {}", setting.heading.section, String::from_utf8_lossy(setting.text()))
}

/// One by the config file's path, and one by its folder's inode, which a move keeps. The folder's
/// time of birth tells it from a later one with the same number.
fn digests(config: &Path, url: &str) -> Vec<String> {
    let digest =
        |place: &[u8]| hex::encode(&Sha256::digest([place, url.as_bytes()].join(&0))[..16]);
    let mut all = vec![digest(paths::bytes(&paths::fold(config)))];
    if let Ok(folder) = std::fs::metadata(paths::parent(config)) {
        let born = folder.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let identity = format!("{} {}", folder.ino(), born.unwrap_or_default().as_nanos());
        all.push(digest(identity.as_bytes()));
    }
    all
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

    /// `text` is what the file `config` holds.
    pub fn contains(&self, config: &Path, text: &[u8], url: &Setting) -> bool {
        // In this order, since a run's end makes the marks before it removes the notes.
        text.contains_str(comment(&name(url)))
            || digests(config, &name(url)).iter().any(|digest| {
                self.noted.as_ref().is_none_or(|noted| noted.contains(digest))
                    || self.folder.join(digest).try_exists().unwrap_or(true)
            })
    }
}
