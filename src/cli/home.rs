//! `home`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::{Value, json};

use super::{FINDING, Outcome};
use crate::base::state::State;
use crate::base::text::printable;
use crate::sandbox::private::subfolders;
use crate::sandbox::store::{Store, disk_usage};

#[derive(clap::Subcommand)]
pub enum Home {
    /// List what this workspace's runs have kept, with sizes
    Show(Which),
    /// Remove it all: tools' state, logins made inside, and changes to package caches
    Clear {
        #[command(flatten)]
        which: Which,
        /// For every workspace, also those that no longer exist
        #[arg(long, conflicts_with = "workspace")]
        all: bool,
    },
}

#[derive(clap::Args)]
pub struct Which {
    /// Default: the current folder
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
}

impl Which {
    /// A workspace that has been removed can still be named.
    fn stores(&self, state: &State) -> io::Result<Vec<Store>> {
        let named = std::path::absolute(self.workspace.as_deref().unwrap_or(Path::new(".")))?;
        let workspace = named.canonicalize().unwrap_or_else(|_| named.components().collect());
        Ok(Store::all_in(&state.workspace_path(&workspace)))
    }
}

impl Home {
    pub fn execute(self) -> Outcome {
        let state = State::open()?;
        match self {
            Self::Show(which) => show(&which.stores(&state)?, which.json),
            Self::Clear { which, all: false } => clear(&which.stores(&state)?, which.json),
            Self::Clear { which, all: true } => {
                let workspaces = subfolders(&state.root().join("workspaces"));
                clear(&Vec::from_iter(workspaces.flat_map(|it| Store::all_in(&it))), which.json)
            }
        }
    }
}

fn show(stores: &[Store], json: bool) -> Outcome {
    let (mut lines, mut described) = (Vec::new(), Vec::new());
    for store in stores {
        let (home, bytes) = (store.home(), store.size().0);
        let whose = store.owner().unwrap_or("this workspace's runs");
        lines.push(format!("{}  kept for {whose}, in {}", megabytes(bytes), printable(&home)));
        let mut kept = Vec::new();
        for path in store.kept_in(&store.folders()) {
            let name = path.strip_prefix(&home).map_or(path.clone(), |it| Path::new("~").join(it));
            let bytes = disk_usage(&path).0;
            lines.push(format!("{}    {}", megabytes(bytes), printable(&name)));
            kept.push(json!({"path": name.to_string_lossy(), "bytes": bytes}));
        }
        let caches = disk_usage(&store.caches()).0;
        lines.push(format!("{}    package caches", megabytes(caches)));
        described.push(json!({
            "owner": store.owner(), "home": home.to_string_lossy(), "bytes": bytes,
            "kept": kept, "cacheBytes": caches,
        }));
    }
    lines.extend(stores.is_empty().then(|| "no run has kept anything for this workspace".into()));
    let text = if json { Value::from(described).to_string() } else { lines.join("\n") };
    writeln!(io::stdout(), "{text}")?;
    Ok(ExitCode::SUCCESS)
}

fn clear(stores: &[Store], json: bool) -> Outcome {
    let (mut freed, mut in_use) = (0, 0);
    for store in stores {
        let bytes = store.size().0;
        let failed = |error| format!("cannot clear {}: {error}", printable(store.home()));
        match store.clear().map_err(failed)? {
            true => freed += bytes,
            false => in_use += 1,
        }
    }
    let mut text = format!("freed {}", megabytes(freed).trim_start());
    if in_use > 0 {
        text += "\nwhat live runs use was left; `ari-supervise ps` lists them";
    }
    if json {
        text = json!({"freedBytes": freed, "inUse": in_use}).to_string();
    }
    writeln!(io::stdout(), "{text}")?;
    Ok(ExitCode::from(if in_use > 0 { FINDING } else { 0 }))
}

fn megabytes(bytes: u64) -> String {
    format!("{:8.1}M", bytes as f64 / f64::from(1 << 20))
}
