//! What a run may do: validated, resolved and the same on every platform.

pub mod address;
pub mod credentials;
mod devices;
pub mod environment;
mod files;
pub mod grant;
pub mod limits;
pub mod links;
pub mod machine;
pub mod models;
pub mod network;
pub mod profile;
mod program;
pub mod project;
pub mod requests;
pub mod saved;
pub mod settings;
pub mod shell;
mod toolchains;
pub mod wiring;

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use environment::Environment;
use files::Grants;
use grant::Grant;
use limits::Limits;
use links::LinkGuard;
use machine::MachinePolicy;
use models::Models;
use network::Network;
use profile::{Access, Library, Profile, Source};
use project::Project;
use saved::{Saved, SavedError};
use shell::Shell;
use wiring::{CommandRules, Login};

use crate::base::denial::Guarantee;
use crate::base::files::Files;
use crate::base::pattern::literal_pattern;
use crate::base::state::State;
use crate::base::toml_file::TomlError;
use crate::protect::secrets::is_secret;

pub const STACKED: &str = " + ";
const DEFAULT_SEARCH_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

#[derive(Debug, thiserror::Error)]
pub enum PolicyError {
    #[error(transparent)]
    Toml(#[from] TomlError),
    #[error("there is no profile called {0}; give a file's path, or one of: {names}", names = shipped_names())]
    UnknownProfile(String),
    #[error(
        "the profile {0} extends itself, or through more than 32 others; shorten its `extends`"
    )]
    ExtendsLoop(String),
    #[error("cannot use {path}")]
    Path { path: PathBuf, source: io::Error },
    #[error(
        "{link} is a link that leads out of the workspace, to {target}, and an agent may have left \
         it; if you trust it, name the target itself"
    )]
    LinkLeadsOut { link: PathBuf, target: PathBuf },
    #[error(
        "{link} is a link to the secret file {target}, and an agent may have left it; if you mean \
         to send that file, name the target itself"
    )]
    LinkToSecret { link: PathBuf, target: PathBuf },
    #[error(
        "{0} is too wide for a workspace; change to a project's folder, or name one with --workspace"
    )]
    WideWorkspace(PathBuf),
    #[error(
        "{0} is in the supervisor's state folder, which no grant can open; use a copy elsewhere"
    )]
    StateGranted(PathBuf),
    #[error(
        "the cache {0} holds the supervisor's state folder, which no grant can open; \
         name the folders in it that are needed, or set ARI_HOME to another place"
    )]
    StateInCache(PathBuf),
    #[error("the device {path} cannot be granted: {reason}")]
    Device { path: PathBuf, reason: &'static str },
    #[error(
        "--gpu finds no GPU's device in /dev; load its driver, or name the device with --device"
    )]
    NoGpu,
    #[error("--device and --gpu work only on Linux; run that command outside the sandbox")]
    DevicesOnMacos,
    #[error("`{0}` cannot be set: a variable needs a name without `=`, and cannot hold a NUL")]
    Variable(String),
    #[error(transparent)]
    Saved(#[from] SavedError),
    #[error("{0} stacks on the command's profile, and so takes no `extends`; remove that line")]
    ProjectExtends(PathBuf),
    #[error("{path} is not valid: {0}", path = machine::PATH)]
    Machine(String),
    #[error("the machine's policy, {path}, does not allow {0}; ask its administrator", path = machine::PATH)]
    BeyondMachine(String),
    #[error("the machine's policy, {path}, hides {0}; work in another folder", path = machine::PATH)]
    HiddenWorkspace(PathBuf),
    #[error("{}: command not found", .0.display())]
    CommandNotFound(OsString),
}

fn shipped_names() -> String {
    profile::SHIPPED.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ")
}

/// What the user asked for: the flags of `run`.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// They stack, in this order. With none, the command's own applies.
    pub profiles: Vec<String>,
    pub workspace: Option<PathBuf>,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub devices: Vec<PathBuf>,
    pub gpu: bool,
    pub accepted_gaps: Vec<Guarantee>,
    /// A shell with no arguments is then an interactive one.
    pub on_terminal: bool,
    /// The user's own command line. Only such a run gets what a trusted `.ari.toml` adds, and
    /// more of what was saved than its workspace's hosts.
    pub is_users: bool,
    /// The last layer, on top of the profile.
    pub overrides: Profile,
}

