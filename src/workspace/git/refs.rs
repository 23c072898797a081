//! Which commits are the user's own: those that their branches and the branches' remotes point at.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use bstr::{BString, ByteSlice};
use gix::ObjectId;

use super::config::{self, Config};
use super::history::hash_kind;
use super::layout::Repository;
use super::plain::is_plain;
use super::reftable;
use crate::workspace::paths::read_regular;

const LOCAL: &str = "refs/heads/";
const REMOTE: &str = "refs/remotes/";

pub enum Target {
    Commit(ObjectId),
    Symbolic(BString),
}

type References = BTreeMap<BString, Target>;

/// For the worktrees of one repository: the commits that are checked out, and the tips of the local
/// branches, of their upstreams and of each remote's default branch.
pub fn tips(worktrees: &[&Repository]) -> Vec<ObjectId> {
    let Some(repository) = worktrees.first() else { return Vec::new() };
    let references = reftable::read(&repository.common.join("reftable"))
        .or_else(|| in_files(repository))
        .unwrap_or_default();
    let followed = followed(repository, &references);
    let branches = references.iter().filter_map(|(name, target)| match target {
        Target::Commit(id) if name.starts_with_str(LOCAL) || followed.contains(name) => Some(*id),
        _ => None,
    });
    let tips: BTreeSet<_> = branches.chain(worktrees.iter().copied().flat_map(detached)).collect();
    tips.into_iter().collect()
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

fn in_files(repository: &Repository) -> Option<References> {
    is_plain(&repository.common.join("packed-refs")).then_some(())?;
    let store = gix::refs::file::Store::at(repository.common.clone(), hash_kind(repository)?);
    let (all, mut references) = (store.iter().ok()?, References::new());
    for prefix in [LOCAL, REMOTE] {
        for found in all.prefixed(prefix.as_bytes().as_bstr().try_into().ok()?).ok()?.flatten() {
            let target = match found.target {
                gix::refs::Target::Object(id) => Target::Commit(id),
                gix::refs::Target::Symbolic(name) => Target::Symbolic(name.into_inner()),
            };
            references.insert(found.name.into_inner(), target);
        }
    }
    Some(references)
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
