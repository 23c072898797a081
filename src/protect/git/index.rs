//! Git's index, which a command can write.
//!
//! The git library reads some extensions by recursion with no limit, follows a split index round
//! in a circle, and spells out shortened paths however long they get. So it is handed only entries
//! that have been measured, and none of the optional extensions.

use std::path::Path;

use gix::hash::Kind;
use gix::index::State;

use crate::base::paths::read_regular;

/// Above the index of a repository with two million files. It limits the spelled-out paths too.
pub const MAX_BYTES: u64 = 256 << 20;
/// The longest whose length an entry's flags can hold.
const MAX_PATH: usize = 0xffe;
const HEADER: usize = 12;
/// Times, inode, mode, owner and size.
const STAT: usize = 40;
const HAS_MORE_FLAGS: u16 = 0x4000;

/// A split index comes back as it is, without the entries that it shares.
pub fn decode(bytes: &[u8], hash: Kind) -> Option<State> {
    let body = bytes.get(..bytes.len().checked_sub(hash.len_in_bytes())?)?;
    let (entries, mut extensions) = body.split_at_checked(end_of_entries(body, hash)?)?;
    let mut needed = entries.to_vec();
    while !extensions.is_empty() {
        let length = number(extensions.get(4..)?)?.checked_add(8)?;
        let extension = extensions.split_off(..length)?;
        // By git's rule, a capital letter marks one that a reader may skip.
        if !extension[0].is_ascii_uppercase() {
            needed.extend(extension);
        }
    }
    needed.extend(hash.null().as_bytes());
    let options = gix::index::decode::Options { thread_limit: Some(1), ..Default::default() };
    let time = std::time::SystemTime::UNIX_EPOCH.into();
    Some(State::from_bytes(&needed, time, hash, options).ok()?.0)
}

/// With the entries that a split index keeps in a file in `git_dir`.
pub fn decode_whole(bytes: &[u8], hash: Kind, git_dir: &Path) -> Option<State> {
    let own = decode(bytes, hash)?;
    let Some(link) = own.link().filter(|link| !link.shared_index_checksum.is_null()) else {
        return Some(own);
    };
    let path = git_dir.join(format!("sharedindex.{}", link.shared_index_checksum));
    let mut whole = decode(&read_regular(&path, MAX_BYTES).ok()?, hash)?;
    // The first of its own entries replace shared ones, and the rest are new.
    let (mut entries, mut is_deleted) = (own.entries().iter(), vec![false; whole.entries().len()]);
    if let Some(bitmaps) = &link.bitmaps {
        bitmaps.replace.for_each_set_bit(|at| {
            let (old, new) = (whole.entries_mut().get_mut(at)?, entries.next()?);
            (old.stat, old.id, old.flags, old.mode) = (new.stat, new.id, new.flags, new.mode);
            Some(())
        })?;
        bitmaps.delete.for_each_set_bit(|at| is_deleted.get_mut(at).map(|it| *it = true))?;
    }
    whole.remove_entries(|at, _, _| is_deleted[at]);
    for new in entries {
        whole.dangerously_push_entry(new.stat, new.id, new.flags, new.mode, new.path(&own));
    }
    whole.sort_entries();
    Some(whole)
}

/// `None` if they are cut short, or their paths are too long. See gitformat-index(5).
fn end_of_entries(bytes: &[u8], hash: Kind) -> Option<usize> {
    let (version, count) = (number(bytes.get(4..)?)?, number(bytes.get(8..)?)?);
    let (mut end, mut path, mut all_paths) = (HEADER, 0usize, 0);
    for _ in 0..count {
        let (start, flags_at) = (end, end + STAT + hash.len_in_bytes());
        let flags = u16::from_be_bytes(*bytes.get(flags_at..)?.first_chunk()?);
        end = flags_at + if flags & HAS_MORE_FLAGS == 0 { 2 } else { 4 };
        if version == 4 {
            // How much to cut from the last path, in at most two bytes, then what to add.
            let (cut, width) = match *bytes.get(end..)? {
                [low @ ..0x80, ..] => (usize::from(low), 1),
                [high, low @ ..0x80, ..] => ((usize::from(high - 0x7f) << 7) + usize::from(low), 2),
                _ => return None,
            };
            let added = memchr::memchr(0, &bytes[end + width..])?;
            (path, end) = (path.checked_sub(cut)? + added, end + width + added + 1);
        } else {
            path = usize::from(flags & 0xfff);
            end = start + (end - start + path + 1).next_multiple_of(8);
        }
        all_paths += path as u64;
        if path > MAX_PATH || all_paths > MAX_BYTES {
            return None;
        }
    }
    Some(end)
}

fn number(bytes: &[u8]) -> Option<usize> {
    Some(u32::from_be_bytes(*bytes.first_chunk()?) as usize)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    fn git(folder: &Path, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(folder).env("GIT_CONFIG_GLOBAL", "/dev/null");
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[test]
    fn every_form_of_index_lists_what_git_lists() {
        let forms = [
            "",
            "echo >later; git add -N later",
            "git update-index --index-version 4",
            "git config splitIndex.maxPercentChange 100; git update-index --split-index
            echo new >a; echo >b; git add a b; git rm -qf z",
        ];
        for form in forms {
            let folder = tempfile::tempdir().unwrap();
            let setup = "git init -q; deep=d/$(printf %0200d 0); mkdir -p $deep
                touch a $deep/one $deep/two e z; git add -A; git write-tree >/dev/null";
            let listing = "git ls-files -s | cut -d' ' -f2-";
            let expected = git(folder.path(), &format!("{setup}\n{form}\n{listing}"));
            let git_dir = folder.path().join(".git");
            let bytes = std::fs::read(git_dir.join("index")).unwrap();
            let index = decode_whole(&bytes, Kind::Sha1, &git_dir).unwrap();
            let line =
                |entry: &gix::index::Entry| format!("{} 0\t{}\n", entry.id, entry.path(&index));
            assert_eq!(index.entries().iter().map(line).collect::<String>(), expected, "{form}");
            for length in 0..bytes.len() {
                decode(&bytes[..length], Kind::Sha1);
            }
        }
    }

    #[test]
    fn paths_that_grow_past_the_limit_are_refused() {
        let index = |count: u32, first: usize| {
            let entry = |added: usize| [vec![0; 63], vec![b'a'; added], vec![0]].concat();
            let rest = entry(0).repeat(count as usize - 1);
            [b"DIRC\0\0\0\x04", &count.to_be_bytes()[..], &entry(first), &rest, &[0; 20]].concat()
        };
        assert_eq!(decode(&index(100, 4000), Kind::Sha1).unwrap().entries().len(), 100);
        assert!(decode(&index(100, 5000), Kind::Sha1).is_none());
        assert!(decode(&index(70_000, 4000), Kind::Sha1).is_none());
    }
}
