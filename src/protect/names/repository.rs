//! Git's config and pointer files, which are judged by what they say.

use std::io;
use std::path::{Component, Path, PathBuf};

use bstr::ByteSlice;
use nix::fcntl::OFlag;

use super::checker::Checker;
use super::classify::{Class, Pointer, View};
use super::moves::{Arrival, is_empty};
use super::places::{hook_trails, relative_hook_folders};
use super::rejection::{Checked, protected};
use crate::base::descriptors::{Copy, entry_at, open_entry, unlink};
use crate::base::entry::{Change, Entry, Kind};
use crate::base::paths;
use crate::base::paths::{Trail, fold, from_bytes, is_within, parent};
use crate::journal::Recorder;
use crate::protect::git::config::Setting;
use crate::protect::git::layout::{Repository, pointer};
use crate::protect::git::{config, edit};
use crate::protect::secrets::Request;

/// Checked content, to take the place of a file that the command may still hold open.
pub struct Replacement {
    pub path: PathBuf,
    pub copy: Copy,
}

impl Replacement {
    pub fn install(self, recorder: &mut Recorder) -> Checked {
        let entry = entry_at(&self.path)?;
        record_write(&entry, recorder)?;
        self.copy.install(&entry)?;
        recorder.after_own_write(&self.path);
        Ok(())
    }
}

pub(super) fn record_write(entry: &Entry, recorder: &mut Recorder) -> Checked {
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_TRUNC;
    Ok(recorder.before(&Change::Open { entry, flags, mode: 0o644 })?)
}

pub fn read_entry(entry: &Entry) -> io::Result<Copy> {
    Copy::of(&open_entry(entry, OFlag::O_RDONLY)?, config::MAX_BYTES)
}

impl Checker {
    /// Checks the file at `source`, which is about to become a config or pointer file.
    pub fn vet(&mut self, source: &Path, arrival: Arrival, class: Class) -> Checked<Replacement> {
        let mut copy = read_entry(&entry_at(source)?)?;
        match class {
            Class::Pointer(kind) => {
                self.check_pointer(kind, arrival.path, &copy.content, arrival.view)?
            }
            _ => copy.content = self.edit_config(arrival.path, b"", &copy.content, arrival.view)?,
        }
        Ok(Replacement { path: source.to_owned(), copy })
    }

    /// Git's own way to write its config: by renaming `config.lock`.
    pub fn install_by_rename(
        &mut self,
        from: &Entry,
        to: &Entry,
        class: Class,
        recorder: &mut Recorder,
    ) -> Checked {
        self.leave(from.path(), Kind::File)?;
        let copy = read_entry(from)?;
        recorder.before(&Change::Remove { entry: from })?;
        self.install(to, class, copy, recorder)?;
        self.ownership.note_gone(from.path());
        Ok(unlink(from)?)
    }

    /// Puts the command's content for a config or pointer file in place, if it is acceptable.
    pub fn install(
        &mut self,
        entry: &Entry,
        class: Class,
        mut copy: Copy,
        recorder: &mut Recorder,
    ) -> Checked {
        let (path, view) = (entry.path(), View::default());
        let is_runs = entry.stat.is_none() || self.earlier_runs.made(path);
        let mut replacements = Vec::new();
        if let Class::Pointer(kind) = class {
            if let Some(Err(refusal)) = entry.kind().map(|present| self.leave(path, present)) {
                let is_unchanged = read_entry(entry).is_ok_and(|it| it.content == copy.content);
                return if is_unchanged { Ok(()) } else { Err(refusal) };
            }
            self.check_pointer(kind, path, &copy.content, view)?;
            self.admit_folder(Arrival::new(path, Kind::File), &mut replacements)?;
        } else if entry.stat.is_some() {
            let masks = self.masks.clone();
            let unmasked_view = masks.unmasked_view.get().filter(|_| self.hidden.contains(path));
            let beneath =
                unmasked_view.map(|unmasked_view| unmasked_view.real(path)).transpose()?;
            let real = read_entry(beneath.as_ref().unwrap_or(entry))?;
            let content = self.edit_config(path, &real.content, &copy.content, view)?;
            if content == real.content {
                return Ok(());
            }
            if let Some((unmasked_view, beneath)) = unmasked_view.zip(beneath) {
                record_write(&beneath, recorder)?;
                return Ok(unmasked_view
                    .ask(&Request::Rewrite { path: paths::bytes(path).into(), content })?);
            }
            copy = Copy { content, mode: real.mode, ..copy };
        } else {
            copy.content = self.edit_config(path, b"", &copy.content, view)?;
        }
        replacements.push(Replacement { path: path.to_owned(), copy });
        replacements.into_iter().try_for_each(|replacement| replacement.install(recorder))?;
        if is_runs {
            self.ownership.add_own_file(path);
        }
        Ok(())
    }

