//! The keeper on Linux: the process between the supervisor and the command.
//!
//! It builds the sandbox, confines itself to the grants and starts the command. Then one thread
//! makes the command's file changes ([`calls`]), and the other sees the run to its end
//! ([`crate::process::watch`]).

mod affinity;
mod blocking;
mod caller;
mod calls;
mod changes;
mod command;
mod detours;
mod forks;
mod grant_lock;
mod groups;
mod hard_links;
mod ioctls;
mod lookup;
mod metadata;
mod names;
mod open;
mod own_servers;
mod own_sockets;
mod private;
mod processes;
mod reads;
mod refusals;
mod resolve;
mod secrets;
mod setup;
mod signals;
mod sockets;
mod terminals;
mod tracer;
mod tree;
mod umask;
mod unpacked;
mod unseen;
mod usage;
mod zones;

pub use grant_lock::GrantLock;
pub use lookup::look_up;
pub use setup::{Brief, run};
pub use tree::{children, end_orphans};

fn errno(error: std::io::Error) -> nix::errno::Errno {
    error.try_into().unwrap_or(nix::errno::Errno::EIO)
}
