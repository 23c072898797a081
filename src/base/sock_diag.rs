//! Asks Linux about the TCP sockets of this network namespace. The tables in /proc take
//! milliseconds to read, but a kernel may lack the module that answers here.

use std::net::{IpAddr, SocketAddr, SocketAddrV4};
use std::os::fd::{AsRawFd, OwnedFd};

use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket,
};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
/// A bit for each state.
const ONLY_LISTENING: u32 = 1 << 10;
/// The sizes of `nlmsghdr`, and of that with an `inet_diag_req_v2`.
const HEADER: usize = 16;
const REQUEST: usize = HEADER + 56;
/// Where a request has its `inet_diag_sockid`.
const SOCKET_ID: usize = HEADER + 8;

pub struct Socket {
    pub address: SocketAddr,
    remote_port: u16,
    /// 0 for one that no process holds any more.
    pub inode: u64,
}

impl Socket {
    /// From an `inet_diag_msg`.
    fn decode(message: &[u8]) -> Option<Self> {
        let ip = match i32::from(*message.first()?) {
            libc::AF_INET => IpAddr::from(field::<4>(message, 8)?),
            _ => IpAddr::from(field::<16>(message, 8)?),
        };
        Some(Self {
            address: SocketAddr::new(ip, u16::from_be_bytes(field(message, 4)?)),
            remote_port: u16::from_be_bytes(field(message, 6)?),
            inode: u32::from_ne_bytes(field(message, 68)?).into(),
        })
    }
}

pub fn listening() -> Option<Vec<Socket>> {
    let (kernel, mut found, mut buffer) = (connect()?, Vec::new(), vec![0; 32 << 10]);
    for family in [libc::AF_INET, libc::AF_INET6] {
        let request = request(family, libc::NLM_F_DUMP, ONLY_LISTENING);
        send(kernel.as_raw_fd(), &request, MsgFlags::empty()).ok()?;
        let mut rest: &[u8] = &[];
        loop {
            if rest.is_empty() {
                let count = recv(kernel.as_raw_fd(), &mut buffer, MsgFlags::empty()).ok()?;
                rest = &buffer[..count];
            }
            match take_message(&mut rest)? {
                (SOCK_DIAG_BY_FAMILY, body) => found.push(Socket::decode(body)?),
                (kind, [0, 0, 0, 0, ..]) if i32::from(kind) == libc::NLMSG_DONE => break,
                _ => return None,
            }
        }
    }
    Some(found)
}

/// The socket at `local` that is connected to `remote`. One of IPv6 with mapped addresses counts.
pub fn connected(local: SocketAddrV4, remote: SocketAddrV4) -> Option<Socket> {
    let (kernel, mut buffer) = (connect()?, [0; 1024]);
    let mut request = request(libc::AF_INET, 0, u32::MAX);
    let id = &mut request[SOCKET_ID..];
    id[..2].copy_from_slice(&local.port().to_be_bytes());
    id[2..4].copy_from_slice(&remote.port().to_be_bytes());
    id[4..8].copy_from_slice(&local.ip().octets());
    id[20..24].copy_from_slice(&remote.ip().octets());
    // INET_DIAG_NOCOOKIE
    id[40..].fill(0xff);
    send(kernel.as_raw_fd(), &request, MsgFlags::empty()).ok()?;
    let count = recv(kernel.as_raw_fd(), &mut buffer, MsgFlags::empty()).ok()?;
    let (SOCK_DIAG_BY_FAMILY, body) = take_message(&mut &buffer[..count])? else { return None };
    // Where there is no such connection, the kernel gives a server that listens at `local`.
    Socket::decode(body).filter(|found| found.remote_port == remote.port())
}

fn connect() -> Option<OwnedFd> {
    let (protocol, flags) = (SockProtocol::NetlinkSockDiag, SockFlag::SOCK_CLOEXEC);
    socket(AddressFamily::Netlink, SockType::Raw, flags, protocol).ok()
}

fn request(family: i32, flags: i32, states: u32) -> [u8; REQUEST] {
    let mut bytes = [0; REQUEST];
    bytes[..4].copy_from_slice(&(REQUEST as u32).to_ne_bytes());
    bytes[4..6].copy_from_slice(&SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    bytes[6..8].copy_from_slice(&((libc::NLM_F_REQUEST | flags) as u16).to_ne_bytes());
    bytes[HEADER..][..2].copy_from_slice(&[family as u8, libc::IPPROTO_TCP as u8]);
    bytes[HEADER..][4..8].copy_from_slice(&states.to_ne_bytes());
    bytes
}

/// Its kind and its body.
fn take_message<'a>(rest: &mut &'a [u8]) -> Option<(u16, &'a [u8])> {
    let (all, length) = (*rest, u32::from_ne_bytes(field(rest, 0)?) as usize);
    *rest = all.get(length.next_multiple_of(4)..).unwrap_or_default();
    Some((u16::from_ne_bytes(field(all, 4)?), all.get(HEADER..length)?))
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, TcpStream};

    use super::{connected, listening};

    #[test]
    fn a_connection_is_found_by_both_ends_and_a_server_is_not_taken_for_one() {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let at = |port| SocketAddrV4::new(Ipv4Addr::LOCALHOST, port);
        let ours = at(server.local_addr().unwrap().port());
        for host in ["127.0.0.1", "::ffff:127.0.0.1"] {
            let client = TcpStream::connect((host, ours.port())).unwrap();
            let theirs = at(client.local_addr().unwrap().port());
            // A kernel without the module answers nothing.
            let inode = listening().map(|_| nix::sys::stat::fstat(&client).unwrap().st_ino);
            assert_eq!(connected(theirs, ours).map(|found| found.inode), inode, "{host}");
        }
        assert!(connected(ours, at(1)).is_none());
    }
}
