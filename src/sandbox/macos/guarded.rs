//! The rules for protected and hidden names. Seatbelt judges a path and never its content, so
//! what the Linux keeper would inspect is refused here. It cannot tell a rename from a creation or
//! a removal either, so the folders that hold such a name are held in place. What comes in with
//! any other folder is left to the keeper's sweep.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::names::{self, BELOW, ITSELF, TREE};
use super::plan::{EVERYTHING, WRITING};
use super::rule::{Filter, Reason, Rules};
use crate::base::denial::Guarantee::{Network, Protected, Secrets};
use crate::base::entry::Kind;
use crate::base::files::Files;
use crate::base::paths::{DEPENDENCY_FOLDERS, is_dependency_folder, is_within};
use crate::base::pattern::{Part, Pattern};
use crate::protect::names::Outline;
use crate::protect::secrets::Masks;

const NAMED: Reason =
    Reason::new(Protected, "a program on the host may run what it says without asking").yielding();
const EXCEPTED: Reason = Reason::new(Protected, "the profile makes an exception for it");
const LIFTED: Reason = Reason::new(Protected, "it is named in --write, or is the workspace");
const GIT: Reason =
    Reason::new(Protected, "it is among git's hooks and config, or leads git to them").yielding();
const DOTENV: Reason =
    Reason::new(Protected, "an agent on the host would obey the variables in it").yielding();
const LEADING: Reason = Reason::new(
    Protected,
    "a folder moved there could hold a protected file; make or remove it outside the sandbox",
);
const REDIRECTING: Reason = Reason::new(Protected, "a link there would redirect a protected file");
const HOLDING: Reason =
    Reason::new(Protected, "it is a grant, or holds something guarded, so it stays in place");
const HIDDEN: Reason = Reason::new(Secrets, "it is a hidden secret").yielding();
const SOCKET: Reason =
    Reason::new(Network, "in a private folder, this socket of the host could be used");

/// In a git folder.
const GIT_FILES: [&str; 7] = [
    "hooks",
    "config",
    "config.lock",
    "config.worktree",
    "config.worktree.lock",
    "commondir",
    "gitdir",
];
const GIT_FOLDERS: [&str; 3] = [".git", ".git/modules/**", ".git/worktrees/*"];
/// Where a new git folder would be taken for one of the user's.
const NEW_GIT_FOLDERS: [&str; 4] =
    [".git/modules", ".git/modules/*", ".git/worktrees", ".git/worktrees/*"];
/// What `git init` writes among those files. The sweep judges a new repository's config.
const OF_GIT_INIT: &str = r"/\.git/(config|config\.lock|hooks|hooks/[^/]*\.sample)$";

pub struct Guarded<'a> {
    files: &'a Files,
    outline: &'a Outline,
    /// Without those that a later exception repeats.
    patterns: Vec<&'a Pattern>,
}

/// Folders, and how many names of a path in them no longer count for a match.
#[derive(Clone, Copy)]
struct Scope<'a>(&'a [PathBuf], usize);

impl<'a> Guarded<'a> {
    pub fn new(files: &'a Files, outline: &'a Outline) -> Self {
        let all = &outline.patterns;
        let is_repealed = |index: usize| {
            let shape = |pattern: &'a Pattern| (&pattern.parts, pattern.absolute);
            all[index + 1..]
                .iter()
                .any(|later| later.exception && shape(later) == shape(&all[index]))
        };
        let patterns = (0..all.len()).filter(|index| !is_repealed(*index)).map(|index| &all[index]);
        Self { files, outline, patterns: patterns.collect() }
    }

    pub fn protect(&self, rules: &mut Rules) {
        let files = self.files;
        self.protect_in(Scope(&files.write, 0), rules);
        let is_granted = |path: &&PathBuf| is_within(path, &files.write);
        let named = files.named_write.iter().chain([&files.workspace]).filter(is_granted);
        for path in BTreeSet::from_iter(named) {
            if path.is_file() || !self.outline.may_cover(path) {
                let itself = (!path.is_dir()).then(|| Filter::Literal(path.clone()));
                rules.allow(WRITING, LIFTED, itself);
            } else {
                rules.allow(WRITING, LIFTED, [Filter::Subpath(path.clone())]);
                self.protect_in(Scope(std::slice::from_ref(path), names::depth(path)), rules);
            }
        }
    }

