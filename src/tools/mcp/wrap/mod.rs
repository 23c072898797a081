//! `mcp wrap` and `mcp unwrap`: rewriting a client's list of servers.

mod document;
mod entry;
mod grants;

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use serde::Serialize;

use self::document::{Node, Syntax, apply};
use self::entry::Entry;
use self::grants::Places;
use crate::base::atomic::Durability;
use crate::base::state::State;
use crate::base::{atomic, redact};
use crate::policy::PolicyError;
use crate::policy::links::LinkGuard;

/// Where clients keep their servers. `*` is any key.
const LISTS: [&[&str]; 6] = [
    &["mcpServers"],                  // Claude, Cursor, Gemini
    &["projects", "*", "mcpServers"], // Claude Code, for one project
    &["servers"],                     // VS Code's mcp.json
    &["mcp", "servers"],              // VS Code's settings.json
    &["settings", "mcp", "servers"],  // VS Code's .code-workspace
    &["mcp_servers"],                 // Codex
];
const BYTE_ORDER_MARK: &str = "\u{feff}";

#[derive(Debug, thiserror::Error)]
pub enum WrapError {
    #[error("cannot use {path}")]
    Io { path: PathBuf, source: io::Error },
    #[error("cannot read {path}: {problem}")]
    Syntax { path: PathBuf, problem: String },
    #[error("{0} lists no server under `mcpServers`, `servers` or `mcp_servers`")]
    NoServers(PathBuf),
    #[error("{0} was changed meanwhile, and is left as it is; try again")]
    Changed(PathBuf),
    #[error(transparent)]
    Path(#[from] PolicyError),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Wrap,
    Unwrap,
}

#[derive(Serialize)]
pub struct Server {
    pub name: String,
    pub changed: bool,
    /// Why it is not as was asked for.
    pub left: Option<String>,
    pub notes: Vec<String>,
}

/// A change to one file, not yet made.
pub struct Change {
    pub path: PathBuf,
    pub servers: Vec<Server>,
    before: String,
    after: String,
}

impl Change {
    pub fn plan(file: &Path, direction: Direction, state: &State) -> Result<Self, WrapError> {
        let unusable = |source| WrapError::Io { path: file.to_owned(), source };
        let file = std::path::absolute(file).map_err(unusable)?;
        let path = LinkGuard::new(state, Vec::new()).resolve(&file)?;
        let before = std::fs::read_to_string(&path).map_err(unusable)?;
        let is_toml = file.extension().is_some_and(|kind| kind.eq_ignore_ascii_case("toml"));
        let syntax = if is_toml { Syntax::Toml } else { Syntax::Json };
        let source = before.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&before);
        let invalid = |problem| WrapError::Syntax { path: path.clone(), problem };
        let root = syntax.parse(source).map_err(invalid)?;
        let (program, places) = (this_program().map_err(unusable)?, places_for(&file, state)?);

        let (mut servers, mut all) = (Vec::new(), Vec::new());
        for (index, entry) in entries(&root, source, syntax).iter().enumerate() {
            let mut notes = Vec::new();
            let edits = match (direction, entry.is_wrapped()) {
                (Direction::Wrap, false) => {
                    entry.wrap(&program, &places, &mut notes).and_then(|edits| {
                        let problem =
                            "its layout cannot be rewritten safely; write its tables inline";
                        is_reversible(entry, index, &edits).then_some(edits).ok_or(problem.into())
                    })
                }
                (Direction::Unwrap, true) => entry.unwrap(),
                (Direction::Wrap, true) => {
                    notes.extend(entry.missing_flags(&places));
                    Ok(entry.follow(&program))
                }
                (Direction::Unwrap, false) => Ok(Vec::new()),
            };
            if edits.as_ref().is_ok_and(|it| !it.is_empty()) {
                notes.extend(entry.moved_data(&places));
            }
            let (changed, left) =
                (edits.as_ref().is_ok_and(|it| !it.is_empty()), edits.clone().err());
            entry.register_secrets();
            servers.push(Server { name: entry.name.into(), changed, left, notes });
            all.extend(edits.unwrap_or_default());
        }
        if servers.is_empty() {
            return Err(WrapError::NoServers(path));
        }
        let after = apply(source, all).filter(|after| syntax.parse(after).is_ok());
        let after = after.ok_or_else(|| invalid("its layout cannot be rewritten safely".into()))?;
        let after = before[..before.len() - source.len()].to_owned() + &after;
        Ok(Self { path, servers, before, after })
    }

    pub fn is_empty(&self) -> bool {
        self.before == self.after
    }

