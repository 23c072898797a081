//! Picks the secret files out of the launch walk, and makes their masks.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use nix::unistd::{AccessFlags, access};

use super::baseline::Baseline;
use super::masks::{Masks, Shown, Source};
use super::names::{Names, Rule, Scope};
use super::own;
use super::stand_in::{Evidence, ignore_line};
use super::unsearched::Unsearched;
use super::{installations, system};
use crate::base::entry::Kind;
use crate::base::files::Files;
use crate::base::paths;
use crate::base::paths::{Trail, in_dependency_folder, is_within, parent, read_regular};
use crate::base::pattern::Home;
use crate::base::stamp::Stamp;
use crate::base::walk::{Listed, hard_links, linked_file};
use crate::protect::git::layout::Repository;
use crate::protect::git::settings::Settings;
use crate::protect::git::{config, credentials, history};
use crate::protect::survey::Found;

const MAX_IGNORE_FILE_BYTES: u64 = 8 << 20;

#[derive(Debug)]
pub enum Hit {
    Secret(PathBuf, Evidence),
    /// A candidate that holds no secret, as it was before it was read.
    Harmless(PathBuf, Stamp),
    Link(PathBuf, Rule),
    WholeFolder(PathBuf),
    /// Git would miss its tracked files, so they are hidden one by one.
    OpenFolder(PathBuf),
    /// A folder in which the host may put a secret during the run.
    Watched(PathBuf),
}

impl Hit {
    /// Another user's folder can be closed to listing and still open to a guessed name.
    pub fn unlisted(folder: PathBuf) -> Option<Self> {
        access(&folder, AccessFlags::X_OK).is_ok().then_some(Self::WholeFolder(folder))
    }

    pub fn by_name(path: PathBuf) -> Self {
        Self::Secret(path, Evidence::Name)
    }

    fn of_file(path: PathBuf, rule: Rule) -> Option<Self> {
        if rule == Rule::Hide {
            return Some(Self::by_name(path));
        }
        let metadata = fs::symlink_metadata(&path).ok().filter(fs::Metadata::is_file)?;
        Some(match Evidence::gather(&path, rule) {
            Some(evidence) => Self::Secret(path, evidence),
            None => Self::Harmless(path, Stamp::of_content(&metadata)),
        })
    }
}

/// Whether a real path is a secret by its name, its folder's or its content.
pub fn is_secret(files: &Files, path: &Path) -> bool {
    let names = Names::new(files, &Home::list(&files.home, &files.write));
    path.ancestors().take_while(|above| *above != files.workspace).any(|above| names.hides(above))
        || names
            .rule_at(path)
            .is_some_and(|rule| path.is_file() && Evidence::gather(path, rule).is_some())
}

/// Whether a run gets a stand-in at `path`: for a secret file, or a git config with credentials.
pub fn is_masked(files: &Files, path: &Path) -> bool {
    let has_credentials = || {
        read_regular(path, config::MAX_BYTES)
            .is_ok_and(|text| credentials::redacted(&text).is_some())
    };
    is_secret(files, path)
        || path.ends_with(".git/config")
            && !files.named_read.iter().any(|named| named == path)
            && has_credentials()
}

/// Whether `--read` of this very path turns off a check that could hide something there.
pub fn is_checked_for_secrets(files: &Files, path: &Path) -> bool {
    let names = Names::new(files, &Home::list(&files.home, &files.write));
    match path.is_dir() {
        true => names.grant_scope(path).is_checked(),
        false => names.rule_at(path).is_some(),
    }
}

pub struct Finder<'a> {
    files: &'a Files,
    names: Names,
    taken: SystemTime,
    hits: Vec<Hit>,
}

/// What becomes of the secret files, as it is gathered.
#[derive(Default)]
struct Outcome {
    masks: Masks,
    excludes: Vec<u8>,
    visible: Vec<(PathBuf, Stamp)>,
}

impl<'a> Finder<'a> {
    pub fn new(files: &'a Files, home: &Home) -> Self {
        let names = Names::new(files, home);
        let mut finder = Self { files, names, taken: SystemTime::now(), hits: Vec::new() };
        finder.look_outside_grants();
        finder
    }

