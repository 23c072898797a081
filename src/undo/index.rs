//! Git's index, as far as the journal needs it.

use std::io::{self, Read};

use gix::hash::Kind;
use gix::index::State;
use sha2::{Digest, Sha256};

use super::content::read_all;
use crate::protect::git::index::{MAX_BYTES, decode};

/// `None` for an index that cannot be read whole.
pub fn parse(bytes: &[u8]) -> Option<State> {
    // An index does not name its hash, but ends with a checksum by it.
    let (body, checksum) = bytes.split_last_chunk::<32>()?;
    let hash = if Sha256::digest(body)[..] == checksum[..] { Kind::Sha256 } else { Kind::Sha1 };
    decode(bytes, hash).filter(|index| index.link().is_none())
}

/// `git status` rewrites the index without changing what is staged.
pub fn stages_the_same(one: io::Result<impl Read>, other: io::Result<impl Read>) -> bool {
    fn staged(index: &State) -> impl Iterator<Item = impl PartialEq> {
        index.entries().iter().map(|entry| (entry.path(index), entry.id, entry.mode, entry.flags))
    }
    let (one, other) = (read(one), read(other));
    one.zip(other).is_some_and(|(one, other)| staged(&one).eq(staged(&other)))
}

fn read(file: io::Result<impl Read>) -> Option<State> {
    parse(&read_all(file.ok()?.take(MAX_BYTES)).ok()?)
}
