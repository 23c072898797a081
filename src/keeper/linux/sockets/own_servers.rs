//! On the host's own network, the command's servers share loopback and the abstract names with the
//! host's. The keeper does each `bind` and `listen` there, and so can tell the two apart.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{self, Backlog, SockaddrStorage, UnixAddr, getsockopt, sockopt};
use nix::sys::stat::fstat;

use super::SocketCalls;
use super::own_sockets::open_sockets;
use crate::keeper::linux::caller::Caller;
use crate::keeper::linux::calls::{Answer, Reply, done};
use crate::keeper::linux::connector::{in_family_of, internet_address};
use crate::keeper::linux::listeners::{Listener, listeners};
use crate::keeper::linux::tree::Tree;

/// Sockets are known by their inodes.
#[derive(Default)]
pub struct OwnServers {
    /// The sockets bound to loopback, and whether the command had asked for "any address".
    bound: HashMap<u64, bool>,
    listening: HashSet<u64>,
    ports: HashSet<u16>,
    /// Each type of socket has names of its own.
    abstract_names: HashMap<(i32, Vec<u8>), u64>,
}

impl OwnServers {
    /// "Any address" becomes loopback. IPv6's takes IPv4 clients too, and most clients are those.
    /// Returns the port.
    pub fn bind_on_loopback(&mut self, socket: &OwnedFd, asked: SocketAddr) -> nix::Result<u16> {
        let ip = asked.ip().to_canonical();
        let real = match ip {
            _ if ip.is_loopback() => ip,
            _ if !ip.is_unspecified() => return Err(Errno::EADDRNOTAVAIL),
            IpAddr::V6(_) if getsockopt(socket, sockopt::Ipv6V6Only)? => Ipv6Addr::LOCALHOST.into(),
            _ => Ipv4Addr::LOCALHOST.into(),
        };
        let real = in_family_of(asked, (real, asked.port()).into());
        socket::bind(socket.as_raw_fd(), &SockaddrStorage::from(real))?;
        self.bound.insert(fstat(socket)?.st_ino, ip.is_unspecified());
        Ok(local_address(socket).unwrap_or(real).port())
    }

    /// With an unnamed address, the kernel picks the name.
    pub fn bind_abstract(&mut self, socket: &OwnedFd, address: &UnixAddr) -> nix::Result<()> {
        socket::bind(socket.as_raw_fd(), address)?;
        let bound: UnixAddr = socket::getsockname(socket.as_raw_fd())?;
        let key = abstract_key(socket, bound.as_abstract().ok_or(Errno::EINVAL)?)?;
        self.abstract_names.insert(key, fstat(socket)?.st_ino);
        Ok(())
    }

    /// Once the command has closed its socket, the name may be the host's.
    pub fn holds_abstract(&self, client: &OwnedFd, name: &[u8], tree: &Tree) -> bool {
        let server = abstract_key(client, name).ok().and_then(|key| self.abstract_names.get(&key));
        server.is_some_and(|server| open_sockets(tree).any(|open| open == *server))
    }

    /// Where the command's own server for `to` really listens.
    pub fn server_for(&self, to: SocketAddr) -> Option<SocketAddr> {
        let ip = match to.ip().to_canonical() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            ip => ip,
        };
        if !ip.is_loopback() || !self.ports.contains(&to.port()) {
            return None;
        }
        let (own, foreign) = self.listeners_on(to.port());
        let real = |server: &Listener| server.address.ip().to_canonical();
        let stands_for_any = |server: &&Listener| {
            self.bound.get(&server.inode) == Some(&true)
                && if ip.is_ipv4() { real(server).is_ipv4() } else { server.address.is_ipv6() }
        };
        let exact = own.iter().find(|server| real(server) == ip);
        let ip = real(exact.or_else(|| own.iter().find(stands_for_any))?);
        let is_shared = foreign.iter().any(|server| server.covers(ip));
        (!is_shared).then(|| in_family_of(to, (ip, to.port()).into()))
    }

    /// The command's, and the host's.
    fn listeners_on(&self, port: u16) -> (Vec<Listener>, Vec<Listener>) {
        let on_port = listeners().into_iter().filter(|server| server.address.port() == port);
        on_port.partition(|server| self.listening.contains(&server.inode))
    }

    fn before_listen(&mut self, socket: &OwnedFd) -> nix::Result<()> {
        let Some(address) = local_address(socket) else { return Ok(()) };
        // Only an address from `bind` stays: one from `connect` may be gone in a moment.
        if !self.bound.contains_key(&fstat(socket)?.st_ino) {
            return self.bind_on_loopback(socket, SocketAddr::new(address.ip(), 0)).map(drop);
        }
        let ip = address.ip().to_canonical();
        if !ip.is_loopback() {
            return Err(Errno::EACCES);
        }
        // With `SO_REUSEPORT` the kernel would give it a share of that server's clients.
        let (_, foreign) = self.listeners_on(address.port());
        if foreign.iter().any(|server| server.covers(ip)) { Err(Errno::EADDRINUSE) } else { Ok(()) }
    }
}

impl SocketCalls {
    pub fn listen(&mut self, caller: &Caller) -> Answer {
        let socket = match self.socket_of(caller) {
            Err(Errno::EISCONN) => {
                let inode = fstat(caller.locate(caller.int(0))?)?.st_ino;
                let listens = self.own_sockets.servers.listening.contains(&inode);
                return done(listens.then_some(()).ok_or(Errno::EINVAL));
            }
            socket => socket?,
        };
        caller.confirm()?;
        let servers = &mut self.own_sockets.servers;
        if self.intercepts.shares_host {
            servers.before_listen(&socket)?;
        }
        // A negative length asks for the longest queue too.
        let backlog = Backlog::new(caller.int(1)).unwrap_or(Backlog::MAXALLOWABLE);
        socket::listen(&socket, backlog)?;
        servers.listening.insert(fstat(&socket)?.st_ino);
        servers.ports.extend(local_address(&socket).map(|address| address.port()));
        self.own_sockets.held.release(&socket);
        Ok(Reply::Value(0))
    }
}

fn local_address(socket: &OwnedFd) -> Option<SocketAddr> {
    internet_address(&socket::getsockname(socket.as_raw_fd()).ok()?)
}

fn abstract_key(socket: &OwnedFd, name: &[u8]) -> nix::Result<(i32, Vec<u8>)> {
    Ok((getsockopt(socket, sockopt::SockType)? as i32, name.to_vec()))
}
