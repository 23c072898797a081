//! What `diff` says about a run.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};

use nix::sys::stat::SFlag;
use serde::Serialize;

use super::dependencies::Review;
use super::difference::{Difference, Differences, Summary, Verb, is_in_git};
use super::outcome::Outcome;
use super::patch::{self, Patcher};
use super::{JournalError, KeptVersion, Selection};
use crate::base::progress::Progress;
use crate::base::run_id::RunId;
use crate::base::state::State;
use crate::base::text::printable;
use crate::journal::log::Foreign;
use crate::journal::node::Node;
use crate::protect::names::Quarantine;

/// A folder that came, went or moved with more than this in it takes one line.
const MAX_UNFOLDED: usize = 20;

#[derive(Clone, Debug, Serialize)]
pub struct Item {
    /// From the workspace, or absolute outside it. Bytes that are not UTF-8 are written `\xNN`.
    pub path: String,
    /// Absolute, and with every byte as it is.
    #[serde(skip)]
    pub place: PathBuf,
    pub change: Verb,
    /// `file`, `folder`, `link` or `special`.
    pub kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// What else there is to know: a new mode, a link's target.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// It lies in a `.git` folder.
    pub git: bool,
    /// The path's last change came from outside the sandbox, so `undo` leaves it.
    #[serde(rename = "outside", skip_serializing_if = "std::ops::Not::not")]
    pub is_outside: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch: Option<String>,
}

/// What a run changed that is not listed or restored.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Omissions {
    /// Rebuildable folders.
    pub not_kept: Vec<String>,
    /// How many paths changed in each.
    pub not_kept_changes: BTreeMap<String, u64>,
    /// Grants that hold a tool's state. Naming one brings it in.
    pub tool_state: Vec<String>,
    /// What the host saved during the run, and the run then changed.
    pub kept: Vec<KeptVersion>,
}

impl Omissions {
    pub(super) fn of(differences: &Differences, selection: &Selection) -> Self {
        let kept = KeptVersion::list(differences.store, &selection.paths);
        if !selection.paths.is_empty() {
            return Self { kept, ..Self::default() };
        }
        let (scope, history) = (&differences.store.header.scope, &differences.store.history);
        let mut not_kept: Vec<_> =
            history.rebuildable.iter().map(|p| scope.show(p.as_ref())).collect();
        not_kept.sort();
        let holds_state =
            |grant: &&Path| differences.below(grant).iter().any(|path| scope.is_tool_state(path));
        let tool_state =
            scope.grants().filter(holds_state).map(|grant| scope.show(grant)).collect();
        let built = history.built.iter().map(|(path, count)| (scope.show(path.as_ref()), *count));
        Self { not_kept, not_kept_changes: built.collect(), tool_state, kept }
    }
}

impl fmt::Display for Omissions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let files: Vec<_> = self.kept.iter().filter(|version| !version.git).collect();
        let shown = &files[files.len().saturating_sub(MAX_UNFOLDED)..];
        shown.iter().try_for_each(|version| version.fmt(f))?;
        if self.kept.len() > shown.len() {
            let more = self.kept.len() - shown.len();
            writeln!(
                f,
                "kept     {more} more of your versions, in .git or earlier  (`diff --json` lists them)"
            )?;
        }
        for folder in &self.not_kept {
            let count = self.not_kept_changes.get(folder).map(|&count| paths(count) + " changed; ");
            let (folder, count) = (printable(folder), count.unwrap_or_default());
            writeln!(f, "not kept {folder}/  ({count}its tool can rebuild it)")?;
        }
        for grant in &self.tool_state {
            writeln!(
                f,
                "skipped  {}  (a tool's own state; name it to include it)",
                printable(grant)
            )?;
        }
        Ok(())
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub run: RunId,
    pub live: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn: Option<u32>,
    pub summary: Summary,
    pub changes: Vec<Item>,
    /// Protected names that the run put in folders of its own, and the paths in `review`.
    pub flagged: Vec<String>,
    /// What was taken out of the write grants on macOS, and not yet released.
    pub quarantined: Vec<String>,
    #[serde(flatten)]
    pub review: Review,
    #[serde(flatten)]
    pub omissions: Omissions,
}

