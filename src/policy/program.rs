//! Finding the command's program, and what it needs to read in order to start.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use super::PolicyError;
use crate::base::paths::is_within;

/// Searches as a shell does, from the folder that the command will start in.
pub fn find(name: &OsStr, search_path: &OsStr, from: &Path) -> Result<PathBuf, PolicyError> {
    let found = if name.as_bytes().contains(&b'/') {
        Some(from.join(name)).filter(|path| path.exists())
    } else {
        let files = || {
            let candidates =
                std::env::split_paths(search_path).map(|folder| from.join(folder).join(name));
            candidates.filter(|path| path.is_file())
        };
        files().find(|path| is_program(path)).or_else(|| files().next())
    };
    found.ok_or_else(|| PolicyError::CommandNotFound(name.to_owned()))
}

/// The installation that the real file `program` belongs to: a package tree, a Python
/// environment, or only itself.
pub fn installation(program: &Path) -> &Path {
    let packages = program.ancestors().filter(|folder| folder.ends_with("node_modules")).last();
    let environment =
        || program.ancestors().nth(2).filter(|prefix| prefix.join("pyvenv.cfg").exists());
    packages.or_else(environment).unwrap_or(program)
}

/// What a program of Homebrew's loads from other formulae, under a prefix of the user's choice.
pub fn homebrew(program: &Path, home: &Path) -> Vec<PathBuf> {
    let store = program.ancestors().find(|it| it.ends_with("Cellar") || it.ends_with("Caskroom"));
    let prefix = store.and_then(Path::parent).filter(|prefix| !home.starts_with(prefix));
    let parts = ["Cellar", "Caskroom", "opt", "lib", "share"];
    let paths = prefix.into_iter().flat_map(|prefix| parts.map(|part| prefix.join(part)));
    // Other programs keep the user's data there.
    paths.filter(|path| *path != home.join(".local/share")).collect()
}

/// The folder that an installer made for `program` and the files that it loads.
pub fn bundle(program: &Path) -> Option<PathBuf> {
    let folder = program.parent()?;
    let is_version = |folder: &&Path| {
        folder.parent().is_some_and(|all| all.ends_with("versions") || all.ends_with("releases"))
    };
    if let Some(version) = folder.ancestors().take(2).find(is_version) {
        return Some(version.to_owned());
    }
    // pnpm's commands are scripts that start a package in here.
    if folder.ends_with("pnpm") {
        return Some(folder.join("global")).filter(|packages| packages.is_dir());
    }
    // An unpacked archive, such as `pi/pi`.
    let is_archive = folder.file_name() == program.file_name()
        && folder.join("package.json").exists()
        && !folder.join(".git").exists();
    is_archive.then(|| folder.to_owned())
}

/// The program that a script's first line names.
pub fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    File::open(Some(script).filter(|it| it.is_file())?)
        .ok()?
        .take(256)
        .read_to_end(&mut start)
        .ok()?;
    let mut words = start.strip_prefix(b"#!")?.trim_ascii_start().split(u8::is_ascii_whitespace);
    let named = Path::new(OsStr::from_bytes(words.next()?));
    (named.is_absolute() && is_program(named)).then(|| named.to_owned())
}

/// Whether `folder` is the `bin` of a Python environment.
pub fn is_in_environment(folder: &Path) -> bool {
    folder.ends_with("bin") && folder.with_file_name("pyvenv.cfg").exists()
}

/// What lies beside a toolchain's `bin`: libraries, helpers, headers and data, and the files by
/// which Python, Go and Java know their own folder.
const BESIDE_BIN: [&str; 14] = [
    "lib",
    "lib64",
    "libexec",
    "include",
    "share",
    "pyvenv.cfg",
    "pkg/tool",
    "pkg/include",
    "go.env",
    "VERSION",
    "release",
    "conf/security",
    "conf/logging.properties",
    "jmods",
];

/// What else the programs in `folder` need, if it is a toolchain's `bin`. Not all of it exists.
pub fn libraries(folder: &Path, home: &Path) -> Vec<PathBuf> {
    let Some(prefix) = folder.parent().filter(|_| folder.ends_with("bin")) else {
        return Vec::new();
    };
    // These hold the user's own files under the same names, and a project's `lib` is its source.
    if home.starts_with(prefix) || prefix == home.join(".local") {
        return Vec::new();
    }
    let names: Vec<_> =
        prefix.read_dir().into_iter().flatten().flatten().map(|it| it.file_name()).collect();
    let has = |name: &OsStr| names.iter().any(|found| found == name);
    if has("conda-meta".as_ref()) {
        return vec![prefix.to_owned()];
    }
    let is_project = has(".git".as_ref()) && !has("pyvenv.cfg".as_ref());
    let is_go =
        has("go.env".as_ref()) || has("VERSION".as_ref()) && prefix.join("pkg/tool").exists();
    let parts = BESIDE_BIN.into_iter().chain(is_go.then_some("src")).filter(|_| !is_project);
    let present = parts.filter(|part| Path::new(part).iter().next().is_some_and(has));
    present.map(|part| prefix.join(part)).collect()
}

/// The programs in `folder` that are links to a place outside it and `known`. If one dangled
/// inside, a shell would pass it over and run another program of the same name.
pub fn links_out_of(folder: &Path, known: &[PathBuf]) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    let leads_out = |to: PathBuf| to.iter().count() > 1 && !is_within(&to, known);
    let links = links.map(|link| link.path()).filter(|link| link.read_link().is_ok_and(leads_out));
    links.filter(|link| is_program(link)).collect()
}

fn is_program(path: &Path) -> bool {
    access(path, AccessFlags::X_OK).is_ok()
}

/// The folders on the search path that hold nothing but programs. One that is there for a single
/// script, such as `~/Downloads`, is not a toolchain.
pub fn folders(search_path: &OsStr) -> impl Iterator<Item = PathBuf> {
    std::env::split_paths(search_path).filter(|folder| {
        folder.is_absolute()
            && ["bin", "sbin", "shims", ".bin"].iter().any(|name| folder.ends_with(name))
    })
}
