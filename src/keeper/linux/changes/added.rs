//! Takes in a folder that the user adds to the live run.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use nix::errno::Errno;

use super::Changes;
use crate::keeper::linux::handlers::Shared;
use crate::protect::Addition;
use crate::protect::secrets::Examiner;
use crate::sandbox::linux::plan::Zone;

/// Holds a watcher to its own folder.
struct Within {
    handlers: Shared,
    top: PathBuf,
}

impl Examiner for Within {
    fn examine(&self, path: &Path) -> Option<()> {
        self.handlers.examine(path)
    }

    fn visible(&self) -> Option<Vec<PathBuf>> {
        let all = self.handlers.visible()?.into_iter();
        Some(all.filter(|path| path.starts_with(&self.top)).collect())
    }
}

impl Changes {
    /// `handlers` is the lock that holds `self`.
    pub fn add(&mut self, added: &Addition, handlers: &Shared) -> io::Result<()> {
        let (path, (start, started)) = (&added.path, mpsc::sync_channel::<()>(1));
        if added.is_new() {
            // First, so that nothing is shown without a watcher.
            let watcher = self.secrets.watcher_for(path);
            let within = Within { handlers: Arc::clone(handlers), top: path.clone() };
            std::thread::Builder::new().spawn(move || {
                started.recv().ok()?;
                // It may be a single file.
                within.examine(&within.top)?;
                watcher.run(&within)
            })?;
            self.secrets.show(added, &mut self.protection)?;
            self.zones.set(path, Zone::Closed);
            start.send(()).map_err(|_| Errno::ESRCH)?;
        } else {
            self.secrets.open(added, &mut self.protection)?;
            self.protection.add_grant(added);
            self.recorder.add_grant(path);
            self.hard_links.search_again();
            self.private.names.add_grant(path);
            self.zones.set(path, Zone::Supervised);
        }
        Ok(())
    }
}
