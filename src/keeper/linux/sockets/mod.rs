//! `bind` and `connect`.
//!
//! With a network namespace and Landlock ABI 9, a call that is continued stays inside: there is
//! only loopback, and the host's Unix sockets are closed. Without either, see `own_sockets`.

mod own_servers;
mod own_sockets;
mod udp;

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::socket::{
    NetlinkAddr, SockType, SockaddrStorage, UnixAddr, getpeername, getsockopt, sockopt,
};
use nix::sys::stat::fstat;
use nix::unistd::{chdir, fchdir};

use self::own_sockets::OwnSockets;
use super::caller::Caller;
use super::calls::{Answer, Reply, done};
use super::connector::{Connector, in_family_of};
use super::errno;
use super::files::{FileCalls, open_existing};
use super::resolve::{PathArgument, Resolver, Target, through_proc};
use super::tree::Tree;
use super::zones::Zones;
use crate::base::denial::{Denial, Guarantee};
use crate::keeper::channel::KeeperMessage;
use crate::keeper::denials::Denials;
use crate::sandbox::linux::plan::{Plan, Right, Zone};
use crate::sandbox::linux::syscalls::Intercepts;
use crate::sys::files::open_without_links;

/// The C library tries these by itself, and does without them.
const ROUTINE: [&str; 4] = ["/dev/log", "/run/nscd", "/run/systemd", "/var/lib/sss"];

const FIRST_EPHEMERAL_PORT: u16 = 32768;

pub struct SocketCalls {
    own_sockets: OwnSockets,
    intercepts: Intercepts,
    tree: Tree,
    denials: Denials,
    connector: Connector,
    announced: HashSet<u16>,
    /// The ports that the command's silent UDP sockets have been given.
    udp_ports: HashSet<u16>,
    /// The socket files that are granted or the command's own, by device and inode. Each is held
    /// open, or a socket of the host could come to have the inode of a removed one.
    reachable: HashMap<(u64, u64), OwnedFd>,
}

impl SocketCalls {
    /// A grant is for the socket that is there now, not for one that is moved to its name.
    pub fn new(connector: Connector, plan: &Plan, tree: Tree, denials: Denials) -> Self {
        let mut sockets = Self {
            own_sockets: OwnSockets::default(),
            intercepts: plan.intercepts,
            tree,
            denials,
            connector,
            announced: HashSet::new(),
            udp_ports: HashSet::new(),
            reachable: HashMap::new(),
        };
        for (path, _) in plan.rules.iter().filter(|(_, right)| *right == Right::Connect) {
            let _ = open_without_links(path, OFlag::O_PATH).map(|file| sockets.admit(file));
        }
        sockets
    }

    /// Passes the host's connections to `listener` on to the same port inside.
    pub fn publish(&self, listener: std::net::TcpListener) -> std::io::Result<()> {
        self.connector.publish(listener)
    }

    /// Ports that the kernel hands out are those of tests, and of servers that talk among themselves.
    fn announce(&mut self, socket: &OwnedFd, port: u16) {
        let is_stream = || getsockopt(socket, sockopt::SockType) == Ok(SockType::Stream);
        if port < FIRST_EPHEMERAL_PORT && is_stream() && self.announced.insert(port) {
            self.denials.tell(&KeeperMessage::Serving(port));
        }
    }

    fn admit(&mut self, file: OwnedFd) {
        // Only when full, so that the sweep costs a constant for each socket.
        if self.reachable.len() == self.reachable.capacity() {
            self.reachable.retain(|_, file| fstat(file).is_ok_and(|stat| stat.st_nlink > 0));
        }
        self.reachable.extend(fstat(&file).map(|stat| ((stat.st_dev, stat.st_ino), file)));
    }
}

enum Address {
    Internet(SocketAddr),
    Path(PathArgument),
    /// Or unnamed.
    Abstract(UnixAddr),
    Netlink(NetlinkAddr),
    /// With its family.
    Other(i32),
}

