//! Python's environments. An installer lists each package's files: pip and uv in `RECORD`, conda
//! in `conda-meta`.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use serde_json::Value;

use super::commands::shadows_system_command;
use super::{EDITED, REDIRECTED, SHADOWS_COMMAND, SHADOWS_MODULE, STRAY, STRAY_ENTRY_POINT};
use super::{Fate, Reviewer, bytecode, is_bytecode_cache, name_of};
use crate::base::paths::{from_bytes, parent};
use crate::undo::selection::by_the_letter;

const CONDA: &str = "conda-meta";
/// At the top of an environment.
pub const MARKERS: [&str; 2] = ["pyvenv.cfg", CONDA];
/// The parts of an environment that decide what runs.
const PARTS: [&str; 6] = ["bin", "lib", "lib64", "etc", "pyvenv.cfg", CONDA];
/// Also at its top, and never run.
const NOTES: [&str; 4] = [".lock", ".gitignore", "CACHEDIR.TAG", "include"];
const SITES: [&str; 2] = ["site-packages", "dist-packages"];
/// How the names begin that venv, virtualenv and uv put in a new environment.
const SCAFFOLDING: [&str; 9] = [
    "activate",
    "Activate.",
    "deactivate.",
    "python",
    "pypy",
    "pydoc.",
    "𝜋thon",
    "_virtualenv.",
    "pyvenv.cfg",
];
/// Careless packages install these at the top, and many projects have them too.
const COMMON_NAMES: [&str; 6] = ["tests", "test", "docs", "examples", "scripts", "benchmarks"];

/// One package's list of files, with their sizes where it gives them.
struct Listing<'a> {
    path: &'a Path,
    name: String,
    files: HashMap<PathBuf, Option<u64>>,
}

/// What the installs in one environment account for.
#[derive(Default)]
struct Accounts<'a> {
    /// The run made the whole environment.
    is_new: bool,
    installed: Vec<Listing<'a>>,
    /// Each installed file's package, by its place in `installed`.
    owners: HashMap<PathBuf, usize>,
    uninstalled: HashSet<PathBuf>,
    /// The metadata folders of packages that were installed again as they were.
    reinstalled: HashSet<&'a Path>,
}

pub fn review<'a>(reviewer: &mut Reviewer<'a>, paths: &[&'a Path]) {
    let mut environments: BTreeMap<&Path, Vec<&Path>> = BTreeMap::new();
    let mut known = HashMap::new();
    for &path in paths {
        match environment_of(reviewer, path, &mut known) {
            Some(root) => environments.entry(root).or_default().push(path),
            None => bytecode::review(reviewer, path),
        }
    }
    for (root, paths) in environments {
        if reviewer.left(root).is_some() {
            review_environment(reviewer, root, &paths);
        }
    }
}

/// A folder of packages with no environment around it stands for one.
fn environment_of<'a>(
    reviewer: &Reviewer,
    path: &'a Path,
    known: &mut HashMap<&'a Path, bool>,
) -> Option<&'a Path> {
    let scope = &reviewer.differences.store.header.scope;
    let steps = || path.ancestors().take(scope.shorten(path).iter().count());
    let site = steps().filter(|up| SITES.contains(&name_of(up))).last();
    let is_marked = |root: &Path| {
        let mut markers = MARKERS.iter().map(|name| root.join(name));
        markers.any(|marker| reviewer.old(&marker).or_else(|| reviewer.left(&marker)).is_some())
    };
    let is_part = |up: &&Path| match name_of(up) {
        // After `python -m venv .`, these may as well be the project's own.
        "lib" | "etc" if parent(up) == scope.workspace() => site.is_some(),
        name => PARTS.contains(&name),
    };
    let mut roots = steps().filter(is_part).map(parent);
    roots.find(|root| *known.entry(root).or_insert_with(|| is_marked(root))).or(site)
}