    /// A secret can lie in a toolchain's folder, which is readable but too large to walk.
    fn look_outside_grants(&mut self) {
        let Self { files, names, hits, .. } = self;
        let is_outside = |path: &Path| {
            !names.grants.iter().any(|grant| path.starts_with(grant) || grant.starts_with(path))
        };
        // Where the command would find a settings file, it gets a copy without the credentials.
        let readable = [&files.tools, &files.public, &files.caches];
        let key_stores = names.exact.iter().filter(|path| {
            (!files.settings.contains(path) || readable.iter().any(|list| is_within(path, list)))
                && is_outside(path)
                && names.hides(path)
        });
        let key_stores =
            key_stores.filter_map(|path| Some((path.clone(), fs::metadata(path).ok()?.is_dir())));
        hits.extend(key_stores.map(|(path, is_folder)| match is_folder {
            true => Hit::WholeFolder(path),
            false => Hit::Secret(path, Evidence::Name),
        }));
        let is_open = |path: &Path| is_outside(path) && !names.is_exempt(path);
        hits.extend(installations::search(files, names, &is_open));
        let settings =
            system::package_settings(files).into_iter().filter(|(path, _)| is_open(path));
        hits.extend(settings.map(|(path, evidence)| Hit::Secret(path, evidence)));
    }

    /// The scope to walk a grant with, if it is a folder.
    pub fn enter_grant(&mut self, root: &Path) -> Option<Scope> {
        if !root.is_dir() {
            let rule = self.names.rule_at(root);
            self.hits.extend(rule.and_then(|rule| Hit::of_file(root.to_owned(), rule)));
            return None;
        }
        let scope = self.names.grant_scope(root);
        self.hits.extend(scope.hidden.then(|| Hit::OpenFolder(root.to_owned())));
        Some(scope)
    }

    /// Returns the scope to look at the folder's items with.
    pub fn enter(
        &self,
        folder: &Path,
        listed: &[Listed],
        scope: Scope,
        hits: &mut Vec<Hit>,
    ) -> Scope {
        let is_git_dir = || listed.iter().any(|item| item.name == "HEAD");
        if !scope.foreign && (!scope.in_git || is_git_dir()) {
            hits.push(Hit::Watched(folder.to_owned()));
        }
        scope.holding(listed)
    }

    /// Returns the scope to walk the item with, if it is a folder that needs walking.
    pub fn look_at(
        &self,
        folder: &Path,
        item: &Listed,
        (scope, in_repository): (Scope, bool),
        hits: &mut Vec<Hit>,
    ) -> Option<Scope> {
        if item.kind != Kind::Folder {
            let rule = self.names.file_rule(folder, &item.name, scope)?;
            let path = folder.join(&item.name);
            hits.extend(match item.kind {
                Kind::Link => Some(Hit::Link(path, rule)),
                _ => Hit::of_file(path, rule),
            });
            return None;
        }
        let inner = self.names.folder_scope(folder, &item.name, scope);
        if inner.hidden {
            let path = folder.join(&item.name);
            let is_key_store =
                self.names.pattern_for(&path).is_some_and(|pattern| pattern.absolute);
            let holds_grant = || self.names.grants.iter().any(|grant| grant.starts_with(&path));
            if is_key_store && !in_repository && !holds_grant() {
                hits.push(Hit::WholeFolder(path));
                return None;
            }
            hits.extend((!scope.hidden).then_some(Hit::OpenFolder(path)));
        }
        Some(inner)
    }

