//! The supervisor's loop while the command runs. It sleeps until something needs it.

mod asking;

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags};
use nix::sys::signal::Signal;
use nix::sys::socket::{MsgFlags, recv};
use nix::unistd::Pid;
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;

use super::LaunchError;
use super::activity;
use super::grants::{Context, Grants};
use super::questions::Questions;
use super::report::Report;
use super::terminal::Relay;
use crate::base::text::with_causes;
use crate::egress::Egress;
use crate::keeper::channel::{Channel, Ending, KeeperMessage, NewTurn, SupervisorMessage};
use crate::keeper::terminal::Terminal;
use crate::keeper::watch::SETTLED;
use crate::records::LiveRecord;
use crate::records::control::Request;
use crate::sandbox::Step;
use crate::sys::process::{is_ignored, suspend};
use crate::sys::waiting;
use crate::undo::{Answered, EndedTurns, Journal, JournalError};

const HANDLED: [Signal; 10] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGWINCH,
    Signal::SIGTSTP,
    Signal::SIGCONT,
];

type Signals = SignalDelivery<UnixStream, SignalOnly>;

pub(super) struct Supervision<'a> {
    grants: Grants<'a>,
    record: &'a LiveRecord,
    /// Set if the run asks.
    questions: Option<Questions<'a>>,
    /// The questions that stderr has named, for want of a terminal.
    named: std::collections::HashSet<String>,
    servers: usize,
    ended_turns: EndedTurns,
    /// The command's arguments that are not stored.
    prompts: Vec<OsString>,
    /// The turn that is about to start is for a message on a model route.
    saw_prompt: Arc<AtomicBool>,
    /// Until the first change; then it has a thread.
    journal: Option<Journal>,
    unused_journal: Option<Journal>,
    journal_thread: Option<JoinHandle<Result<Answered, JournalError>>>,
    terminal: Option<Terminal>,
    relay: Option<Relay>,
    /// In case the keeper is killed.
    #[cfg(target_os = "linux")]
    system_v: crate::sys::system_v::Leftovers,
}

impl<'a> Supervision<'a> {
    pub fn new(
        context: Context<'a>,
        channel: Channel,
        record: &'a LiveRecord,
        egress: Egress,
        journal: Journal,
        terminal: Option<Terminal>,
    ) -> Self {
        let channel = Arc::new(channel);
        // Weak, since closing the channel is what ends the keeper.
        let to_keeper = Arc::downgrade(&channel);
        let saw_prompt = Arc::new(AtomicBool::new(false));
        let seen = Arc::clone(&saw_prompt);
        egress.on_prompt(move || {
            seen.store(true, Ordering::SeqCst);
            let _ = to_keeper.upgrade().map(|it| activity::start_turn(&it));
        });
        Self {
            grants: Grants {
                context,
                channel,
                egress,
                files: context.policy.files.clone().into(),
                for_undo: Arc::clone(&journal.added_grants),
            },
            ended_turns: Arc::clone(&journal.ended_turns),
            prompts: Vec::new(),
            saw_prompt,
            record,
            questions: None,
            named: Default::default(),
            servers: 0,
            journal: Some(journal),
            unused_journal: None,
            journal_thread: None,
            terminal,
            relay: None,
            #[cfg(target_os = "linux")]
            system_v: Default::default(),
        }
    }

    /// Keeps the arguments that the start event has only as hashes out of the record too.
    pub fn hiding(mut self, command: &[OsString], stored: &serde_json::Value) -> Self {
        let hidden = command.iter().enumerate().filter(|(place, _)| !stored[place].is_string());
        self.prompts = hidden.map(|(_, word)| word.clone()).collect();
        self
    }

    /// Returns the undo journal, to be sealed.
    pub(super) fn until_the_end(mut self, report: &mut Report) -> Option<Answered> {
        match self.serve(report) {
            Ok(ending) => report.ended(ending),
            Err(error) => report.fail(&error),
        }
        if let Some(mut questions) = self.questions.take() {
            report.notices.append(&mut questions.failures);
            questions.withdraw_all(&self.grants);
        }
        // If the keeper is still there, this makes it end the run and close the journal.
        drop((self.grants.channel, self.relay));
        report.network = self.grants.egress.finish();
        let journal = match (self.journal.or(self.unused_journal), self.journal_thread) {
            (Some(journal), _) => Some(journal.answer()),
            (_, thread) => thread.and_then(|thread| thread.join().ok()),
        };
        record_turns(&self.ended_turns, self.record);
        journal?.inspect_err(|error| report.notices.push(with_causes(error))).ok()
    }