fn review_environment<'a>(reviewer: &mut Reviewer<'a>, root: &Path, paths: &[&'a Path]) {
    // `uv sync` makes it again for another Python, and `activate` then has other words in it.
    let is_remade =
        || reviewer.has_other_content(&root.join(MARKERS[0])) && reviewer.is_rewritten(root);
    let is_new = reviewer.old(root).is_none() || is_remade();
    let accounts = Accounts::of(reviewer, root, paths, is_new);
    reviewer.folder(root).new = is_new;
    if is_new || SITES.contains(&name_of(root)) {
        reviewer.cover(root, root);
    } else if root != reviewer.differences.store.header.scope.workspace() {
        PARTS.iter().chain(&NOTES).for_each(|part| reviewer.cover(root, &root.join(part)));
    }
    for &path in paths {
        if SITES.contains(&name_of(parent(path))) {
            reviewer.cover(root, parent(path));
        }
        if is_bytecode_cache(path) {
            if !bytecode::source_of(path).is_some_and(|it| accounts.owners.contains_key(&it)) {
                bytecode::review(reviewer, path);
            }
        } else if let Some(reason) = accounts.judge(reviewer, root, path) {
            let in_site = path.ancestors().find(|up| SITES.contains(&name_of(parent(up))));
            reviewer.flag_in(in_site.unwrap_or(path), path, reason);
        }
    }
}

impl<'a> Accounts<'a> {
    fn of(reviewer: &mut Reviewer, root: &Path, paths: &[&'a Path], is_new: bool) -> Self {
        let mut accounts = Self { is_new, ..Self::default() };
        let (mut gone, mut come) = (HashMap::new(), Vec::new());
        for &path in paths.iter().filter(|path| is_listing(path)) {
            gone.extend(reviewer.read_old(path).map(|text| {
                let listing = Listing::parse(path, &text);
                (listing.name.clone(), listing)
            }));
            come.extend(reviewer.read_left(path).map(|text| Listing::parse(path, &text)));
        }
        // An installer removes all of the old version first.
        let is_cleared = |old: &Listing| {
            old.files.keys().all(|file| reviewer.is_recorded(file) || reviewer.left(file).is_none())
        };
        let mut fates = Vec::new();
        for new in come {
            let old = gone.remove(&new.name);
            let is_local = || reviewer.old(&new.path.with_file_name("direct_url.json")).is_some();
            let fate = match &old {
                None => Fate::Added,
                Some(old) if !is_cleared(old) => continue,
                Some(old) if old.path != new.path || is_new || is_local() => Fate::Replaced,
                Some(_) => {
                    accounts.reinstalled.insert(parent(new.path));
                    continue;
                }
            };
            accounts.uninstalled.extend(old.into_iter().flat_map(|old| old.files.into_keys()));
            fates.push((new.name.clone(), fate));
            for file in new.files.keys() {
                // Conda's list comes first and has no sizes, since conda rewrites paths in files.
                accounts.owners.entry(file.clone()).or_insert(accounts.installed.len());
            }
            accounts.installed.push(new);
        }
        for old in gone.into_values().filter(is_cleared) {
            accounts.uninstalled.extend(old.files.into_keys());
            fates.push((old.name, Fate::Removed));
        }
        fates.into_iter().for_each(|(name, fate)| reviewer.tell(root, &name, fate));
        accounts
    }

    fn judge(&self, reviewer: &Reviewer, root: &Path, path: &Path) -> Option<&'static str> {
        let (name, folder) = (name_of(path), parent(path));
        let is_bookkeeping = self.reinstalled.contains(folder) && name != "entry_points.txt";
        if is_bookkeeping || folder.ends_with(CONDA) || !reviewer.has_other_content(path) {
            return None;
        }
        let (is_command, is_on_top) =
            (folder == root.join("bin"), SITES.contains(&name_of(folder)));
        let was_there = reviewer.old(path).is_some_and(|old| !old.is_folder());
        let Some(new) = reviewer.left(path) else {
            let is_inert = self.is_new || is_command || reviewer.left(folder).is_none();
            return (!is_inert && !self.uninstalled.contains(path)).then_some(EDITED);
        };
        let module = module_of(path);
        let is_top_module = |module: &PathBuf| SITES.contains(&name_of(parent(module)));
        let top_module = module.as_ref().filter(|it| is_top_module(it)).map(|it| name_of(it));
        if matches!(top_module, Some("sitecustomize" | "usercustomize")) {
            return Some("Python runs it at every start");
        }
        let package = self.owners.get(path).map(|&at| &self.installed[at]).filter(|package| {
            package.files[path].is_none_or(|size| size == new.size || !new.is_file())
                && (!was_there || self.uninstalled.contains(path))
        });
        let is_scaffolding = || {
            self.is_new
                && (is_command || is_on_top || folder == root)
                && (SCAFFOLDING.iter().any(|start| name.starts_with(start))
                    || name.ends_with(".virtualenv")
                    || name == "lib64")
        };
        let shadows = |package| shadows_system_command(name, package);
        match package {
            None if is_scaffolding() => None,
            None if was_there && (is_command || folder == root) => Some(REDIRECTED),
            None if was_there => Some(EDITED),
            None if is_command && shadows("") => Some(SHADOWS_COMMAND),
            None if is_command || name.ends_with(".pth") => Some(STRAY_ENTRY_POINT),
            None => Some(STRAY),
            // Conda's packages are system software, and meant to come first.
            Some(package) if was_there || parent(package.path).ends_with(CONDA) => None,
            Some(package) if is_command => shadows(&package.name).then_some(SHADOWS_COMMAND),
            Some(package) => {
                let is_local =
                    package.files.contains_key(&package.path.with_file_name("direct_url.json"));
                let of_project = top_module.filter(|_| !is_local);
                (module.as_ref().is_some_and(|module| hides_sibling(reviewer, module, path))
                    || of_project.is_some_and(|name| is_projects_own(reviewer, root, name)))
                .then_some(SHADOWS_MODULE)
            }
        }
    }
}

