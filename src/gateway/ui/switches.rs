//! Ernest Agent's `OBS_UI_*` variables.

use std::num::NonZeroU16;
use std::path::PathBuf;

use crate::config::gateway::variable;

/// These two stand for the manual in the binary, never for files in the current folder.
const BUILT_IN_ROOTS: [&str; 3] = ["README.md", "docs", "docs/"];

pub struct Switches {
    /// Opens viewing, and nothing else.
    pub skip_auth: bool,
    pub allow_clear: bool,
    pub max_runs: usize,
    pub max_events: usize,
    /// Markdown files and folders to show beside the manual.
    pub manual_roots: Vec<PathBuf>,
}

impl Switches {
    /// `None` if the page is off. `wanted` is what the flag or config.toml says.
    pub fn read(wanted: Option<bool>) -> Result<Option<Self>, String> {
        if !wanted.map_or_else(|| flag("OBS_UI_ENABLED"), Ok)? {
            return Ok(None);
        }
        let count = |name, usual: usize| -> Result<usize, String> {
            Ok(variable::<NonZeroU16>(name)?.map_or(usual, |count| count.get().into()))
        };
        let roots = variable::<String>("OBS_UI_MD_ROOTS")?.unwrap_or_default();
        let roots = roots.split(',').map(str::trim);
        let own = roots.filter(|root| !root.is_empty() && !BUILT_IN_ROOTS.contains(root));
        Ok(Some(Self {
            skip_auth: flag("OBS_UI_SKIP_AUTH")?,
            allow_clear: flag("OBS_UI_ALLOW_CLEAR")?,
            max_runs: count("OBS_UI_MAX_RUNS", 100)?,
            max_events: count("OBS_UI_MAX_EVENTS", 500)?,
            manual_roots: own.map(PathBuf::from).collect(),
        }))
    }
}

fn flag(name: &str) -> Result<bool, String> {
    match variable::<String>(name)?.map(|text| text.to_ascii_lowercase()).as_deref() {
        Some("true" | "1") => Ok(true),
        None | Some("false" | "0") => Ok(false),
        Some(_) => Err(format!("the variable {name} must be true, 1, false or 0")),
    }
}
