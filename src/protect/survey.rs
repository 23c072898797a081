//! The one walk at launch: what the grants hold before the command has changed anything.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::git::layout::Repository;
use super::git::reflog;
use super::git::settings::Settings;
use super::names::Places;
use super::secrets::{Baseline, EXCLUDE_FILE, Finder, Hit, Masks, Scope};
use crate::base::entry::Kind;
use crate::base::files::Files;
use crate::base::paths;
use crate::base::paths::{PathSet, is_within};
use crate::base::pattern::Home;
use crate::base::text::tell;
use crate::base::walk::{Job, Listed, walk};

/// The large parts of a `.git` folder, which hold nothing to hide or protect.
pub(super) const GIT_BULK: [&str; 4] = ["objects", "refs", "logs", "lfs"];
pub(super) const UNWALKED: [&str; 3] = ["/proc", "/sys", "/dev"];

#[derive(Debug, thiserror::Error)]
#[error("cannot search {path} for secret files")]
pub struct SurveyError {
    path: PathBuf,
    source: io::Error,
}

#[derive(Debug)]
pub struct Survey {
    pub masks: Masks,
    pub(super) found: Arc<Found>,
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub(super) baseline: Arc<Baseline>,
    signs: bool,
    /// The workspace uses Git LFS, and cannot be changed.
    reads_lfs: bool,
    /// For each repository, those that hold a login and that a run may change.
    reflogs: Vec<Vec<PathBuf>>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Found {
    /// The folders of the write grants, dependency folders aside.
    pub folders: Vec<PathBuf>,
    /// The links in those folders.
    pub links: Vec<PathBuf>,
    pub repositories: Vec<Repository>,
    /// By the repository's common folder.
    pub settings: BTreeMap<PathBuf, Settings>,
    pub user_settings: Settings,
    pub places: Places,
}

/// What a folder inherits from those above it.
#[derive(Clone, Copy, Default)]
struct Context {
    writable: bool,
    dependency: bool,
    dot_git: bool,
    in_repository: bool,
    secrets: Scope,
}

#[derive(Default)]
struct Gathered {
    folders: Vec<PathBuf>,
    links: Vec<PathBuf>,
    tops: Vec<PathBuf>,
    git_dirs: Vec<PathBuf>,
    hits: Vec<Hit>,
}

impl Survey {
    /// Any thread that this starts has ended when it returns.
    pub fn take(files: &Files) -> Result<Self, SurveyError> {
        let home = Home::list(&files.home, &files.write);
        let grants: Vec<PathBuf> = files.write.iter().chain(&files.read).cloned().collect();
        let mut finder = Finder::new(files, &home);

        let mut roots = Vec::new();
        let granted: PathSet = grants.iter().collect();
        for root in granted.iter() {
            let writable = is_within(root, &files.write);
            let dot_git = root.iter().any(|name| name == ".git");
            if let Some(secrets) = finder.enter_grant(root) {
                roots.push((
                    root.to_owned(),
                    Context { writable, dot_git, secrets, ..Context::default() },
                ));
            }
        }
        // Each grant is walked from its own root, also when it lies in another.
        let unwalked = UNWALKED.map(Path::new).into_iter().chain([&*files.state]);
        let skipped: PathSet = granted.iter().chain(unwalked).collect();
        let walked = walk(roots, true, |gathered: &mut Gathered, job, listed, next| {
            gathered.visit(job, listed, next, &finder, &skipped);
        });

        let mut all = Gathered::default();
        walked.gathered.into_iter().for_each(|part| all.absorb(part));
        for (path, source) in walked.unlisted {
            match source.kind() {
                io::ErrorKind::PermissionDenied => all.hits.extend(Hit::unlisted(path)),
                // No call can name a path that long, and no secret can be moved there.
                io::ErrorKind::InvalidFilename | io::ErrorKind::NotADirectory => {}
                _ => return Err(SurveyError { path, source }),
            }
        }

        let repositories = all.repositories();
        let settings = read_settings(&repositories, &files.home);
        let user_settings = Settings::of_user(&files.home);
        let signs = settings.values().chain([&user_settings]).any(|settings| settings.signs);
        let is_closed = |it: &&Repository| !is_within(&it.common, &files.write);
        let reads_lfs = !is_within(&files.workspace, &files.write)
            && repositories.iter().filter(is_closed).any(|it| it.common.join("lfs").is_dir());
        let Gathered { folders, links, mut hits, .. } = all;
        let mut reflogs = Vec::from_iter(repositories.iter().map(reflog::with_logins));
        let is_hidden = |it: &&PathBuf| is_within(it, &grants) && !files.named_read.contains(it);
        hits.extend(reflogs.iter().flatten().filter(is_hidden).cloned().map(Hit::by_name));
        let is_open = |it: &PathBuf| is_within(it, &files.write) && !files.named_read.contains(it);
        reflogs
            .iter_mut()
            .for_each(|all| all.truncate(all.iter().take_while(|it| is_open(it)).count()));
        let places = Places::default();
        let mut found = Found { folders, links, repositories, settings, user_settings, places };
        found.places = Places::locate(files, &home, &found);
        let (masks, baseline) = finder.into_masks(hits, &found);
        let (found, baseline) = (Arc::new(found), Arc::new(baseline));
        Ok(Self { masks, found, baseline, signs, reads_lfs, reflogs })
    }