    /// The changed lines, redacted.
    pub fn diff(&self) -> String {
        let lines = similar::TextDiff::from_lines(&self.before, &self.after);
        redact::text(&lines.unified_diff().context_radius(0).to_string()).into_owned()
    }

    /// The client may have saved the file while the user read the diff.
    pub fn make(&self) -> Result<(), WrapError> {
        let unusable = |source| WrapError::Io { path: self.path.clone(), source };
        if std::fs::read_to_string(&self.path).map_err(unusable)? != self.before {
            return Err(WrapError::Changed(self.path.clone()));
        }
        self.replace().map_err(unusable)
    }

    /// The owner stays too: after `sudo`, the client could not read a list that root owned.
    fn replace(&self) -> io::Result<()> {
        let (old, folder) = (self.path.metadata()?, File::open(self.path.with_file_name("."))?);
        let name = self.path.file_name().unwrap_or_default();
        let fill = |mut draft: &File| {
            draft.write_all(self.after.as_bytes())?;
            let new = draft.metadata()?;
            if new.uid() != old.uid() {
                fchown(draft, Some(old.uid()), None)?;
            }
            // An owner need not be in the file's group. No other group gets that one's rights.
            let has_group = new.gid() == old.gid() || fchown(draft, None, Some(old.gid())).is_ok();
            let kept = if has_group { 0o777 } else { 0o707 };
            draft.set_permissions(Permissions::from_mode(old.mode() & kept))
        };
        atomic::replace_at(folder.as_fd(), name, Durability::OldOrNew, fill).map(drop)
    }
}

fn entries<'a>(root: &'a Node, source: &'a str, syntax: Syntax) -> Vec<Entry<'a>> {
    let lists = LISTS.iter().flat_map(|keys| {
        keys.iter().fold(vec![root], |tables, key| {
            let fields = tables.into_iter().flat_map(Node::fields);
            fields
                .filter(|field| ["*", &field.key].contains(key))
                .map(|field| &field.value)
                .collect()
        })
    });
    let fields = lists.flat_map(Node::fields);
    fields.map(|field| Entry { name: &field.key, node: &field.value, source, syntax }).collect()
}

/// Whether the edited entry reads as wrapped, and unwrapping it gives the original back.
fn is_reversible(entry: &Entry, index: usize, edits: &[document::Edit]) -> bool {
    let syntax = entry.syntax;
    let round_trip = || {
        let wrapped = apply(entry.source, edits.to_vec())?;
        let root = syntax.parse(&wrapped).ok()?;
        let entry = entries(&root, &wrapped, syntax).into_iter().nth(index)?;
        let restored = apply(&wrapped, entry.unwrap().ok()?)?;
        let root = syntax.parse(&restored).ok()?;
        Some(entries(&root, &restored, syntax).get(index)?.meaning())
    };
    round_trip() == Some(entry.meaning())
}

/// A desktop client has no shell's PATH. A link on ours is preferred, as it outlasts an upgrade.
fn this_program() -> io::Result<String> {
    let (real, search_path) =
        (std::env::current_exe()?, std::env::var_os("PATH").unwrap_or_default());
    let mut links = std::env::split_paths(&search_path).map(|folder| folder.join("ari-supervise"));
    let link =
        links.find(|link| link.is_absolute() && link.canonicalize().is_ok_and(|it| it == real));
    let path = link.unwrap_or(real).into_os_string();
    path.into_string().map_err(|_| io::Error::other("this program's path is not UTF-8"))
}

fn places_for(file: &Path, state: &State) -> Result<Places, PolicyError> {
    let folder = file.parent().unwrap_or(file);
    let is_editors = folder.ends_with(".vscode") || folder.ends_with(".cursor");
    let project = folder.parent().filter(|_| is_editors).unwrap_or(folder);
    let (home, mut policy) =
        (std::env::home_dir(), crate::inspect::review::resolve("default", state)?);
    // A project stays writable though the user has activated its environment.
    let is_projects = |path: &Path| {
        path.ancestors().any(|it| it.ends_with("node_modules") || it.join("pyvenv.cfg").exists())
    };
    policy.files.tools.retain(|path| !is_projects(path));
    if let Some(path) = policy.environment.get_mut(std::ffi::OsStr::new("PATH")) {
        let others = std::env::split_paths(path).filter(|folder| !is_projects(folder));
        *path = std::env::join_paths(others).unwrap_or_else(|_| path.clone());
    }
    Ok(Places { home: home.unwrap_or_else(|| "/".into()), project: project.into(), policy })
}
