//! From a policy to a finished run, in order.

use std::collections::BTreeSet;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, OnceLock};
use std::time::{Instant, SystemTime};

use nix::sys::socket::{
    AddressFamily, SockType, SockaddrLike, SockaddrStorage, getsockname, getsockopt, sockopt,
};
use serde_json::{Value, json};

use super::LaunchError;
use super::grants::Context;
use super::invocation::{self, OwnFiles, Places};
use super::logins::Logins;
use super::platform::Sandbox;
use super::prompt::Prompt;
use super::report::Report;
use super::start_event;
use super::supervise::Supervision;
use crate::audit::{self, Chain, Event};
use crate::base::entry::Kind;
use crate::base::run_id::RunId;
use crate::base::state::State;
use crate::base::text::{tell, with_causes};
use crate::egress;
use crate::egress::Egress;
use crate::egress::credentials::Credentials;
use crate::egress::model::prices::Prices;
use crate::egress::model::provider::Providers;
use crate::keeper::Handover;
use crate::keeper::invocation::Invocation;
use crate::keeper::terminal::Terminal;
use crate::policy::Policy;
use crate::protect::Survey;
use crate::protect::names::Notes;
use crate::records::{LiveRecord, Start};
use crate::sandbox::Step;
use crate::sandbox::store::Store;
use crate::screen::Trust;
use crate::undo;
use crate::undo::Answered;

const ACTOR: &str = "supervisor";

/// The tables of config.toml that bear on a run.
#[derive(Clone, Copy)]
pub struct Settings<'a> {
    pub undo: &'a undo::Settings,
    pub home: &'a crate::sandbox::store::Settings,
    pub screen: &'a crate::screen::Settings,
    pub providers: &'a Providers,
    pub prices: &'a Prices,
}

pub struct Launch<'a> {
    pub policy: Policy,
    pub state: &'a State,
    pub config: Settings<'a>,
    pub prompt: Option<Prompt>,
    /// The command's stdin, stdout and stderr.
    pub streams: [OwnedFd; 3],
}

/// What a platform starts its sandbox from.
pub struct Prepared<'a> {
    pub policy: &'a Policy,
    pub run: &'a RunId,
    /// The providers whose placeholder is in a login file.
    logged_in: &'a BTreeSet<String>,
    pub prompt_file: Option<&'a [u8]>,
    pub terminal: Option<&'a Terminal>,
    pub store: &'a Store,
}

impl Prepared<'_> {
    pub fn invocation(
        &self,
        places: &Places,
        survey: &Survey,
        egress: &Egress,
    ) -> (Invocation, OwnFiles) {
        invocation::build(self.policy, self.run, places, survey, egress, self.logged_in)
    }
}

