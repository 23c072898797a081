//! The keeper's life from the clone on, in order.

use std::error::Error;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use nix::sched::CloneFlags;
use nix::sys::resource::Resource;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{Gid, Pid, Uid};

use super::calls::{self, NotifyContext};
use super::changes::{self, Changes, Parts};
use super::command::{self, Start};
use super::commands::Commands;
use super::files::FileCalls;
use super::grant_lock::GrantLock;
use super::groups::Groups;
use super::handlers::{Handlers, Shared};
use super::private::PrivateFolders;
use super::processes::ProcessCalls;
use super::redirects::Redirects;
use super::sockets::SocketCalls;
use super::terminals::Terminals;
use super::tracer::Tracer;
use super::tree::Tree;
use super::turns::Turns;
use super::unread::Unread;
use super::usage::Watched;
use crate::base::files::Files;
use crate::base::paths::is_within;
use crate::base::text::{tell, with_causes};
use crate::journal::Recorder;
use crate::keeper::NetworkSetup;
use crate::keeper::channel::{Channel, Ending, KeeperMessage};
use crate::keeper::denials::Denials;
use crate::keeper::invocation::Invocation;
use crate::keeper::pty::Pty;
use crate::keeper::terminal::Terminal;
use crate::keeper::watch::Watch;
use crate::protect::Survey;
use crate::protect::names::{Notes, Protection};
use crate::protect::secrets::{LiveSecrets, Renewer};
use crate::sandbox::linux::landlock::{Domain, Domains};
use crate::sandbox::linux::plan::Plan;
use crate::sandbox::linux::{filter, layout, mounts, namespaces, privileges, syscalls};
use crate::sandbox::{ApplyError, Step, caps, private};
use crate::sys::process::{exit_now, fork};

const LAST_CALL_PATIENCE: Duration = Duration::from_secs(60);

/// All that the keeper takes with it from the supervisor.
pub struct KeeperConfig<'a> {
    pub plan: &'a Plan,
    pub files: &'a Files,
    pub survey: &'a Survey,
    pub invocation: &'a Invocation,
    pub network: NetworkSetup,
    pub terminal: Option<&'a Terminal>,
    /// The `cgroup.procs` file that the command joins.
    pub cgroup: Option<&'a File>,
    /// As they were outside the user namespace.
    pub user: (Uid, Gid),
    pub recorder: Recorder,
    pub notes: Arc<Notes>,
    pub grant_lock: GrantLock,
    pub streams: [OwnedFd; 3],
}

/// The keeper takes every process of the run with it when it exits.
pub fn run(config: KeeperConfig<'_>, channel: Channel) -> ! {
    let channel = Arc::new(channel);
    let private_root = config.plan.view.root.as_deref();
    let last_message = match run_command(config, &channel) {
        Ok(ending) => KeeperMessage::Ended(ending),
        Err(error) => KeeperMessage::Failed(with_causes(&*error)),
    };
    // The supervisor does the same, but may have been killed.
    if let Some(root) = private_root {
        super::end_orphans(&[]);
        private::clear(root);
    }
    let _ = channel.send(&last_message, &[]);
    exit_now(0)
}

