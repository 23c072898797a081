//! `$ARI_HOME/config.toml`. A table that bears on a run has its type in the module that it
//! configures. Those of the gateway, its tools and its agent are here.

pub mod agent;
pub mod gateway;
pub mod schema;
pub mod tools;

use std::collections::BTreeMap;
use std::io::ErrorKind::{NotADirectory, NotFound};

use serde::Deserialize;

use crate::base::state::State;
use crate::base::toml_file::{TomlError, read_toml};
use crate::egress::model::prices::Prices;
use crate::egress::model::provider::Providers;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub undo: crate::undo::Settings,
    pub home: crate::sandbox::store::Settings,
    pub screen: crate::screen::Settings,
    pub providers: Providers,
    pub prices: Prices,
    pub agent: agent::Settings,
    pub gateway: gateway::Settings,
    pub tools: BTreeMap<String, tools::Declared>,
}

impl Config {
    pub fn for_launch(&self) -> crate::run::Settings<'_> {
        let Self { undo, home, screen, providers, prices, .. } = self;
        crate::run::Settings { undo, home, screen, providers, prices }
    }

    /// A missing file gives the defaults.
    pub fn load(state: &State) -> Result<Self, TomlError> {
        match read_toml(&state.root().join("config.toml")) {
            Err(TomlError::Read { source, .. })
                if matches!(source.kind(), NotFound | NotADirectory) =>
            {
                Ok(Self::default())
            }
            result => result,
        }
    }
}