    pub(in crate::protect) fn into_masks(
        mut self,
        mut seen: Vec<Hit>,
        found: &Found,
    ) -> (Masks, Baseline) {
        let (mut outcome, mut secrets, mut folders) = (Outcome::default(), Vec::new(), Vec::new());
        let mut links = Vec::new();
        seen.append(&mut self.hits);
        while let Some(hit) = seen.pop() {
            match hit {
                Hit::Secret(path, evidence) => secrets.push((path, evidence)),
                Hit::Harmless(path, stamp) => outcome.visible.push((path, stamp)),
                Hit::Watched(path) => folders.push(path),
                Hit::WholeFolder(path) => {
                    outcome.masks.insert(path, Shown::EmptyFolder, Source::Nowhere)
                }
                Hit::OpenFolder(path) => {
                    _ = Arc::make_mut(&mut outcome.masks.folders).insert(&path)
                }
                Hit::Link(path, rule) => {
                    if let Some(trail) = self.names.follow(&path) {
                        seen.extend(Hit::of_file(trail.end.clone(), rule));
                        links.push(trail);
                    }
                }
            }
        }
        let in_reach = secrets.iter().any(|(path, _)| is_within(path, &self.files.write));
        let remembered = if in_reach { own::remembered(self.files) } else { Vec::new() };
        let remembered = HashSet::from_iter(remembered);
        let own = Self::leave_own_files(&remembered, &mut secrets, &mut outcome);
        self.mask_files(&mut outcome, secrets, found);
        let other_names = self.other_names(&outcome.masks);
        self.mask_files(
            &mut outcome,
            other_names.into_iter().map(|path| (path, Evidence::Name)).collect(),
            found,
        );

        let Outcome { mut masks, excludes, visible } = outcome;
        links.retain(|trail| masks.all.contains_key(&trail.end));
        Arc::make_mut(&mut masks.links).extend(links.iter().flat_map(|trail| &trail.links));
        if !excludes.is_empty() {
            let own = self.repository_of(&self.files.workspace, &self.work_trees(found));
            let users = self.users_ignore_file(found, own.map(|(_, own)| own)).unwrap_or_default();
            masks.excludes = Some([&users[..], b"\n", &excludes].concat().into());
        }
        self.mask_credentials(&mut masks, found);

        let changeable = masks.all.iter().filter(|(path, mask)| {
            mask.source != Source::Nowhere || in_dependency_folder(path, &self.files.write)
        });
        let holders: HashSet<&PathBuf> = changeable
            .flat_map(|(path, _)| self.files.write.iter().filter(|grant| path.starts_with(grant)))
            .collect();
        masks.changeable_grants =
            holders.into_iter().filter(|grant| grant.is_dir()).cloned().collect();
        let git_configs = Baseline::git_configs(self.files, found);
        let (write, state) = (self.files.write.clone(), self.files.state.clone());
        let unsearched = Unsearched::new(self.files, self.taken);
        let Self { names, taken, .. } = self;
        let baseline = Baseline {
            names,
            write,
            state,
            unsearched,
            taken,
            folders,
            git_configs,
            visible,
            own,
            remembered,
        };
        (masks, baseline)
    }

    /// Takes the files that only runs have written out of `secrets`, and returns their stamps.
    fn leave_own_files(
        remembered: &HashSet<Stamp>,
        secrets: &mut Vec<(PathBuf, Evidence)>,
        outcome: &mut Outcome,
    ) -> HashSet<Stamp> {
        let mut own = HashSet::new();
        if remembered.is_empty() {
            return own;
        }
        secrets.retain(|(path, _)| {
            let is_remembered = |found: &fs::Metadata| {
                remembered.contains(&Stamp::of_content(found))
                    || own::version(path, found).is_some_and(|it| remembered.contains(&it))
            };
            let found = path.symlink_metadata().ok().filter(is_remembered);
            let stamp = found.as_ref().map(Stamp::of_content);
            own.extend(stamp);
            outcome.visible.extend(stamp.map(|stamp| (path.clone(), stamp)));
            stamp.is_none()
        });
        own
    }

    /// Hard links to a secret. They are rare, so only then are the grants walked again.
    fn other_names(&self, masks: &Masks) -> Vec<PathBuf> {
        let own = masks.paths().filter(|path| !in_dependency_folder(path, &self.names.grants));
        let linked: BTreeMap<_, _> = own.filter_map(linked_file).map(|id| (id.1, id.0)).collect();
        if linked.is_empty() {
            return Vec::new();
        }
        let grants = self.names.grants.iter().map(PathBuf::as_path);
        let mut found = hard_links(grants, true, |_| true, |inode| linked.contains_key(&inode));
        found.retain(|((device, inode), _)| linked.get(inode) == Some(device));
        let paths = found.into_iter().map(|(_, path)| path);
        paths.filter(|path| !self.names.is_named(path) && !masks.all.contains_key(path)).collect()
    }

