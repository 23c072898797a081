//! A rebase that is left unfinished can hold commands, which `git rebase --continue` would run on
//! the host. Inside the run they are ordinary work, so they are disabled when it ends.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bstr::ByteSlice;

use super::closing::Editor;
use super::note_writer::NoteWriter;
use super::rejection::Checked;
use super::repository::read_entry;
use crate::base::denial::{Denial, Guarantee};
use crate::base::descriptors::entry_at;
use crate::base::entry::{Entry, Kind};
use crate::base::paths;
use crate::base::paths::parent;

/// Git's folders for a rebase and for a series of picks.
const FOLDERS: [&str; 2] = ["rebase-merge", "sequencer"];
const SCRIPTS: [&str; 3] = ["git-rebase-todo", "strategy", "opts"];

/// An `exec` line, or a merge strategy that is a path to a program.
fn runs_something(script: &str, line: &[u8]) -> bool {
    match script {
        "git-rebase-todo" => matches!(line.fields().next(), Some(b"exec" | b"x")),
        _ => line.contains(&b'/'),
    }
}

pub fn before_change(path: &Path, notes: &mut NoteWriter) -> Checked {
    let mut end = paths::bytes(path).len();
    for name in paths::bytes(path).rsplit(|&byte| byte == b'/').take(2) {
        let folder = paths::from_bytes(&paths::bytes(path)[..end]);
        if is_state_folder(OsStr::from_bytes(name)) {
            notes.rebase(folder, || commands_in(folder))?;
        }
        end = end.saturating_sub(name.len() + 1);
    }
    Ok(())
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

/// `users` are the commands that were there before the run touched the folder.
pub fn disarm(folder: &Path, users: &[Vec<u8>], editor: &mut Editor) -> Vec<Denial> {
    let (mut denials, action) = (Vec::new(), "leave commands in");
    let reason = "continuing on the host would run them, so they were disabled";
    // A project may have a folder of that name.
    let git_dir = parent(folder);
    let is_gits = paths::fold(git_dir).ends_with(".git")
        || ["HEAD", "objects"].iter().any(|name| git_dir.join(name).symlink_metadata().is_ok());
    let scripts = SCRIPTS.iter().map(|script| (folder.join(script), *script));
    for (path, script) in [(folder.to_owned(), "")].into_iter().chain(scripts).filter(|_| is_gits) {
        let Ok(entry) = entry_at(&path) else { continue };
        match disable_commands(&entry, script, users, editor) {
            Ok(false) => {}
            Ok(true) => denials.push(Denial::new(Guarantee::Protected, action, &path, reason)),
            Err(rejection) => denials.push(rejection.late_denial(action, &path)),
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
    let mut kept = Vec::new();
    for whole in copy.content.lines_with_terminator() {
        let line = whole.lines().next().unwrap_or_default();
        if !runs_something(script, line) || users.iter().any(|own| own == line) {
            kept.extend(whole);
        } else if script == SCRIPTS[0] {
            // As a comment, so that the user can still see it and put it back.
            kept.extend([b"# ", whole].concat());
        }
    }
    if kept == copy.content {
        return Ok(false);
    }
    copy.content = kept;
    editor.replace(entry, &copy).map(|()| true)
}
