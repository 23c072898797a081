//! What can be added to a live sandbox on Linux, and the supervisor's part in that.
//!
//! Landlock's rules are fixed at launch, but it judges through mount points. So a folder can be
//! mounted later wherever a private folder has the right to read.

use std::io::{self, Seek, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags};

use super::Sandbox;
use crate::base::files::Files;
use crate::base::paths::is_within;
use crate::keeper::channel::{Channel, SupervisorMessage, Widening};
use crate::policy::grant::Grant;
use crate::protect::Survey;
use crate::protect::secrets::is_masked;
use crate::run::LaunchError;
use crate::run::grants::GrantError;
use crate::sandbox::Step;
use crate::sandbox::store::{Item, Session};

/// The keeper may be in a call that needs the supervisor's loop, which waits here.
const KEEPER_PATIENCE: Duration = Duration::from_secs(3);

impl Sandbox {
    pub fn obstacle(&self, grant: &Grant, files: &Files) -> Option<&'static str> {
        let (plan, view) = (&self.plan, &self.plan.view);
        match grant {
            Grant::Host(_) | Grant::Publish(_) => None,
            _ if !plan.intercepts.any => Some("no keeper supervises this run's files"),
            Grant::Write(path) if is_masked(files, path) => {
                Some("a secret file needs --read as well, and is hidden for the whole of a run")
            }
            Grant::Read(path) if is_masked(files, path) => {
                Some("a secret file is hidden for the whole of a run")
            }
            Grant::Write(path) if is_within(path, &files.write) => None,
            Grant::Write(_) => Some("the folders that a run may change are fixed at its start"),
            Grant::Read(path) if is_readable(path, files) => None,
            Grant::Read(_) if !plan.namespaces => {
                Some("without namespaces, a run's view of the files is fixed at its start")
            }
            Grant::Read(path) if !view.is_private(path) => {
                Some("only what lies in the home folder or /tmp can be added to a live run")
            }
            Grant::Read(path) => {
                let mut ours = view.mounts.keys().chain(view.links.iter().map(|(link, _)| link));
                (files.state.starts_with(path) || ours.any(|inner| inner.starts_with(path)))
                    .then_some("it holds a folder that this run has a view of already")
            }
        }
    }

    /// For a grant without an obstacle. Returns once it is in force.
    pub fn widen(&self, grant: &Grant, files: &Files, channel: &Channel) -> Result<(), GrantError> {
        let (widening, payload) = match grant {
            Grant::Publish(port) if self.plan.namespaces => {
                let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, *port))
                    .map_err(|source| GrantError::Publish { port: *port, source })?;
                (Widening::Publish, Some(listener.into()))
            }
            Grant::Write(path) => (Widening::Unprotect(path.clone()), None),
            Grant::Read(path) if !is_readable(path, files) => {
                (Widening::Show(path.clone()), Some(self.prepare_to_show(path, files)?))
            }
            _ => return Ok(()),
        };
        let order = || -> io::Result<String> {
            let (complaint, complain) = io::pipe()?;
            let handed = [complain.as_fd()].into_iter().chain(payload.as_ref().map(AsFd::as_fd));
            channel.send(&SupervisorMessage::Widen(widening), &Vec::from_iter(handed))?;
            drop(complain);
            let mut sources = [PollFd::new(complaint.as_fd(), PollFlags::POLLIN)];
            let _ = crate::sys::waiting::poll(&mut sources, Some(KEEPER_PATIENCE));
            // A keeper that is late still takes this order before any later one.
            if sources[0].any() == Some(true) {
                io::read_to_string(complaint)
            } else {
                Ok("".into())
            }
        };
        let complaint = order().unwrap_or_else(|error| error.to_string());
        if complaint.is_empty() { Ok(()) } else { Err(GrantError::Keeper(complaint)) }
    }

    /// Makes the mount point, and gives a file with the masks for the secrets at `path`.
    fn prepare_to_show(&self, path: &Path, files: &Files) -> Result<OwnedFd, LaunchError> {
        let view = &self.plan.view;
        let is_folder = path.metadata().step_on("look at", path)?.is_dir();
        let alone = Files { read: vec![path.to_owned()], write: Vec::new(), ..files.clone() };
        let masks = Survey::take(&alone)?.masks.encode_within(path);
        if let Some(name) = view.name_in_store(path) {
            let item = if is_folder { Item::FolderMount } else { Item::FileMount };
            Session::open(&view.store)?.lay_out([(name, item)].into())?;
        }
        let write = || -> io::Result<OwnedFd> {
            let mut file = crate::sys::files::scratch("masks")?;
            file.write_all(&masks?).and_then(|()| file.rewind()).map(|()| file.into())
        };
        Ok(write().step("pass on the masks for secret files")?)
    }
}

fn is_readable(path: &Path, files: &Files) -> bool {
    [&files.write, &files.read, &files.tools].iter().any(|grants| is_within(path, grants))
}