fn run_command(config: KeeperConfig<'_>, channel: &Arc<Channel>) -> Result<Ending, Box<dyn Error>> {
    let KeeperConfig { plan, mut streams, recorder, grant_lock, mut network, .. } = config;
    let signal_mask = crate::keeper::start::detach()?;
    let first_umask = umask(Mode::S_IWGRP | Mode::S_IWOTH);

    let (mut mounted, mut masks, mut new_network) = (None, None, None);
    let (session, notices);
    if let Some(root) = &plan.view.root {
        become_subreaper()?;
        (session, notices) = layout::build(&plan.view, root)?;
        network.share_hosts_loopback();
    } else {
        namespaces::settle_in(config.user.0, config.user.1)?;
        if plan.by_pid_space {
            // One more for the renewer.
            namespaces::shrink_pid_space(
                plan.caps.processes.saturating_add(Tree::OWN_THREADS + 1),
            )?;
        }
        channel.send(&KeeperMessage::Isolated, &[]).step("reach the supervisor")?;
        new_network = Some(namespaces::NewNetwork::start()?);
        let built;
        (built, session, notices) = mounts::build(&plan.view)?;
        mounted = Some(built);
        network.cover_name_files(&plan.view.scratch).step("give the sandbox its own name files")?;
        masks = Some(config.survey.masks.apply(&plan.view.scratch, plan.intercepts.supervises)?);
    }
    let first_exec = getrandom::u64().map_err(std::io::Error::other).step("get random bytes")?;
    let mut table = syscalls::table_for(&plan.intercepts);
    table
        .extend(syscalls::executing(first_exec).into_iter().filter(|_| plan.intercepts.supervises));
    #[cfg(feature = "weaken")]
    let table = crate::weaken::linux::system_calls(table);
    let filter = filter::compile(&table)
        .map_err(std::io::Error::other)
        .step("compile the seccomp filter")?;
    let lent = [0, 1, 2].map(|index| streams[index].as_fd());
    let domains = plan.landlock_abi.map(|abi| Domains::build(plan, abi, lent)).transpose()?;
    let (own_domain, commands_domain) = domains.map(|both| (both.keeper, both.command)).unzip();

    let (mut sockets, mut renewer) = (Vec::new(), None);
    if let Some(new_network) = new_network {
        new_network.enter()?;
        sockets = network.bind().step("listen inside the sandbox")?;
    }
    if let Some(masks) = masks {
        renewer = fork(CloneFlags::empty()).step("start the renewer of masks")?;
        if renewer.is_none() {
            drop((streams, recorder, grant_lock, sockets, network, own_domain, commands_domain));
            let covered = mounted.map(|mounted| mounted.covered).unwrap_or_default();
            renew(masks.able_to_show(covered), channel)
        }
    }
    let pty = config.terminal.map(|terminal| Pty::open(terminal, &mut streams)).transpose()?;
    let (pty, master) = pty.unzip();
    let handed: Vec<BorrowedFd> = sockets.iter().chain(&master).map(AsFd::as_fd).collect();
    channel.send(&KeeperMessage::Ready, &handed).step("reach the supervisor")?;
    drop((sockets, master));

    let processes = Arc::new(OwnedFd::from(File::open("/proc").step("open /proc")?));
    let tree = Tree::new(Arc::clone(&processes), plan.namespaces, renewer);
    let protection = Protection::new(config.files, config.survey).keeping(config.notes);
    privileges::drop_capabilities()?;
    nix::sys::prctl::set_dumpable(false).step("close the keeper's memory")?;
    nix::sys::prctl::set_no_new_privs().step("set no_new_privs")?;
    own_domain.map_or(Ok(()), Domain::enter)?;
    let hidden = config.survey.masks.paths().filter(|_| !plan.namespaces);
    let redirects = Redirects {
        all: plan.view.redirects.clone(),
        spellings: plan.view.spellings.clone(),
        hidden: hidden.filter(|it| is_within(it, &config.files.caches)).map(Into::into).collect(),
        grants: config.files.write.clone(),
        ..Redirects::default()
    };
    redirects.refresh_caches();
    umask(first_umask);

    let answerer = plan.intercepts.supervises.then(start_answerer).transpose()?;
    // Unless the keeper makes the run's changes, it cannot tell them from the host's.
    let watcher =
        plan.intercepts.supervises.then(|| changes::start_watcher(config.survey)).transpose()?;
    let tracer = Tracer::start(tree.clone(), table).step("start the tracer's thread")?;
    let start = Start {
        plan,
        filter: &filter,
        tree: &tree,
        channel,
        pty: pty.as_ref(),
        cgroup: config.cgroup,
        signal_mask,
        first_exec,
    };
    let (command, listener) = command::start(config.invocation, commands_domain, streams, &start)?;
    // The keeper truncates and copies for the command.
    for (resource, bound) in
        plan.caps.rlimits.iter().filter(|limit| limit.0 == Resource::RLIMIT_FSIZE)
    {
        caps::lower(*resource, *bound)?;
    }
    let (denials, intercepts) = (Denials::new(Arc::clone(channel)), plan.intercepts);
    let own_terminal = pty.as_ref().and_then(Pty::device);
    let connector = network.open().step("publish ports")?;
    let parts = Parts {
        protection,
        grant_lock,
        recorder,
        groups: plan.namespaces.then(|| Groups::new(Arc::clone(channel), &plan.groups)),
        secrets: LiveSecrets::new(config.survey, plan.namespaces),
        private: PrivateFolders::new(&plan.view, config.files, session, mounted.as_mut(), notices),
        own_terminal,
    };
    let changes = Changes::new(plan, denials.clone(), parts);
    let terminals = Terminals::new(tree.clone(), own_terminal, intercepts.shares_host);
    let is_root = config.user.0.is_root();
    let search_path = config.invocation.environment.get(std::ffi::OsStr::new("PATH"));
    let handlers = Handlers::shared(
        FileCalls::new(changes, terminals, denials.clone(), intercepts, first_umask, is_root),
        SocketCalls::new(connector, plan, tree.clone(), denials.clone()),
        ProcessCalls::new(tree.clone(), tracer.clone(), plan.caps.processes, denials.clone()),
        denials,
        plan.asks,
        intercepts.reads.then(|| Unread::new(config.files, search_path, !intercepts.every_open)),
    );
    let commands =
        Arc::new(Commands::new(Arc::clone(channel), command, &config.invocation.program));
    let turns = Turns {
        handlers: Arc::clone(&handlers),
        commands: Arc::clone(&commands),
        channel: Arc::clone(channel),
        tree: tree.clone(),
        command,
        has_paused: Arc::default(),
    };
    if let Some((listener, answerer)) = listener.zip(answerer) {
        let context = NotifyContext {
            listener,
            processes,
            redirects,
            recent: Default::default(),
            tree: tree.clone(),
            tracer: tracer.clone(),
            commands,
            judges_signals: plan.intercepts.signals,
        };
        let handed = answerer.send((context, Arc::clone(&handlers)));
        handed.map_err(|_| nix::Error::ESRCH).step("reach the keeper's second thread")?;
    }
    let handed = watcher.map(|watcher| watcher.send(Arc::clone(&handlers))).transpose();
    handed.map_err(|_| nix::Error::ESRCH).step("reach the watcher of secret files")?;

    let watch = Watch {
        caps: &plan.caps,
        members: &Watched {
            tree,
            tracer,
            root: plan.view.root.as_deref(),
            private: mounted.as_ref().map(|mounted| mounted.memory.as_fd()),
            handlers: &handlers,
            turns,
        },
        channel,
        command,
        pty: pty.as_ref(),
    };
    let ending = watch.until_the_end().step("watch the run");
    take_handlers(handlers)?.finish();
    let ending = ending?;
    mounted.inspect(|mounted| mounted.caches.release());
    Ok(ending)
}

