//! `service`.

use std::error::Error;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::{FINDING, Outcome};
use crate::base::state::State;
use crate::base::text::printable;
use crate::policy::{Policy, Request};
use crate::service::{Launchd, Manager, Setup, Status, Systemd};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    /// The hardened service of the whole machine, under an account of its own (systemd only)
    #[arg(long, global = true)]
    system: bool,
    /// Default: launchd on macOS, else systemd
    #[arg(long, global = true)]
    manager: Option<Kind>,
    /// Print the service's status as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start the gateway now, and at every login or boot
    Install {
        /// On 127.0.0.1. Default: 3141
        #[arg(long, short, value_parser = clap::value_parser!(u16).range(1..))]
        port: Option<u16>,
        /// The folder that tools work in. Default: ~/ari-workspace
        #[arg(long, value_name = "DIR")]
        workspace: Option<PathBuf>,
        /// Print the service's file, and install nothing
        #[arg(long, conflicts_with = "json")]
        print: bool,
    },
    /// Stop the service and remove its file; the state and the workspace stay
    Uninstall,
    /// Say whether the service runs; exit 1 if not
    Status,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    Systemd,
    Launchd,
}

pub fn execute(Arguments { action, system, manager, json }: Arguments) -> Outcome {
    let native = if cfg!(target_os = "macos") { Kind::Launchd } else { Kind::Systemd };
    let manager: &dyn Manager = match (manager.unwrap_or(native), system) {
        (Kind::Systemd, false) => &Systemd::User,
        (Kind::Systemd, true) => &Systemd::System,
        (Kind::Launchd, false) => &Launchd,
        (Kind::Launchd, true) => return Err("launchd runs it for one user; drop --system".into()),
    };
    let changes = matches!(action, Action::Install { print: false, .. } | Action::Uninstall);
    if system && changes && !nix::unistd::geteuid().is_root() {
        return Err("only root can change the system's service; use sudo, or drop --system".into());
    }
    match &action {
        Action::Install { port, workspace, print } => {
            let workspace = workspace.as_deref().map(real_workspace).transpose()?;
            let setup = Setup::new(&std::env::current_exe()?, *port, workspace.as_deref())?;
            if *print {
                io::stdout().write_all(manager.definition(&setup)?.as_bytes())?;
                return Ok(ExitCode::SUCCESS);
            }
            manager.install(&setup)?;
        }
        Action::Uninstall => manager.uninstall()?,
        Action::Status => {}
    }
    let status = manager.status()?;
    let shown = if json { serde_json::to_string(&status)? } else { describe(&status) };
    writeln!(io::stdout(), "{shown}")?;
    Ok(if changes || status.running { ExitCode::SUCCESS } else { FINDING.into() })
}

/// Judged now as `serve` will judge it, so that a refusal is seen here and not in a log.
fn real_workspace(named: &Path) -> Result<PathBuf, Box<dyn Error>> {
    let workspace = Some(named.to_owned());
    let request = Request { command: vec!["/bin/sh".into()], workspace, ..Request::default() };
    Ok(Policy::resolve(request, &State::open()?)?.files.workspace)
}

fn describe(status: &Status) -> String {
    if !status.installed {
        return "The service is not installed.".into();
    }
    let process = status.pid.map(|pid| format!(", process {pid}")).unwrap_or_default();
    let file = printable(status.file.as_deref().unwrap_or("none"));
    format!("state  {}{process}\nfile   {file}\nlog    {}", printable(&status.state), status.log)
}
