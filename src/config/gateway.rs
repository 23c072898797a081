//! The `[gateway]` table of config.toml, and the variables that fill what it leaves out.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;

use crate::base::state::{State, expand_tilde};
use crate::base::text::with_causes;
use crate::base::units::{Bytes, Span};
use crate::policy::links::LinkGuard;

pub const DEFAULT_TENANT: &str = "default";
const AGENT_BURST: NonZeroU32 = NonZeroU32::new(60).unwrap();

/// docs/reference/gateway.md describes each key.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub workspace: Option<PathBuf>,
    /// By tenant.
    pub workspaces: BTreeMap<String, PathBuf>,
    /// Holds a workspace for each tenant that is given none.
    pub tenants_folder: PathBuf,
    /// The tenant of `API_KEY`, whose client expects the gateway's own workspace.
    #[serde(skip)]
    pub key_tenant: Option<String>,
    tool_timeout: Option<Span>,
    pub approval_timeout: Span,
    pub requests_per_minute: NonZeroU32,
    pub messages_per_minute: NonZeroU32,
    agent_burst: Option<NonZeroU32>,
    agent_refill: Option<f64>,
    pub max_body: Bytes,
    pub max_connections: NonZeroU32,
    pub client_timeout: Span,
    pub drain_timeout: Span,
    pub log_requests: bool,
    pub ui: Option<bool>,
}

impl Default for Settings {
    fn default() -> Self {
        let seconds = |count| Span(Duration::from_secs(count));
        let count = |count| NonZeroU32::new(count).unwrap_or(NonZeroU32::MIN);
        Self {
            workspace: None,
            workspaces: BTreeMap::new(),
            tenants_folder: "~/ari-tenants".into(),
            key_tenant: None,
            tool_timeout: None,
            approval_timeout: seconds(30),
            requests_per_minute: count(100),
            messages_per_minute: count(60),
            agent_burst: None,
            agent_refill: None,
            max_body: Bytes(2 << 20),
            max_connections: count(512),
            client_timeout: seconds(15),
            drain_timeout: seconds(25),
            log_requests: false,
            ui: None,
        }
    }
}

impl Settings {
    pub fn tool_timeout(&self) -> Duration {
        self.tool_timeout.map_or(Duration::from_secs(30), |span| span.0)
    }

    /// How many agent steps a caller may start at once, and the time in which it earns one more.
    pub fn agent_rate(&self) -> (NonZeroU32, Duration) {
        let interval = Duration::from_secs_f64(1.0 / self.agent_refill.unwrap_or(1.0));
        (self.agent_burst.unwrap_or(AGENT_BURST), interval)
    }

    /// Applies Ernest Agent's variables, makes each workspace a real path, and checks the rest.
    pub fn complete(&mut self, state: &State) -> Result<(), String> {
        let millis = |millis: NonZeroU32| Span(Duration::from_millis(millis.get().into()));
        self.tool_timeout = self.tool_timeout.or(variable("TOOL_TIMEOUT_MS")?.map(millis));
        self.agent_burst = self.agent_burst.or(variable("RATE_LIMIT_CAPACITY")?);
        self.agent_refill = self.agent_refill.or(variable("RATE_LIMIT_REFILL")?);
        if self.agent_refill.is_some_and(|refill| !(1e-5..=1e9).contains(&refill)) {
            return Err("`agent_refill` or RATE_LIMIT_REFILL must be from 0.00001 to 1e9".into());
        }
        self.key_tenant = variable::<String>("API_KEY")?.map(|key| tenant_of_key(&key).to_owned());
        self.tenants_folder = expand_tilde(self.tenants_folder.clone());
        if self.tenants_folder.is_relative() {
            return Err("`tenants_folder` in config.toml must start with / or ~".into());
        }
        for folder in self.workspace.iter_mut().chain(self.workspaces.values_mut()) {
            *folder = expand_tilde(folder.clone());
            let unusable = |why: String| {
                format!("cannot use the workspace {} in config.toml: {why}", folder.display())
            };
            if folder.is_relative() {
                return Err(unusable("start it with / or ~".into()));
            }
            folder.read_dir().map_err(|error| unusable(error.to_string()))?;
            let real = LinkGuard::new(state, Vec::new()).resolve(folder);
            *folder = real.map_err(|error| unusable(with_causes(&error)))?;
        }
        Ok(())
    }
}

/// An empty one counts as unset.
pub fn variable<T: FromStr<Err: std::fmt::Display>>(name: &str) -> Result<Option<T>, String> {
    let text = std::env::var_os(name).unwrap_or_default().to_string_lossy().trim().to_owned();
    let parsed = (!text.is_empty()).then(|| text.parse()).transpose();
    parsed.map_err(|error| format!("the variable {name} is not valid: {error}"))
}

/// As Ernest Agent reads `API_KEY`.
pub fn tenant_of_key(key: &str) -> &str {
    key.strip_prefix("tenant-").unwrap_or(DEFAULT_TENANT)
}
