//! A rebase that is left unfinished can hold commands, which `git rebase --continue` would run on
//! the host. Inside the run they are ordinary work. So each starts with a test that fails outside
//! a run, and when the run ends they become comments.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::checker::Checker;
use super::closing::Editor;
use super::disarming::{Disarmed, Rule, denial};
use super::notes::Note;
use super::rejection::Checked;
use super::repository::read_entry;
use crate::base::denial::Denial;
use crate::base::descriptors::entry_at;
use crate::base::entry::{Entry, Kind};
use crate::base::paths;
use crate::base::paths::parent;

/// Git's folders for a rebase and for a series of picks.
const FOLDERS: [&str; 2] = ["rebase-merge", "sequencer"];
const TODO: &str = "git-rebase-todo";
const SCRIPTS: [&str; 3] = [TODO, "strategy", "opts"];
/// Git gives the line to a shell, which exits here before it expands any of the rest.
const GUARD: &[u8] = br#" : "${ARI_RUN:?a sandboxed run added this command}";"#;

const ACTION: &str = "leave commands in";
const REASON: &str = "continuing on the host would run them, so they were disabled";

/// The folders that the run has touched, each with the commands that it held before.
pub type Rebases = BTreeMap<PathBuf, Vec<Vec<u8>>>;

/// An `exec` line, or a merge strategy that is a path to a program.
fn runs_something(script: &str, line: &[u8]) -> bool {
    match script {
        TODO => matches!(line.fields().next(), Some(b"exec" | b"x")),
        _ => line.contains(&b'/'),
    }
}

impl Checker {
    pub fn before_rebase_change(&mut self, path: &Path) -> Checked {
        let mut end = paths::bytes(path).len();
        for name in paths::bytes(path).rsplit(|&byte| byte == b'/').take(2) {
            let folder = paths::from_bytes(&paths::bytes(path)[..end]);
            if is_state_folder(OsStr::from_bytes(name)) {
                self.note_rebase(folder, path)?;
            }
            end = end.saturating_sub(name.len() + 1);
        }
        Ok(())
    }

    fn note_rebase(&mut self, folder: &Path, changing: &Path) -> Checked {
        if !self.rebases.contains_key(folder) {
            let users = commands_in(folder);
            self.notes.append(Note::Rebase(folder.into(), users.clone()))?;
            self.rebases.insert(folder.to_owned(), users);
        }
        if let Some(script) = script_at(changing).filter(|_| self.is_rebases(changing)) {
            let users = &self.rebases[folder];
            self.disarming.add(changing, || Rule::Rebase(script, users.clone()));
            self.disarming.expect(changing);
        }
        Ok(())
    }

    /// Whether this is a rebase's folder, or one of its files that can hold commands.
    pub fn is_rebases(&self, path: &Path) -> bool {
        let folder = if script_at(path).is_some() { parent(path) } else { path };
        folder.file_name().is_some_and(is_state_folder)
            && (self.places.git_dirs.contains(&paths::fold(parent(folder))) || is_gits(folder))
    }
}

fn script_at(path: &Path) -> Option<&'static str> {
    SCRIPTS.into_iter().find(|script| paths::fold(path).ends_with(script))
}

/// A project may have a folder of that name.
fn is_gits(folder: &Path) -> bool {
    let git_dir = parent(folder);
    paths::fold(git_dir).ends_with(".git")
        || parent(git_dir).ends_with(".git/worktrees")
        || ["HEAD", "objects"].iter().any(|name| git_dir.join(name).symlink_metadata().is_ok())
}

pub fn is_state_folder(name: &OsStr) -> bool {
    FOLDERS.iter().any(|known| name.eq_ignore_ascii_case(known))
        || !name.is_ascii() && FOLDERS.iter().any(|it| paths::fold(name.as_ref()).ends_with(it))
}

pub fn commands_in(folder: &Path) -> Vec<Vec<u8>> {
    SCRIPTS.iter().flat_map(|script| commands(folder, script)).collect()
}

fn commands(folder: &Path, script: &str) -> Vec<Vec<u8>> {
    let read = || Some(read_entry(&entry_at(&folder.join(script)).ok()?).ok()?.content);
    let text = read().unwrap_or_default();
    text.lines().filter(|line| runs_something(script, line)).map(Vec::from).collect()
}

/// `None` if nothing changes. `edit` gets each `exec` line of the run's as its first word and its
/// command. Its other commands are left out.
fn edited(
    script: &str,
    text: &[u8],
    users: &[Vec<u8>],
    edit: impl Fn(&[u8], &[u8]) -> Vec<u8>,
) -> Option<Vec<u8>> {
    let mut kept = Vec::new();
    for whole in text.lines_with_terminator() {
        let line = whole.lines().next().unwrap_or_default();
        if !runs_something(script, line) || users.iter().any(|own| own == line) {
            kept.extend(whole);
        } else if let Some(word) = line.fields().next().filter(|_| script == TODO) {
            let (start, command) = whole.split_at(whole.find(word)? + word.len());
            kept.extend(edit(start, command.strip_prefix(GUARD).unwrap_or(command)));
        }
    }
    (kept != text).then_some(kept)
}

/// For the time of the run.
pub fn guarded(path: &Path, script: &str, text: &[u8], users: &[Vec<u8>]) -> Option<Disarmed> {
    let content = edited(script, text, users, |start, command| [start, GUARD, command].concat())?;
    Some(Disarmed { content, denial: (script != TODO).then(|| denial(ACTION, path, REASON)) })
}

/// At its end. `users` are the commands that were there before the run touched the folder.
pub fn disarm(folder: &Path, users: &[Vec<u8>], editor: &mut Editor) -> Vec<Denial> {
    let (mut denials, is_gits) = (Vec::new(), is_gits(folder));
    let scripts = SCRIPTS.iter().map(|script| (folder.join(script), *script));
    for (path, script) in [(folder.to_owned(), "")].into_iter().chain(scripts).filter(|_| is_gits) {
        let Ok(entry) = entry_at(&path) else { continue };
        match disable_commands(&entry, script, users, editor) {
            Ok(false) => {}
            Ok(true) => denials.push(denial(ACTION, &path, REASON)),
            Err(rejection) => denials.push(rejection.late_denial(ACTION, &path)),
        }
    }
    denials
}

/// Returns whether there were any. `script` is empty for the folder itself.
fn disable_commands(
    entry: &Entry,
    script: &str,
    users: &[Vec<u8>],
    editor: &mut Editor,
) -> Checked<bool> {
    let is_link = entry.kind() == Some(Kind::Link);
    if !is_link && (script.is_empty() || entry.kind() != Some(Kind::File)) {
        return Ok(false);
    }
    let Ok(mut copy) = read_entry(entry) else { return editor.remove(entry).map(|()| true) };
    // As a comment, so that the user can still see it and put it back.
    let as_comment = |start: &[u8], command: &[u8]| [b"# ", start, command].concat();
    let Some(kept) = edited(script, &copy.content, users, as_comment) else { return Ok(false) };
    copy.content = kept;
    editor.replace(entry, &copy).map(|()| true)
}
