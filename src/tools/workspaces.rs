//! Where each tenant's tools work. Two tenants get one folder only if the operator names it for both.

use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::{Gate, Refusal};
use crate::base::state::make_private_folder;
use crate::base::text::with_causes;
use crate::config::gateway::DEFAULT_TENANT;
use crate::policy::links::LinkGuard;

/// In `[gateway.workspaces]`: every tenant that has no entry.
const OTHERS: &str = "*";

impl Gate {
    /// The folder that the operator gave `tenant`, or else where one of its own is or will be.
    pub fn workspace(&self, tenant: &str) -> PathBuf {
        let own = || self.rules().config.gateway.tenants_folder.join(folder_name(tenant));
        self.given_workspace(tenant).unwrap_or_else(own)
    }

    /// The tenant's workspace as a real path, made on first use.
    pub fn open_workspace(&self, tenant: &str) -> Result<PathBuf, Refusal> {
        if let Some(given) = self.given_workspace(tenant) {
            return Ok(given);
        }
        let (path, rules) = (self.workspace(tenant), self.rules());
        let unusable = |why: String| Refusal::NoWorkspace { path: path.clone(), why };
        let check_apart = |folder: &Path| {
            let mut given = rules.config.gateway.workspaces.values().chain([&self.workspace]);
            match given.find(|other| folder.starts_with(other) || other.starts_with(folder)) {
                Some(other) => Err(unusable(format!("it overlaps {}", other.display()))),
                None => Ok(()),
            }
        };
        check_apart(&path)?;
        make_private_folder(&path).map_err(|error| unusable(error.to_string()))?;
        let real = LinkGuard::new(&self.state, Vec::new()).resolve(&path);
        let real = real.map_err(|error| unusable(with_causes(&error)))?;
        check_apart(&real).map(|()| real)
    }

    fn given_workspace(&self, tenant: &str) -> Option<PathBuf> {
        let rules = self.rules();
        let settings = &rules.config.gateway;
        let is_own = tenant == DEFAULT_TENANT || settings.key_tenant.as_deref() == Some(tenant);
        let given = settings.workspaces.get(tenant).or(is_own.then_some(&self.workspace));
        given.or(settings.workspaces.get(OTHERS)).cloned()
    }
}

/// No two names get the same one, even where file names ignore letter case.
pub(super) fn folder_name(tenant: &str) -> String {
    let is_plain = |it: &char| it.is_ascii_lowercase() || it.is_ascii_digit() || "-_".contains(*it);
    let plain: String = tenant.to_ascii_lowercase().chars().filter(is_plain).take(64).collect();
    if plain == tenant {
        return plain;
    }
    format!("{plain}+{}", hex::encode(&Sha256::digest(tenant)[..16]))
}