    fn serve(&mut self, report: &mut Report) -> Result<Ending, LaunchError> {
        let mut signals = catch_signals().step("catch signals")?;
        if self.grants.context.policy.asks {
            let questions = Questions::new(&self.grants, self.record).step("prepare to ask")?;
            self.grants.egress.ask_through(self.questions.insert(questions).asker());
        }
        // If the keeper has failed, its last message says why.
        self.order(&SupervisorMessage::Go);
        let mut release_at = Some(Instant::now() + SETTLED);
        loop {
            self.present_questions();
            let readable = |fd| PollFd::new(fd, PollFlags::POLLIN);
            let fixed = [
                self.grants.channel.as_fd(),
                signals.get_read().as_fd(),
                self.record.control().as_fd(),
            ];
            let groups: [Vec<PollFd>; 5] = [
                fixed.map(readable).into(),
                self.journal.iter().map(AsFd::as_fd).map(readable).collect(),
                self.grants
                    .egress
                    .waiting()
                    .into_iter()
                    .map(|fd: BorrowedFd| readable(fd))
                    .collect(),
                self.relay.as_ref().map(Relay::sources).unwrap_or_default(),
                self.questions.iter().flat_map(Questions::sources).map(readable).collect(),
            ];
            let lapse_at = self.questions.as_ref().and_then(Questions::deadline);
            let due = release_at.into_iter().chain(lapse_at);
            let due = due.map(|at| at.saturating_duration_since(Instant::now()));
            let patience = due.chain(self.relay.as_ref().and_then(Relay::patience)).min();
            let [fixed, journal, network, terminal, asking] =
                wait_for(groups, patience).step("wait for the run")?;
            if release_at.take_if(|at| Instant::now() >= *at).is_some() {
                crate::sys::memory::release_code_pages();
            }
            if let Some(relay) = &mut self.relay {
                relay.pump(
                    &terminal,
                    |signal| _ = announce_key(&self.grants.channel, signal),
                    || _ = activity::start_turn(&self.grants.channel),
                );
            }
            self.hear_answers(&asking);
            if fixed[1] {
                signals
                    .pending()
                    .filter_map(|number| Signal::try_from(number).ok())
                    .for_each(|signal| self.pass_on(signal));
            }
            if fixed[2] {
                self.answer_control();
            }
            if network.contains(&true) {
                self.grants.egress.start()?;
            }
            if fixed[0]
                && let Some(ending) = self.hear(report)?
            {
                return Ok(ending);
            }
            if let Some(journal) = self.journal.take_if(|_| journal.contains(&true)) {
                // A run that changed nothing only closes the socket, which needs no thread.
                if recv(journal.as_fd().as_raw_fd(), &mut [0], MsgFlags::MSG_PEEK) == Ok(0) {
                    self.unused_journal = Some(journal);
                    continue;
                }
                let thread = std::thread::Builder::new().spawn(|| journal.answer());
                self.journal_thread = Some(thread.step("start the undo journal")?);
            }
        }
    }

    fn hear(&mut self, report: &mut Report) -> Result<Option<Ending>, LaunchError> {
        let (news, descriptors) = self
            .grants
            .channel
            .receive()
            .step("hear from the keeper")?
            .ok_or(LaunchError::KeeperGone)?;
        match news {
            KeeperMessage::Isolated => {}
            KeeperMessage::Ready => self.attach(descriptors).step("connect the terminal")?,
            KeeperMessage::Denied(denial) => self.denied(denial),
            KeeperMessage::Logged(line) => self
                .grants
                .context
                .sandbox
                .denial_in(&line)
                .into_iter()
                .for_each(|it| self.denied(it)),
            KeeperMessage::Ask { call, denial } => self.ask_for_call(call, denial, descriptors),
            KeeperMessage::Serving(port) => self.offer_port(port, report),
            KeeperMessage::Notice(line) => report.notices.push(line),
            KeeperMessage::OwnFiles(stamps) => report.own_files.extend(stamps),
            KeeperMessage::Executed(it) => {
                if it.number == 1 {
                    activity::register_secrets(self.grants.context.policy.environment.iter());
                }
                self.record.command(activity::command(it, &self.prompts))
            }
            KeeperMessage::TurnStarted(label) => {
                if self.saw_prompt.swap(false, Ordering::SeqCst) {
                    self.relay.iter_mut().for_each(Relay::leave_turns_to_the_route);
                }
                record_turns(&self.ended_turns, self.record);
                label.into_iter().for_each(|label| self.record.mark(label));
            }
            KeeperMessage::StoreChanged => report.changed_store = true,
            #[cfg(target_os = "linux")]
            KeeperMessage::ChangeIds(change) => change.answer(descriptors),
            #[cfg(target_os = "linux")]
            KeeperMessage::SystemV { object, exists } => self.system_v.note(object, exists),
            KeeperMessage::Stopped(signal) => self.command_stopped(signal),
            KeeperMessage::Ended(ending) => return Ok(Some(ending)),
            KeeperMessage::Failed(reason) => return Err(LaunchError::Keeper(reason)),
        }
        Ok(None)
    }

    fn attach(&mut self, mut descriptors: Vec<OwnedFd>) -> io::Result<()> {
        if let Some(terminal) = self.terminal.take() {
            self.relay = Some(Relay::new(
                terminal,
                descriptors.pop().ok_or(Errno::EBADF)?,
                self.questions.is_some(),
            )?);
        }
        self.grants.egress.attach(descriptors);
        Ok(())
    }

