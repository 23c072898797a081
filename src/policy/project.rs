//! `.ari.toml`, the profile that comes with a workspace. Whoever wrote the repository wrote it, so
//! what widens a run counts only once the user has trusted this very text.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;

use super::PolicyError;
use super::profile::{Access, Library, Profile};
use crate::base::paths::parent;
use crate::base::pattern::literal_pattern;
use crate::base::toml_file::{parse_toml, read_text};
use crate::protect::names::ProfileFile;

pub const NAME: &str = ".ari.toml";

pub struct Project {
    pub path: PathBuf,
    pub is_trusted: bool,
    pub profile: Profile,
    text: String,
}

impl Project {
    pub fn load(workspace: &Path, library: &Library) -> Result<Option<Self>, PolicyError> {
        let path = workspace.join(NAME);
        let Ok(found) = path.symlink_metadata() else { return Ok(None) };
        // This one can widen a run, so its text must not lie under a name that others may write.
        if found.is_symlink() {
            let source = std::io::Error::other("it must be a regular file, and not a link");
            return Err(PolicyError::Path { path, source });
        }
        Self::read(path, library).map(Some)
    }

    fn read(path: PathBuf, library: &Library) -> Result<Self, PolicyError> {
        // A FIFO's open would wait for ever.
        if !path.is_file() {
            let source = std::io::Error::other("it is no regular file, and leads to none");
            return Err(PolicyError::Path { path, source });
        }
        let text = read_text(&path)?;
        let profile: Profile = parse_toml(&path.to_string_lossy(), &text)?;
        if profile.has_parents() {
            return Err(PolicyError::ProjectExtends(path));
        }
        let is_trusted = ProfileFile::new(library.state, &path).is_pinned(&text);
        Ok(Self { path, is_trusted, profile, text })
    }

    /// Those of `folder` and of the folders above it, without the workspace's own. No `.git` ends
    /// the search, since a run can make one.
    pub fn around(
        folder: &Path,
        workspace: &Path,
        library: &Library,
    ) -> Result<Vec<Self>, PolicyError> {
        let owner = |path: &Path| Some(path.symlink_metadata().ok()?.uid());
        // Anyone can leave one in a shared folder such as /tmp.
        let counts = |uid: u32| uid == geteuid().as_raw() || Some(uid) == owner(folder);
        let holds_one = |it: &&Path| *it != workspace && owner(&it.join(NAME)).is_some_and(counts);
        let folders = folder.ancestors().filter(holds_one);
        folders.map(|folder| Self::read(folder.join(NAME), library)).collect()
    }

    /// Adds its restricting patterns. Those that name no place count from its own folder.
    pub fn add_patterns(&self, base: &mut Profile) {
        let top = literal_pattern(parent(&self.path));
        let anchored = |pattern: &String| match pattern.chars().next()? {
            '!' => None,
            '~' | '$' => Some(pattern.clone()),
            '/' if Path::new(pattern).starts_with(&top) => Some(pattern.clone()),
            '/' => Some(format!("{top}{pattern}")),
            _ => Some(format!("{top}/**/{pattern}")),
        };
        base.files.protect.extend(self.profile.files.protect.iter().filter_map(anchored));
        base.files.hide.extend(self.profile.files.hide.iter().filter_map(anchored));
        // The link's target may lie in a write grant, where a run could take the patterns out.
        base.files.protect.extend(self.path.is_symlink().then(|| literal_pattern(&self.path)));
    }

    /// For a workspace in a folder below its own: lays what narrows over `base`.
    pub fn apply_from_above(mut self, base: &mut Profile) {
        self.add_patterns(base);
        let files = &mut self.profile.files;
        // `/name` is at the top of this project, and not of the workspace.
        let rooted =
            files.protect.iter_mut().chain(&mut files.hide).filter(|it| it.starts_with('/'));
        rooted.for_each(|pattern| pattern.insert(0, '/'));
        self.apply(base, false);
    }

    /// Lays it over `base`. Gives a line for the user if a part is left out.
    pub fn apply(self, base: &mut Profile, may_widen: bool) -> Option<String> {
        if self.is_trusted && may_widen {
            base.extend(self.profile);
            return None;
        }
        let Profile { files, limits, network, .. } = self.profile;
        base.network.deny.extend(network.deny);
        let restricting = |patterns: Vec<String>| patterns.into_iter().filter(|it| restricts(it));
        base.files.protect.extend(restricting(files.protect));
        base.files.hide.extend(restricting(files.hide));
        if files.workspace == Some(Access::Read) {
            base.files.workspace = files.workspace;
        }
        base.limits.tighten(&limits);
        let is_exceeded = base.limits.is_raised_by(&limits);
        let mut left_out = widening_keys(&self.text);
        left_out.extend(is_exceeded.then(|| "limits".into()));
        (may_widen && !left_out.is_empty()).then(|| {
            format!(
                "{NAME} is not trusted as it is now, so its {} do not count; review and accept \
                 it with `ari-supervise trust`",
                left_out.join(", ")
            )
        })
    }
}

pub fn restricts(pattern: &str) -> bool {
    !pattern.starts_with('!')
}

fn widening_keys(text: &str) -> Vec<String> {
    let tables: toml::Table = text.parse().unwrap_or_default();
    let mut keys = Vec::new();
    for (table, fields) in tables.iter().filter(|(table, _)| *table != "limits") {
        for (key, value) in fields.as_table().into_iter().flatten() {
            let mut patterns = value.as_array().into_iter().flatten().flat_map(|it| it.as_str());
            let narrows = match (&**table, &**key) {
                ("files", "workspace") | ("network", "deny") => true,
                ("files", "protect" | "hide") => patterns.all(restricts),
                _ => false,
            };
            keys.extend((!narrows).then(|| format!("{table}.{key}")));
        }
    }
    keys
}
