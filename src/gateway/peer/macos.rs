//! Whether a connection comes out of a sandbox: directly, if it was given our port, or through
//! its supervisor's proxy.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use crate::base::state::State;
use crate::records::Run;
use crate::sandbox::macos::family::lineage;
use crate::sandbox::macos::plan::{ANY_RUN, NO_RUN};
use crate::sys::{seatbelt, table};

/// An error means that it cannot be told.
pub fn is_sandboxed(state: &State, client: SocketAddr, our_port: u16) -> io::Result<bool> {
    let runs = Run::all_live(state).map_err(io::Error::other)?;
    let is_supervisor = |process: i32| {
        runs.iter().any(|run| run.start.supervisor.cast_signed() == process)
            // One that uses another state folder.
            || table::name(process).is_some_and(|name| name == env!("CARGO_PKG_NAME").as_bytes())
    };
    let [from, to] = [client.port(), our_port].map(|port| (Ipv4Addr::LOCALHOST, port).into());
    let all = table::processes();
    let holders: Vec<i32> =
        all.iter().map(|it| it.id).filter(|id| table::holds_connection(*id, from, to)).collect();
    if holders.is_empty() {
        return Err(io::Error::other("no process of this user holds the client's socket"));
    }
    Ok(holders.into_iter().any(|holder| {
        seatbelt::has_mark(holder, ANY_RUN, NO_RUN) || lineage(&all, holder).any(is_supervisor)
    }))
}
