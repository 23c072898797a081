//! The keeper's side of the connection broker: it runs inside the sandbox, and decides
//! nothing itself.

use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::socket::{self, SockType, SockaddrStorage, sockopt};
use nix::sys::time::TimeVal;

use super::{GATEWAY, RESOLVER};
use crate::keeper::connections::{Destination, Message};
use crate::keeper::loopback_listener::accept;

pub struct Connector {
    channel: Arc<OwnedFd>,
    /// What the command's sockets are really connected to. Made on first use, on any free port.
    relay_listener: Option<(TcpListener, u16)>,
    resolver: Option<SocketAddr>,
    /// The ports that the command has asked to bind.
    bound: HashSet<u16>,
}

impl Connector {
    /// `has_resolver`: the supervisor already serves [`RESOLVER`].
    pub(super) fn new(channel: Arc<OwnedFd>, has_resolver: bool) -> Self {
        let resolver = has_resolver.then_some(RESOLVER);
        Self { channel, relay_listener: None, resolver, bound: HashSet::new() }
    }

    /// Starts a thread that takes the host's connections to the same port inside.
    pub(super) fn publish(&self, listener: TcpListener) -> io::Result<()> {
        let (channel, port) = (self.channel.clone(), listener.local_addr()?.port());
        let pass_one = move || {
            let (outer, _) = accept(&listener)?;
            let inner = TcpStream::connect((Ipv4Addr::LOCALHOST, port))
                .or_else(|_| TcpStream::connect((Ipv6Addr::LOCALHOST, port)))?;
            for stream in [&outer, &inner] {
                stream.set_nodelay(true)?;
            }
            Message::Published.send(channel.as_fd(), &[outer.as_fd(), inner.as_fd()])
        };
        // With no server inside yet, the host's connection is just closed.
        std::thread::Builder::new().spawn(move || {
            loop {
                let _ = pass_one();
            }
        })?;
        Ok(())
    }

    /// Moves our own sockets out of the way of a server that wants their port.
    pub fn before_bind(&mut self, socket: BorrowedFd<'_>, port: u16) -> io::Result<()> {
        self.bound.insert(port);
        self.relay_listener.take_if(|(_, taken)| *taken == port);
        if self.resolver.is_some_and(|resolver| resolver.port() == port) {
            socket::setsockopt(&socket, sockopt::ReuseAddr, &true)?;
        }
        Ok(())
    }

    /// Connects the command's `socket` if `to` leads out of the sandbox. `false`: it does not.
    pub fn connect(&mut self, socket: BorrowedFd<'_>, to: SocketAddr) -> io::Result<bool> {
        // To connect to "any address" is to connect to loopback.
        let ip = to.ip().to_canonical();
        let plain = SocketAddr::new(if ip.is_unspecified() { GATEWAY.ip() } else { ip }, to.port());
        if socket::getsockopt(&socket, sockopt::SockType)? != SockType::Stream {
            let is_own_server = plain.ip().is_loopback() && self.bound.contains(&plain.port());
            if plain.port() != RESOLVER.port() || is_own_server {
                return Ok(false);
            }
            return connect_as(socket, to, self.resolver()?).map(|()| true);
        }
        // Some programs call `connect` again to learn how the first call went.
        if socket::getpeername::<SockaddrStorage>(socket.as_raw_fd()).is_ok() {
            return Ok(false);
        }
        let is_lookup = plain.port() == RESOLVER.port() && !self.bound.contains(&plain.port());
        if plain != GATEWAY && !is_lookup && !self.leads_out(plain)? {
            return Ok(false);
        }
        let (relay_listener, port) = self.relay_listener()?;
        let connected = connect_as(socket, to, (Ipv4Addr::LOCALHOST, *port).into());
        if connected.as_ref().is_err_and(|error| error.raw_os_error() != Some(libc::EINPROGRESS)) {
            return connected.map(|()| true);
        }
        let far_end = accept_from(relay_listener, socket)?;
        if is_lookup {
            let resolver = self.resolver()?;
            std::thread::Builder::new().spawn(move || relay_lookups(far_end, resolver))?;
        } else {
            Message::Connected { to: plain }.send(self.channel.as_fd(), &[far_end.as_fd()])?;
        }
        connected.map(|()| true)
    }

