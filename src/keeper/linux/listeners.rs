//! The TCP servers of this network namespace, as the kernel lists them.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};

use crate::base::sock_diag;

const LISTENING: &str = "0A";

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

pub fn listeners() -> Vec<Listener> {
    let Some(found) = sock_diag::listening() else { return read_the_tables() };
    found.into_iter().map(|it| Listener { address: it.address, inode: it.inode }).collect()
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
