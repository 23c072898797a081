//! A `.env` and a rebase's to-do list are the run's to write, and the host obeys them meanwhile. So
//! each is disarmed as it is renamed into place, and looked at for as long as anyone can write it.
//!
//! The command gets the real file, since it must read back at once what it wrote. Its `write` never
//! reaches the keeper, so what it writes in place is in force until the next look.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;

use super::checker::Checker;
use super::closing::Editor;
use super::dotenv::{self, UsersText};
use super::notes::Note;
use super::rebase;
use super::rejection::{Checked, protected};
use super::repository::Replacement;
use crate::base::denial::{Denial, Guarantee};
use crate::base::descriptors::{Copy, entry_at, open_entry, unlink};
use crate::base::entry::{Change, Entry, Kind};
use crate::base::stamp::Stamp;
use crate::journal::Recorder;
use crate::protect::git::config;
use crate::sys::lease::{has_no_writer, has_writer};

/// How often a file may be found armed. Writing it in a loop would keep it so.
const MAX_FINDS: usize = 16;

pub enum Rule {
    Dotenv(UsersText),
    /// One of a rebase's files, and the user's own commands.
    Rebase(&'static str, Vec<Vec<u8>>),
}

/// A text without what the host would obey. There is no denial if it works as before in the run.
pub struct Disarmed {
    pub content: Vec<u8>,
    pub denial: Option<Denial>,
}

#[derive(Default)]
pub struct Disarming {
    /// Each with how often it was found armed.
    rules: BTreeMap<PathBuf, (Rule, usize)>,
    /// Those that the change at hand touches.
    due: Vec<PathBuf>,
    writable: Vec<Writable>,
    denials: Vec<Denial>,
}

/// A file that the command may still write.
struct Writable {
    path: PathBuf,
    file: File,
    /// Once a copy has its name: that copy, and what the file held then.
    replaced: Option<(Option<Stamp>, Vec<u8>)>,
}

/// What a look at the files has done.
#[derive(Default)]
pub struct Disarmament {
    pub replaced: Vec<PathBuf>,
    pub denials: Vec<Denial>,
}

impl Disarming {
    pub fn add(&mut self, path: &Path, rule: impl FnOnce() -> Rule) {
        self.rules.entry(path.to_owned()).or_insert_with(|| (rule(), 0));
    }

    /// The file, which has a rule, is about to change.
    pub fn expect(&mut self, path: &Path) {
        self.due.push(path.to_owned());
    }

    fn is_spent(&self, path: &Path) -> bool {
        self.rules.get(path).is_some_and(|(_, finds)| *finds >= MAX_FINDS)
    }

    /// For any change that may leave the command able to write the file at `path`.
    pub fn may_hold_open(&self, path: &Path) -> Checked {
        if self.is_spent(path) && self.due.iter().any(|due| due == path) {
            let reason = "the run has again and again written into it what the host would obey";
            return protected(path, reason);
        }
        Ok(())
    }

    fn disarmed(&self, path: &Path, text: &[u8]) -> Option<Disarmed> {
        match &self.rules.get(path)?.0 {
            Rule::Dotenv(users) => dotenv::disarmed(path, text, users),
            Rule::Rebase(script, users) => rebase::guarded(path, script, text, users),
        }
    }

    fn start_watching(&mut self, path: PathBuf, recorder: &mut Recorder) {
        let Some(entry) = entry_at(&path).ok().filter(|it| it.kind() == Some(Kind::File)) else {
            return;
        };
        if self.writable.iter().any(|known| known.path == path && is_at(&known.file, &entry)) {
            return;
        }
        match open_entry(&entry, OFlag::O_RDONLY) {
            Ok(file) => self.writable.push(Writable { path, file, replaced: None }),
            Err(_) => self.remove(&entry, recorder),
        }
    }

    fn remove(&mut self, entry: &Entry, recorder: &mut Recorder) {
        self.denials.push(Editor::Keeper(recorder).remove_unchecked(entry));
    }

