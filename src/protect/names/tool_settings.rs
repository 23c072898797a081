//! A tool's own settings file is protected, yet the tool may save a model or a theme in it.

use std::path::Path;

use bstr::ByteSlice;

use super::checker::Checker;
use super::rejection::{Checked, protected};
use super::repository::{Replacement, read_entry};
use crate::base::descriptors::{Copy, unlink};
use crate::base::document::{Format, first_difference};
use crate::base::entry::{Change, Entry, Kind};
use crate::base::text::printable;
use crate::journal::Recorder;

impl Checker {
    pub fn is_tool_settings(&self, entry: &Entry) -> bool {
        self.files.harmless.contains_key(entry.path())
            && entry.kind().is_none_or(|kind| kind == Kind::File)
    }

    /// Most tools save by renaming a draft. A checked copy of it is what takes the file's place.
    pub fn save_tool_settings(
        &mut self,
        from: &Entry,
        to: &Entry,
        recorder: &mut Recorder,
    ) -> Checked {
        self.leave(from.path(), Kind::File)?;
        let replacement = self.vet_tool_settings(to, read_entry(from)?)?;
        recorder.before(&Change::Remove { entry: from })?;
        replacement.install(recorder)?;
        self.ownership.note_gone(from.path());
        Ok(unlink(from)?)
    }

    /// For a tool that wrote the file in place, and so got a pending one.
    pub fn install_tool_settings(
        &self,
        to: &Entry,
        copy: Copy,
        recorder: &mut Recorder,
    ) -> Checked {
        self.vet_tool_settings(to, copy)?.install(recorder)
    }

    fn vet_tool_settings(&self, to: &Entry, mut copy: Copy) -> Checked<Replacement> {
        let real = to.stat.map(|_| read_entry(to)).transpose()?;
        let old = real.as_ref().map_or(&[][..], |real| &real.content);
        self.check_tool_settings(to.path(), old, &copy.content)?;
        // Nobody else may write a new one, and it may come to hold a login.
        copy.mode = real.map_or(0o600, |real| real.mode);
        Ok(Replacement { path: to.path().to_owned(), copy })
    }

    fn check_tool_settings(&self, path: &Path, old: &[u8], new: &[u8]) -> Checked {
        let format = Format::of(path);
        // Parsers disagree on whether a lone carriage return ends a comment.
        let is_plain = !new.lines().any(|line| line.contains(&b'\r'));
        let Some((old, new)) = format.parse(old).zip(format.parse(new)).filter(|_| is_plain) else {
            return protected(
                path,
                "it is not a valid settings file, so the change cannot be checked",
            );
        };
        let harmless: Vec<&str> = self.files.harmless[path].iter().map(String::as_str).collect();
        first_difference(Some(&old), Some(&new), &harmless).map_or(Ok(()), |field| {
            let field = printable(field);
            protected(
                path,
                format!("`{field}` is not among the settings that are known to run nothing"),
            )
        })
    }
}
