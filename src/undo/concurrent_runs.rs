//! Runs that were live at the same time as the one being undone. Where two changed one path,
//! neither journal can tell whose work is there.

use std::fs::File;
use std::path::Path;
use std::time::SystemTime;

use super::store::{self, HEADER, Header, LOG, Store};
use crate::base::state::State;
use crate::journal::history::History;
use crate::journal::node::Time;

pub struct ConcurrentRuns(Vec<History>);

impl ConcurrentRuns {
    pub fn of(state: &State, ours: &Store) -> Self {
        let began = ours.began();
        let mut concurrent = Vec::new();
        for header in Header::all(state) {
            let is_near = header.scope.grants().any(|theirs| {
                ours.header
                    .scope
                    .grants()
                    .any(|own| own.starts_with(theirs) || theirs.starts_with(own))
            });
            if header.id != ours.header.id
                && header.undoes.is_none()
                && ours.header.undoes.is_none()
                && is_near
                && Some(Time::from(header.id.time())) < ours.history.sealed
            {
                let folder = store::root(state).join(header.id.as_str());
                concurrent.extend(live_after(began, &folder).into_iter().flatten());
            }
        }
        Self(concurrent)
    }

    /// `existed` is whether our run found something at `path`. If not, it made that itself, even
    /// in a folder that the other run made.
    pub fn changed(&self, path: &Path, existed: bool) -> bool {
        self.0.iter().any(|other| {
            other.before.contains_key(path.as_os_str()) || existed && other.knows(path)
        })
    }
}

/// The turns in a journal's folder that had not ended by `time`.
fn live_after(time: Time, folder: &Path) -> Option<Vec<History>> {
    let (header, log) = (File::open(folder.join(HEADER)).ok()?, File::open(folder.join(LOG)).ok()?);
    let written = |file: &File| file.metadata().and_then(|found| found.modified()).ok();
    let last_sign = match store::is_locked(&header) {
        Ok(false) => written(&header).max(written(&log))?,
        _ => SystemTime::now(),
    };
    // Most ended long before, and their logs are not read.
    if Time::from(last_sign) <= time {
        return None;
    }
    let mut last = store::history_in(folder).ok()?;
    let turns = std::mem::take(&mut last.earlier).into_iter().chain([last]);
    Some(turns.filter(|turn| turn.sealed.is_none_or(|end| end > time)).collect())
}