impl SocketCalls {
    /// On the host's network no `bind` is continued: it could move a socket off loopback as it starts
    /// to listen.
    pub fn bind(&mut self, caller: &Caller, files: &mut FileCalls) -> Answer {
        let (address, shares_host) = (address(caller, 1)?, self.intercepts.shares_host);
        let port = match &address {
            Address::Path(argument) => return self.bind_path(caller, files, argument),
            Address::Internet(at) => at.port(),
            _ => 0,
        };
        if port != 0 || matches!(address, Address::Abstract(_)) {
            // Or a port or name that the command has closed would still be taken.
            self.own_sockets.sweep(&self.tree);
        }
        if port == 0 && !shares_host {
            return Ok(Reply::Continue);
        }
        let socket = self.socket_of(caller)?;
        caller.confirm()?;
        if let Address::Internet(at) = address
            && self.is_silent(&socket)
        {
            return self.bind_silent(&socket, at);
        }
        self.connector.before_bind(socket.as_fd(), port).map_err(errno)?;
        if !shares_host {
            self.announce(&socket, port);
        }
        let servers = &mut self.own_sockets.servers;
        done(match address {
            _ if !shares_host => return Ok(Reply::Continue),
            Address::Internet(at) => {
                let picked = servers.bind_on_loopback(&socket, at)?;
                self.connector.before_bind(socket.as_fd(), picked).map_err(errno)
            }
            Address::Abstract(name) => servers.bind_abstract(&socket, &name),
            Address::Netlink(at) => nix::sys::socket::bind(socket.as_raw_fd(), &at),
            Address::Path(_) | Address::Other(_) => Err(Errno::EINVAL),
        })
    }

    /// Binding to a path makes a name, which only the keeper may do.
    fn bind_path(
        &mut self,
        caller: &Caller,
        files: &mut FileCalls,
        argument: &PathArgument,
    ) -> Answer {
        let socket = self.socket_of(caller)?;
        let (entry, reply) = files.make_socket_name(caller, argument, |entry| {
            // The socket remembers its path as spelled, so keep the caller's spelling if it has no link.
            let (real, spelled) = (entry.path(), Path::new(&argument.path));
            let address = match real.ancestors().skip(1).find(|start| start.join(spelled) == real) {
                Some(start) => chdir(start).and_then(|()| UnixAddr::new(spelled)),
                None => UnixAddr::new(real)
                    .or_else(|_| fchdir(entry.folder()).and_then(|()| UnixAddr::new(entry.name()))),
            };
            done(nix::sys::socket::bind(socket.as_raw_fd(), &address?))
        })?;
        let made = open_existing(&entry, OFlag::O_PATH);
        let _ = made.map(|file| self.admit(file));
        Ok(reply)
    }

    pub fn connect(&mut self, caller: &Caller, zones: &Zones) -> Answer {
        let (address, by_keeper) = (address(caller, 1)?, self.intercepts.connects);
        if !by_keeper && !matches!(address, Address::Internet(_)) {
            if let Address::Path(argument) = &address {
                // Landlock refuses a socket of the host without a word, so this records why.
                let _ = self.permitted_socket(caller, zones, argument);
            }
            return Ok(Reply::Continue);
        }
        let socket = self.socket_of(caller)?;
        caller.confirm()?;
        let (shares_host, held) = (self.intercepts.shares_host, self.own_sockets.held.clone());
        match address {
            Address::Internet(to) if self.is_silent(&socket) => self.connect_silent(to),
            Address::Internet(to) => {
                let real = match self.connector.connect(socket.as_fd(), to).map_err(errno) {
                    Ok(false) if !by_keeper => return Ok(Reply::Continue),
                    Ok(false) if shares_host => self.own_server(&socket, to)?,
                    Ok(false) => to,
                    handed_over => return held.connected(&socket, handed_over.map(drop)),
                };
                held.connect(socket, SockaddrStorage::from(real), None)
            }
            Address::Path(argument) => {
                let server = self.permitted_socket(caller, zones, &argument)?;
                held.connect(socket, UnixAddr::new(&through_proc(server.as_fd()))?, Some(server))
            }
            Address::Abstract(address) => {
                let name = address.as_abstract().ok_or(Errno::EINVAL)?;
                let servers = &self.own_sockets.servers;
                if shares_host && !servers.holds_abstract(&socket, name, &self.tree) {
                    return Err(Errno::ECONNREFUSED);
                }
                held.connect(socket, address, None)
            }
            // To the kernel, or to nobody. The C library does both as it sorts addresses.
            Address::Netlink(_) => held.connect(socket, NetlinkAddr::new(0, 0), None),
            Address::Other(libc::AF_UNSPEC) => {
                done(crate::sys::message::disconnect(socket.as_fd()))
            }
            Address::Other(_) => Err(Errno::EAFNOSUPPORT),
        }
    }

