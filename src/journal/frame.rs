//! How a record is laid out in a log: its length, its bytes, and their checksum.
//!
//! A power cut can leave half a record at the end, and zeros in place of any sector that was not
//! synced. Zeros often decode, so only the checksum tells them from a record.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Set in the length of each record that has a checksum. Those of format 1 have none.
const HAS_CHECKSUM: u32 = 1 << 31;
const SECTOR: usize = 512;

pub fn encode(value: &impl Serialize, bytes: &mut Vec<u8>) -> io::Result<()> {
    let start = bytes.len();
    bytes.extend([0; 4]);
    *bytes = postcard::to_extend(value, std::mem::take(bytes)).map_err(io::Error::other)?;
    bytes.extend(crc32fast::hash(&bytes[start + 4..]).to_le_bytes());
    let length = i32::try_from(bytes.len() - start - 4).map_err(io::Error::other)? as u32;
    bytes[start..start + 4].copy_from_slice(&(length | HAS_CHECKSUM).to_le_bytes());
    Ok(())
}

/// How many bytes follow these first four.
pub fn length(head: [u8; 4]) -> usize {
    (u32::from_le_bytes(head) & !HAS_CHECKSUM) as usize
}

pub fn decode<T: DeserializeOwned>(head: [u8; 4], rest: &[u8]) -> io::Result<T> {
    let invalid = |error| io::Error::new(io::ErrorKind::InvalidData, error);
    let body = checked(head, rest).ok_or_else(|| invalid("a record is damaged".to_owned()))?;
    postcard::from_bytes(body).map_err(|error| invalid(error.to_string()))
}

/// The record at the start of `bytes`, which lie at `offset` in their log, and its size. `None` at the
/// end of the log, and where a crash has torn it.
pub fn next<T: DeserializeOwned>(bytes: &[u8], offset: u64) -> io::Result<Option<(T, usize)>> {
    let Some(&head) = bytes.first_chunk() else { return Ok(None) };
    let Some(frame) = bytes.get(..4 + length(head)) else { return Ok(None) };
    let is_zero = |part: &[u8]| !part.is_empty() && part.iter().all(|byte| *byte == 0);
    if frame.len() == 4 || is_zero(&frame[4..]) {
        return Ok(None);
    }
    decode(head, &frame[4..]).map(|value| Some((value, frame.len()))).or_else(|error| {
        let (first, later) = frame.split_at(frame.len().min(SECTOR - offset as usize % SECTOR));
        if is_zero(first) || later.chunks(SECTOR).any(is_zero) { Ok(None) } else { Err(error) }
    })
}

fn checked(head: [u8; 4], rest: &[u8]) -> Option<&[u8]> {
    if u32::from_le_bytes(head) & HAS_CHECKSUM == 0 {
        return Some(rest);
    }
    let (body, checksum) = rest.split_last_chunk()?;
    (crc32fast::hash(body).to_le_bytes() == *checksum).then_some(body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zeros_from_any_sector_on_end_the_log_and_other_damage_is_an_error() {
        let (text, mut whole) = ("x".repeat(1100), Vec::new());
        encode(&text, &mut whole).unwrap();
        for offset in 0..SECTOR {
            let read = |bytes: &[u8]| next::<String>(bytes, offset as u64);
            assert_eq!(read(&whole).unwrap(), Some((text.clone(), whole.len())));
            for start in (SECTOR - offset..whole.len()).step_by(SECTOR) {
                let mut torn = whole.clone();
                torn[start..].fill(0);
                assert_eq!(read(&torn).unwrap(), None, "{offset} {start}");
            }
        }
        whole[20] ^= 1;
        assert!(next::<String>(&whole, 0).is_err());
    }
}
