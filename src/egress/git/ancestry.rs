//! What a push does to history. The command can write the repository, so only commits that match
//! their ids count, and no graft, replacement or commit graph does.

use std::collections::{HashSet, VecDeque};

use bstr::ByteSlice;
use gix::ObjectId;
use gix::objs::Kind;

use crate::protect::git::history::Objects;

/// For all of one push, so that many forced refs cost no more than one.
const MAX_COMMITS: usize = 200_000;
/// How far back the remote's own commits are known, so as not to list them as new.
const MAX_KNOWN: usize = 2000;

pub struct Ancestry {
    objects: Option<Objects>,
    allowance: usize,
}

impl Ancestry {
    pub fn new(objects: Option<Objects>) -> Self {
        Self { objects, allowance: MAX_COMMITS }
    }

    pub fn descends(&mut self, new: &str, old: &str) -> bool {
        let Some(old) = parse(old) else { return false };
        self.walk(parse(new), HashSet::new()).any(|(id, _)| id == old)
    }

    /// Up to `most` lines, each a commit that `new` has and `known` have not, newest first.
    pub fn list<'a>(
        &mut self,
        new: &str,
        known: impl Iterator<Item = &'a String>,
        most: usize,
    ) -> Vec<String> {
        let known = self.walk(known.filter_map(|id| parse(id)), HashSet::new());
        let known = known.take(MAX_KNOWN).map(|(id, _)| id).collect();
        let line = |(id, commit): (ObjectId, Vec<u8>)| {
            let subject = commit.split_once_str("\n\n").and_then(|(_, text)| text.lines().next());
            format!(
                "{} {:.100}",
                id.to_hex_with_len(10),
                subject.unwrap_or_default().to_str_lossy()
            )
        };
        self.walk(parse(new), known).take(most).map(line).collect()
    }

    /// Breadth first. A commit that cannot be read is given without content.
    fn walk(
        &mut self,
        tips: impl IntoIterator<Item = ObjectId>,
        mut seen: HashSet<ObjectId>,
    ) -> impl Iterator<Item = (ObjectId, Vec<u8>)> {
        let mut queue = VecDeque::from_iter(tips.into_iter().filter(|id| seen.insert(*id)));
        std::iter::from_fn(move || {
            self.allowance = self.allowance.checked_sub(1)?;
            let id = queue.pop_front()?;
            let commit =
                self.objects.as_ref().and_then(|it| it.read(id, Kind::Commit)).unwrap_or_default();
            // Git takes as parents only the lines that follow the tree's.
            let lines = commit.split_str("\n").skip(1);
            let parents =
                lines.map_while(|line| ObjectId::from_hex(line.strip_prefix(b"parent ")?).ok());
            queue.extend(parents.filter(|id| seen.insert(*id)));
            Some((id, commit))
        })
    }
}

fn parse(id: &str) -> Option<ObjectId> {
    ObjectId::from_hex(id.as_bytes()).ok()
}