/// `wants_patch` gets each path as the report shows it.
pub fn diff(
    state: &State,
    selection: &Selection,
    wants_patch: &dyn Fn(&str) -> bool,
) -> Result<Report, JournalError> {
    let quarantined = Quarantine::of(state.root()).from_run(selection.id.as_str());
    let mut report = Report {
        run: selection.id.clone(),
        live: selection.live,
        turn: None,
        summary: Summary::default(),
        changes: Vec::new(),
        flagged: selection.flagged.clone(),
        quarantined: quarantined.iter().map(|path| path.to_string_lossy().into()).collect(),
        review: Review::default(),
        omissions: Omissions::default(),
    };
    let Some(mut store) = selection.open(state)? else {
        return selection.without_journal(state).map(|()| report);
    };
    // Looking at an undo that was interrupted must not close it.
    store.busy |= store.header.undoes.is_some();
    let store = selection.complete(store)?;
    let differences = Differences::of(&store);
    let mut chosen = selection.choose(&differences)?;
    chosen.extend(chosen.clone().into_iter().filter_map(|path| differences.all[path].went_to));
    let patcher = Patcher::new(&differences);
    let mut progress = Progress::new("paths compared", Some(chosen.len() as u64));
    for &path in &chosen {
        progress.advance(1);
        let difference = differences.all[path];
        let Some(change) = difference.verb() else { continue };
        let earlier = differences.earlier(&difference);
        let (old, new) = (earlier.map(|before| &before.node), difference.left());
        let shown = store.header.scope.show(path);
        let patch = wants_patch(&shown).then(|| patcher.patch(path, &difference)).flatten();
        report.changes.push(Item {
            path: shown,
            place: path.to_owned(),
            change,
            kind: new.or(old).map_or("file", kind),
            from: difference.came_from.map(|from| store.header.scope.show(from)),
            note: note(&differences, path, &difference),
            git: is_in_git(path),
            is_outside: store.history.foreign(path).is_some(),
            patch,
        });
    }
    report.summary = differences.count(|path| chosen.contains(path));
    report.review = match &store.span {
        None => Outcome::of(&differences).review,
        Some(span) => {
            report.turn = span.numbers.first().copied();
            report.flagged.retain(|path| differences.all.contains_key(Path::new(path)));
            Review::of(&differences)
        }
    };
    report.flagged.extend(report.review.findings.iter().map(|finding| finding.path.clone()));
    // Whoever names a path wants to see what is in it.
    report.review.dependencies.retain(|_| selection.paths.is_empty());
    report.omissions = Omissions::of(&differences, selection);
    Ok(report)
}

fn paths(count: u64) -> String {
    format!("{count} path{}", if count == 1 { "" } else { "s" })
}

fn kind(node: &Node) -> &'static str {
    match node.kind() {
        SFlag::S_IFREG => "file",
        SFlag::S_IFDIR => "folder",
        SFlag::S_IFLNK => "link",
        _ => "special",
    }
}

fn note(differences: &Differences, path: &Path, difference: &Difference) -> Option<String> {
    let foreign = differences.store.history.foreign(path).map(|foreign| match foreign {
        Foreign::Added => "made from outside the sandbox".to_owned(),
        Foreign::Shared => "also open for writing outside the sandbox".to_owned(),
        _ => "last changed from outside the sandbox".to_owned(),
    });
    let Some(new) = difference.left() else { return foreign };
    let (before, mut notes) = (differences.earlier(difference), Vec::from_iter(foreign));
    if let Some(target) = &new.target {
        notes.push(format!("link to {}", printable(target)));
    }
    if let Some(before) = before {
        let (old, is_rewritten) = (&before.node, differences.kept(before).is_some());
        if old.kind() != new.kind() {
            notes.push(format!("was a {}", kind(old)));
        } else if old.mode != new.mode {
            notes.push(format!("mode {:o} to {:o}", old.permissions(), new.permissions()));
        } else if old.is_file() && !is_rewritten && old.modified != new.modified {
            notes.push("time only".to_owned());
        }
        if difference.came_from.is_some() && is_rewritten {
            notes.push("also changed".to_owned());
        }
    }
    if difference.came_from.is_some() && difference.before.is_some() && difference.went_to.is_none()
    {
        notes.push("replaces what was there".to_owned());
    }
    (!notes.is_empty()).then(|| notes.join(", "))
}

/// One line of a diff.
#[derive(Serialize)]
#[serde(tag = "line", rename_all = "lowercase")]
pub enum Line<'a> {
    /// `inside` counts the paths in this folder that get no line.
    Path {
        item: &'a Item,
        inside: usize,
    },
    Git {
        folder: String,
        told: String,
    },
    Packages {
        folder: &'a str,
        told: String,
    },
}

impl Line<'_> {
    pub fn path(&self) -> &str {
        match self {
            Self::Path { item, .. } => &item.path,
            Self::Git { folder, .. } => folder,
            Self::Packages { folder, .. } => folder,
        }
    }
}

