//! Tools' settings that can run code, where git ignores them. A hook's `npm test` or `prettier`
//! would obey such a file, and `git status` would not show it.

use std::path::Path;

use super::{Reviewer, is_in_dependency_folder, name_of};
use crate::base::paths::parent;
use crate::protect::git::layout::Repository;
use crate::undo::ignore::first_ignored;

const REASON: &str = "git ignores it, and a tool on the host may run what it says";

/// Beside names such as `.npmrc`, `.eslintrc.cjs` and `vite.config.ts`.
#[rustfmt::skip]
const NAMES: [&str; 18] = [
    "package.json", ".pnpmfile.cjs", ".pnpmfile.mjs", "bunfig.toml", "conftest.py",
    "sitecustomize.py", "usercustomize.py", "pyproject.toml", "setup.cfg", "tox.ini", "pytest.ini",
    "mypy.ini", ".mypy.ini", ".flake8", "rust-toolchain", "rust-toolchain.toml", "GNUmakefile",
    ".rubocop.yml",
];

pub(super) fn review(reviewer: &mut Reviewer, paths: &[&Path]) {
    for &path in paths.iter().filter(|path| is_tool_settings(path)) {
        let is_written = reviewer.left(path).is_some() && reviewer.has_other_content(path);
        if is_written && is_ignored_alone(reviewer, path) {
            reviewer.flag(path, REASON);
        }
    }
}

fn is_tool_settings(path: &Path) -> bool {
    let name = name_of(path);
    let is_rc = name
        .strip_prefix('.')
        .and_then(|it| it.split('.').next())
        .is_some_and(|it| it.ends_with("rc"));
    is_rc || name.contains(".config.") || NAMES.contains(&name) || is_cargo_settings(path)
}

fn is_cargo_settings(path: &Path) -> bool {
    name_of(path).starts_with("config") && parent(path).ends_with(".cargo")
}

/// Tools look for their settings above the tracked files, and so not in an ignored folder.
fn is_ignored_alone(reviewer: &Reviewer, path: &Path) -> bool {
    let scope = &reviewer.differences.store.header.scope;
    let mut tops =
        parent(path).ancestors().filter(|_| !is_in_dependency_folder(scope.shorten(path)));
    let Some((top, repository)) = tops.find_map(|top| Some((top, Repository::at_top(top)?))) else {
        return false;
    };
    let found =
        first_ignored(top, &repository.common, path, false, |it| Ok(reviewer.read_left(it)));
    // Rules that are too large to read may hide anything.
    found.map_or(true, |ignored| {
        ignored.is_some_and(|it| it == path || is_cargo_settings(path) && it == parent(path))
    })
}