    fn edit_config(
        &mut self,
        path: &Path,
        real: &[u8],
        proposed: &[u8],
        view: View,
    ) -> Checked<Vec<u8>> {
        // A repeated `git init` takes our refusal to change the config's mode to mean that the file
        // system has no modes.
        let misled = self.mode_probed && real.contains_str("filemode = true");
        let corrected = misled.then(|| proposed.replace("filemode = false", "filemode = true"));
        let masked = self.hidden.contains(path);
        let git_dir = parent(path);
        let movable = real.is_empty()
            || self.ownership.is_own(path)
            || git_dir.iter().any(|name| name == "modules");
        // A submodule's config says where its work tree is.
        let vouch = |setting: &Setting, added: bool| {
            setting.is("core", "worktree")
                && setting.heading.subsection.is_none()
                && movable
                && (!added || self.pin_inside(git_dir, from_bytes(setting.text()), view).is_some())
        };
        let content = edit::apply(real, corrected.as_deref().unwrap_or(proposed), masked, vouch)
            .or_else(|rejected| protected(path, rejected))?;
        for note in super::remotes::added(path, real, &content) {
            self.notes.append(note)?;
        }
        Ok(super::remotes::with_marks(real, content))
    }

    /// Where `path` leads, if it stays in a write grant without a link. No link may come there later.
    fn pin_inside(&mut self, start: &Path, path: &Path, view: View) -> Option<PathBuf> {
        let trail = Trail::follow_with(start, path, &|step| view.read_link(step));
        let grants = &self.files.write;
        // Elsewhere the host may have links that the sandbox does not show.
        let seen =
            |step: &PathBuf| grants.iter().any(|g| step.starts_with(g) || g.starts_with(step));
        let inside = is_within(&trail.end, grants) && !trail.end.starts_with(&self.files.state);
        // A later run pins only the folders above the end, so the way must pass no other.
        let mut after_a_name =
            path.components().skip_while(|it| !matches!(it, Component::Normal(_)));
        let is_direct = after_a_name.all(|it| it != Component::ParentDir);
        if !(inside && is_direct && trail.links.is_empty() && trail.steps.iter().all(seen)) {
            return None;
        }
        let changeable = trail.steps.iter().filter(|step| is_within(step, grants));
        let folded = Vec::from_iter(changeable.map(|step| fold(step).into_owned()));
        self.shared_pins.iter().try_for_each(|pins| pins.add(&folded)).ok()?;
        // Until then, another run could make one.
        trail.steps.iter().all(|step| view.read_link(step).is_none()).then(|| {
            self.places.pin(&trail, grants);
            trail.end
        })
    }

    fn check_pointer(&mut self, kind: Pointer, path: &Path, content: &[u8], view: View) -> Checked {
        let folder = parent(path);
        let sound = match kind {
            // Some tools leave an empty one, to stop git from looking further up.
            Pointer::DotGit if content.is_empty() => true,
            Pointer::DotGit => {
                let git_dir =
                    pointer(content, "gitdir: ").and_then(|to| self.pin_inside(folder, to, view));
                git_dir
                    .map(|git_dir| self.admit_work_tree(folder, &git_dir, view))
                    .transpose()?
                    .is_some()
            }
            Pointer::Common => {
                pointer(content, "") == Some(Path::new("../.."))
                    && parent(folder).ends_with("worktrees")
            }
            Pointer::Back => pointer(content, "").is_some_and(|back| back.ends_with(".git")),
        };
        if sound {
            Ok(())
        } else {
            protected(path, "it would lead git to a config and hooks that are not protected")
        }
    }

    /// A relative `core.hooksPath` holds in every work tree of its repository.
    pub fn admit_work_tree(&mut self, top: &Path, git_dir: &Path, view: View) -> Checked {
        let linked = fold(parent(git_dir)).ends_with("worktrees");
        let common = if linked { parent(parent(git_dir)) } else { git_dir };
        let (found, files) = (self.found.clone(), self.files.clone());
        let known = found.settings.keys().find(|known| fold(known) == fold(common));
        let common = known.map_or(common, PathBuf::as_path);
        for folder in relative_hook_folders(&found, common) {
            for Trail { end, links, .. } in hook_trails(top, folder, &files.write) {
                let moved_link =
                    folder.ancestors().any(|step| view.read_link(&top.join(step)).is_some());
                let guarded =
                    self.places.exact.covering(&fold(&end)).is_some() && view.rename.is_none();
                if !links.is_empty() || moved_link || !guarded && !is_empty(&view.locate(&end)) {
                    return protected(&top.join(folder), Class::Hook.reason());
                }
            }
            self.places.add_hooks(top, folder, &files.write);
        }
        // An empty folder that waits for its submodule holds nothing of the user's: it is a clone.
        if is_empty(top) && self.checkouts.is_submodule(top) {
            self.ownership.edit_users_folders(|folders| _ = folders.remove(&fold(top)));
            self.ownership.add_made_folder(top);
        }
        // An empty grant was made for this: a sibling folder can be granted only once it exists.
        let is_awaited = files.write.iter().any(|grant| grant == top) && is_empty(top);
        if known.is_some() && (is_awaited || self.class_in(top) != Class::Named) {
            let (git_dir, common) = (git_dir.to_owned(), common.to_owned());
            self.checkouts.add(Repository { git_dir, common, top: Some(top.to_owned()) });
        }
        Ok(())
    }
}
