//! One undo, from choosing its paths to its report.

use std::collections::HashSet;
use std::fmt;
use std::io;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;
use serde_json::json;

use super::concurrent_runs::ConcurrentRuns;
use super::dependencies::listed;
use super::difference::{Differences, is_in_git};
use super::plan::{Hold, Plan, Treatment};
use super::report::Omissions;
use super::reserve::{Reserve, unless_full};
use super::restore::{self, Restorer};
use super::store::{self, Header, Store, UndoOf};
use super::turns::Undo;
use super::writer::JournalWriter;
use super::{JournalError, Selection, goal, seal};
use crate::audit::{Chain, Event};
use crate::base::run_id::RunId;
use crate::base::state::State;
use crate::base::text::printable;
use crate::journal::history::History;
use crate::journal::log::{Record, TakenBack};
use crate::journal::node::Time;
use crate::journal::position::is_position_name;
use crate::journal::tree;
use crate::journal::tree::Folder;
use crate::records::Run;
use crate::records::control::Request;
use crate::screen::Trust;

/// How long an undo waits for those who read the journal, or for another undo.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct UndoOptions {
    /// Also replace files that changed after the run. They are kept, like all that is replaced.
    pub force: bool,
    pub dry_run: bool,
    /// Who asked, for the audit chain.
    pub actor: String,
    pub trust: Trust,
}

