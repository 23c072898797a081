//! Where Landlock and a network namespace do not both stand behind it, no `connect` may be
//! continued: the caller could swap the address. The keeper then connects the socket itself, and
//! only to servers of the run's own.

use std::collections::{HashMap, HashSet};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::{
    self, AddressFamily, SockFlag, SockProtocol, SockType, SockaddrLike, sockopt,
};
use nix::sys::stat::fstat;

use super::SocketCalls;
use super::own_servers::OwnServers;
use crate::keeper::linux::caller::Caller;
use crate::keeper::linux::calls::{Answer, Reply, done};
use crate::keeper::linux::tree::Tree;

const FIRST_SWEEP: usize = 64;

#[derive(Default)]
pub struct OwnSockets {
    pub held: Held,
    sweep_at: usize,
    pub servers: OwnServers,
}

/// Where the keeper cannot copy a descriptor out of the command, it makes each socket and holds it,
/// by inode, until it is connected or listens. Any longer, and a close would go unnoticed.
#[derive(Clone, Default)]
pub struct Held(Arc<Mutex<HashMap<u64, OwnedFd>>>);

impl Held {
    fn all(&self) -> MutexGuard<'_, HashMap<u64, OwnedFd>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A datagram socket stays, as it can be connected again and has no peer that waits for its end.
    pub fn release(&self, socket: &OwnedFd) {
        let mut all = self.all();
        if !all.is_empty()
            && socket::getsockopt(socket, sockopt::SockType) != Ok(SockType::Datagram)
        {
            let _ = fstat(socket).map(|stat| all.remove(&stat.st_ino));
        }
    }

    /// Passes on the result of a `connect`. After a failure the caller may try again.
    pub fn connected(&self, socket: &OwnedFd, result: nix::Result<()>) -> Answer {
        if matches!(result, Ok(()) | Err(Errno::EINPROGRESS)) {
            self.release(socket);
        }
        done(result)
    }

    /// Connects on a thread, if the socket is one that waits. `keep` stays open until then.
    pub fn connect(
        &self,
        socket: OwnedFd,
        address: impl SockaddrLike + Send + 'static,
        keep: Option<OwnedFd>,
    ) -> Answer {
        let flags = OFlag::from_bits_retain(fcntl(&socket, FcntlArg::F_GETFL)?);
        let (held, mut is_retry) = (self.clone(), false);
        let mut attempt = move || {
            let _ = &keep;
            let result = match socket::connect(socket.as_raw_fd(), &address) {
                Err(Errno::EISCONN) if is_retry => Ok(()),
                result => result,
            };
            is_retry = true;
            held.connected(&socket, result)
        };
        if flags.contains(OFlag::O_NONBLOCK) {
            attempt()
        } else {
            Ok(Reply::Blocking(Box::new(attempt)))
        }
    }
}

impl OwnSockets {
    /// Lets go of the sockets that the command has closed.
    pub fn sweep(&mut self, tree: &Tree) {
        let mut held = self.held.all();
        if !held.is_empty() {
            let open: HashSet<u64> = open_sockets(tree).collect();
            held.retain(|inode, _| open.contains(inode));
            self.sweep_at = held.len() * 2;
        }
    }
}

/// The inodes of the sockets that the command has open.
pub fn open_sockets(tree: &Tree) -> impl Iterator<Item = u64> + use<> {
    let inode =
        |link: PathBuf| link.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok();
    let list = |process| std::fs::read_dir(format!("/proc/{process}/fd")).ok();
    let descriptors = tree.members().into_iter().filter_map(list).flatten();
    descriptors.filter_map(move |item| inode(item.ok()?.path().read_link().ok()?))
}

impl SocketCalls {
    /// The socket in the call's first argument. `EISCONN` for one that is no longer held.
    pub(super) fn socket_of(&self, caller: &Caller) -> nix::Result<OwnedFd> {
        if !self.intercepts.makes_sockets {
            return caller.borrow(caller.int(0));
        }
        let stat = fstat(caller.locate(caller.int(0))?)?;
        if stat.st_mode & libc::S_IFMT != libc::S_IFSOCK {
            return Err(Errno::ENOTSOCK);
        }
        self.own_sockets
            .held
            .all()
            .get(&stat.st_ino)
            .ok_or(Errno::EISCONN)?
            .try_clone()
            .map_err(crate::keeper::linux::errno)
    }

    /// `socket`, for the kinds that the filter has let through.
    pub fn make_socket(&mut self, caller: &Caller) -> Answer {
        let family = AddressFamily::from_i32(caller.int(0)).ok_or(Errno::EAFNOSUPPORT)?;
        let (kind, flags) = kind_and_flags(caller.int(1))?;
        let close_on_exec = flags.contains(SockFlag::SOCK_CLOEXEC);
        let is_internet = matches!(family, AddressFamily::Inet | AddressFamily::Inet6);
        let made = match kind {
            SockType::Datagram if is_internet && self.intercepts.shares_host => {
                crate::sys::silent_socket::udp(family, flags | SockFlag::SOCK_CLOEXEC)?
            }
            // Its arguments are in registers, and cannot be swapped.
            _ if !self.intercepts.makes_sockets => return Ok(Reply::Continue),
            _ => {
                socket::socket(family, kind, flags | SockFlag::SOCK_CLOEXEC, None::<SockProtocol>)?
            }
        };
        if !self.intercepts.makes_sockets {
            return Ok(Reply::Descriptor { file: made, close_on_exec });
        }
        let own = &mut self.own_sockets;
        if own.held.all().len() >= own.sweep_at.max(FIRST_SWEEP) {
            own.sweep(&self.tree);
        }
        own.held
            .all()
            .insert(fstat(&made)?.st_ino, made.try_clone().map_err(crate::keeper::linux::errno)?);
        Ok(Reply::Descriptor { file: made, close_on_exec })
    }

    /// A pair of datagram sockets could be aimed at a socket of the host. A pair of packet sockets
    /// keeps messages apart in the same way, and cannot.
    pub fn make_packet_pair(&mut self, caller: &Caller) -> Answer {
        if caller.int(0) != libc::AF_UNIX {
            return Err(Errno::EOPNOTSUPP);
        }
        let (_, flags) = kind_and_flags(caller.int(1))?;
        let pair = socket::socketpair(
            AddressFamily::Unix,
            SockType::SeqPacket,
            None,
            flags | SockFlag::SOCK_CLOEXEC,
        )?;
        let add = |end: &OwnedFd| {
            let close_on_exec = flags.contains(SockFlag::SOCK_CLOEXEC);
            caller
                .listener
                .add_descriptor(caller.call.id, end.as_fd(), None, close_on_exec)
                .map(i32::to_ne_bytes)
        };
        done(caller.write(caller.argument(3), &[add(&pair.0)?, add(&pair.1)?].concat()))
    }
}

fn kind_and_flags(argument: i32) -> nix::Result<(SockType, SockFlag)> {
    let flags = SockFlag::from_bits(argument & !0xf).ok_or(Errno::EINVAL)?;
    Ok((SockType::try_from(argument & 0xf)?, flags))
}