    /// Returns the connection of a request that has gone on to the keeper.
    fn answer_control(&mut self) -> Option<UnixStream> {
        let record = self.record;
        let (request, client) = record.control().answer(|request| self.obey(request))?;
        let turn = match request {
            Request::Mark(label) => NewTurn { label, pause: false },
            _ => NewTurn { label: None, pause: true },
        };
        activity::order_turn(&self.grants.channel, turn, &client).ok().map(|()| client)
    }

    /// After Ctrl-Z, `undo --turn` wakes us, and the command stays stopped. Returns once it is done.
    fn serve_while_suspended(&mut self) -> Option<()> {
        let record = self.record;
        let mut control = [PollFd::new(record.control().as_fd(), PollFlags::POLLIN)];
        waiting::poll(&mut control, Some(Duration::ZERO)).ok()?;
        let client = control[0].any()?.then(|| self.answer_control())??;
        let mut hang_up = [PollFd::new(client.as_fd(), PollFlags::POLLIN)];
        while waiting::poll(&mut hang_up, None) == Err(Errno::EINTR) {}
        Some(())
    }

    fn obey(&mut self, request: Request) -> Result<(), String> {
        match request {
            Request::Kill => self
                .grants
                .channel
                .send(&SupervisorMessage::Terminate, &[])
                .map_err(|error| error.to_string()),
            Request::Mark(_) | Request::Pause => Err("that is for the keeper to answer".into()),
            Request::Allow(grant) => {
                self.grants.add(&grant).map_err(|error| with_causes(&error))?;
                if let Some(questions) = &mut self.questions {
                    questions.note_granted(&grant, true, "command-line", &self.grants);
                }
                Ok(())
            }
        }
    }

    fn pass_on(&mut self, signal: Signal) {
        match (signal, &mut self.relay) {
            (Signal::SIGWINCH, Some(relay)) => relay.resize(),
            (Signal::SIGCONT, _) => self.resume(),
            // The command's own stop then suspends us.
            (Signal::SIGTSTP, Some(relay)) if relay.has_keys() => {
                self.order(&SupervisorMessage::Signal(signal as i32))
            }
            (Signal::SIGTSTP, _) => {
                self.order(&SupervisorMessage::Signal(signal as i32));
                self.suspend(Pid::this());
            }
            _ => self.order(&SupervisorMessage::Signal(signal as i32)),
        }
    }

    fn command_stopped(&mut self, signal: i32) {
        let Some(relay) = &mut self.relay else { return };
        if matches!(signal, libc::SIGTTIN | libc::SIGTTOU) {
            relay.take_keys();
            // Without the keys it would only stop again.
            if relay.has_keys() {
                self.order(&SupervisorMessage::Resume { foreground: true });
            }
        } else if relay.has_keys() {
            // Ctrl-Z reached only the private terminal. The user's shell waits for our whole job.
            self.suspend(Pid::from_raw(0));
        }
    }

    fn suspend(&mut self, target: Pid) {
        self.relay.iter_mut().for_each(Relay::pause);
        let _ = suspend(target);
        while self.serve_while_suspended().is_some() {
            let _ = suspend(Pid::this());
        }
        self.resume();
    }

    fn resume(&mut self) {
        self.relay.iter_mut().for_each(Relay::resume);
        self.order(&SupervisorMessage::Resume { foreground: false });
    }

    /// A keeper that is gone shows on the next read.
    fn order(&self, order: &SupervisorMessage) {
        let _ = self.grants.channel.send(order, &[]);
    }
}

fn record_turns(ended: &EndedTurns, record: &LiveRecord) {
    let mut ended = ended.lock().unwrap_or_else(PoisonError::into_inner);
    ended.drain(..).for_each(|turn| record.end_turn(turn));
}

/// Returns once the keeper is ready for the signal, or has had a second for that.
fn announce_key(channel: &Channel, signal: Signal) -> io::Result<()> {
    let (ready, held) = io::pipe()?;
    channel.send(&SupervisorMessage::KeyComing(signal as i32), &[held.as_fd()])?;
    drop(held);
    let mut sources = [PollFd::new(ready.as_fd(), PollFlags::POLLIN)];
    Ok(waiting::poll(&mut sources, Some(Duration::from_secs(1)))?)
}

fn catch_signals() -> io::Result<Signals> {
    let (read, write) = UnixStream::pair()?;
    let wanted = HANDLED.into_iter().filter(|signal| !is_ignored(*signal));
    SignalDelivery::with_pipe(read, write, SignalOnly, wanted.map(|signal| signal as i32))
}

/// For each group, which of its sources are ready.
fn wait_for<const N: usize>(
    groups: [Vec<PollFd<'_>>; N],
    patience: Option<Duration>,
) -> nix::Result<[Vec<bool>; N]> {
    let sizes = groups.each_ref().map(Vec::len);
    let mut sources: Vec<PollFd> = groups.into_iter().flatten().collect();
    match waiting::poll(&mut sources, patience) {
        Ok(_) | Err(Errno::EINTR) => {}
        Err(errno) => return Err(errno),
    }
    let mut ready = sources.iter().map(|source| source.any() != Some(false));
    Ok(sizes.map(|size| ready.by_ref().take(size).collect()))
}