    /// Returns whether to look again.
    fn look_at(
        &mut self,
        writable: &mut Writable,
        recorder: &mut Recorder,
        replaced: &mut Vec<PathBuf>,
    ) -> Checked<bool> {
        // Asked before the content is read.
        let is_open = !has_no_writer(writable.file.as_fd());
        let (path, entry) = (&writable.path, entry_at(&writable.path).ok());
        let read = |mut file: &File| -> io::Result<Copy> {
            file.rewind()?;
            Copy::of(file, config::MAX_BYTES)
        };
        let (entry, mut copy) = match (&writable.replaced, entry, read(&writable.file)) {
            (Some((_, then)), _, Ok(now)) if now.content == *then => return Ok(is_open),
            (Some((stamp, _)), Some(entry), Ok(now)) if Stamp::of_status_at(path) == *stamp => {
                (entry, now)
            }
            (Some(_), ..) => {
                let reason = "it was disarmed while it was open, and the rest could not be added";
                return protected(path, reason);
            }
            (None, Some(entry), now) if is_at(&writable.file, &entry) => match now {
                Ok(now) => (entry, now),
                Err(_) => {
                    self.remove(&entry, recorder);
                    return Ok(false);
                }
            },
            (None, ..) => return Ok(false),
        };
        let (disarmed, written) = (self.disarmed(path, &copy.content), copy.content.clone());
        if writable.replaced.is_none() {
            let Some((_, finds)) = disarmed.as_ref().and(self.rules.get_mut(path)) else {
                return Ok(is_open);
            };
            *finds += 1;
        }
        if let Some(Disarmed { content, denial }) = disarmed {
            copy.content = content;
            self.denials.extend(denial);
        }
        Editor::Keeper(recorder).replace(&entry, &copy)?;
        recorder.after(None);
        replaced.push(path.clone());
        writable.replaced = Some((Stamp::of_status_at(path), written));
        Ok(is_open)
    }
}

fn is_at(file: &File, entry: &Entry) -> bool {
    let both = file.metadata().ok().zip(entry.stat);
    both.is_some_and(|(open, named)| (open.dev(), open.ino()) == (named.st_dev as _, named.st_ino))
}

impl Checker {
    /// Makes no system call unless such a file has just changed, or is open.
    pub fn disarm(&mut self, recorder: &mut Recorder) -> Disarmament {
        let (state, mut replaced) = (&mut self.disarming, Vec::new());
        for path in std::mem::take(&mut state.due) {
            state.start_watching(path, recorder);
        }
        for mut writable in std::mem::take(&mut state.writable) {
            match state.look_at(&mut writable, recorder, &mut replaced) {
                Ok(true) => state.writable.push(writable),
                Ok(false) => {}
                Err(why) => state.denials.push(why.late_denial("write", &writable.path)),
            }
        }
        let denials = std::mem::take(&mut state.denials);
        denials.iter().for_each(|denial| _ = self.notes.append(Note::Altered(denial.clone())));
        Disarmament { replaced, denials }
    }

    /// Returns whether a disarmed copy has taken the place of this file's rename.
    pub fn rename_disarmed(
        &mut self,
        from: &Entry,
        to: &Entry,
        recorder: &mut Recorder,
    ) -> Checked<bool> {
        let (state, path) = (&self.disarming, to.path());
        if !state.due.iter().any(|due| due == path) {
            return Ok(false);
        }
        let read = |file: File| -> io::Result<(bool, Copy, File)> {
            // Asked before the content is read.
            let is_open = has_writer(file.as_fd()) == Some(true);
            Ok((is_open, Copy::of(&file, config::MAX_BYTES)?, file))
        };
        let Ok((is_open, mut copy, file)) = open_entry(from, OFlag::O_RDONLY).and_then(read) else {
            return protected(path, "it is too large or cannot be read, so it cannot be checked");
        };
        let written = copy.content.clone();
        let denial = match state.disarmed(path, &copy.content) {
            Some(Disarmed { content, denial }) => {
                copy.content = content;
                denial
            }
            // The command may hold the original open.
            None if state.is_spent(path) => None,
            None => return Ok(false),
        };
        recorder.before(&Change::Remove { entry: from })?;
        Replacement { path: path.to_owned(), copy }.install(recorder)?;
        self.disarming.denials.extend(denial);
        if is_open {
            let replaced = Some((Stamp::of_status_at(path), written));
            self.disarming.writable.push(Writable { path: path.to_owned(), file, replaced });
        }
        self.ownership.note_gone(from.path());
        unlink(from)?;
        Ok(true)
    }
}

pub fn denial(action: &str, path: &Path, reason: impl Into<String>) -> Denial {
    Denial::new(Guarantee::Protected, action, path, reason.into())
}
