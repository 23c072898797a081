//! What "always" and `allow --save` have remembered. It is kept in the state folder, where the
//! command cannot add to it.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::grant::Grant;
use super::network::HostRule;
use crate::base::atomic;
use crate::base::atomic::Durability;
use crate::base::state::{State, make_private_folder};
use crate::base::toml_file::{TomlError, read_toml};

const VERSION: u32 = 1;
const NAME: &str = "allowed.toml";
/// Held a workspace's hosts before anything else could be saved.
const EARLIER_NAME: &str = "allowed-hosts.toml";

#[derive(Debug, thiserror::Error)]
pub enum SavedError {
    #[error(transparent)]
    Read(#[from] TomlError),
    #[error("{0} was written by a later release of ari-supervise")]
    Later(PathBuf),
    #[error("cannot write {path}")]
    Write { path: PathBuf, source: io::Error },
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Lists {
    version: u32,
    hosts: Vec<HostRule>,
    publish: Vec<u16>,
    read: Vec<PathBuf>,
    write: Vec<PathBuf>,
}

pub struct Saved {
    folder: PathBuf,
    is_workspaces: bool,
}

impl Saved {
    pub fn here(state: &State, workspace: &Path) -> Self {
        Self { folder: state.workspace_path(workspace), is_workspaces: true }
    }

    pub fn everywhere(state: &State) -> Self {
        Self { folder: state.root().to_owned(), is_workspaces: false }
    }

    pub fn path(&self) -> PathBuf {
        self.folder.join(NAME)
    }

    pub fn load(&self) -> Result<Vec<Grant>, SavedError> {
        for name in [NAME].into_iter().chain(self.is_workspaces.then_some(EARLIER_NAME)) {
            let path = self.folder.join(name);
            match read_toml(&path) {
                Ok(Lists { version: ..=VERSION, hosts, publish, read, write }) => {
                    let network = hosts.into_iter().map(Grant::Host);
                    let network = network.chain(publish.into_iter().map(Grant::Publish));
                    let read = read.into_iter().map(Grant::Read);
                    let write = write.into_iter().map(Grant::Write);
                    return Ok(network.chain(read).chain(write).collect());
                }
                Ok(_) => return Err(SavedError::Later(path)),
                Err(error) if error.is_missing_file() => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(Vec::new())
    }

    pub fn add(&self, grant: &Grant) -> Result<(), SavedError> {
        self.edit(|all| all.extend((!all.contains(grant)).then(|| grant.clone())))
    }

    pub fn remove(&self, grant: &Grant) -> Result<(), SavedError> {
        self.edit(|all| all.retain(|saved| saved != grant))
    }

    fn edit(&self, change: impl FnOnce(&mut Vec<Grant>)) -> Result<(), SavedError> {
        let path = self.path();
        let failed = |source| SavedError::Write { path: path.clone(), source };
        make_private_folder(&self.folder).map_err(failed)?;
        let lock = File::create(path.with_extension("lock")).map_err(failed)?;
        lock.lock().map_err(failed)?;
        let (mut all, mut lists) = (self.load()?, Lists { version: VERSION, ..Lists::default() });
        change(&mut all);
        for grant in all {
            match grant {
                Grant::Host(rule) => lists.hosts.push(rule),
                Grant::Publish(port) => lists.publish.push(port),
                Grant::Read(path) => lists.read.push(path),
                Grant::Write(path) => lists.write.push(path),
            }
        }
        let text = toml::to_string_pretty(&lists).map_err(io::Error::other).map_err(failed)?;
        // What was taken back must not return after a power cut.
        atomic::write(&path, text, Durability::PowerCut).map_err(failed)?;
        let _ = fs::remove_file(self.folder.join(EARLIER_NAME));
        Ok(())
    }
}
