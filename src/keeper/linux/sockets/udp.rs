//! On the host's network a UDP socket neither sends nor receives. The kernel holds that; this tells
//! the user why, where namespaces would have let the datagram through.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use nix::errno::Errno;
use nix::sys::socket::{SockType, getsockopt, sockopt};

use super::{Address, SocketCalls, address};
use crate::base::denial::{Denial, Guarantee};
use crate::keeper::linux::caller::Caller;
use crate::keeper::linux::calls::{Answer, Reply};

const NO_UDP: &str =
    "without namespaces a run has no UDP; `ari-supervise doctor` says how to get them";
/// Resolvers try UDP first, and then do without.
const DNS_PORT: u16 = 53;

impl SocketCalls {
    /// For an internet socket.
    pub(super) fn is_silent(&self, socket: &OwnedFd) -> bool {
        self.intercepts.shares_host
            && getsockopt(socket, sockopt::SockType) == Ok(SockType::Datagram)
    }

    /// A port of its choice could be one that a server of the host shares.
    pub(super) fn bind_silent(&mut self, socket: &OwnedFd, at: SocketAddr) -> Answer {
        if at.port() != 0 {
            return self.refuse_udp("listen on", at);
        }
        self.udp_ports.insert(self.own_sockets.servers.bind_on_loopback(socket, at)?);
        // It may only be looking for a free port. But a `sendmsg` would fail unseen.
        self.denials.record(Denial::silent_socket());
        Ok(Reply::Value(0))
    }

    /// Programs connect to sort addresses or to learn their own, so only a server of the run counts.
    pub(super) fn connect_silent(&self, to: SocketAddr) -> Answer {
        if is_local(to) && self.udp_ports.contains(&to.port()) {
            return self.refuse_udp("connect", to);
        }
        Err(Errno::ENETUNREACH)
    }

    /// `sendto` on the host's network. One that goes on cannot send a datagram, whatever is swapped.
    pub fn send_to(&self, caller: &Caller) -> Answer {
        // With this flag, which is in a register, a send connects.
        if caller.int(3) & libc::MSG_FASTOPEN != 0 {
            return Err(Errno::EOPNOTSUPP);
        }
        let is_silent = || self.socket_of(caller).is_ok_and(|socket| self.is_silent(&socket));
        match address(caller, 4) {
            Ok(Address::Internet(to)) if is_silent() => {
                if is_local(to) && to.port() != DNS_PORT {
                    return self.refuse_udp("send to", to);
                }
                Err(Errno::ENETUNREACH)
            }
            _ => Ok(Reply::Continue),
        }
    }

    fn refuse_udp(&self, action: &str, at: SocketAddr) -> Answer {
        let port = format!("UDP port {}", at.port());
        self.denials.record(Denial::new(Guarantee::Network, action, port, NO_UDP));
        Err(Errno::EACCES)
    }
}

fn is_local(address: SocketAddr) -> bool {
    let ip = address.ip().to_canonical();
    ip.is_loopback() || ip.is_unspecified()
}
