//! `run`.

use std::error::Error;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::num::NonZeroU32;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::process::ExitCode;

use crate::base::denial::Guarantee;
use crate::base::run_id::RunId;
use crate::base::state::{State, expand_tilde};
use crate::base::text::{tell, with_causes};
use crate::base::units::{Bytes, Span};
use crate::config::Config;
use crate::policy::credentials::{Credentials, ForgeAccess, GitRight, SecretFlag};
use crate::policy::limits::Limits;
use crate::policy::models::Upstream;
use crate::policy::models::spend::{Dollars, parse_tokens};
use crate::policy::network::{DeniedHost, HostRule, Network};
use crate::policy::profile::Profile;
use crate::policy::shell::Shell;
use crate::policy::{Policy, PolicyError, Request};
use crate::run::prompt::Prompt;
use crate::run::report::ReportFile;
use crate::run::{Launch, REFUSED};
use crate::screen::Trust;

pub const EXAMPLES: &str = "Examples:
  ari-supervise run -- claude                             asks when the agent needs more
  ari-supervise run --allow-host example.com -- uv sync   with one host
  ari-supervise run --read ../shared --publish 3000 -- npm run dev
  ari-supervise run --profile read-only --timeout 10m --prompt-file review.md -- codex exec -";

const NOT_FOUND: u8 = 127;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    sandbox: Sandbox,
    /// Send this file on stdin, or as a 0600 file where an argument holds {prompt_file}
    #[arg(long, value_name = "FILE")]
    prompt_file: Option<PathBuf>,
    /// How far the prompt file is trusted when it is screened
    #[arg(long, value_name = "LEVEL", default_value = "operator", ignore_case = true)]
    trust: Trust,
    /// Write how the run ended to this file, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Ask about what a flag could allow, even with no terminal. Default: only on one
    #[arg(long, overrides_with = "no_ask")]
    ask: bool,
    /// Refuse such things at once
    #[arg(long, overrides_with = "ask")]
    no_ask: bool,
    /// Print no closing summary
    #[arg(long, short)]
    quiet: bool,
    /// The program and its arguments, after `--`
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

// The flags that make a policy. A doc comment would replace each command's own description.
#[derive(clap::Args)]
pub struct Sandbox {
    /// Repeats, and the profiles stack. Default: the one for the command's name, else `default`
    #[arg(long, value_name = "NAME|FILE")]
    profile: Vec<String>,
    /// The folder that the command works in. Default: the current one
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Also read this; naming a hidden file exactly shows it
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Also change this; naming a protected file exactly opens it
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// Use this character device, or those in this folder: /dev/kvm, /dev/ttyUSB0
    #[arg(long, value_name = "PATH")]
    device: Vec<PathBuf>,
    /// Use the machine's graphics cards for computing
    #[arg(long)]
    gpu: bool,
    /// Pass a variable on, or set one
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Reach this name, *.suffix or address range. Default ports: 80 and 443
    #[arg(long, value_name = "HOST[:PORT]")]
    allow_host: Vec<HostRule>,
    /// Keep this closed, whatever allows it. For use with --allow-host '*'
    #[arg(long, value_name = "HOST[:PORT]")]
    deny_host: Vec<DeniedHost>,
    /// Reach this as --allow-host does, but only with GET and HEAD
    #[arg(long, value_name = "HOST[:PORT]")]
    allow_get: Vec<HostRule>,
    /// The variable NAME is a placeholder inside, and real only to these hosts
    #[arg(long, value_name = "NAME=HOST[,HOST]")]
    secret: Vec<SecretFlag>,
    /// Let git use your logins and keys, which stay outside
    #[arg(long, value_name = "fetch|push|sign", value_delimiter = ',', ignore_case = true)]
    git: Vec<GitRight>,
    /// Count this as one of the workspace's remotes
    #[arg(long, value_name = "URL")]
    git_remote: Vec<String>,
    /// Let gh and glab use your login, which stays outside
    #[arg(long, value_name = "read|repo|all", ignore_case = true)]
    forge: Option<ForgeAccess>,
    /// Let npm, pip and cargo download with the logins in your settings, which stay outside
    #[arg(long)]
    registries: bool,
    /// Connect to this Unix socket of the host
    #[arg(long, value_name = "PATH")]
    allow_socket: Vec<PathBuf>,
    /// Reach this port of the host's loopback
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    allow_port: Vec<u16>,
    /// Let the host reach this port inside
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    publish: Vec<u16>,
    /// Route this provider's model calls, with its key kept outside: openrouter, azure, bedrock…
    #[arg(long, value_name = "NAME")]
    provider: Vec<String>,
    /// Send a provider's model calls to this server
    #[arg(long, value_name = "PROVIDER=URL")]
    upstream: Vec<Upstream>,
    /// End the run after this long, such as 30s. Default: never
    #[arg(long, value_name = "TIME")]
    timeout: Option<Span>,
    /// From SIGTERM to SIGKILL. Default: 3s
    #[arg(long, value_name = "TIME")]
    grace: Option<Span>,
    /// For all processes together, such as 2G. Default: 90% of the machine's
    #[arg(long, value_name = "SIZE", value_parser = Bytes::of_memory)]
    memory: Option<Bytes>,
    /// Processes and threads at once. Default: 8192
    #[arg(long, value_name = "N")]
    processes: Option<NonZeroU32>,
    /// Refuse model calls past this many tokens, such as 500k or 2M
    #[arg(long, value_name = "N", value_parser = parse_tokens)]
    max_tokens: Option<u64>,
    /// Refuse model calls past this cost, such as 5 or 0.50
    #[arg(long, value_name = "DOLLARS")]
    max_cost: Option<Dollars>,
    /// Run without this guarantee if the host cannot hold it. The audit chain records that
    #[arg(long, value_name = "NAME", ignore_case = true)]
    accept_gap: Vec<Guarantee>,
}

