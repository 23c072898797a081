//! What can be added to a live sandbox on Linux, and the supervisor's part in that.
//!
//! Landlock's rules are fixed at launch, but it judges through mount points. So a folder can be
//! mounted later wherever a private folder has the right: the command's to read, and the keeper's to write.

use std::io::{self, Seek, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags};

use super::Sandbox;
use crate::base::files::Files;
use crate::base::paths::{is_within, parent};
use crate::keeper::channel::{Channel, SupervisorMessage, Widening};
use crate::policy::grant::Grant;
use crate::protect::secrets::is_masked;
use crate::run::LaunchError;
use crate::run::grants::GrantError;
use crate::sandbox::Step;
use crate::sandbox::linux::view::Source;
use crate::sandbox::store::{Item, Session};

/// The keeper may be in a call that needs the supervisor's loop, which waits here.
const KEEPER_PATIENCE: Duration = Duration::from_secs(3);

impl Sandbox {
    pub fn obstacle(&self, grant: &Grant, files: &Files) -> Option<&'static str> {
        let plan = &self.plan;
        match grant {
            Grant::Host(_) | Grant::Publish(_) => None,
            _ if !plan.intercepts.supervises => Some("no keeper supervises this run's files"),
            Grant::Write(path) if is_masked(files, path) => {
                Some("a secret file needs --read as well, and is hidden for the whole of a run")
            }
            Grant::Read(path) if is_masked(files, path) => {
                Some("a secret file is hidden for the whole of a run")
            }
            Grant::Write(path) if is_within(path, &files.write) => None,
            Grant::Read(path) if is_readable(path, files) => None,
            _ if !plan.namespaces => {
                Some("without namespaces, a run's view of the files is fixed at its start")
            }
            Grant::Read(path) => self.obstacle_to_mount(path, files),
            Grant::Write(_) if !files.write.contains(&files.workspace) => {
                Some("a read-only run gets no more to change")
            }
            Grant::Write(path) if !path.is_dir() => {
                Some("only a whole folder can be opened to a live run's changes")
            }
            Grant::Write(path) => self.obstacle_to_mount(path, files),
        }
    }

    fn obstacle_to_mount(&self, path: &Path, files: &Files) -> Option<&'static str> {
        let (view, mount) = (&self.plan.view, mount_of(path, files));
        let is_own_mount = view.mounts.get(mount) == Some(&Source::Host { writable: false })
            && is_within(mount, &files.read);
        if !view.is_private(if is_own_mount { parent(mount) } else { mount }) {
            return Some(
                "only what lies in the home folder, in /tmp or beside the workspace can be added \
                 to a live run",
            );
        }
        let links = view.links.iter().map(|(link, _)| link);
        let mut ours = view.mounts.keys().chain(links).chain(&files.write);
        let is_in_it =
            |inner: &PathBuf| inner.starts_with(path) && (inner != path || !is_own_mount);
        // A folder that was added earlier would be covered, while a process may still work in it.
        let is_covered =
            |inner: &PathBuf| mount == path && inner.starts_with(path) && inner != path;
        (files.state.starts_with(path) || ours.any(is_in_it) || files.read.iter().any(is_covered))
            .then_some("it holds a folder that this run has a view of already")
    }

    /// For a grant without an obstacle. Returns once it is in force, and in `files`.
    pub fn widen(
        &self,
        grant: &Grant,
        files: &mut Files,
        channel: &Channel,
    ) -> Result<(), GrantError> {
        match grant {
            Grant::Publish(port) if self.plan.namespaces => {
                let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, *port))
                    .map_err(|source| GrantError::Publish { port: *port, source })?;
                order(Widening::Publish, Some(listener.into()), channel)?
            }
            Grant::Write(path) if is_within(path, &files.write) => {
                order(Widening::Unprotect(path.clone()), None, channel)?
            }
            Grant::Write(path) => {
                // In two steps, since the first stays in force if the second fails.
                self.widen(&Grant::Read(path.clone()), files, channel)?;
                let survey = self.survey(path, files, Some(mount_of(path, files)))?;
                order(Widening::Add, Some(survey), channel)?;
                files.write.push(path.clone());
            }
            Grant::Read(path) if !is_readable(path, files) => {
                self.make_mount_point(path)?;
                order(Widening::Add, Some(self.survey(path, files, None)?), channel)?;
                files.read.push(path.clone());
            }
            _ => {}
        }
        Ok(())
    }

    /// The renewer makes those that lie in memory.
    fn make_mount_point(&self, path: &Path) -> Result<(), LaunchError> {
        let view = &self.plan.view;
        let is_folder = path.metadata().step_on("look at", path)?.is_dir();
        if let Some(name) = view.name_in_store(path) {
            let item = if is_folder { Item::FolderMount } else { Item::FileMount };
            Session::open(&view.store)?.lay_out([(name, item)].into())?;
        }
        Ok(())
    }

    /// A file for the keeper. With `mount`, the folder is to be writable.
    fn survey(
        &self,
        path: &Path,
        files: &Files,
        mount: Option<&Path>,
    ) -> Result<OwnedFd, LaunchError> {
        let added = self.surveyed.borrow_mut().add(files, path, mount)?;
        let write = || -> io::Result<OwnedFd> {
            let mut file = crate::sys::files::scratch("survey")?;
            file.write_all(&postcard::to_stdvec(&added).map_err(io::Error::other)?)?;
            file.rewind().map(|()| file.into())
        };
        Ok(write().step_on("pass on the survey of", path)?)
    }
}

/// The outermost read grant that holds `path`, or else `path`.
fn mount_of<'a>(path: &'a Path, files: &Files) -> &'a Path {
    let granted = path.ancestors().filter(|above| files.read.iter().any(|grant| grant == above));
    granted.last().unwrap_or(path)
}

fn order(
    widening: Widening,
    payload: Option<OwnedFd>,
    channel: &Channel,
) -> Result<(), GrantError> {
    let exchange = || -> io::Result<String> {
        let (complaint, complain) = io::pipe()?;
        let handed = [complain.as_fd()].into_iter().chain(payload.as_ref().map(AsFd::as_fd));
        channel.send(&SupervisorMessage::Widen(widening), &Vec::from_iter(handed))?;
        drop(complain);
        let mut sources = [PollFd::new(complaint.as_fd(), PollFlags::POLLIN)];
        let _ = crate::sys::waiting::poll(&mut sources, Some(KEEPER_PATIENCE));
        // A keeper that is late still takes this order before any later one.
        if sources[0].any() == Some(true) { io::read_to_string(complaint) } else { Ok("".into()) }
    };
    let complaint = exchange().unwrap_or_else(|error| error.to_string());
    if complaint.is_empty() { Ok(()) } else { Err(GrantError::Keeper(complaint)) }
}

fn is_readable(path: &Path, files: &Files) -> bool {
    [&files.write, &files.read, &files.tools].iter().any(|grants| is_within(path, grants))
}