impl Report {
    /// A line for each change. `fold` gives large folders, dependency folders and git's files one
    /// line each.
    pub fn lines(&self, fold: bool) -> Vec<Line<'_>> {
        let (folders, flagged) =
            (&self.review.dependencies, HashSet::<_>::from_iter(&self.flagged));
        let mut counts = vec![0; folders.len()];
        let mut listed = Vec::from_iter(&self.changes);
        listed.retain(|item| {
            let holds = |path: &String| folders.iter().position(|one| one.speaks_for(path));
            let folder = holds(&item.path)
                .filter(|_| fold && !flagged.contains(&item.path))
                .filter(|_| item.from.as_ref().is_none_or(|from| holds(from).is_some()));
            folder.map(|at| counts[at] += 1).is_none()
        });
        let (mut rest, mut lines) = (listed.as_slice(), Vec::new());
        while let &[item, ref later @ ..] = rest {
            let (line, taken) = if fold && item.git {
                repository_line(rest)
            } else {
                let inside = later.iter().take_while(|next| fold && item.carries(next)).count();
                let inside = if inside > MAX_UNFOLDED { inside } else { 0 };
                (Line::Path { item, inside }, 1 + inside)
            };
            lines.push(line);
            rest = &rest[taken..];
        }
        for (one, count) in folders.iter().zip(counts).filter(|(_, count)| *count > 0) {
            let told = one.describe().map(|told| told + "; ").unwrap_or_default() + &paths(count);
            lines.push(Line::Packages { folder: &one.folder, told });
        }
        lines
    }

    /// For a path in `flagged`.
    pub fn reason_to_review(&self, path: &str) -> &str {
        self.review.reason_for(path).unwrap_or("a tool may run it unasked")
    }

    pub fn write_list(&self, out: &mut impl fmt::Write, fold: bool) -> fmt::Result {
        for line in self.lines(fold) {
            let folder = printable(line.path());
            match line {
                Line::Path { item, inside } => item.write_line(out, inside)?,
                Line::Git { told, .. } => writeln!(out, "git      {folder}/  ({told})")?,
                Line::Packages { told, .. } => writeln!(out, "packages {folder}/  ({told})")?,
            }
        }
        for path in &self.flagged {
            writeln!(out, "review   {}  ({})", printable(path), self.reason_to_review(path))?;
        }
        for path in self.quarantined.iter().map(printable) {
            writeln!(out, "held     {path}  (in quarantine; `release` shows it and puts it back)")?;
        }
        let Summary { created, changed, moved, removed, .. } = self.summary;
        let live = if self.live { " (still running)" } else { "" };
        let turn = self.turn.map(|turn| format!(", turn {turn}")).unwrap_or_default();
        write!(out, "{}{}{turn}{live}: ", self.omissions, self.run)?;
        match self.summary.total() {
            0 if self.changes.is_empty() => writeln!(out, "no changes"),
            0 => writeln!(out, "no changes but git's own"),
            _ => writeln!(
                out,
                "{created} created, {changed} changed, {moved} moved, {removed} removed"
            ),
        }
    }

    pub fn write_patch(&self, out: &mut impl fmt::Write) -> fmt::Result {
        let mut patches = self.changes.iter().filter_map(|item| item.patch.as_deref());
        patches.try_for_each(|text| patch::write_printable(out, text))
    }
}

impl Item {
    /// Whether this folder's change says all there is to say about `other`.
    fn carries(&self, other: &Self) -> bool {
        let Ok(inner) = Path::new(&other.path).strip_prefix(&self.path) else { return false };
        let from = self.from.as_ref().map(|from| Path::new(from).join(inner));
        self.change == other.change
            && !other.is_outside
            && match self.change {
                Verb::Changed => false,
                Verb::Moved => {
                    from.as_deref() == other.from.as_ref().map(Path::new) && other.note.is_none()
                }
                Verb::Created | Verb::Removed => true,
            }
    }

    fn write_line(&self, out: &mut impl fmt::Write, inside: usize) -> fmt::Result {
        let slash = if self.kind == "folder" { "/" } else { "" };
        write!(out, "{:<8} ", self.change.word())?;
        if let Some(from) = &self.from {
            write!(out, "{}{slash} -> ", printable(from))?;
        }
        write!(out, "{}{slash}", printable(&self.path))?;
        if let Some(note) = &self.note {
            write!(out, "  ({note})")?;
        }
        if inside > 0 {
            write!(out, "  (with {inside} paths in it)")?;
        }
        writeln!(out)
    }
}

/// Sums up the git folder of the first item, and returns how many items that took.
fn repository_line<'a>(items: &[&'a Item]) -> (Line<'a>, usize) {
    let first = Path::new(&items[0].path);
    let folder = first.ancestors().filter(|up| up.ends_with(".git")).last().unwrap_or(first);
    let inner = items
        .iter()
        .map_while(|item| Some((Path::new(&item.path).strip_prefix(folder).ok()?, item)));
    let inner: Vec<_> = inner.collect();
    if folder == first && items[0].change != Verb::Changed {
        return (Line::Path { item: items[0], inside: inner.len() - 1 }, inner.len());
    }
    let is_position = |path: &Path| {
        path.starts_with("refs")
            || ["HEAD", "index", "config"].iter().any(|name| path == Path::new(name))
    };
    let named = inner.iter().filter(|(path, item)| item.kind == "file" && is_position(path));
    let mut parts: Vec<_> = named.take(MAX_UNFOLDED).map(|(path, _)| printable(path)).collect();
    if inner.len() > parts.len() {
        parts.push(format!("{} other paths", inner.len() - parts.len()));
    }
    (
        Line::Git { folder: folder.to_string_lossy().into_owned(), told: parts.join(", ") },
        inner.len(),
    )
}