#[derive(Clone, Debug)]
#[cfg_attr(test, derive(Default))]
pub struct Policy {
    /// The profiles' names, joined by [`STACKED`].
    pub profile: String,
    /// Those of them under whose name the hourly and daily limits are counted.
    pub budget_owner: String,
    /// To tell the user before the command starts.
    pub notices: Vec<String>,
    /// Providers that the flags name, and that the user therefore expects a route to.
    pub asked_providers: Vec<String>,
    /// See [`Profile::unseen`]. Such a policy can be inspected, but not launched.
    pub unseen_profile: Option<PathBuf>,
    /// As the user gave it.
    pub command: Vec<OsString>,
    pub program: PathBuf,
    pub working_folder: PathBuf,
    pub wiring: CommandRules,
    /// The stacked profiles' other tools that are installed, each with the rules for its arguments.
    pub tools: Vec<(PathBuf, CommandRules)>,
    /// If the command is an interactive shell.
    pub shell: Option<Shell>,
    /// The real path of each of the wiring's login files. It need not exist.
    pub logins: Vec<(PathBuf, Login)>,
    pub files: Files,
    pub environment: Environment,
    pub network: Network,
    pub credentials: credentials::Credentials,
    pub models: Models,
    pub limits: Limits,
    /// Guarantees that the run may do without, if the host cannot hold them.
    pub accepted_gaps: Vec<Guarantee>,
    /// The gateway or an MCP server, which shares no private home folder with the workspace's other runs.
    pub store_owner: Option<String>,
    /// What a flag could allow is a question.
    pub asks: bool,
    /// Reads outside the grants are noticed, at some cost to every other read.
    pub watches_reads: bool,
    /// Published once a server takes them, so that no other run finds them taken.
    pub saved_ports: Vec<u16>,
    /// The names of the supervisor's variables that the command does not get, or not whole.
    pub dropped_variables: Vec<String>,
    /// Already enforced. Whoever widens the policy must check with it.
    pub machine: Option<MachinePolicy>,
}

impl Policy {
    /// Resolves a request against this machine's files and the supervisor's environment.
    pub fn resolve(request: Request, state: &State) -> Result<Self, PolicyError> {
        Self::resolve_under(MachinePolicy::load()?, request, state)
    }