impl Launch<'_> {
    /// Runs the command to its end. An error means that it never started.
    ///
    /// This forks, so no other thread may be running. It takes over this process's signals.
    pub fn run(self) -> Result<Report, LaunchError> {
        let chain = Arc::new(Chain::open(self.state)?);
        let run = RunId::new().step("make an id for the run")?;
        let keep_text = self.policy.wiring.record_text == Some(true);
        let details = json!({
            "run": run,
            "command": audit::arguments(&self.policy.command, keep_text),
            "profile": self.policy.profile,
            "workspace": self.policy.files.workspace.to_string_lossy(),
        });
        self.start(&chain, run, details.clone()).inspect_err(|error| {
            let mut details = details;
            details["error"] = with_causes(error).into();
            start_event::describe_origin(&mut details);
            // The chain may be what failed, and then there is nowhere to say so.
            let _ = chain.append(&[Event::new("run_refused", ACTOR, Trust::System, details)]);
        })
    }

    fn start(
        mut self,
        chain: &Arc<Chain>,
        run: RunId,
        mut details: Value,
    ) -> Result<Report, LaunchError> {
        let (state, config, began) = (self.state, self.config, Instant::now());
        #[cfg(feature = "weaken")]
        crate::weaken::policy(&mut self.policy, &self.streams);
        if let Some(path) = self.policy.unseen_profile.take() {
            return Err(LaunchError::UnseenProfile(path));
        }
        self.check_prompt_and_streams(&mut details)?;
        let policy = &mut self.policy;
        let mut logins = Logins::admit(policy, config.providers)?;
        let known = policy.notices.len();
        policy.keep_to_machine()?;
        logins.notices.extend(policy.notices.split_off(known));
        let mut credentials = Credentials::prepare(policy, state)?;
        credentials.notices.drain(..).for_each(|notice| tell(&notice));
        policy.files.tools.extend(credentials.git.as_ref().and_then(|git| git.helper.clone()));
        // Made after the fork, so that the keeper does not share its lock.
        let record = Arc::new(OnceLock::<LiveRecord>::new());
        let on_denial = Arc::clone(&record);
        let mut egress = Egress::prepare(egress::Setup {
            network: &policy.network,
            credentials,
            models: &policy.models,
            tokens: policy.limits.tokens(),
            profile: &policy.budget_owner,
            machine: policy.machine.as_ref(),
            run: &run,
            state,
            providers: config.providers,
            prices: config.prices,
            screen: config.screen,
            chain: Arc::clone(chain),
            on_denial: Arc::new(move |denial| {
                _ = on_denial.get().map(|record| record.deny(denial))
            }),
        })?;
        // The routes have their copies, and the keeper must get none.
        policy.models.stored_keys.clear();
        policy.files.keep_secret(egress.key_files());

        let (policy, files) = (&self.policy, &self.policy.files);
        super::finish_killed_runs(state);
        let mut survey = Survey::take_for_run(files)?;
        let logged_in = logins.mask(&mut survey.masks, &egress);
        let subscriptions: Value =
            logins.subscriptions().map(|path| path.to_string_lossy()).collect();
        let login_notices = logins.notices.clone();
        drop(logins);
        let prompt = self.prompt.take();
        let (prompt_file, piped) =
            if invocation::wants_prompt_file(policy) { (prompt, None) } else { (None, prompt) };
        if let Some(prompt) = piped {
            self.streams[0] = prompt.as_stream().step("pass the prompt")?;
        }
        let terminal = Terminal::among(&self.streams).step("read the terminal's settings")?;
        // This folder also marks the workspace as one in which an agent may have left links.
        let store = Store::of(state, policy).limited_by(config.home);
        state.folder(store.caches())?;
        let (journal, recorder) = undo::open(state, config.undo, &run, files)?;
        let notes = Arc::new(
            Notes::create(state, &run, &files.workspace)
                .step("start the notes for the run's end")?,
        );
        let handover = Handover {
            recorder,
            notes: Arc::clone(&notes),
            network: egress.network_setup(),
            streams: self.streams,
        };
        let prepared = Prepared {
            policy,
            run: &run,
            logged_in: &logged_in,
            prompt_file: prompt_file.as_ref().map(|prompt| &prompt.bytes[..]),
            terminal: terminal.as_ref(),
            store: &store,
        };
        let mut ours = Some((journal, egress));
        let (sandbox, channel) = Sandbox::start(&prepared, &mut survey, handover, &mut ours)?;
        let (journal, egress) = ours.ok_or(LaunchError::KeeperGone)?;

        // The keeper builds the sandbox in the meantime.
        let start = Start {
            run: run.clone(),
            workspace: files.workspace.to_string_lossy().into(),
            profile: policy.profile.clone(),
            command: details["command"].clone(),
            started_at: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            supervisor: std::process::id(),
        };
        let live = LiveRecord::create(state, &start, |run| undo::exists(state, run))?
            .overlooking(&policy.wiring.needless);
        let record = record.get_or_init(|| live);
        sandbox.describe(&mut details);
        start_event::describe_origin(&mut details);
        start_event::describe_policy(policy, sandbox.caps(), subscriptions, &mut details);
        login_notices.iter().for_each(|notice| tell(notice));
        chain.append(&[Event::new("run_started", ACTOR, Trust::System, details)])?;

        let mut notices = survey.notices(invocation::can_sign(policy));
        notices.extend(sandbox.notices(files));
        let mut report = Report::new(start, sandbox.caps(), notices);
        let context = Context { policy, state, chain, run: &run, sandbox: &sandbox };
        let supervision = Supervision::new(context, channel, record, egress, journal, terminal)
            .hiding(&policy.command, &report.start.command);
        let journal = supervision.until_the_end(&mut report);
        sandbox.limits_hit().for_each(|limit| report.hit(limit));
        // Dropping it ends what a killed keeper left running, before the journal looks.
        let sandbox = (!journal.as_ref().is_some_and(Answered::was_cut_short)).then_some(sandbox);
        // What that keeper left undone changes files, so it comes before the journal too.
        let closed = sandbox.is_none().then(|| undo::close_notes(state, &notes));
        match journal.map(Answered::seal).transpose() {
            Ok(changes) => report.changes = changes.unwrap_or_default(),
            Err(error) => report.notices.push(crate::base::text::with_causes(&error)),
        }
        // Without the record, the next run hides them.
        let _ = crate::protect::secrets::remember_own_files(files, &report.own_files);
        if report.changed_store {
            report.notices.extend(store.check_size(config.home));
        }
        match closed.unwrap_or_else(|| undo::close_notes(state, &notes)) {
            Ok(findings) => {
                findings.denials.into_iter().for_each(|denial| record.deny(denial));
                findings.flagged.iter().for_each(|path| record.flag(path));
                report.flagged.extend(findings.flagged);
                notes.remove();
            }
            Err(error) => report
                .notices
                .push(format!("cannot check what the run left, so the next command will: {error}")),
        }
        report.notices.extend(super::hints::copied_stand_ins(policy, &report.changes.paths));
        if report.exit_code != 0 {
            let names = super::hints::program_names(policy, &record.programs());
            super::hints::after_failure(policy, &names).into_iter().for_each(|it| record.hint(it));
            for advice in super::offline::advice(policy, &names, &record.denials().0) {
                record.hint(advice.clone());
                report.notices.push(advice);
            }
        }
        super::hints::dropped_variables(policy).into_iter().for_each(|it| record.hint(it));
        report.close(record, began.elapsed());
        let mut details = report.for_the_chain();
        record.end(details.clone());
        details["record"] = json!(record.digest());
        let ended = Event::new("run_ended", ACTOR, Trust::System, details);
        if let Err(error) = record.sync_with(|| chain.append(&[ended])) {
            report.fail(&LaunchError::Audit(error));
            record.end(report.for_the_chain());
        }
        // Last, so that the kernel takes the sandbox apart while the above is written.
        drop(sandbox);
        Ok(report)
    }

    fn check_prompt_and_streams(&self, details: &mut Value) -> Result<(), LaunchError> {
        self.streams.iter().try_for_each(check_stream)?;
        let Some(prompt) = &self.prompt else {
            return if invocation::wants_prompt_file(&self.policy) {
                Err(LaunchError::NoPrompt)
            } else {
                Ok(())
            };
        };
        details["prompt"] = audit::fingerprint(&prompt.bytes);
        let verdict = prompt.screen(self.config.screen)?;
        details["screening"] = json!({"trust": prompt.trust, "riskScore": verdict.risk_score, "findings": verdict.findings});
        if verdict.blocked { Err(LaunchError::PromptBlocked(verdict.risk_score)) } else { Ok(()) }
    }
}

/// A descriptor keeps the host's view of files and of the network, whatever the sandbox's is.
fn check_stream(stream: &OwnedFd) -> Result<(), LaunchError> {
    let family = getsockname::<SockaddrStorage>(stream.as_raw_fd()).map(|name| name.family());
    let can_be_redirected = family.is_ok_and(|family| {
        family != Some(AddressFamily::Unix)
            || getsockopt(stream, sockopt::SockType) == Ok(SockType::Datagram)
    });
    if can_be_redirected {
        return Err(LaunchError::SocketAsStream);
    }
    match nix::sys::stat::fstat(stream).map(|stat| Kind::of(&stat)) {
        Ok(Kind::Folder) => Err(LaunchError::FolderAsStream),
        _ => Ok(()),
    }
}
