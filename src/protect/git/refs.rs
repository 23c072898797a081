//! Which commits are the user's own: those that their branches and the branches' remotes point at.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::ErrorKind;

use bstr::{BString, ByteSlice};
use gix::ObjectId;

use super::config::{self, Config};
use super::layout::Repository;
use super::reftable;
use crate::base::entry::Kind;
use crate::base::paths;
use crate::base::paths::{Trail, read_regular};
use crate::base::walk::everything_in;

const LOCAL: &str = "refs/heads/";
const REMOTE: &str = "refs/remotes/";
const STASH: &str = "refs/stash";
/// About three million references.
const MAX_PACKED_BYTES: u64 = 256 << 20;
/// One id or one name.
const MAX_LOOSE_BYTES: u64 = 4096;

pub enum Target {
    Commit(ObjectId),
    Symbolic(BString),
}

type References = BTreeMap<BString, Target>;

#[derive(Default)]
pub struct Tips {
    /// The commits that are checked out, and the tips of the local branches, of their upstreams and
    /// of each remote's default branch.
    pub branches: Vec<ObjectId>,
    pub latest_stash: Option<ObjectId>,
}

/// For the worktrees of one repository.
pub fn tips(worktrees: &[&Repository]) -> Tips {
    let Some(repository) = worktrees.first() else { return Tips::default() };
    let references = reftable::read(&repository.common.join("reftable"))
        .or_else(|| in_files(repository))
        .unwrap_or_default();
    let followed = followed(repository, &references);
    let branches = references.iter().filter_map(|(name, target)| match target {
        Target::Commit(id) if name.starts_with_str(LOCAL) || followed.contains(name) => Some(*id),
        _ => None,
    });
    let tips: BTreeSet<_> = branches.chain(worktrees.iter().copied().flat_map(detached)).collect();
    let latest_stash = match references.get(STASH.as_bytes().as_bstr()) {
        Some(Target::Commit(id)) => Some(*id),
        _ => None,
    };
    Tips { branches: tips.into_iter().collect(), latest_stash }
}

fn detached(worktree: &Repository) -> Option<ObjectId> {
    let head = read_regular(&worktree.git_dir.join("HEAD"), 1024).ok()?;
    ObjectId::from_hex(head.trim_ascii()).ok().or_else(|| {
        match reftable::read(&worktree.git_dir.join("reftable"))?.get(b"HEAD".as_bstr())? {
            Target::Commit(id) => Some(*id),
            Target::Symbolic(_) => None,
        }
    })
}

/// See git-pack-refs(1). A loose reference outranks a packed one, also if it cannot be read.
fn in_files(repository: &Repository) -> Option<References> {
    // `git-new-workdir` makes links of both.
    let real = |name: &str| Trail::follow(&repository.common, name.as_ref()).end;
    let packed = match read_regular(&real("packed-refs"), MAX_PACKED_BYTES) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        read => read.ok()?,
    };
    let is_branch = |name: &[u8]| [LOCAL, REMOTE, STASH].iter().any(|it| name.starts_with_str(it));
    let lines = packed.lines().filter_map(|line| line.split_once_str(" "));
    let branches = lines.filter(|(_, name)| is_branch(name));
    let mut references: References =
        branches.filter_map(|(id, name)| Some((name.into(), target(id)?))).collect();
    let stash = read_regular(&real(STASH), MAX_LOOSE_BYTES).ok().and_then(|text| target(&text));
    references.extend(stash.map(|stash| (STASH.into(), stash)));
    for prefix in [LOCAL, REMOTE] {
        let folder = real(prefix);
        let loose = if folder.is_dir() { everything_in(&folder).ok()? } else { Vec::new() };
        for (path, _) in loose.iter().filter(|(_, kind)| *kind != Kind::Folder) {
            let name = [prefix.as_bytes(), paths::bytes(path.strip_prefix(&folder).ok()?)].concat();
            match read_regular(path, MAX_LOOSE_BYTES).ok().and_then(|text| target(&text)) {
                Some(target) if !name.ends_with(b".lock") => references.insert(name.into(), target),
                _ => references.remove(name.as_bstr()),
            };
        }
    }
    Some(references)
}

fn target(text: &[u8]) -> Option<Target> {
    match text.strip_prefix(b"ref:") {
        Some(name) => Some(Target::Symbolic(name.trim_ascii().into())),
        None => ObjectId::from_hex(text.trim_ascii()).ok().map(Target::Commit),
    }
}

/// The names of the upstreams and the remotes' default branches. Any other remote branch may be a
/// stranger's.
fn followed(repository: &Repository, references: &References) -> BTreeSet<BString> {
    let text = read_regular(&repository.common.join("config"), config::MAX_BYTES);
    let config = text.ok().and_then(|text| Config::parse(&text));
    let named = |section: &'static str, key: &'static str| {
        let settings = config.iter().flat_map(Config::settings).filter(|s| s.is(section, key));
        settings.filter_map(|s| Some((s.heading.subsection.as_ref()?, s.text())))
    };
    let on = |remote: &[u8], branch: &[u8]| {
        BString::from([REMOTE.as_bytes(), remote, b"/", branch].concat())
    };
    let remotes: HashMap<_, _> = named("branch", "remote").collect();
    let upstreams = named("branch", "merge").filter_map(|(branch, merged)| {
        Some(on(remotes.get(branch)?, merged.strip_prefix(LOCAL.as_bytes())?))
    });
    let defaults = named("remote", "url").flat_map(|(remote, _)| {
        match references.get(&on(remote, b"HEAD")) {
            Some(Target::Symbolic(name)) => vec![name.clone()],
            // Before git 2.48 only `clone` notes which branch is the default.
            _ => vec![on(remote, b"main"), on(remote, b"master")],
        }
    });
    upstreams.chain(defaults).collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn loose_references_outrank_packed_ones_and_huge_files_are_not_read() {
        let folder = tempfile::tempdir().unwrap();
        let repository = Repository::at_git_dir(folder.path().canonicalize().unwrap());
        let (path, id) =
            (|name: &str| repository.common.join(name), |digit: &str| digit.repeat(40));
        let found =
            || tips(&[&repository]).branches.iter().map(ObjectId::to_string).collect::<Vec<_>>();
        let grow = |name, size| {
            fs::File::options().write(true).open(path(name)).unwrap().set_len(size).unwrap()
        };
        let lines = [("1", "heads/a"), ("2", "heads/b/c"), ("3", "tags/v1")]
            .map(|(digit, name)| format!("{} refs/{name}\n", id(digit)));
        fs::write(path("packed-refs"), format!("# pack-refs with: sorted\n{}", lines.concat()))
            .unwrap();
        fs::create_dir_all(path("refs/heads/b")).unwrap();
        fs::write(path("refs/heads/b/c"), id("4") + "\n").unwrap();
        assert_eq!(found(), [id("1"), id("4")]);
        grow("refs/heads/b/c", 1 << 36);
        assert_eq!(found(), [id("1")]);
        grow("packed-refs", MAX_PACKED_BYTES + 1);
        assert_eq!(found(), [""; 0]);
    }
}