    pub fn resolve_under(
        machine: Option<MachinePolicy>,
        request: Request,
        state: &State,
    ) -> Result<Self, PolicyError> {
        let mut outside: Environment = std::env::vars_os().collect();
        let home = std::env::home_dir().unwrap_or_else(|| "/nonexistent".into());
        let home = home.canonicalize().unwrap_or(home);
        let mut links = LinkGuard::new(state, Vec::new());
        let (workspace, working_folder) = locate(request.workspace.as_deref(), &home, &mut links)?;
        if workspace.starts_with(state.root()) {
            return Err(PolicyError::StateGranted(workspace));
        }

        let name = request.command.first().map(OsString::as_os_str).unwrap_or_default();
        let tool = Path::new(name).file_name().and_then(OsStr::to_str);
        let library = Library { state, links: &links };
        let takes_exceptions = !machine.as_ref().is_some_and(MachinePolicy::has_patterns);
        let own_profile = || tool.filter(|tool| library.has(tool)).unwrap_or("default").to_owned();
        let is_chosen = !request.profiles.is_empty();
        let names = if is_chosen { request.profiles } else { vec![own_profile()] };
        let mut shell = Shell::of(&request.command, request.on_terminal);
        let for_shell = shell.as_ref().map(|_| shell::PROFILE.to_owned());
        let stack = Vec::from_iter(names.iter().cloned().chain(for_shell));
        let layers = library.stack(&stack)?;
        let budget_owner = budget_owner(&names, &layers);
        let (mut profile, other_tools) = combine(&library, layers, tool, takes_exceptions)?;
        let is_unwired = is_chosen && profile.command.name.is_none();
        let mut notices =
            Vec::from_iter(tool.filter(|tool| is_unwired && library.wires(tool)).map(|tool| {
                format!(
                    "{tool} runs without its own profile, which gives it its key, settings and \
                 history; to have both, put --profile {tool} first"
                )
            }));
        for project in Project::around(&workspace, &workspace, &library)? {
            project.apply_from_above(&mut profile);
        }
        for grant in request.write.iter().chain(&request.read).flat_map(|it| it.canonicalize()) {
            let projects = Project::around(&grant, &workspace, &library)?;
            let others = projects.iter().filter(|it| !it.path.starts_with(&workspace));
            others.for_each(|project| project.add_patterns(&mut profile));
        }
        if let Some(mut project) = Project::load(&workspace, &library)? {
            project.profile.take_as_users(takes_exceptions);
            notices.extend(project.apply(&mut profile, request.is_users));
        }
        let mut saved = Saved::here(state, &workspace).load()?;
        if request.is_users {
            saved.extend(Saved::everywhere(state).load()?);
        } else {
            saved.retain(|grant| matches!(grant, Grant::Host(_)));
        }
        let asked_providers = request.overrides.models.providers.clone();
        if request.gpu {
            profile.extend(devices::gpu_profile(&library)?);
        }
        let mut overrides = request.overrides;
        overrides.keep_exceptions(takes_exceptions);
        profile.extend(overrides);
        if profile.command.own_sandbox.take_out(&request.command).1 == Some(Access::Read) {
            profile.files.workspace = Some(Access::Read);
        }

        let mut environment = environment::select(&profile.env, &outside)?;
        environment::settle_folders(&profile.env, &home, &mut environment, &mut outside);
        let search_path =
            &environment.entry("PATH".into()).or_insert(DEFAULT_SEARCH_PATH.into()).clone();
        let program = program::find(name, search_path, &working_folder)?;

        let files = Files { workspace, home, state: state.root().to_owned(), ..Files::default() };
        let mut grants = Grants { files, links, outside: &outside };
        grants.add_profile(&profile.files)?;
        for (paths, access) in [(&request.write, Access::Write), (&request.read, Access::Read)] {
            paths.iter().try_for_each(|path| grants.add_named(path, access))?;
        }
        let mut saved_ports = Vec::new();
        let is_read_only = profile.files.workspace == Some(Access::Read);
        for grant in saved {
            match grant {
                Grant::Host(rule) => profile.network.hosts.push(rule),
                // Seatbelt lets a server have only a port that is named at launch.
                Grant::Publish(port) if cfg!(target_os = "macos") => {
                    profile.network.publish.push(port)
                }
                Grant::Publish(port) => saved_ports.push(port),
                Grant::Read(path) => grants.add_saved(&path, Access::Read),
                Grant::Write(_) if is_read_only => {}
                Grant::Write(path) => grants.add_saved(&path, Access::Write),
            }
        }
        grants.add_devices(&request.devices)?;
        grants.add_program(&program, search_path);
        grants.add_toolchains(&mut environment);
        let installed = |rules: CommandRules| {
            let name = rules.name.as_ref().filter(|name| wiring::is_file_name(name))?;
            Some((program::find(name.as_ref(), search_path, &working_folder).ok()?, rules))
        };
        let tools = Vec::from_iter(other_tools.into_iter().filter_map(installed));
        tools.iter().for_each(|(program, _)| grants.add_tool(program));
        if let Some(shell) = &mut shell {
            let mut files = grants.startup_files(&profile.files.startup);
            if let Some(machine) = &machine {
                files.retain(|(path, real)| !machine.hides(path) && !machine.hides(real));
            }
            notices.extend(shell.read_startup(files, &profile.env, &outside));
        }
        for socket in &mut profile.network.sockets {
            *socket = grants.socket(socket)?;
        }
        grants.show_moved_folders(&mut profile.command.logins, &profile.env, &mut environment);
        let logins = grants.add_wiring(&mut profile.command);

        let files = grants.finish();
        let mut dropped_variables =
            environment::pass_search_paths(&mut environment, &outside, &files);
        let removed = shell.iter().flat_map(|shell| &shell.removed);
        dropped_variables
            .extend(removed.filter(|name| !outside.contains_key(OsStr::new(name))).cloned());

        let mut policy = Self {
            profile: names.join(STACKED),
            budget_owner,
            notices,
            asked_providers,
            command: request.command,
            program,
            working_folder,
            unseen_profile: profile.unseen,
            wiring: profile.command,
            tools,
            shell,
            logins,
            files,
            environment,
            network: profile.network,
            credentials: profile.credentials,
            models: profile.models,
            limits: profile.limits,
            accepted_gaps: request.accepted_gaps,
            store_owner: None,
            asks: false,
            watches_reads: false,
            saved_ports,
            dropped_variables,
            machine,
        };
        policy.keep_to_machine()?;
        Ok(policy)
    }

    /// Call again after any change that could widen the policy.
    pub fn keep_to_machine(&mut self) -> Result<(), PolicyError> {
        if let Some(machine) = self.machine.clone() {
            let notice = machine.enforce(self)?;
            self.notices.extend(notice);
        }
        Ok(())
    }

    /// Resolves a path whose content the supervisor is about to hand to the command.
    pub fn resolve_input(&self, state: &State, path: &Path) -> Result<PathBuf, PolicyError> {
        let (links, real) = self.resolve_path(state, path)?;
        if links.is_left_link(path) && is_secret(&self.files, &real) {
            return Err(PolicyError::LinkToSecret { link: path.to_owned(), target: real });
        }
        Ok(real)
    }