/// The module that a file is, as a path with no ending.
fn module_of(path: &Path) -> Option<PathBuf> {
    let (stem, ending) = name_of(path).split_once('.')?;
    let is_code = matches!(ending, "py" | "pyc" | "so") || ending.ends_with(".so");
    is_code
        .then(|| if stem == "__init__" { parent(path).into() } else { path.with_file_name(stem) })
}

/// Python takes a package before a compiled module, that before a source file, and any of them
/// before a folder with no `__init__.py`.
fn hides_sibling(reviewer: &Reviewer, module: &Path, new: &Path) -> bool {
    let stays = |path: &Path| !reviewer.is_recorded(path) && reviewer.left(path).is_some();
    let source = module.with_extension("py");
    (source != new && stays(&source))
        || (parent(new) != module && stays(module) && !stays(&module.join("__init__.py")))
}

/// An editable project comes after the installed packages.
fn is_projects_own(reviewer: &Reviewer, root: &Path, module: &str) -> bool {
    let holds = |folder: &Path| reviewer.old(&folder.join(module).join("__init__.py")).is_some();
    !COMMON_NAMES.contains(&module) && (holds(parent(root)) || holds(&parent(root).join("src")))
}

fn is_listing(path: &Path) -> bool {
    let folder = parent(path);
    (folder.ends_with(CONDA) && name_of(path).ends_with(".json"))
        || (path.ends_with("RECORD")
            && name_of(folder).ends_with(".dist-info")
            && SITES.contains(&name_of(parent(folder))))
}

impl<'a> Listing<'a> {
    fn parse(path: &'a Path, text: &[u8]) -> Self {
        let (folder, base) = (parent(path), parent(parent(path)));
        let place = |file: &[u8]| by_the_letter(&base.join(from_bytes(file)));
        if folder.ends_with(CONDA) {
            let package: Value = serde_json::from_slice(text).unwrap_or_default();
            let files = package["files"].as_array().into_iter().flatten().filter_map(Value::as_str);
            let files = files.map(|file| (place(file.as_bytes()), None)).collect();
            let name = format!("conda:{}", package["name"].as_str().unwrap_or_default());
            return Self { path, name, files };
        }
        // Each line is `path,hash,size`, and only the path can need quotes.
        let files = text.lines().filter_map(|line| {
            let mut fields = line.rsplitn_str(3, ",");
            let (size, file) = (fields.next()?, fields.nth(1)?);
            let quoted = file.strip_prefix(b"\"").and_then(|file| file.strip_suffix(b"\""));
            let file =
                quoted.map_or_else(|| place(file), |file| place(&file.replace("\"\"", "\"")));
            Some((file, size.to_str().ok().and_then(|size| size.parse().ok())))
        });
        let name = name_of(folder).split('-').next().unwrap_or_default();
        Self { path, name: name.to_lowercase().replace(['_', '.'], "-"), files: files.collect() }
    }
}