/// Orphans then come to the keeper, which finds its descendants in /proc.
fn become_subreaper() -> Result<(), ApplyError> {
    nix::sys::prctl::set_child_subreaper(true).step("become a subreaper")?;
    File::open("/proc/thread-self/children")
        .map(drop)
        .step("list processes (the kernel needs CONFIG_PROC_CHILDREN)")
}

/// The other thread may still be in its last call. If that hangs, as on a dead network mount, the
/// run must end all the same.
fn take_handlers(handlers: Shared) -> Result<Handlers, ApplyError> {
    if let Some(handlers) = handlers.try_lock().ok().and_then(|mut handlers| handlers.take()) {
        return Ok(handlers);
    }
    // A mutex has no timed wait, so a thread waits for it.
    let (sender, taken) = mpsc::sync_channel(1);
    let wait = move || sender.send(handlers.lock().ok()?.take()?).ok();
    std::thread::Builder::new().spawn(wait).step("wait for the command's last file call")?;
    let taken = taken.recv_timeout(LAST_CALL_PATIENCE).or(Err(nix::Error::ETIMEDOUT));
    taken.step("finish the command's last file call")
}

type Work = (NotifyContext, Shared);

/// The thread that answers calls. It starts before the command, which could use up the process cap.
fn start_answerer() -> Result<mpsc::SyncSender<Work>, ApplyError> {
    let (sender, work) = mpsc::sync_channel::<Work>(1);
    let serve =
        move || work.recv().map(|(context, handlers)| calls::serve(&Arc::new(context), &handlers));
    std::thread::Builder::new().spawn(serve).step("start the keeper's second thread")?;
    Ok(sender)
}

/// The keeper ends the run when this process ends.
fn renew(renewer: Renewer, channel: &Channel) -> ! {
    let _ = nix::unistd::setpgid(Pid::from_raw(0), Pid::from_raw(0));
    let Err(error) = renewer.run(|line| _ = channel.send(&KeeperMessage::Notice(line), &[]));
    tell(&with_causes(&error));
    exit_now(1)
}