    /// Resolves a path that the supervisor is about to replace. A link that an agent may have left
    /// is itself replaced, since its target could be a protected file.
    pub fn resolve_output(&self, state: &State, path: &Path) -> Result<PathBuf, PolicyError> {
        let (links, real) = self.resolve_path(state, path)?;
        if links.is_left_link(path) { links.place_of(path) } else { Ok(real) }
    }

    fn resolve_path<'a>(
        &self,
        state: &'a State,
        path: &Path,
    ) -> Result<(LinkGuard<'a>, PathBuf), PolicyError> {
        let mut links = LinkGuard::new(state, vec![self.files.workspace.clone()]);
        self.files.write.iter().for_each(|grant| links.distrust(grant, &self.files.home));
        let real = links.resolve(path)?;
        if real.starts_with(state.root()) {
            return Err(PolicyError::StateGranted(real));
        }
        Ok((links, real))
    }
}

/// The stacked profiles as one. Only those that are for `tool`, or for any program, give arguments.
/// The others' rules for arguments come apart.
fn combine(
    library: &Library,
    stack: Vec<Vec<(Source, Profile)>>,
    tool: Option<&str>,
    takes_exceptions: bool,
) -> Result<(Profile, Vec<CommandRules>), PolicyError> {
    let mut parts = Vec::new();
    for layers in stack {
        let mut part = Profile::default();
        for (source, mut layer) in layers {
            if let Source::File(_) = source {
                layer.take_as_users(takes_exceptions);
            }
            // One profile may extend those of several tools.
            let is_shipped = matches!(source, Source::Shipped(..));
            if is_shipped && layer.command.name.is_some() && part.command.name.is_some() {
                parts.push(std::mem::take(&mut part));
            }
            part.extend(layer);
            // Or the agent could write the rules of its next run.
            if let Source::File(path) = source {
                part.files.protect.push(literal_pattern(&library.links.resolve(&path)?));
            }
        }
        parts.push(part);
    }
    let (mut all, mut others) = (Profile::default(), Vec::<CommandRules>::new());
    for mut part in parts {
        if part.command.name.as_deref().is_some_and(|name| Some(name) != tool) {
            let rules = part.command.take_arguments();
            match others.iter_mut().find(|earlier| earlier.name == rules.name) {
                Some(earlier) => earlier.extend(rules),
                None => others.push(rules),
            }
        }
        all.extend(part);
    }
    Ok((all, others))
}

/// A profile's budget is the same one, whichever others it is stacked with.
fn budget_owner(names: &[String], stack: &[Vec<(Source, Profile)>]) -> String {
    let has_budget = |(_, layer): &(Source, Profile)| {
        let limits = layer.limits.tokens();
        limits.runs_per_hour.is_some() || limits.per_day().is_some()
    };
    let owners = names.iter().zip(stack).filter(|(_, layers)| layers.iter().any(has_budget));
    let owners = Vec::from_iter(owners.map(|(name, _)| name.clone()));
    if owners.is_empty() { names.join(STACKED) } else { owners.join(STACKED) }
}

/// The workspace, and the folder in it where the command starts.
fn locate(
    named: Option<&Path>,
    home: &Path,
    links: &mut LinkGuard<'_>,
) -> Result<(PathBuf, PathBuf), PolicyError> {
    let here =
        std::env::current_dir().map_err(|source| PolicyError::Path { path: ".".into(), source });
    let workspace = match (named, &here) {
        (Some(named), Ok(here)) => {
            // A relative name is looked up in a folder that may itself be an agent's project.
            let mut from_here = links.clone();
            from_here.distrust(here, home);
            from_here.resolve(named)?
        }
        (Some(named), Err(_)) => links.resolve(named)?,
        (None, _) => {
            let here = here?;
            // The shell remembers the links through which the user came here.
            let spelled =
                std::env::var_os("PWD").map(PathBuf::from).filter(|spelled| *spelled != here);
            if let Some(spelled) =
                spelled.filter(|path| path.canonicalize().is_ok_and(|real| real == here))
            {
                links.resolve(&spelled)?;
            }
            return locate(Some(&here), home, links);
        }
    };
    workspace.read_dir().map_err(|source| PolicyError::Path { path: workspace.clone(), source })?;
    if home.starts_with(&workspace) {
        return Err(PolicyError::WideWorkspace(workspace));
    }
    links.distrust(&workspace, home);
    let start = here.ok().filter(|here| here.starts_with(&workspace));
    Ok((workspace.clone(), start.unwrap_or(workspace)))
}