    fn leads_out(&self, to: SocketAddr) -> io::Result<bool> {
        let bound_inside = self.bound.contains(&to.port());
        Message::Ask { to, bound_inside }.send(self.channel.as_fd(), &[])?;
        let mut destination = [Destination::Forbidden as u8];
        while nix::unistd::read(&self.channel, &mut destination) == Err(Errno::EINTR) {}
        let is_relay = self.relay_listener.as_ref().is_some_and(|(_, port)| *port == to.port());
        match destination[0] {
            destination if destination == Destination::Outside as u8 => Ok(true),
            destination if destination != Destination::Inside as u8 => Err(Errno::EACCES.into()),
            _ if is_relay => Err(Errno::ECONNREFUSED.into()),
            _ => Ok(false),
        }
    }

    fn relay_listener(&mut self) -> io::Result<&(TcpListener, u16)> {
        let relay_listener = match self.relay_listener.take() {
            Some(relay_listener) => relay_listener,
            None => {
                let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
                // Accepted sockets inherit both. The timeout ends an `accept` that would hang.
                socket::setsockopt(&listener, sockopt::TcpNoDelay, &true)?;
                socket::setsockopt(&listener, sockopt::ReceiveTimeout, &TimeVal::new(2, 0))?;
                let port = listener.local_addr()?.port();
                (listener, port)
            }
        };
        Ok(self.relay_listener.insert(relay_listener))
    }

    fn resolver(&mut self) -> io::Result<SocketAddr> {
        if let Some(address) = self.resolver {
            return Ok(address);
        }
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        Message::Resolver.send(self.channel.as_fd(), &[socket.as_fd()])?;
        Ok(*self.resolver.insert(socket.local_addr()?))
    }
}

/// DNS over TCP puts a length before each message. Our resolver takes datagrams.
fn relay_lookups(mut client: TcpStream, resolver: SocketAddr) -> io::Result<()> {
    let server = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    server.connect(resolver)?;
    server.set_read_timeout(client.read_timeout()?)?;
    loop {
        let (mut length, mut message) = ([0; 2], [0; 1024]);
        client.read_exact(&mut length)?;
        let query = message.get_mut(..u16::from_be_bytes(length).into()).ok_or(Errno::EMSGSIZE)?;
        client.read_exact(query)?;
        server.send(query)?;
        let length = server.recv(&mut message)?;
        client.write_all(&[&(length as u16).to_be_bytes(), &message[..length]].concat())?;
    }
}

/// Connects to the IPv4 address `real`, in the address family of `asked`.
fn connect_as(socket: BorrowedFd<'_>, asked: SocketAddr, real: SocketAddr) -> io::Result<()> {
    if asked.is_ipv6() {
        // This fails on a bound socket, and then `connect` says whether it matters.
        let _ = socket::setsockopt(&socket, sockopt::Ipv6V6Only, &false);
    }
    Ok(socket::connect(socket.as_raw_fd(), &SockaddrStorage::from(in_family_of(asked, real)))?)
}

/// `real`, as a socket that takes `asked` must be given it.
pub fn in_family_of(asked: SocketAddr, real: SocketAddr) -> SocketAddr {
    match (asked, real.ip()) {
        (SocketAddr::V6(_), IpAddr::V4(ip)) => (ip.to_ipv6_mapped(), real.port()).into(),
        _ => real,
    }
}

/// The far end of `socket`. Any other connection is closed.
fn accept_from(relay_listener: &TcpListener, socket: BorrowedFd<'_>) -> io::Result<TcpStream> {
    let near: SockaddrStorage = socket::getsockname(socket.as_raw_fd())?;
    let near = internet_address(&near).map(|near| (near.ip().to_canonical(), near.port()));
    loop {
        let (stream, peer) = relay_listener.accept()?;
        if near == Some((peer.ip(), peer.port())) {
            return Ok(stream);
        }
    }
}

pub fn internet_address(address: &SockaddrStorage) -> Option<SocketAddr> {
    let v4 = address.as_sockaddr_in().map(|address| SocketAddr::from(*address));
    v4.or_else(|| address.as_sockaddr_in6().map(|address| (*address).into()))
}