#[derive(Clone, Debug, Serialize)]
pub struct Left {
    pub path: String,
    /// `None` where restoring it failed.
    pub hold: Option<Hold>,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Undone {
    pub run: RunId,
    /// Undoing this reverses the undo.
    pub undo: Option<RunId>,
    pub dry_run: bool,
    /// With `--turn`, those that it takes back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turns: Option<Vec<u32>>,
    #[serde(skip)]
    force: bool,
    /// The keeper was killed, so the last moments are not on record.
    #[serde(skip)]
    was_cut_short: bool,
    #[serde(skip)]
    was_unwatched: bool,
    /// Paths that are as at the start again, be that absent.
    pub restored: Vec<String>,
    /// Paths that needed nothing.
    pub already: usize,
    pub left: Vec<Left>,
    /// Files of the run's that this undo replaced and had no room to keep.
    pub discarded: Vec<String>,
    #[serde(flatten)]
    pub omissions: Omissions,
}

pub fn undo(
    state: &State,
    selection: &Selection,
    options: &UndoOptions,
) -> Result<Undone, JournalError> {
    undo_within(state, selection, options, PATIENCE)
}

pub(super) fn undo_within(
    state: &State,
    selection: &Selection,
    options: &UndoOptions,
    patience: Duration,
) -> Result<Undone, JournalError> {
    if selection.live && selection.turn.is_none() {
        return Err(JournalError::Busy(selection.id.clone()));
    }
    let run = run_behind(state, &selection.id).filter(|run| run.live && !options.dry_run);
    let _paused = run.map(|run| run.start_turn(&Request::Pause)).transpose()?;
    put_back(state, selection, options, patience)
}

/// The run itself, or the one that an undo took turns from.
fn run_behind(state: &State, id: &RunId) -> Option<Run> {
    let undone = |id: &RunId| Header::read(&store::root(state).join(id.as_str())).ok()?.undoes;
    Run::find(state, std::iter::successors(Some(id.clone()), undone).take(1000).last()?.as_str())
}

fn put_back(
    state: &State,
    selection: &Selection,
    options: &UndoOptions,
    patience: Duration,
) -> Result<Undone, JournalError> {
    let id = &selection.id;
    let store = selection.open_within(state, patience)?;
    if !selection.live && store.as_ref().is_some_and(|store| store.busy) {
        return Err(JournalError::Busy(id.clone()));
    }
    let store = store.map(|store| selection.complete(store)).transpose()?;
    let mut undone = Undone {
        run: id.clone(),
        undo: None,
        dry_run: options.dry_run,
        turns: store.as_ref().and_then(|it| Some(it.span.as_ref()?.numbers.clone())),
        force: options.force,
        was_cut_short: false,
        was_unwatched: false,
        restored: Vec::new(),
        already: 0,
        left: Vec::new(),
        discarded: Vec::new(),
        omissions: Omissions::default(),
    };
    let Some(mut store) = store else { return selection.without_journal(state).map(|()| undone) };
    let taken_back = store.span.as_ref().map(|span| span.taken_back);
    let mut interrupted = find_interrupted(state, id).map_err(JournalError::Keep)?;
    // An undo of other turns cannot go on now, but what it did counts.
    if let Some(other) = interrupted.take_if(|own| own.history.takes_back != taken_back)
        && !options.dry_run
    {
        seal::complete(other).map_err(JournalError::Keep)?;
        drop(store);
        return put_back(state, selection, options, patience);
    }
    if undone.turns.as_ref().is_some_and(Vec::is_empty) {
        return Ok(undone);
    }
    let earlier = interrupted.as_ref().map(|store| store.history.clone());
    undone.was_cut_short = store.header.undoes.is_none()
        && store.history.closed.is_none()
        && !selection.live
        && selection.turn.is_none_or(|turn| turn.and_later);
    undone.was_unwatched = store.history.was_unwatched;
    goal::set(&mut store, earlier.as_ref(), options.force);
    let differences = Differences::of(&store);
    let (chosen, concurrent) = (selection.choose(&differences)?, ConcurrentRuns::of(state, &store));
    let plan = Plan::new(&differences, chosen, earlier.as_ref(), concurrent, options.force);
    undone.omissions = Omissions::of(&differences, selection);
    undone.list(&plan);
    if !undone.left.is_empty() && selection.turn.is_none() && !options.force {
        undone.pass_over(&Undo::paths_put_back(state, id, true));
    }
    if options.dry_run {
        return Ok(undone);
    }
    let times = folder_times(&plan, earlier.as_ref(), selection);
    // Even with nothing to put back, a journal marks the turns as undone.
    let is_complete = selection.paths.is_empty() && undone.left.is_empty();
    if undone.restored.is_empty() && interrupted.is_none() && !(is_complete && taken_back.is_some())
    {
        set_folder_times(&times);
        return Ok(undone);
    }

    let (chain, reserve) = (Chain::open(state)?, Reserve::of(state));
    let reversed = store.header.undoes.as_ref().and_then(|_| run_behind(state, id));
    let record = |action, mut details: serde_json::Value| {
        reversed.iter().for_each(|run| details["for"] = json!({"run": run.start.run}));
        reserve.record(&chain, &[Event::new(action, &options.actor, options.trust, details)])
    };
    let own_id = match &interrupted {
        Some(own) => own.header.id.clone(),
        None => RunId::new().map_err(JournalError::Keep)?,
    };
    let (named, force) = (selection.paths.len(), options.force);
    let mut details = json!({"run": id, "undo": own_id, "named": named, "force": force});
    undone.turns.iter().for_each(|turns| details["turns"] = json!(turns));
    record("undo_started", details)?;
    let header = Header { id: own_id.clone(), undoes: Some(id.clone()), ..store.header.clone() };
    let own =
        interrupted.map_or_else(|| reserve.retry(|| Store::create(state, header.clone())), Ok);
    own.and_then(|own| carry_out(&plan, &times, own, is_complete, &mut undone))
        .map_err(JournalError::Keep)?;
    let (restored, left, lost) = (undone.restored.len(), undone.left.len(), undone.discarded.len());
    record(
        "undo_finished",
        json!({"run": id, "undo": own_id, "restored": restored, "left": left, "discarded": lost}),
    )?;
    reserve.restock();
    undone.undo = Some(own_id);
    Ok(undone)
}

fn find_interrupted(state: &State, run: &RunId) -> io::Result<Option<Store>> {
    let last = UndoOf::all(state).into_iter().rfind(|it| it.undoes == *run);
    let store = last.map(|last| Store::open(state, &last.undo)).transpose()?;
    Ok(store.filter(|store| store.history.sealed.is_none() && !store.busy))
}

fn carry_out(
    plan: &Plan,
    times: &[FolderTime],
    mut own: Store,
    is_complete: bool,
    undone: &mut Undone,
) -> io::Result<()> {
    own.reserve = Some(Reserve::of(&own.state));
    let turns = plan.differences.store.span.as_ref().map(|span| span.taken_back);
    own.append(Vec::from_iter(turns.map(Record::TakesBack)))?;
    let mut writer = JournalWriter::new(own, None);
    let now = times.iter().filter_map(|time| Some(Record::FolderTime(time.path.into(), time.now?)));
    unless_full(writer.store.append(now.collect()))?;
    let mut restorer = Restorer::new(plan, &mut writer);
    restorer.run();
    let scope = &plan.differences.store.header.scope;
    undone.discarded = restorer.shortage.lost().map(|path| scope.show(path)).collect();
    let failures = restorer.failures.iter().map(|(path, error)| Left {
        path: scope.show(path),
        hold: None,
        reason: format!("it could not be restored: {error}"),
    });
    let failures: Vec<_> = failures.collect();
    if failures.is_empty() {
        set_folder_times(times);
        let turns = turns.map(|turns| Record::TakesBack(TakenBack { is_complete, ..turns }));
        unless_full(writer.store.append(Vec::from_iter(turns)))?;
        return seal::seal(&mut writer, None);
    }
    // The journal stays open, so that the next try goes on from here.
    let failed: HashSet<_> = failures.iter().map(|left| &left.path).collect();
    undone.restored.retain(|path| !failed.contains(path));
    undone.left.extend(failures);
    writer.settle()
}

struct FolderTime<'a> {
    path: &'a Path,
    now: Option<Time>,
    start: Time,
}

