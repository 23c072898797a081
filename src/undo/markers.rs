//! `$ARI_HOME/markers`: the marks of build output that runs have put in folders of the user's.
//!
//! None of them ever counts, so the list outlives the journals that it comes from.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::difference::{Difference, Differences};
use super::outcome::{self, Outcome};
use super::store::{self, Store};
use crate::base::paths::parent;
use crate::base::state::State;
use crate::journal::build_output::CACHE_TAG;
use crate::journal::log::Log;
use crate::journal::node::{Node, Time};

const LIST: &str = "markers";
/// A keeper outlives a killed supervisor by less than this.
const GRACE: Duration = Duration::from_secs(30);

/// Any one of these identifies it: the folder may be renamed, or copied with its times. A chance
/// match only makes a folder journalled.
#[derive(Serialize, Deserialize)]
struct Marker {
    path: OsString,
    inode: u64,
    modified: Time,
}

impl Marker {
    fn is(&self, path: &Path, node: &Node) -> bool {
        self.path == path || self.inode == node.inode.number || self.modified == node.modified
    }
}

/// Whether an earlier or a concurrent run put this marker in a folder of the user's.
pub fn is_planted(own: &Store, path: &Path, node: &Node) -> io::Result<bool> {
    let mut markers = Vec::new();
    // These have not told yet: they are live, were killed, or are from an earlier release.
    for folder in store::folders(&store::root(&own.state)) {
        let lived_on = |end| Time::from(end + GRACE) >= node.touched;
        if folder != own.folder
            && !Outcome::is_known(&folder)
            && store::last_written(&folder).is_some_and(lived_on)
            && store::Header::read(&folder).is_ok_and(|header| header.scope.covers(path))
            && let Some(store) = outcome::completed(&own.state, &folder)
        {
            let differences = Differences::of(&store);
            markers.extend(planted(&differences));
            if !store.busy {
                Outcome::of(&differences);
            }
        }
    }
    open(&own.state)?.catch_up(|marker| markers.push(marker))?;
    Ok(markers.iter().any(|marker| marker.is(path, node)))
}

pub fn remember(differences: &Differences) -> io::Result<()> {
    let markers = planted(differences);
    if markers.is_empty() || differences.store.header.undoes.is_some() {
        return Ok(());
    }
    let mut list = open(&differences.store.state)?;
    list.file.lock()?;
    list.catch_up(drop::<Marker>).and_then(|()| list.drop_torn_tail())?;
    list.append(&markers).and_then(|()| list.file.sync_data())
}

fn open(state: &State) -> io::Result<Log> {
    let mut options = File::options();
    options.read(true).append(true).create(true).mode(0o600);
    options.open(state.root().join(LIST)).map(Log::new)
}

/// A folder is the user's if its path was in use, or if the run moved something of theirs into it.
fn planted(differences: &Differences) -> Vec<Marker> {
    let history = &differences.store.history;
    let is_users = |folder: &Path| {
        let was_elsewhere = |path: &&Path| {
            let Difference { came_from, after, .. } = differences.all[path];
            came_from.is_some()
                || after.is_some_and(|it| history.unkept.contains_key(&it.node.inode))
        };
        !history.knows(folder)
            || history.before(folder).is_some()
            || differences.below(folder).iter().any(was_elsewhere)
    };
    let written = differences.all.iter().filter(|(path, _)| path.ends_with(CACHE_TAG));
    let markers = written.filter(|(path, _)| is_users(parent(path))).filter_map(|(path, one)| {
        let node = one.left()?;
        Some(Marker { path: path.into(), inode: node.inode.number, modified: node.modified })
    });
    markers.collect()
}
