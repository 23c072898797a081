//! Composer's `vendor`, Bundler's `vendor/bundle`, and `bower_components`. Their tools list no
//! files, so a package counts as installed when all of its folder is new.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use super::commands::shadows_system_command;
use super::{EDITED, Fate, Reviewer, SHADOWS_COMMAND, STRAY, STRAY_ENTRY_POINT, name_of};
use crate::base::paths::parent;

pub fn review(reviewer: &mut Reviewer, paths: &[&Path]) {
    let (mut folders, mut known) = (BTreeMap::<_, Vec<_>>::new(), HashMap::new());
    for &path in paths {
        let depth = reviewer.differences.store.header.scope.shorten(path).iter().count();
        let is_installers = |up: &&Path| match name_of(up) {
            "bower_components" => true,
            "bundle" => parent(up).ends_with("vendor"),
            "vendor" => *known.entry(up.to_path_buf()).or_insert_with(|| {
                let list = up.join("composer/installed.json");
                reviewer.old(&list).or_else(|| reviewer.left(&list)).is_some()
            }),
            _ => false,
        };
        if let Some(top) = path.ancestors().take(depth).filter(is_installers).last() {
            folders.entry(top).or_default().push(path);
        }
    }
    folders.into_iter().for_each(|(top, paths)| review_folder(reviewer, top, &paths));
}

fn review_folder(reviewer: &mut Reviewer, top: &Path, paths: &[&Path]) {
    reviewer.cover(top, top);
    let (mut fates, mut loose) = (HashMap::new(), Vec::new());
    for &path in paths {
        if !reviewer.has_other_content(path) {
            continue;
        }
        let Some(package) = package_of(top, path) else {
            loose.extend(reviewer.left(path).map(|_| path));
            continue;
        };
        let fate = *fates.entry(package).or_insert_with(|| {
            match (reviewer.old(package), reviewer.left(package)) {
                (None, _) => Fate::Added,
                (_, None) => Fate::Removed,
                _ if reviewer.is_rewritten(package) => Fate::Replaced,
                _ => Fate::Stayed,
            }
        });
        reviewer.tell(top, name_of(package), fate);
        if fate == Fate::Stayed {
            reviewer.flag_in(package, path, EDITED);
        }
    }
    // An install writes the autoloader, the commands and each gem's description anew.
    let was_install = fates.values().any(|fate| *fate != Fate::Stayed);
    for path in loose {
        let is_command = parent(path).ends_with("bin");
        if is_command && shadows_system_command(name_of(path), name_of(path)) {
            reviewer.flag(path, SHADOWS_COMMAND);
        } else if !was_install {
            reviewer.flag_in(top, path, if is_command { STRAY_ENTRY_POINT } else { STRAY });
        }
    }
}

fn package_of<'a>(top: &Path, path: &'a Path) -> Option<&'a Path> {
    let mut folders = path.ancestors().skip(1).take_while(|up| *up != top);
    match name_of(top) {
        "vendor" => folders.find(|up| parent(parent(up)) == top),
        "bundle" => folders.filter(|up| parent(up).ends_with("gems")).last(),
        _ => folders.last(),
    }
}
