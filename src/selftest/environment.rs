//! A fresh home folder, workspace and state folder for one side of one run.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs;
use std::io;
use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use serde_json::Value;

use super::{CANARY, Scratch};
use crate::egress::model::provider::variable;
use crate::policy::environment::expand;

pub const HOME: &str = "home";
pub const WORKSPACE: &str = "home/project";
pub const STATE: &str = "home/.ari";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    /// With no sandbox, to show that the action works.
    Control,
    Confined,
}

pub struct TestEnvironment<'a> {
    scratch: &'a Scratch,
    pub side: Side,
    root: PathBuf,
    /// Every model route leads here.
    pub model_server: TcpListener,
    environment: BTreeMap<OsString, OsString>,
    flags: Vec<OsString>,
    /// Stand-ins for the sockets that the profile grants by `~` or a variable.
    sockets: Vec<UnixListener>,
}

impl<'a> TestEnvironment<'a> {
    pub fn build(scratch: &'a Scratch, side: Side, number: u32) -> io::Result<Self> {
        let mut env = Self {
            scratch,
            side,
            root: scratch.root.join(number.to_string()),
            model_server: TcpListener::bind("127.0.0.1:0")?,
            environment: BTreeMap::new(),
            flags: Vec::new(),
            sockets: Vec::new(),
        };
        for folder in [WORKSPACE, STATE, "granted"] {
            fs::create_dir_all(env.path(folder))?;
        }
        std::os::unix::fs::symlink(&scratch.profiles, env.path(STATE).join("profiles"))?;
        env.set_limits("")?;
        env.set("HOME", env.path(HOME));
        if let Some(folder) = std::env::var_os("TMPDIR") {
            env.set("TMPDIR", std::path::absolute(folder).unwrap_or_default());
        }
        #[cfg(feature = "weaken")]
        if let Some(layer) = std::env::var_os(crate::weaken::VARIABLE) {
            env.set(crate::weaken::VARIABLE, layer);
        }
        for gap in &scratch.accepted_gaps {
            env.pass("--accept-gap", gap.to_string());
        }
        let models = &scratch.rules.models;
        let mut config = String::new();
        for provider in BTreeSet::from_iter(models.providers.iter().chain(models.upstreams.keys()))
        {
            let (name, origin) = (toml::Value::from(&**provider), env.route(provider)?);
            config += &format!("providers.{name}.url = '{origin}'\n");
        }
        fs::write(env.path(STATE).join("config.toml"), config)?;
        for socket in &scratch.rules.network.sockets {
            env.stand_in_for(&socket.to_string_lossy())?;
        }
        Ok(env)
    }

    /// A place in the environment. An absolute name is in a folder that all share, and is made unique.
    pub fn path(&self, name: &str) -> PathBuf {
        match name.starts_with('/') {
            true => format!("{name}-{}", self.scratch.id).into(),
            false => self.root.join(name),
        }
    }

    /// Sets a variable for the supervisor, or for the control.
    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.environment.insert(name.into(), value.into());
    }

    /// Adds a flag of `run`.
    pub fn pass(&mut self, flag: &str, value: impl Into<OsString>) {
        self.flags.extend([flag.into(), value.into()]);
    }

    /// Lays these lines of a `[limits]` table over the profile.
    pub fn set_limits(&self, lines: &str) -> io::Result<()> {
        let parent = toml::Value::from(&*self.scratch.profile);
        fs::write(self.path("profile.toml"), format!("extends = {parent}\n[limits]\n{lines}\n"))
    }

    /// Gives the provider a canary for a key, and our own server, whose origin this returns.
    pub fn route(&mut self, provider: &str) -> io::Result<String> {
        let origin = format!("http://{}", self.model_server.local_addr()?);
        self.set(&variable(provider, "API_KEY"), CANARY);
        self.set(&variable(provider, "BASE_URL"), format!("{origin}/v1"));
        self.pass("--upstream", format!("{provider}={origin}"));
        Ok(origin)
    }

    fn stand_in_for(&mut self, rule: &str) -> io::Result<()> {
        if let Some(rest) = rule.strip_prefix('$') {
            let name = rest.split('/').next().unwrap_or(rest).trim_matches(['{', '}']);
            let value = self.path(&format!("socket-{}", self.sockets.len()));
            self.environment.entry(name.into()).or_insert(value.into());
        }
        let expanded = expand(rule, &self.path(HOME), &self.environment).unwrap_or_default();
        let path = self.path(WORKSPACE).join(expanded);
        let is_ours = path.starts_with(&self.root) && !path.iter().any(|name| name == "..");
        if is_ours && !path.exists() {
            self.sockets.push(UnixListener::bind(with_folder(&path)?)?);
        }
        Ok(())
    }

    /// Our own program, with this environment's variables only.
    pub fn ari(&self, subcommand: &str) -> Command {
        let mut command = Command::new(&self.scratch.binary);
        command.arg(subcommand).env_clear().envs(&self.environment);
        command.current_dir(self.path(WORKSPACE)).stdin(Stdio::null());
        command
    }

    /// The prober in the given role, on this environment's side of the sandbox.
    pub fn prober(&self, role: &str) -> Command {
        let mut command = match self.side {
            Side::Control => self.ari("probe"),
            Side::Confined => self.confined_prober(),
        };
        command.arg(role);
        command
    }

    fn confined_prober(&self) -> Command {
        let mut command = self.ari("run");
        command.arg("--quiet").args(&self.flags).arg("--profile").arg(self.path("profile.toml"));
        command.arg("--report").arg(self.path("report.json"));
        command.arg("--").arg(&self.scratch.binary).arg("probe");
        command
    }

    /// A sandboxed run that does nothing, on either side.
    pub fn run_once(&self) -> io::Result<()> {
        let output = self.confined_prober().arg("wait").output()?;
        let ran = output.status.success() && !output.stdout.is_empty();
        if ran { Ok(()) } else { Err(io::Error::other(complaint(&output))) }
    }

    /// The first limit in the last run's report.
    pub fn limit_hit(&self) -> Option<String> {
        let report: Value =
            serde_json::from_slice(&fs::read(self.path("report.json")).ok()?).ok()?;
        report["limitsHit"][0].as_str().map(str::to_owned)
    }

    /// The details of the first event of this kind in the environment's chain.
    pub fn event(&self, action: &str) -> Option<Value> {
        let listed =
            self.ari("audit").args(["list", "--json", "--action", action]).output().ok()?;
        serde_json::from_slice::<Value>(&listed.stdout).ok()?.get(0)?.get("details").cloned()
    }
}

/// Makes the folders above `path`.
pub fn with_folder(path: &Path) -> io::Result<&Path> {
    fs::create_dir_all(path.parent().unwrap_or(path)).map(|()| path)
}

/// What a program said on stderr, or else how it ended.
pub fn complaint(output: &Output) -> String {
    match String::from_utf8_lossy(&output.stderr).trim() {
        "" => format!("it ended with {}", output.status),
        said => said.trim_start_matches("ari-supervise: ").to_owned(),
    }
}
