//! The run's private folders. Nothing can be mounted, so the private home folder holds links to
//! what is granted, and copies of the settings without their credentials. It lasts from run to run,
//! in the workspace's store.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use super::caches::Cache;
use super::rule::Filter;
use super::{names, xcode};
use crate::base::files::Files;
use crate::base::paths::is_within;
use crate::base::pattern::literal_pattern;
use crate::base::run_id::RunId;
use crate::base::state::make_private_folder;
use crate::policy::{Policy, settings};
use crate::protect::secrets::{EXCLUDE_FILE, Masks, Shown};
use crate::sandbox::private::{cache_name, mode_of, moved};
use crate::sandbox::store::{self, Session, Store};
use crate::sandbox::{ApplyError, Step};

/// Short, since the path of a socket may have about a hundred bytes.
const TEMPORARY: &str = "/private/tmp";

/// Apple's tools, zsh, sccache and Claude Code keep these in shared folders, whatever TMPDIR says.
const SCRATCH_VARIABLES: [(&str, &str); 5] = [
    ("xcrun_db", XCRUN_DB),
    ("CLANG_MODULE_CACHE_PATH", "clang-modules"),
    ("TMPPREFIX", "zsh"),
    ("SCCACHE_SERVER_UDS", "sccache.sock"),
    ("CLAUDE_CODE_TMPDIR", "claude"),
];
const XCRUN_DB: &str = "xcrun_db";

/// Every run's root, and the short ways to a supervisor's socket. A grant of /tmp would hold them.
pub(super) fn supervisors_folders() -> Filter {
    let id = "[0-9a-f]".repeat(RunId::example().to_string().len());
    Filter::regex(format!(r"^{TEMPORARY}/ari-({id}|socket\.[^/]+)(/|$)"))
}

#[derive(Clone, Debug)]
pub enum Item {
    Link(PathBuf),
    File(Vec<u8>),
}

#[derive(Debug)]
pub struct Layout {
    /// Holds what ends with the run.
    pub root: PathBuf,
    store: Store,
    pub home: PathBuf,
    pub temporary: PathBuf,
    pub prompt_file: PathBuf,
    pub variables: Vec<(OsString, PathBuf)>,
    /// What the root and the home folder hold at the start. None lies below another.
    pub items: BTreeMap<PathBuf, Item>,
    pub caches: Vec<Cache>,
}

impl Layout {
    pub fn new(policy: &Policy, masks: &Masks, run: &RunId, store: &Store) -> Self {
        let files = &policy.files;
        let is_granted =
            |path: &Path| is_within(path, &files.read) || is_within(path, &files.write);
        let shared = Path::new(TEMPORARY);
        let root =
            if is_granted(shared) { &files.state } else { shared }.join(format!("ari-{run}"));
        // A login's stand-in holds this run's placeholder, which another run must not replace.
        let has_login = policy.logins.iter().any(|(path, _)| masks.shown(path).is_some());
        let home = if has_login { root.join("home") } else { store.home() };
        let temporary = root.join("tmp");
        let mut layout = Self {
            home: if is_granted(&files.home) { files.home.clone() } else { home.clone() },
            variables: SCRATCH_VARIABLES
                .map(|(name, file)| (name.into(), temporary.join(file)))
                .into(),
            temporary,
            prompt_file: root.join("prompt"),
            items: BTreeMap::new(),
            caches: Vec::new(),
            store: store.clone(),
            root,
        };

        // Each of the host's folders that has a private counterpart.
        let mut moves = Vec::from_iter((layout.home == home).then(|| (files.home.clone(), home)));
        for (name, value) in &policy.environment {
            let folder = Path::new(value);
            let holds_cache = files.has_cache_in(folder);
            let holds_mask = files.tool_state.iter().any(|state| state == folder)
                && masks.paths().any(|path| path.starts_with(folder));
            if folder != files.home && (holds_cache || holds_mask) {
                let private =
                    moved(&moves, folder).unwrap_or_else(|| layout.root.join(cache_name(folder)));
                layout.variables.push((name.clone(), private.clone()));
                moves.push((folder.to_owned(), private));
            }
        }
        // Foundation asks the user database for the home folder, and ignores HOME.
        layout.variables.push(("CFFIXED_USER_HOME".into(), layout.home.clone()));
        let lookups = xcode::lookup_cache().map(Item::File);
        layout.items.extend(lookups.map(|item| (layout.temporary.join(XCRUN_DB), item)));
        layout.furnish(policy, masks, &moves, &store.caches());
        layout
    }

