//! Whether a connection comes out of a sandbox. One that was given our port reaches it through its
//! supervisor, so the far end is a socket that a supervisor, or a process below one, holds.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::path::PathBuf;

use crate::base::sock_diag;
use crate::base::state::State;
use crate::records::Run;

/// An error means that it cannot be told.
pub fn is_sandboxed(state: &State, client: SocketAddr, our_port: u16) -> io::Result<bool> {
    let runs = Run::all_live(state).map_err(io::Error::other)?;
    let live: Vec<u32> = runs.iter().map(|run| run.start.supervisor).collect();
    let mut held = HashSet::new();
    for process in supervised(&live)? {
        match fs::read_dir(format!("/proc/{process}/fd")) {
            Ok(entries) => held.extend(entries.flatten().flat_map(|fd| fd.path().read_link())),
            Err(error) if live.contains(&process) && error.kind() != ErrorKind::NotFound => {
                return Err(error);
            }
            // It has ended, is a keeper, or is another user's.
            Err(_) => {}
        }
    }
    // Second, so that a socket which was closed during the search shows as closed.
    let sockets = open_sockets(client, our_port)?;
    if sockets.is_empty() {
        return Err(io::Error::other("the client has closed its socket"));
    }
    Ok(sockets.iter().any(|socket| held.contains(socket)))
}

/// The `live` supervisors, those that use another state folder, and all that is below them.
fn supervised(live: &[u32]) -> io::Result<Vec<u32>> {
    let mut children: HashMap<u32, Vec<u32>> = HashMap::new();
    let mut found = live.to_vec();
    for entry in fs::read_dir("/proc")?.flatten() {
        let process = || {
            let id: u32 = entry.file_name().to_str()?.parse().ok()?;
            let stat = fs::read(entry.path().join("stat")).ok()?;
            let stat = String::from_utf8_lossy(&stat);
            let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
            Some((id, name == env!("CARGO_PKG_NAME"), rest.split(' ').nth(2)?.parse().ok()?))
        };
        if let Some((id, is_ours, parent)) = process() {
            children.entry(parent).or_default().push(id);
            found.extend(is_ours.then_some(id));
        }
    }
    let mut next = 0;
    while let Some(process) = found.get(next) {
        found.extend(children.remove(process).unwrap_or_default());
        next += 1;
    }
    Ok(found)
}

/// As a descriptor's link names them.
fn open_sockets(from: SocketAddr, to: u16) -> io::Result<Vec<PathBuf>> {
    if let SocketAddr::V4(from) = from
        && let Some(socket) = sock_diag::connected(from, SocketAddrV4::new(Ipv4Addr::LOCALHOST, to))
        && socket.inode != 0
    {
        return Ok(vec![format!("socket:[{}]", socket.inode).into()]);
    }
    let tables = fs::read_to_string("/proc/net/tcp")?
        + &fs::read_to_string("/proc/net/tcp6").unwrap_or_default();
    let (from, to) = (format!(":{:04X}", from.port()), format!(":{to:04X}"));
    let socket = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, remote, _, _, _, _, _, _, inode, ..]
            if local.ends_with(&from) && remote.ends_with(&to) && inode != "0" =>
        {
            Some(format!("socket:[{inode}]").into())
        }
        _ => None,
    };
    Ok(tables.lines().filter_map(socket).collect())
}
