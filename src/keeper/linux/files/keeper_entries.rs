//! The keeper's own entries in /proc. The kernel shows the keeper everything there, so the command
//! gets only what it would of another user's process. Programs that list processes need that much.

use std::fs::File;
use std::io::Read;

use bstr::ByteSlice;
use nix::errno::Errno;
use nix::fcntl::OFlag;

use super::open::open_existing;
use crate::base::entry::{Entry, Kind};
use crate::base::paths::bytes;
use crate::keeper::linux::errno;

/// These read the same to everyone.
const PUBLIC: [&str; 7] = ["cgroup", "children", "cmdline", "comm", "limits", "statm", "status"];

/// What the command may know of this entry, which is in the folder of one of the keeper's threads.
pub fn public_content(entry: &Entry) -> nix::Result<Vec<u8>> {
    let names = Vec::from_iter(bytes(entry.path()).split_str("/").skip(3));
    let ([name] | [b"task", _, name]) = names[..] else { return Err(Errno::EACCES) };
    let is_public = PUBLIC.iter().any(|public| public.as_bytes() == name);
    if entry.kind() != Some(Kind::File) || !is_public && name != b"stat" {
        return Err(Errno::EACCES);
    }
    let mut content = Vec::new();
    File::from(open_existing(entry, OFlag::O_RDONLY)?).read_to_end(&mut content).map_err(errno)?;
    if is_public { Ok(content) } else { without_addresses(&content).ok_or(Errno::EACCES) }
}

/// Fields are numbered as in proc_pid_stat(5). The second is a name, which may hold anything.
fn without_addresses(stat: &[u8]) -> Option<Vec<u8>> {
    let (start, rest) = stat.split_at(stat.rfind_byte(b')')? + 1);
    let fields = (3..).zip(rest.fields()).map(|(number, field)| match number {
        26..=30 | 35 | 45.. => b"0",
        _ => field,
    });
    Some([start, b" ", &bstr::join(" ", fields), b"\n"].concat())
}