    fn furnish(
        &mut self,
        policy: &Policy,
        masks: &Masks,
        moves: &[(PathBuf, PathBuf)],
        cache_store: &Path,
    ) {
        let files = &policy.files;
        let granted = [&files.write, &files.read, &files.tools, &policy.network.sockets];
        let granted = granted.into_iter().flatten().map(|path| (path.clone(), path.clone()));
        let links: BTreeMap<PathBuf, PathBuf> =
            granted.chain(files.aliases.iter().cloned()).collect();
        for (place, target) in links.iter().filter_map(|(link, to)| Some((moved(moves, link)?, to)))
        {
            // One below another is reached through it.
            if place != self.home && !place.ancestors().any(|above| self.items.contains_key(above))
            {
                self.items.insert(place, Item::Link(target.clone()));
            }
        }
        for host in &files.caches {
            let places = spellings(files, moves, host);
            if !places.is_empty() {
                let cache = Cache::new(host, files, masks, cache_store);
                places
                    .into_iter()
                    .for_each(|place| self.put(place, Item::Link(cache.private.clone())));
                self.caches.push(cache);
            }
        }
        let copies =
            files.settings.iter().filter_map(|path| Some((&**path, settings::read(files, path)?)));
        let stand_ins = masks.paths().filter_map(|path| match masks.shown(path)? {
            Shown::File { content, .. } if !content.is_empty() => Some((path, content.clone())),
            _ => None,
        });
        for (path, content) in
            stand_ins.chain(copies).filter(|(path, _)| !path.starts_with(&files.workspace))
        {
            for place in spellings(files, moves, path) {
                self.put(place, Item::File(content.clone()));
            }
        }
        let excludes = masks.exclude_file().map(|text| Item::File(text.into()));
        self.items.extend(excludes.map(|item| (self.root.join(EXCLUDE_FILE), item)));
    }

    /// A link in the way becomes a folder of links to all that its target holds.
    fn put(&mut self, place: PathBuf, item: Item) {
        let above: Vec<&Path> = place.ancestors().skip(1).collect();
        for folder in above.into_iter().rev() {
            if let Some(Item::Link(target)) = self.items.remove(folder) {
                let entries = fs::read_dir(target).into_iter().flatten().flatten();
                self.items
                    .extend(entries.map(|it| (folder.join(it.file_name()), Item::Link(it.path()))));
            }
        }
        self.items.retain(|other, _| !other.starts_with(&place));
        self.items.insert(place, item);
    }

    /// What the command may change, and the host never uses.
    pub fn private_folders(&self) -> Vec<PathBuf> {
        let caches = self.caches.iter().map(|cache| cache.private.clone());
        let home = Some(self.store.home()).filter(|stored| *stored == self.home);
        [self.root.clone()].into_iter().chain(home).chain(caches).collect()
    }

    /// The names in the private home folder by which a program means the host's: all but dot-names
    /// and `Library`, and the protected ones.
    pub(super) fn users_names(&self, files: &Files) -> Vec<Filter> {
        if self.home == files.home {
            return Vec::new();
        }
        let top = names::any_names(names::depth(&self.home));
        // `sed -i` makes its draft of a dot-file beside it.
        let drafts = Filter::regex(format!("{top}/sed{}$", "[0-9A-Za-z]".repeat(6)));
        let others = Filter::Subpath(self.home.clone()).and(Filter::regex(top + "/[^./]"));
        let start = literal_pattern(&files.home) + "/";
        let protected = files.protect.iter().filter_map(|pattern| pattern.strip_prefix(&start));
        let plain = protected.filter(|name| {
            (name.starts_with('.') || name.starts_with("Library/"))
                && !name.contains(['*', '?', '[', '\\'])
        });
        let protected = plain.map(|name| Filter::Subpath(self.home.join(name)));
        [others.unless(drafts).unless(Filter::Subpath(self.home.join("Library")))]
            .into_iter()
            .chain(protected)
            .collect()
    }

    /// Fills the root, which is new and empty, and the home folder. Hold the session for the run.
    /// Also gives lines for the summary.
    pub fn build(&self) -> Result<(Session, Vec<String>), ApplyError> {
        let folders = self.items.keys().filter_map(|path| path.parent());
        for folder in
            folders.chain([&*self.home, &self.temporary]).filter(|it| it.starts_with(&self.root))
        {
            make_private_folder(folder).step_on("make", folder)?;
        }
        // Every folder is there by now, so nothing is made through a link.
        for (path, item) in self.items.iter().filter(|(path, _)| path.starts_with(&self.root)) {
            let mut new = File::options();
            new.write(true).create_new(true).mode(mode_of(path));
            match item {
                Item::Link(target) => symlink(target, path),
                Item::File(content) => new.open(path).and_then(|mut file| file.write_all(content)),
            }
            .step_on("make", path)?;
        }
        let folders = self.store.folders();
        let stored = self.items.iter().filter_map(|(path, item)| {
            let item = match item {
                Item::Link(target) => store::Item::Link(target.into()),
                Item::File(content) => store::Item::Copy(content.clone()),
            };
            Some((path.strip_prefix(&folders).ok()?.to_owned(), item))
        });
        let mut session = Session::open(&self.store)?;
        let notices =
            session.lay_out(stored.chain([("home".into(), store::Item::Folder)]).collect())?;
        Ok((session, notices))
    }
}

/// The private places at which a program would look for the host's `path`.
fn spellings(files: &Files, moves: &[(PathBuf, PathBuf)], path: &Path) -> Vec<PathBuf> {
    let others = files
        .aliases
        .iter()
        .filter_map(|(spelled, real)| moved(&[(real.clone(), spelled.clone())], path));
    others.chain([path.to_owned()]).filter_map(|spelled| moved(moves, &spelled)).collect()
}
