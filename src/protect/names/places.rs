//! Where the protected names are: the profile's patterns, and whatever links and git's config lead
//! to. Worked out at launch, because the sandbox's view lacks some of the host's links.

use std::path::{Path, PathBuf};

use crate::base::files::Files;
use crate::base::paths;
use crate::base::paths::{PathSet, Trail, fold, is_within, parent};
use crate::base::pattern::{Absolute, Home, Pattern, Patterns};
use crate::protect::git::settings::Settings;
use crate::protect::survey::Found;

/// For a `core.hooksPath` that names the work tree itself, which cannot be protected as a whole.
pub const HOOK_NAMES: &str = "applypatch-msg pre-applypatch post-applypatch pre-commit \
    pre-merge-commit prepare-commit-msg commit-msg post-commit pre-rebase post-checkout post-merge \
    pre-push pre-receive update proc-receive post-receive post-update reference-transaction \
    push-to-checkout pre-auto-gc post-rewrite sendemail-validate post-index-change";

const GIT_FILES: [&str; 4] = ["config", "config.worktree", "commondir", "gitdir"];

/// Every path in here is folded.
#[derive(Clone, Debug, Default)]
pub struct Places {
    pub patterns: Patterns,
    /// Protected, with all that lies in them.
    pub exact: PathSet,
    /// On the way to something protected: no link may come here, and one that is here must stay.
    pub pinned: PathSet,
    /// Repositories stay what they are, even while their `HEAD` is gone.
    pub git_dirs: PathSet,
}

impl Places {
    pub(in crate::protect) fn locate(files: &Files, home: &Home, found: &Found) -> Self {
        let mut places = Self::default();
        let grants = &files.write;

        for text in &files.protect {
            if !text.starts_with('/') {
                places.patterns.push(Pattern::new(text));
            } else if !home.lacks(text) {
                let Absolute { start, rest } = home.split(text);
                places.add(&home.follow(&start), Some(&rest), grants);
            }
        }
        for settings in found.settings.values().chain([&found.user_settings]) {
            let absolute = settings.hook_folders.iter().filter(|folder| folder.is_absolute());
            absolute.for_each(|folder| places.add_hooks(Path::new("/"), folder, grants));
            settings.includes.iter().for_each(|file| places.add(&Trail::of(file), None, grants));
        }
        for repository in &found.repositories {
            let git_dirs = [&repository.git_dir, &repository.common];
            places.git_dirs.extend(git_dirs.map(|folder| fold(folder)));
            places.pinned.extend(git_dirs.iter().flat_map(|f| f.ancestors()).map(fold));
            // Hooks of a push run in the git folder, all others at the top of the work tree.
            for start in repository.top.iter().chain([&repository.git_dir]) {
                for folder in relative_hook_folders(found, &repository.common) {
                    places.add_hooks(start, folder, grants);
                }
            }
        }
        let mut links: Vec<&PathBuf> = found.links.iter().collect();
        // A link's target may hold further links.
        loop {
            let count = links.len();
            links.retain(|link| !places.follow_link(link, grants));
            if links.len() == count {
                return places;
            }
        }
    }

    /// Protects where a trail ends, or only `rest` below that.
    pub fn add(&mut self, trail: &Trail, rest: Option<&Pattern>, grants: &[PathBuf]) {
        self.pin(trail, grants);
        if grants.iter().any(|grant| trail.end.starts_with(grant) || grant.starts_with(&trail.end))
        {
            match rest.filter(|rest| !rest.is_empty()) {
                Some(rest) => self.patterns.push(rest.under(&trail.end)),
                None => _ = self.exact.insert(&fold(&trail.end)),
            }
        }
    }

    pub fn pin(&mut self, trail: &Trail, grants: &[PathBuf]) {
        let changeable = trail.steps.iter().filter(|step| is_within(step, grants));
        self.pinned.extend(changeable.map(|step| fold(step)));
    }

    pub fn add_hooks(&mut self, start: &Path, folder: &Path, grants: &[PathBuf]) {
        hook_trails(start, folder, grants).iter().for_each(|trail| self.add(trail, None, grants));
    }

    /// Returns whether the link leads to anything protected.
    fn follow_link(&mut self, link: &Path, grants: &[PathBuf]) -> bool {
        let folded = fold(link);
        let names = paths::names(&folded);
        let by_pattern =
            (1..=names.len()).rev().find_map(|end| self.patterns.matching(&names[..end]));
        let in_git_dir = |path: &Path| self.git_dirs.contains(parent(path));
        let whole = by_pattern.is_some_and(|(pattern, _)| !pattern.exception)
            || self.exact.covering(&folded).is_some()
            || GIT_FILES.iter().any(|name| folded.ends_with(name)) && in_git_dir(&folded)
            || folded.ancestors().take(2).any(|path| path.ends_with("hooks") && in_git_dir(path));
        let inside = self.patterns.leading_through(&names);
        if !whole && inside.is_empty() && !folded.ends_with(".git") {
            return false;
        }
        let trail = Trail::of(link);
        self.pin(&trail, grants);
        inside.iter().for_each(|(_, rest)| self.add(&trail, Some(rest), grants));
        if whole {
            self.add(&trail, None, grants);
        }
        true
    }
}

pub fn relative_hook_folders<'a>(
    found: &'a Found,
    common: &Path,
) -> impl Iterator<Item = &'a PathBuf> + use<'a> {
    let all = found.settings.get(common).into_iter().chain([&found.user_settings]);
    all.flat_map(|settings: &Settings| &settings.hook_folders).filter(|folder| folder.is_relative())
}

/// The ways to all that a `core.hooksPath` makes a hook.
pub fn hook_trails(start: &Path, folder: &Path, grants: &[PathBuf]) -> Vec<Trail> {
    let trail = Trail::follow(start, folder);
    if start.starts_with(&trail.end) || grants.first().is_some_and(|w| w.starts_with(&trail.end)) {
        HOOK_NAMES.split(' ').map(|name| Trail::follow(start, &folder.join(name))).collect()
    } else {
        vec![trail]
    }
}