    /// For a run, in which git must be able to append to its reflogs. The user is told of each change.
    pub fn take_for_run(files: &Files) -> Result<Self, SurveyError> {
        let survey = Self::take(files)?;
        let names = Vec::from_iter(survey.reflogs.iter().flat_map(|all| reflog::blank_logins(all)));
        let Some(notice) = reflog::notice(&names) else { return Ok(survey) };
        tell(&notice);
        Self::take(files)
    }

    /// Variables for the command. `scratch` is the folder given to [`Masks::apply`], and `more` are
    /// further settings for git.
    pub fn environment(
        &self,
        scratch: &Path,
        temporary: &Path,
        can_sign: bool,
        more: &[(String, String)],
    ) -> Vec<(String, OsString)> {
        let mut settings: Vec<(&str, OsString)> =
            more.iter().map(|(key, value)| (key.as_str(), value.into())).collect();
        if self.masks.exclude_file().is_some() {
            settings.push(("core.excludesFile", scratch.join(EXCLUDE_FILE).into()));
        }
        if self.signs && !can_sign {
            settings.extend(["commit.gpgSign", "tag.gpgSign"].map(|key| (key, "false".into())));
        }
        if self.reads_lfs {
            // Its filter stores a copy of each file that git only wants to compare.
            settings.push(("lfs.storage", temporary.join("git-lfs").into()));
        }
        let count = settings.len();
        let pairs = settings.into_iter().enumerate().flat_map(|(index, (key, value))| {
            [
                (format!("GIT_CONFIG_KEY_{index}"), key.into()),
                (format!("GIT_CONFIG_VALUE_{index}"), value),
            ]
        });
        pairs
            .chain((count > 0).then(|| ("GIT_CONFIG_COUNT".into(), count.to_string().into())))
            .collect()
    }

    /// Lines for the closing summary.
    pub fn notices(&self, can_sign: bool) -> Vec<String> {
        let unsigned = "git commits and tags made in this run are not signed; to sign them, \
                        run with --git sign";
        (self.signs && !can_sign).then(|| unsigned.to_owned()).into_iter().collect()
    }
}

impl Gathered {
    fn visit(
        &mut self,
        (folder, mut context): Job<Context>,
        listed: &[Listed],
        next: &mut Vec<Job<Context>>,
        finder: &Finder,
        skipped: &PathSet,
    ) {
        let is_git_dir = listed.iter().any(|item| item.name == "HEAD" && item.kind != Kind::Folder);
        let is_top = listed.iter().any(|item| item.name == ".git");
        context.in_repository |= is_top;
        let scope = finder.enter(&folder, listed, context.secrets, &mut self.hits);
        let users = context.writable && !context.dependency;
        for item in listed {
            let secrets =
                finder.look_at(&folder, item, (scope, context.in_repository), &mut self.hits);
            if item.kind == Kind::Link && (users || context.dot_git) {
                self.links.push(folder.join(&item.name));
            }
            let Some(secrets) = secrets else { continue };
            let bulk =
                is_git_dir && context.dot_git && GIT_BULK.iter().any(|name| item.name == *name);
            let path = folder.join(&item.name);
            if !bulk && !skipped.contains(&path) {
                let dependency = context.dependency || paths::is_dependency_folder(&item.name);
                let dot_git = context.dot_git || item.name == ".git";
                next.push((path, Context { dependency, dot_git, secrets, ..context }));
            }
        }
        self.tops.extend(is_top.then(|| folder.clone()));
        // In a bare repository, `refs/remotes/origin` holds a `HEAD` too.
        if is_git_dir
            && listed.iter().any(|item| item.name == "objects" || item.name == "commondir")
        {
            self.git_dirs.push(folder.clone());
        }
        self.folders.extend(users.then_some(folder));
    }

    fn absorb(&mut self, mut other: Self) {
        self.folders.append(&mut other.folders);
        self.links.append(&mut other.links);
        self.tops.append(&mut other.tops);
        self.git_dirs.append(&mut other.git_dirs);
        self.hits.append(&mut other.hits);
    }

    fn repositories(&self) -> Vec<Repository> {
        let mut all: Vec<_> = self.tops.iter().filter_map(|top| Repository::at_top(top)).collect();
        let known: PathSet = all.iter().map(|repository| &repository.git_dir).collect();
        let others = self.git_dirs.iter().filter(|git_dir| !known.contains(git_dir));
        all.extend(others.cloned().map(Repository::at_git_dir));
        all
    }
}

fn read_settings(repositories: &[Repository], home: &Path) -> BTreeMap<PathBuf, Settings> {
    let mut files: BTreeMap<&Path, BTreeSet<PathBuf>> = BTreeMap::new();
    for Repository { git_dir, common, .. } in repositories {
        let own = [common.join("config"), git_dir.join("config.worktree")];
        files.entry(common).or_default().extend(own);
    }
    let read = |(common, files): (&Path, BTreeSet<PathBuf>)| {
        (common.to_owned(), Settings::read(&Vec::from_iter(files), home))
    };
    files.into_iter().map(read).collect()
}