/// The folders that will hold just what they held at the start.
fn folder_times<'a>(
    plan: &Plan<'a>,
    earlier: Option<&History>,
    selection: &Selection,
) -> Vec<FolderTime<'a>> {
    let store = plan.differences.store;
    let is_settled = |path: &Path| {
        plan.steps
            .get(path)
            .is_some_and(|step| matches!(step.verdict, Treatment::Restore | Treatment::Done))
    };
    let unsettled = plan.differences.all.keys().filter(|path| !is_settled(path));
    let unsettled: HashSet<_> = unsettled.filter_map(|path| path.parent()).collect();
    let touched: HashSet<_> = plan.steps.keys().flat_map(|path| path.ancestors().take(2)).collect();
    let found = |path: &Path| match earlier {
        // An earlier try has disturbed the time, but it wrote down what it found.
        Some(earlier)
            if earlier.knows(path) || earlier.folder_times.contains_key(path.as_os_str()) =>
        {
            earlier.folder_times.get(path.as_os_str()).copied()
        }
        _ => tree::node(path).ok()?.filter(|node| node.is_folder()).map(|node| node.modified),
    };
    let mut times = Vec::new();
    for (path, &start) in &store.history.folder_times {
        let (path, now) = (Path::new(path), found(path.as_ref()));
        let left = store.history.after(path).map(|after| after.node.modified);
        let is_as_left = now.map_or(is_settled(path), |now| Some(now) == left);
        let is_chosen = touched.contains(path)
            || (selection.paths.is_empty() && !store.header.scope.is_tool_state(path));
        if is_as_left && is_chosen && !unsettled.contains(path) {
            times.push(FolderTime { path, now, start });
        }
    }
    // A file that the run wrote in place comes back by a rename, which its folder should not show.
    let is_untimed = |path: &Path| !store.history.folder_times.contains_key(path.as_os_str());
    for path in touched.into_iter().filter(|path| is_untimed(path) && !store.history.knows(path)) {
        times.extend(found(path).map(|start| FolderTime { path, now: Some(start), start }));
    }
    times.retain(|time| store.header.scope.covers(time.path));
    times
}

fn set_folder_times(times: &[FolderTime]) {
    for time in times {
        if let Ok(Some((folder, name))) = Folder::holding(time.path) {
            // Another user's folder keeps its time, which loses nothing.
            let _ = restore::set_time(&folder, name, time.start);
        }
    }
}

impl Undone {
    /// What an earlier undo put back, and has been changed since, is undone all the same.
    fn pass_over(&mut self, put_back: &HashSet<String>) {
        let is_back = |left: &mut Left| match left.hold {
            Some(Hold::Repository) => put_back
                .iter()
                .map(Path::new)
                .any(|path| path.strip_prefix(&left.path).is_ok_and(is_position_name)),
            Some(Hold::ChangedSince) => put_back.contains(&left.path),
            _ => false,
        };
        self.already += self.left.extract_if(.., is_back).count();
    }

