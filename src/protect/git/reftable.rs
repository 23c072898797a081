//! Reads the references of a repository that keeps them in git's reftable format.

use std::collections::BTreeMap;
use std::path::Path;

use bstr::{BString, ByteSlice};
use gix::ObjectId;

use super::refs::Target;
use crate::base::paths::{from_bytes, read_regular};

/// For all tables together, and for the names in them. A million references take about 40 MB.
const MAX_BYTES: usize = 256 << 20;
/// No file system could hold a longer one, so git's two formats could not be converted.
const MAX_NAME: usize = 4096;

/// The references in a `reftable` folder. None if any table is damaged.
pub fn read(folder: &Path) -> Option<BTreeMap<BString, Target>> {
    let (mut references, mut budget) = (BTreeMap::new(), MAX_BYTES);
    // Oldest first, so that a later record replaces an earlier one.
    for name in read_regular(&folder.join("tables.list"), 1 << 20).ok()?.lines() {
        let table = read_regular(&folder.join(from_bytes(name)), budget as u64).ok()?;
        budget = budget.checked_sub(table.len())?;
        read_table(&table, &mut |name, target| {
            budget = budget.checked_sub(name.len() + size_of::<(BString, Target)>())?;
            match target {
                Some(target) => references.insert(name.into(), target),
                None => references.remove(name.as_bstr()),
            };
            Some(())
        })?;
    }
    Some(references)
}

/// Takes a name and its target, or None for a deletion.
type Visitor<'a> = &'a mut dyn FnMut(&[u8], Option<Target>) -> Option<()>;

fn read_table(table: &[u8], visit: Visitor) -> Option<()> {
    let (mut at, id_length) = match table.strip_prefix(b"REFT")?.first()? {
        1 => (24, 20),
        2 => (28, if table.get(24..28)? == b"s256" { 32 } else { 20 }),
        _ => return None,
    };
    // The first block starts with the file, and its length counts the file's header.
    let mut start = 0;
    while table.get(at) == Some(&b'r') {
        let end = start + big_endian(table.get(at + 1..at + 4)?);
        let block = table.get(at + 4..end)?;
        let (block, restarts) = block.split_last_chunk::<2>()?;
        let records = block.get(..block.len().checked_sub(3 * big_endian(restarts))?)?;
        read_records(records, id_length, visit)?;
        let padding = table[end..].iter().take_while(|byte| **byte == 0).count();
        (start, at) = (end + padding, end + padding);
    }
    Some(())
}

fn read_records(mut records: &[u8], id_length: usize, visit: Visitor) -> Option<()> {
    let (input, mut name) = (&mut records, Vec::new());
    while !input.is_empty() {
        let (shared, length_and_kind) = (varint(input)?, varint(input)?);
        name.truncate(shared);
        name.extend(input.split_off(..length_and_kind >> 3)?);
        let _update_index = varint(input)?;
        let target = match length_and_kind & 7 {
            _ if name.len() > MAX_NAME => return None,
            0 => None,
            // An annotated tag has a second id, which is the commit's.
            ids @ (1 | 2) => {
                let id = &input.split_off(..ids * id_length)?[..id_length];
                Some(Target::Commit(ObjectId::try_from(id).ok()?))
            }
            3 => {
                let length = varint(input)?;
                Some(Target::Symbolic(input.split_off(..length)?.into()))
            }
            _ => return None,
        };
        visit(&name, target)?;
    }
    Some(())
}

fn big_endian(bytes: &[u8]) -> usize {
    bytes.iter().fold(0, |number, byte| number << 8 | usize::from(*byte))
}

/// As in a pack's offsets: each further byte adds one before the shift.
fn varint(input: &mut &[u8]) -> Option<usize> {
    let mut number = 0usize;
    loop {
        let byte = *input.split_off_first()?;
        number |= usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(number);
        }
        number = number.checked_add(1)?.checked_mul(128)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cut_and_no_changed_byte_makes_it_panic() {
        let records = [&b"\0\x23HEAD\0\x01a\x01\x09x\0"[..], &[7; 20], b"\0\0\x1c\0\x01"].concat();
        let length = [b'r', 0, 0, 28 + records.len() as u8];
        let table = [&b"REFT\x01"[..], &[0; 19], &length, &records, b"\0\0REFT"].concat();
        let names = |table: &[u8]| {
            let mut names = Vec::new();
            read_table(table, &mut |name, _| {
                names.push(BString::from(name));
                Some(())
            })
            .map(|()| names)
        };
        assert_eq!(names(&table).unwrap(), ["HEAD", "Hx"]);
        for at in 0..table.len() {
            names(&table[..at]);
            for byte in 0..=255 {
                names(&[&table[..at], &[byte], &table[at + 1..]].concat());
            }
        }
    }
}