impl Sandbox {
    pub fn into_request(self, command: Vec<OsString>) -> Request {
        let Self { timeout, grace, memory, processes, max_tokens, max_cost, .. } = self;
        let mut overrides = Profile::default();
        overrides.limits =
            Limits { timeout, grace, memory, processes, max_tokens, max_cost, ..Limits::default() };
        overrides.network = Network {
            hosts: self.allow_host,
            deny: self.deny_host,
            get: self.allow_get,
            ports: self.allow_port,
            publish: self.publish,
            sockets: self.allow_socket,
        };
        overrides.credentials = Credentials {
            git: self.git,
            remotes: self.git_remote,
            forge: self.forge,
            registries: self.registries.then_some(true),
            ..Credentials::default()
        };
        self.secret.into_iter().for_each(|it| overrides.credentials.add_secret(it.name, it.rule));
        overrides.models.providers = self.provider.iter().map(|name| name.to_lowercase()).collect();
        self.upstream.into_iter().for_each(|upstream| overrides.models.add_upstream(upstream));
        for variable in self.env {
            match variable.split_once('=') {
                Some((name, value)) => _ = overrides.env.set.insert(name.into(), value.into()),
                None => overrides.env.pass.push(variable),
            }
        }
        let Self { profile: profiles, workspace, read, write, accept_gap: accepted_gaps, .. } =
            self;
        let (workspace, devices, gpu) = (workspace.map(expand_tilde), self.device, self.gpu);
        let [read, write] =
            [read, write].map(|paths| paths.into_iter().map(expand_tilde).collect());
        let on_terminal = false;
        Request {
            command,
            is_users: true,
            profiles,
            workspace,
            read,
            write,
            devices,
            gpu,
            accepted_gaps,
            on_terminal,
            overrides,
        }
    }
}

pub fn execute(arguments: Arguments) -> ExitCode {
    exit_status(run(arguments))
}

/// The command's status, or ours for why it did not start.
pub fn exit_status(ran: Result<u8, Box<dyn Error>>) -> ExitCode {
    ExitCode::from(ran.unwrap_or_else(|error| {
        tell(&with_causes(&*error));
        match error.downcast_ref() {
            Some(PolicyError::CommandNotFound(_)) => NOT_FOUND,
            _ => REFUSED,
        }
    }))
}

fn run(arguments: Arguments) -> Result<u8, Box<dyn Error>> {
    let (state, config) = &prepare()?;
    let config = config.for_launch();
    let mut request = arguments.sandbox.into_request(arguments.command);
    request.on_terminal = Shell::of(&request.command, true).is_some() && io::stdin().is_terminal();
    let mut policy = Policy::resolve(request, state)?;
    policy.asks = arguments.ask || !arguments.no_ask && is_attended();
    let prompt = arguments
        .prompt_file
        .map(|path| Prompt::read(&path, arguments.trust, &policy, state))
        .transpose()?;
    let report_file =
        arguments.report.map(|path| ReportFile::reserve(&path, &policy, state)).transpose()?;

    let report = Launch { policy, state, config, prompt, streams: take_streams()? }.run()?;
    let mut summary = report.summary();
    summary.extend(report.network.spending());
    summary.retain(|_| !arguments.quiet);
    report.error.iter().chain(&summary).for_each(|line| tell(line));
    report_file.map(|file| file.write(&report)).transpose()?;
    Ok(report.exit_code)
}

/// A run for `profile learn`, whose stdout is kept for the profile.
pub fn trial(request: Request) -> Result<RunId, Box<dyn Error>> {
    let (state, config) = &prepare()?;
    let policy =
        Policy { asks: is_attended(), watches_reads: true, ..Policy::resolve(request, state)? };
    let stderr = || io::stderr().as_fd().try_clone_to_owned();
    let streams = [io::stdin().as_fd().try_clone_to_owned()?, stderr()?, stderr()?];
    let report =
        Launch { policy, state, config: config.for_launch(), prompt: None, streams }.run()?;
    if let Some(error) = report.error {
        return Err(error.into());
    }
    if report.exit_code != 0 {
        tell(&format!(
            "the trial ended with status {}, so it may need more than this: learn again with the new --profile",
            report.exit_code
        ));
    }
    Ok(report.start.run)
}

fn prepare() -> Result<(State, Config), Box<dyn Error>> {
    crate::run::require_openat2()?;
    let state = State::open()?;
    crate::tools::KillSwitch::new(&state).check_runs()?;
    let config = Config::load(&state)?;
    Ok((state, config))
}

fn is_attended() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// We let go of stdin and stdout, so that a pipeline notices when the command closes one.
fn take_streams() -> io::Result<[OwnedFd; 3]> {
    let (input, output) =
        (io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?);
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    nix::unistd::dup2_stdin(&nothing).and(nix::unistd::dup2_stdout(&nothing))?;
    Ok([input, output, io::stderr().as_fd().try_clone_to_owned()?])
}