    fn list(&mut self, plan: &Plan) {
        let scope = &plan.differences.store.header.scope;
        let mut repositories = HashSet::new();
        // Or all that the run made would count as taken away already.
        if !scope.workspace().exists() && !plan.force {
            let path = scope.workspace().to_string_lossy().into_owned();
            let reason = "the workspace is gone; if it was renamed, give it its name back".into();
            self.left.push(Left { path, hold: Some(Hold::NoFolder), reason });
        }
        for (&path, step) in &plan.steps {
            match (step.verdict, step.git) {
                (Treatment::Restore, _) => self.restored.push(scope.show(path)),
                (Treatment::Done, _) => self.already += 1,
                (Treatment::Spare, _) => {}
                (Treatment::Hold(hold), git) => {
                    let whole =
                        git.filter(|git| hold == Hold::Repository || git.is_position || git.is_new);
                    let (path, hold) =
                        whole.map_or((path, hold), |git| (git.repository, Hold::Repository));
                    if whole.is_none() || repositories.insert(path) {
                        let (path, reason) = (scope.show(path), hold.to_string());
                        self.left.push(Left { path, hold: Some(hold), reason });
                    }
                }
            }
        }
    }
}

impl Undone {
    /// One sentence on what came of it.
    pub fn conclusion(&self) -> String {
        let (id, count) = (&self.run, self.restored.len());
        let run = match self.turns.as_deref() {
            None => id.to_string(),
            Some([]) => return format!("That turn of {id} is undone already."),
            Some([turn]) => format!("turn {turn} of {id}"),
            Some([first, .., last]) => format!("turns {first} to {last} of {id}"),
        };
        let paths = if count == 1 { "path" } else { "paths" };
        match count {
            0 if !self.left.is_empty() => "Nothing was restored.".to_owned(),
            0 if self.turns.is_some() => format!("Nothing was left to undo in {run}."),
            0 if self.already > 0 => format!("{run} is undone already."),
            0 => format!("{run} left nothing to undo."),
            _ if self.dry_run => format!("Undoing {run} would restore {count} {paths}."),
            _ => format!("Restored {count} {paths} to the state before {run}."),
        }
    }

    /// What the user must know beyond that, a sentence or two each.
    pub fn caveats(&self) -> Vec<String> {
        let names = listed(&Vec::from_iter(self.discarded.iter().map(printable)), 5);
        let discarded = format!("The disk had no room to keep what the run wrote in {names}.");
        let is_ref = |path: &String| is_in_git(path.as_ref()) && path.contains("/ref");
        let all = [
            (!self.discarded.is_empty(), discarded.as_str()),
            (
                self.left.iter().any(|left| left.hold.is_none()),
                "Remove the cause and undo again to finish.",
            ),
            (
                self.force && self.undo.is_some() && self.restored.iter().any(is_ref),
                "Git's refs went back too. If you had made a commit or a stash since, reverse this \
                 undo to get it back.",
            ),
            (
                self.was_cut_short && self.undo.is_some(),
                "The run was killed. If you wrote a file that it had open just then, that went back too.",
            ),
            (
                self.was_unwatched && self.undo.is_some(),
                "inotify had no watch to give. If you wrote a file while the run had it open, that \
                 went back too; raise fs.inotify.max_user_watches and max_user_instances.",
            ),
        ];
        all.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_owned()).collect()
    }
}

impl fmt::Display for Undone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.dry_run {
            self.restored
                .iter()
                .try_for_each(|path| writeln!(f, "would restore  {}", printable(path)))?;
        }
        for left in &self.left {
            writeln!(f, "left alone  {}: {}", printable(&left.path), printable(&left.reason))?;
        }
        self.omissions.fmt(f)?;
        writeln!(f, "{}", self.conclusion())?;
        if self.omissions.kept.iter().any(|version| self.restored.contains(&version.path))
            && !self.force
        {
            writeln!(
                f,
                "What you saved during the run goes back to your last version; --force goes further."
            )?;
        }
        if self.left.iter().any(|left| left.hold.is_some_and(Hold::yields_to_force)) && !self.force
        {
            writeln!(f, "To replace newer changes as well, add --force.")?;
            if self.left.iter().any(|left| left.hold == Some(Hold::Repository)) {
                writeln!(f, "That also drops any commit or stash that you have made there since.")?;
            }
        }
        self.caveats().iter().try_for_each(|caveat| writeln!(f, "{caveat}"))?;
        self.undo
            .iter()
            .try_for_each(|undo| writeln!(f, "To reverse this: ari-supervise undo {undo}"))
    }
}