    fn protect_in(&self, scope: Scope, rules: &mut Rules) {
        let mut rest = &self.patterns[..];
        for run in self.patterns.chunk_by(|one, next| one.exception == next.exception) {
            rest = &rest[run.len()..];
            if run[0].exception {
                rules.allow(WRITING, EXCEPTED, scope.matching(run.iter().copied(), ITSELF));
                continue;
            }
            // An exception opens what lies below it only against the patterns that match it.
            let exceptions = |pattern: &Pattern| -> Vec<&Pattern> {
                let opens = |later: &&Pattern| later.exception && pattern.covers(&texts(later));
                rest.iter().copied().filter(opens).collect()
            };
            let (whole, opened): (Vec<&Pattern>, Vec<&Pattern>) =
                run.iter().partition(|pattern| exceptions(pattern).is_empty());
            let mut filters = self.among_users_files(scope, whole, TREE);
            for pattern in opened {
                let below = Filter::any(scope.matching(exceptions(pattern), BELOW));
                let named = self.among_users_files(scope, vec![pattern], TREE);
                filters.extend(named.into_iter().map(|filter| filter.unless(below.clone())));
            }
            rules.deny(WRITING, NAMED, filters);
        }
        let dotenvs = self.among_users_files(scope, vec![&Pattern::new(".env")], ITSELF);
        rules.deny(WRITING, DOTENV, dotenvs.into_iter().map(|it| it.unless(Filter::Folder)));
        rules.deny(WRITING, GIT, self.git(scope));
    }

    /// Packages ship such names, so most patterns do not hold in a dependency folder.
    fn among_users_files(
        &self,
        scope: Scope,
        patterns: Vec<&Pattern>,
        ending: &str,
    ) -> Vec<Filter> {
        let is_dependency =
            |name: &&[u8]| DEPENDENCY_FOLDERS.iter().any(|it| it.as_bytes() == *name);
        let (everywhere, users): (Vec<&Pattern>, Vec<&Pattern>) = patterns
            .into_iter()
            .partition(|pattern| pattern.absolute || texts(pattern).iter().any(is_dependency));
        let users = scope.matching(users, ending).into_iter();
        let users = users.map(|filter| filter.unless(self.dependencies()));
        users.chain(scope.matching(everywhere, ending)).collect()
    }

    /// Only names below the grant count, and none in a protected folder.
    fn dependencies(&self) -> Filter {
        let holds_name = |grant: &&PathBuf| grant.iter().any(is_dependency_folder);
        let floor =
            self.files.write.iter().filter(holds_name).map(|grant| names::depth(grant)).max();
        let start = floor.map(|floor| names::any_names(floor) + "(/.*)?").unwrap_or_default();
        let folders = self.outline.present.iter().filter(|(_, kind)| *kind == Kind::Folder);
        let mut protected: Vec<&PathBuf> = folders.map(|(path, _)| path).collect();
        protected.dedup_by(|inner, outer| inner.starts_with(outer));
        Filter::regex(format!("{start}/({})/", DEPENDENCY_FOLDERS.join("|")))
            .unless(Filter::any(protected.into_iter().cloned().map(Filter::Subpath)))
    }

    fn git(&self, scope: Scope) -> Vec<Filter> {
        let in_folder =
            |folder: &'static str| GIT_FILES.map(|name| Pattern::new(&format!("{folder}/{name}")));
        let mut patterns: Vec<Pattern> = GIT_FOLDERS.into_iter().flat_map(in_folder).collect();
        for folder in self.unusual_git_dirs() {
            patterns.extend(GIT_FILES.map(|name| Pattern::exactly(&folder.join(name))));
        }
        let named = scope.matching(&patterns, TREE).into_iter();
        let mut filters = Vec::from_iter(named.map(|it| it.unless(self.in_new_repository())));
        let pointer = scope.matching([&Pattern::new(".git")], ITSELF);
        filters.extend(pointer.into_iter().map(|filter| filter.unless(Filter::Folder)));
        // With this file, git takes any folder for a repository, and reads a config there.
        let known = self.unusual_git_dirs().cloned().map(Filter::Subpath);
        let known = Filter::any(known.chain(names::relative(&Pattern::new(".git"), 0, BELOW)));
        let heads = scope.matching([&Pattern::new("HEAD")], ITSELF);
        filters.extend(
            heads.into_iter().map(|head| head.unless(Filter::Folder).unless(known.clone())),
        );
        filters
    }

    fn in_new_repository(&self) -> Option<Filter> {
        let known = Vec::from_iter(self.outline.git_dirs.iter().map(|it| Pattern::exactly(it)));
        let known = Filter::any(Scope(&self.files.write, 0).matching(&known, BELOW));
        let written = Filter::regex(OF_GIT_INIT).unless(Filter::Link).unless(known);
        self.outline.takes_new_repositories.then_some(written)
    }

