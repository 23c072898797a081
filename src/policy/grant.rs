//! One more thing that a run may do, as an answer or `allow` adds it.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::PolicyError;
use super::machine::MachinePolicy;
use super::network::HostRule;
use crate::base::state::State;
use crate::base::text::shell_word;

/// Paths are absolute and free of links.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Grant {
    Host(HostRule),
    Publish(u16),
    Read(PathBuf),
    Write(PathBuf),
}

impl Grant {
    /// What a denial's flag would add, if `allow` can add that too.
    pub fn from_flag(flag: &[String]) -> Option<Self> {
        let [name, value] = flag else { return None };
        match name.as_str() {
            // A name that was not UTF-8 has lost its bytes.
            _ if value.contains(char::REPLACEMENT_CHARACTER) => None,
            "--allow-host" => value.parse().ok().map(Self::Host),
            "--allow-port" => value.parse().ok().map(HostRule::loopback).map(Self::Host),
            "--publish" => value.parse().ok().map(Self::Publish),
            "--read" => Some(Self::Read(value.into())),
            "--write" => Some(Self::Write(value.into())),
            _ => None,
        }
    }

    /// An error if nobody can give this.
    pub fn check(&self, machine: Option<&MachinePolicy>, state: &State) -> Result<(), PolicyError> {
        match self {
            Self::Read(path) | Self::Write(path) if path.starts_with(state.root()) => {
                Err(PolicyError::StateGranted(path.clone()))
            }
            _ if machine.is_some_and(|machine| !machine.allows(self)) => {
                Err(PolicyError::BeyondMachine(self.to_string()))
            }
            _ => Ok(()),
        }
    }

    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Host(wide), Self::Host(rule)) => rule.within(wide).as_ref() == Some(rule),
            (Self::Read(folder), Self::Read(path)) => path.starts_with(folder),
            _ => self == other,
        }
    }
}

/// As the arguments of `allow`.
impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(rule) => rule.fmt(f),
            Self::Publish(port) => write!(f, "--publish {port}"),
            Self::Read(path) => write!(f, "--read {}", shell_word(path)),
            Self::Write(path) => write!(f, "--write {}", shell_word(path)),
        }
    }
}
