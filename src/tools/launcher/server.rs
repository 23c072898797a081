//! The fork server, and the supervisor that it forks for each job. Each dies with its parent, and
//! a run ends with its supervisor.

use std::error::Error;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::Pid;

use super::{Ending, Job, Order};
use crate::base::state::State;
use crate::base::text::{tell, with_causes};
use crate::base::units::Span;
use crate::config::Config;
use crate::keeper::channel::Channel;
use crate::policy::profile::{Access, Profile};
use crate::policy::{Policy, Request};
use crate::run::Launch;
use crate::run::prompt::Prompt;
use crate::sys::process::{
    Disposition, end_with_parent, exit_now, plain_fork, poll_children, set_disposition,
};
use crate::sys::waiting::ChildEvents;

/// From SIGTERM to SIGKILL, for a job that nobody waits for any more.
const GRACE: Duration = Duration::from_secs(3);

struct Supervisor {
    pid: Pid,
    stage: Stage,
}

enum Stage {
    /// The job's link hangs up when its caller does.
    Wanted(OwnedFd),
    Terminated(Instant),
    Killed,
}

pub fn serve(channel: Channel, state: &State) -> ! {
    let served = take_orders(channel, state);
    exit_now(served.inspect_err(|error| tell(&with_causes(&**error))).is_err().into())
}

fn take_orders(channel: Channel, state: &State) -> Result<(), Box<dyn Error>> {
    // Signals for the gateway's terminal or service are its to act on.
    nix::unistd::setsid()?;
    SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM, Signal::SIGHUP]).thread_block()?;
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    nix::unistd::dup2_stdin(&nothing).and(nix::unistd::dup2_stdout(nothing))?;
    set_disposition(Signal::SIGCHLD, Disposition::Default)?;
    let exits = ChildEvents::new()?;
    let (mut config, this) = (Config::load(state)?, Pid::this());
    let mut supervisors: Vec<Supervisor> = Vec::new();
    loop {
        let [ordered, exited] = watch(&channel, &exits, &mut supervisors)?;
        if exited {
            exits.clear()?;
            while let Ok(Some((pid, status))) = poll_children() {
                if std::os::unix::process::ExitStatusExt::stopped_signal(&status).is_none() {
                    supervisors.retain(|supervisor| supervisor.pid != pid);
                }
            }
        }
        if !ordered {
            continue;
        }
        match channel.receive()? {
            None => return Ok(()),
            Some((Order::Reload, _)) => config = Config::load(state).unwrap_or(config),
            Some((Order::Launch, descriptors)) => {
                let Ok([link, input, stdout, stderr]) = <[OwnedFd; 4]>::try_from(descriptors)
                else {
                    continue;
                };
                match plain_fork() {
                    Ok(Some(pid)) => {
                        supervisors.push(Supervisor { pid, stage: Stage::Wanted(link) })
                    }
                    Ok(None) => {
                        drop((channel, exits, supervisors));
                        let (link, streams) = (UnixStream::from(link), [input, stdout, stderr]);
                        answer(&link, supervise(this, &link, streams, state, &config));
                        exit_now(0)
                    }
                    Err(errno) => answer(&link.into(), Err(format!("cannot fork: {errno}").into())),
                }
            }
        }
    }
}

/// Waits, ends the jobs that were given up, and says whether `channel` and `exits` are readable.
fn watch(
    channel: &Channel,
    exits: &ChildEvents,
    supervisors: &mut [Supervisor],
) -> nix::Result<[bool; 2]> {
    let mut sources: Vec<_> =
        [channel.as_fd(), exits.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN)).into();
    let mut patience = PollTimeout::NONE;
    for supervisor in &*supervisors {
        match &supervisor.stage {
            Stage::Wanted(link) => {
                sources.push(PollFd::new(link.as_fd(), PollFlags::POLLHUP));
                // macOS stops watching for the hang-up once the job has arrived on the link.
                patience = if patience.is_none() { 500u16.into() } else { patience };
            }
            Stage::Terminated(_) => patience = 50u8.into(),
            Stage::Killed => {}
        }
    }
    match poll(&mut sources, patience) {
        Ok(_) | Err(Errno::EINTR) => {}
        Err(errno) => return Err(errno),
    }
    let ready: Vec<bool> = sources.iter().map(|source| source.any() != Some(false)).collect();
    let mut hung_up = ready[2..].iter();
    for supervisor in supervisors {
        let (signal, stage) = match supervisor.stage {
            Stage::Wanted(_) if hung_up.next() == Some(&true) => {
                (Signal::SIGTERM, Stage::Terminated(Instant::now()))
            }
            Stage::Terminated(since) if since.elapsed() >= GRACE => {
                (Signal::SIGKILL, Stage::Killed)
            }
            _ => continue,
        };
        let _ = kill(supervisor.pid, signal);
        supervisor.stage = stage;
    }
    Ok([ready[0], ready[1]])
}

fn answer(mut link: &UnixStream, ending: Result<Ending, Box<dyn Error>>) {
    if let Ok(line) = serde_json::to_string(&ending.map_err(|error| with_causes(&*error))) {
        let _ = link.write_all((line + "\n").as_bytes());
    }
}

fn supervise(
    server: Pid,
    link: &UnixStream,
    streams: [OwnedFd; 3],
    state: &State,
    config: &Config,
) -> Result<Ending, Box<dyn Error>> {
    end_with_parent()?;
    if Pid::parent() != server {
        exit_now(1);
    }
    set_disposition(Signal::SIGTERM, Disposition::Default)?;
    SigSet::empty().thread_set_mask()?;
    let mut line = String::new();
    BufReader::new(link).read_line(&mut line)?;
    let mut job: Job = serde_json::from_str(&line)?;

    crate::audit::set_origin(job.origin.take());
    let prompt = job.prompt.take().map(|(text, trust)| Prompt { bytes: text.into(), trust });
    let folder = job.workspace.join(&job.folder);
    let unusable = |error: io::Error| format!("cannot work in {}: {error}", folder.display());
    std::env::set_current_dir(&folder).map_err(unusable)?;
    let policy =
        Policy { store_owner: Some("gateway".into()), ..Policy::resolve(request(job), state)? };
    if std::env::current_dir()? != policy.working_folder {
        return Err(unusable(io::Error::other("it is outside the workspace")).into());
    }
    let report = Launch { policy, state, config: config.for_launch(), prompt, streams }.run()?;
    Ok(Ending {
        network: serde_json::to_value(&report.network)?,
        run: report.start.run,
        exit_code: report.exit_code,
        limits_hit: report.limits_hit,
        denials: report.denials,
        error: report.error,
    })
}

fn request(job: Job) -> Request {
    let mut overrides = Profile::default();
    overrides.files.workspace = job.read_only.then_some(Access::Read);
    overrides.network = job.network;
    overrides.env.set = job.environment;
    overrides.models.upstreams = job.upstreams;
    overrides.limits.timeout = job.timeout.map(Span);
    overrides.limits.max_tokens = job.max_tokens;
    Request {
        command: job.command.into_iter().map(Into::into).collect(),
        profiles: job.profile.into_iter().collect(),
        workspace: Some(job.workspace),
        overrides,
        ..Request::default()
    }
}