    fn unusual_git_dirs(&self) -> impl Iterator<Item = &PathBuf> {
        self.outline.git_dirs.iter().filter(|folder| !folder.iter().any(|name| name == ".git"))
    }

    pub fn hide(&self, masks: &Masks, rules: &mut Rules) {
        let mut by_name: BTreeMap<String, Vec<Filter>> = BTreeMap::new();
        for path in masks.paths() {
            if let Some((name, folder)) = names::name_of(path).zip(path.parent()) {
                by_name.entry(name).or_default().push(Filter::Subpath(folder.into()));
            }
        }
        let in_any_case = by_name
            .into_iter()
            .filter_map(|(name, folders)| Some(Filter::any(folders)?.and(Filter::regex(name))));
        let as_found = masks.paths().map(|path| Filter::Subpath(path.into()));
        rules.deny(EVERYTHING, HIDDEN, as_found.chain(in_any_case));
        rules.deny(WRITING, HIDDEN, self.outline.secret_links.iter().cloned().map(Filter::Literal));
    }

    /// `private` are the run's own folders. A link in place of one would mislead the next run.
    pub fn hold_in_place(&self, private: &[PathBuf], rules: &mut Rules) {
        let scope = Scope(&self.files.write, 0);
        let mut leading: Vec<Pattern> = Vec::new();
        for pattern in self.patterns.iter().filter(|pattern| !pattern.exception) {
            for used in 1..pattern.parts.len() {
                let parts = pattern.parts[..used].to_vec();
                // `pinned` has the plain start of an absolute pattern.
                let is_new = |part: &Part| match part {
                    Part::Literal(_) => !pattern.absolute,
                    Part::Glob { .. } | Part::AnyDepth => true,
                };
                let is_named = parts.iter().any(|part| *part != Part::AnyDepth);
                if is_named
                    && parts.iter().any(is_new)
                    && !leading.iter().any(|it| it.parts == parts)
                {
                    leading.push(Pattern { parts, ..(*pattern).clone() });
                }
            }
        }
        let (absolute, anywhere) = leading.iter().partition(|pattern| pattern.absolute);
        let links = Filter::any(self.among_users_files(scope, anywhere, ITSELF));
        let links = links.map(|filter| filter.and(Filter::Link));
        rules.deny("file-write-create file-write-unlink", REDIRECTING, links);

        let mut filters = self.among_users_files(scope, absolute, ITSELF);
        if !self.outline.takes_new_repositories {
            filters.extend(scope.matching([&Pattern::new(".git")], ITSELF));
        }
        filters.extend(scope.matching(&NEW_GIT_FOLDERS.map(Pattern::new), ITSELF));
        filters.extend(scope.matching(&self.outline.pinned, ITSELF));
        let not_files = Filter::any(filters).map(|filter| filter.unless(Filter::RegularFile));
        rules.deny("file-write-create file-write-unlink", LEADING, not_files);

        let sockets = &self.outline.sockets;
        rules.deny(
            "file-write-unlink file-link",
            SOCKET,
            sockets.iter().cloned().map(Filter::Literal),
        );

        let held = BTreeSet::from_iter(self.outline.held.iter().chain(private));
        rules.deny("file-write-unlink", HOLDING, held.into_iter().cloned().map(Filter::Literal));
    }
}

impl Scope<'_> {
    fn matching<'p>(
        self,
        patterns: impl IntoIterator<Item = &'p Pattern>,
        ending: &str,
    ) -> Vec<Filter> {
        let Self(folders, floor) = self;
        let (mut filters, mut relative) = (Vec::new(), Vec::new());
        for pattern @ Pattern { parts, absolute, .. } in patterns {
            if !absolute {
                relative.extend(names::relative(pattern, floor, ending));
            } else if parts.len() > floor || parts.contains(&Part::AnyDepth) {
                // What only lies above a folder says nothing about the names in it.
                let reaches = |folder: &&PathBuf| {
                    ending != ITSELF
                        || parts.len() >= names::depth(folder)
                        || parts.contains(&Part::AnyDepth)
                };
                let folders = folders.iter().filter(reaches);
                filters.extend(folders.filter_map(|folder| names::within(folder, pattern, ending)));
            }
        }
        let inside = Filter::any(folders.iter().cloned().map(Filter::Subpath));
        filters.extend(inside.zip(Filter::any(relative)).map(|(inside, named)| inside.and(named)));
        filters
    }
}

/// A pattern's own text, as if it were a path.
fn texts(pattern: &Pattern) -> Vec<&[u8]> {
    let parts = pattern.parts.iter().map(|part| match part {
        Part::Literal(text) | Part::Glob { text, .. } => &text[..],
        Part::AnyDepth => b"**",
    });
    parts.collect()
}
