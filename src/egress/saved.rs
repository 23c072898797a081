//! The rules that `allow --save` has remembered for a workspace. They are kept in the state folder,
//! where the command cannot add to them.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::atomic;
use crate::base::atomic::Durability;
use crate::base::state::{State, make_private_folder};
use crate::base::toml_file::{TomlError, read_toml};
use crate::policy::network::HostRule;

const VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum SavedError {
    #[error(transparent)]
    Read(#[from] TomlError),
    #[error("{0} was written by a later release of ari-supervise")]
    Later(PathBuf),
    #[error("cannot write {path}")]
    Write { path: PathBuf, source: io::Error },
}

#[derive(Deserialize, Serialize)]
struct Saved {
    version: u32,
    hosts: Vec<HostRule>,
}

pub fn path(state: &State, workspace: &Path) -> PathBuf {
    state.workspace_path(workspace).join("allowed-hosts.toml")
}

pub fn load(state: &State, workspace: &Path) -> Result<Vec<HostRule>, SavedError> {
    let path = path(state, workspace);
    match read_toml(&path) {
        Ok(Saved { version: VERSION, hosts }) => Ok(hosts),
        Ok(_) => Err(SavedError::Later(path)),
        Err(TomlError::Read { source, .. }) if source.kind() == io::ErrorKind::NotFound => {
            Ok(Vec::new())
        }
        Err(error) => Err(error.into()),
    }
}

pub fn add(state: &State, workspace: &Path, rule: &HostRule) -> Result<(), SavedError> {
    let path = path(state, workspace);
    let failed = |source| SavedError::Write { path: path.clone(), source };
    make_private_folder(&state.workspace_path(workspace)).map_err(failed)?;
    let lock = File::create(path.with_extension("lock")).map_err(failed)?;
    lock.lock().map_err(failed)?;
    let mut hosts = load(state, workspace)?;
    if !hosts.contains(rule) {
        hosts.push(rule.clone());
    }
    let text = toml::to_string_pretty(&Saved { version: VERSION, hosts });
    let text = text.map_err(io::Error::other).map_err(failed)?;
    atomic::write(&path, text, Durability::OldOrNew).map_err(failed)
}
