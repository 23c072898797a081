//! The TCP servers of this network namespace, as the kernel lists them.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;

use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket,
};

const LISTENING: &str = "0A";
const SOCK_DIAG_BY_FAMILY: u16 = 20;
/// A bit for each state.
const ONLY_LISTENING: u32 = 1 << 10;
/// The sizes of `nlmsghdr`, and of that with an `inet_diag_req_v2`.
const HEADER: usize = 16;
const REQUEST: usize = HEADER + 56;

#[derive(Debug, PartialEq, Eq)]
pub struct Listener {
    pub address: SocketAddr,
    pub inode: u64,
}

impl Listener {
    /// Whether it may take a connection to `ip`.
    pub fn covers(&self, ip: IpAddr) -> bool {
        let own = self.address.ip().to_canonical();
        own == ip || (own.is_unspecified() && (own.is_ipv6() || ip.is_ipv4()))
    }

    /// From an `inet_diag_msg`.
    fn decode(message: &[u8]) -> Option<Self> {
        let ip = match i32::from(*message.first()?) {
            libc::AF_INET => IpAddr::from(field::<4>(message, 8)?),
            _ => IpAddr::from(field::<16>(message, 8)?),
        };
        let address = SocketAddr::new(ip, u16::from_be_bytes(field(message, 4)?));
        Some(Self { address, inode: u32::from_ne_bytes(field(message, 68)?).into() })
    }

    fn parse(row: &str) -> Option<Self> {
        let mut fields = row.split_whitespace();
        let (local, state, inode) = (fields.nth(1)?, fields.nth(1)?, fields.nth(5)?);
        let (ip, port) = local.split_once(':').filter(|_| state == LISTENING)?;
        // The address is printed as 32-bit words in this machine's byte order.
        let word = |at| u32::from_str_radix(ip.get(at..at + 8)?, 16).ok().map(u32::to_ne_bytes);
        let ip = match [0, 8, 16, 24].map(word) {
            [Some(a), Some(b), Some(c), Some(d)] => {
                IpAddr::from(<[u8; 16]>::try_from([a, b, c, d].as_flattened()).ok()?)
            }
            [first, ..] => IpAddr::from(first?),
        };
        let address = SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?);
        Some(Self { address, inode: inode.parse().ok()? })
    }
}

/// The tables in /proc take milliseconds to read, but a kernel may lack the module that is asked.
pub fn listeners() -> Vec<Listener> {
    ask_the_kernel().unwrap_or_else(read_the_tables)
}

fn ask_the_kernel() -> Option<Vec<Listener>> {
    let (protocol, flags) = (SockProtocol::NetlinkSockDiag, SockFlag::SOCK_CLOEXEC);
    let kernel = socket(AddressFamily::Netlink, SockType::Raw, flags, protocol).ok()?;
    let (mut found, mut buffer) = (Vec::new(), vec![0; 32 << 10]);
    for family in [libc::AF_INET, libc::AF_INET6] {
        send(kernel.as_raw_fd(), &request(family), MsgFlags::empty()).ok()?;
        let mut rest: &[u8] = &[];
        loop {
            if rest.is_empty() {
                let count = recv(kernel.as_raw_fd(), &mut buffer, MsgFlags::empty()).ok()?;
                rest = &buffer[..count];
            }
            let length = u32::from_ne_bytes(field(rest, 0)?) as usize;
            let (kind, body) = (u16::from_ne_bytes(field(rest, 4)?), rest.get(HEADER..length)?);
            match kind {
                SOCK_DIAG_BY_FAMILY => found.push(Listener::decode(body)?),
                _ if i32::from(kind) == libc::NLMSG_DONE && body.starts_with(&[0; 4]) => break,
                _ => return None,
            }
            rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        }
    }
    Some(found)
}

fn request(family: i32) -> [u8; REQUEST] {
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16;
    let mut bytes = [0; REQUEST];
    bytes[..4].copy_from_slice(&(REQUEST as u32).to_ne_bytes());
    bytes[4..6].copy_from_slice(&SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    bytes[6..8].copy_from_slice(&flags.to_ne_bytes());
    bytes[HEADER..][..2].copy_from_slice(&[family as u8, libc::IPPROTO_TCP as u8]);
    bytes[HEADER..][4..8].copy_from_slice(&ONLY_LISTENING.to_ne_bytes());
    bytes
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

/// The kernel lists listeners first, so the rest of a long table is never read.
fn read_the_tables() -> Vec<Listener> {
    let tables = ["/proc/self/net/tcp", "/proc/self/net/tcp6"].into_iter().flat_map(File::open);
    let rows = |table| BufReader::new(table).lines().skip(1);
    tables.flat_map(|table| rows(table).map_while(|row| Listener::parse(&row.ok()?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_sources_show_a_servers_address_and_inode() {
        for address in ["127.0.0.2:0", "[::ffff:127.0.0.3]:0"] {
            let server = std::net::TcpListener::bind(address).unwrap();
            let inode = nix::sys::stat::fstat(&server).unwrap().st_ino;
            let expected = Listener { address: server.local_addr().unwrap(), inode };
            assert!(read_the_tables().contains(&expected));
            assert!(listeners().contains(&expected));
        }
    }
}