    /// By their tops. The index of a repository outside the grants is not the command's to read.
    fn work_trees<'f>(&self, found: &'f Found) -> BTreeMap<&'f Path, &'f Repository> {
        let readable =
            found.repositories.iter().filter(|r| is_within(&r.common, &self.names.grants));
        readable.filter_map(|repository| Some((repository.top.as_deref()?, repository))).collect()
    }

    fn repository_of<'f>(
        &self,
        folder: &Path,
        work_trees: &BTreeMap<&'f Path, &'f Repository>,
    ) -> Option<(&'f Path, &'f Repository)> {
        let found = folder.ancestors().find_map(|above| work_trees.get_key_value(above));
        found.map(|(top, repository)| (*top, *repository))
    }

    fn mask_files(
        &self,
        outcome: &mut Outcome,
        mut secrets: Vec<(PathBuf, Evidence)>,
        found: &Found,
    ) {
        // Of two hits of one file, the one by name hides more.
        let by_content = |evidence: &Evidence| !matches!(evidence, Evidence::Name);
        secrets.sort_unstable_by(|a, b| {
            (paths::bytes(&a.0), by_content(&a.1)).cmp(&(paths::bytes(&b.0), by_content(&b.1)))
        });
        secrets.dedup_by(|later, earlier| later.0 == earlier.0);
        let work_trees = self.work_trees(found);
        let mut by_repository: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (path, evidence) in secrets {
            let repository = self.repository_of(parent(&path), &work_trees);
            by_repository.entry(repository).or_default().push((path, evidence));
        }
        for (repository, secrets) in by_repository {
            // The run may yet make the workspace a repository.
            let top = repository.map_or(&*self.files.workspace, |(top, _)| top);
            let staged = match repository {
                Some((_, repository)) => {
                    let files = secrets.iter().flat_map(|(path, _)| path.strip_prefix(top));
                    history::staged(repository, &Vec::from_iter(files))
                }
                None => vec![None; secrets.len()],
            };
            for ((path, evidence), staged) in secrets.into_iter().zip(staged) {
                if staged.is_none() {
                    outcome
                        .excludes
                        .extend(path.strip_prefix(top).map(ignore_line).unwrap_or_default());
                }
                let Some(mut mask) = evidence.mask(&path, staged) else {
                    outcome.visible.extend(Stamp::of_content_at(&path).map(|stamp| (path, stamp)));
                    continue;
                };
                mask.reported &= is_within(&path, &self.names.grants);
                outcome.masks.put(path, mask);
            }
        }
    }

    /// Git reads only one such file, so ours must repeat the user's.
    fn users_ignore_file(&self, found: &Found, own: Option<&Repository>) -> Option<Vec<u8>> {
        let local = own.and_then(|repository| found.settings.get(&repository.common));
        let named =
            local.into_iter().chain([&found.user_settings]).find_map(|s| s.excludes_file.clone());
        let file = named.unwrap_or_else(|| self.files.home.join(".config/git/ignore"));
        let top = own.and_then(|repository| repository.top.as_deref());
        let trail = Trail::follow(top.unwrap_or(&self.files.workspace), &file);
        let planted = trail.links.iter().any(|link| is_within(link, &self.files.write));
        (!planted).then(|| read_regular(&trail.end, MAX_IGNORE_FILE_BYTES).ok())?
    }

    fn mask_credentials(&self, masks: &mut Masks, found: &Found) {
        let all = found.settings.values().chain([&found.user_settings]);
        for (file, content) in all.flat_map(|settings| &settings.redacted) {
            let end = Trail::of(file).end;
            if self.names.is_named(file) || self.names.is_named(&end) {
                continue;
            }
            // The sandbox may show a linked ~/.gitconfig as a file of its own.
            let alias =
                Settings::user_files(&self.files.home).into_iter().find(|user| user == file);
            for path in alias.into_iter().chain([end]) {
                // Any repository in the project can include a secret file, which stays hidden whole.
                let mut over = path.ancestors().filter_map(|above| masks.all.get(above));
                if over.any(|mask| mask.source != Source::Redaction) {
                    continue;
                }
                let shown = Shown::File { content: content.clone(), executable: false };
                masks.insert(path, shown, Source::Redaction);
            }
        }
    }
}