    fn own_server(&self, socket: &OwnedFd, to: SocketAddr) -> nix::Result<SocketAddr> {
        // A second `connect` only reports on the first. But the caller could disconnect the socket
        // before we make it, so it goes to a port where nothing can listen.
        if getpeername::<SockaddrStorage>(socket.as_raw_fd()).is_ok() {
            return Ok(in_family_of(to, (Ipv4Addr::LOCALHOST, 0).into()));
        }
        self.own_sockets.servers.server_for(to).ok_or(Errno::ECONNREFUSED)
    }

    /// The socket file, held with `O_PATH`, if it is the command's own or granted.
    fn permitted_socket(
        &self,
        caller: &Caller,
        zones: &Zones,
        argument: &PathArgument,
    ) -> nix::Result<OwnedFd> {
        let Target::Named(entry) = Resolver::for_reading(caller).target(argument, true)? else {
            return Err(Errno::ECONNREFUSED);
        };
        let file = open_existing(&entry, OFlag::O_PATH)?;
        let (path, stat) = (entry.path(), fstat(&file)?);
        if stat.st_mode & libc::S_IFMT != libc::S_IFSOCK {
            return Err(Errno::ECONNREFUSED);
        }
        if self.reachable.contains_key(&(stat.st_dev, stat.st_ino)) {
            return Ok(file);
        }
        if matches!(zones.of(path), Zone::Supervised | Zone::Closed)
            && !ROUTINE.iter().any(|routine| path.starts_with(routine))
        {
            let denial =
                Denial::new(Guarantee::Network, "connect", path, "it is a socket of the host");
            self.denials.record(denial.allowed_by("--allow-socket", path));
        }
        Err(Errno::EACCES)
    }
}

/// A copy of the address in the argument with this index. The next one is its length.
fn address(caller: &Caller, index: usize) -> nix::Result<Address> {
    let length = caller.int(index + 1) as usize;
    if !(2..=size_of::<libc::sockaddr_storage>()).contains(&length) {
        return Ok(Address::Other(-1));
    }
    let bytes = caller.bytes(caller.argument(index), length)?;
    let port = || u16::from_be_bytes([bytes[2], bytes[3]]);
    Ok(match i32::from(u16::from_ne_bytes([bytes[0], bytes[1]])) {
        libc::AF_INET if length >= size_of::<libc::sockaddr_in>() => {
            Address::Internet(([bytes[4], bytes[5], bytes[6], bytes[7]], port()).into())
        }
        libc::AF_INET6 if length >= 24 => {
            let ip: [u8; 16] = std::array::from_fn(|index| bytes[8 + index]);
            Address::Internet((ip, port()).into())
        }
        libc::AF_UNIX if length == 2 => Address::Abstract(UnixAddr::new_unnamed()),
        libc::AF_UNIX if bytes[2] != 0 && length <= size_of::<libc::sockaddr_un>() => {
            let path = bytes[2..].split(|byte| *byte == 0).next().unwrap_or_default();
            let path = OsStr::from_bytes(path).to_owned();
            Address::Path(PathArgument { base: libc::AT_FDCWD, path })
        }
        libc::AF_UNIX if bytes[2] == 0 => {
            Address::Abstract(UnixAddr::new_abstract(&bytes[3..]).or(Err(Errno::EINVAL))?)
        }
        libc::AF_NETLINK if length >= size_of::<libc::sockaddr_nl>() => {
            let word =
                |at: usize| u32::from_ne_bytes(std::array::from_fn(|index| bytes[at + index]));
            Address::Netlink(NetlinkAddr::new(word(4), word(8)))
        }
        family => Address::Other(family),
    })
}
