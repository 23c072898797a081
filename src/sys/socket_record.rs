//! Reads macOS's `socket_fdinfo`, which says whose connection a client's is.

use std::net::{Ipv4Addr, SocketAddr};

/// The record's size and offsets, as `sys/proc_info.h` gives them.
pub const RECORD_BYTES: usize = 792;
const KIND: usize = 256;
const REMOTE_PORT: usize = 264;
const LOCAL_PORT: usize = 268;
const VERSIONS: usize = 288;
const REMOTE_ADDRESS: usize = 296;
const LOCAL_ADDRESS: usize = 312;

const TCP: i32 = 2;
const IPV4: u8 = 1;

/// The local and the remote end of a TCP socket over IPv4. One of IPv6 with a mapped address counts.
pub fn ends(record: &[u8; RECORD_BYTES]) -> Option<(SocketAddr, SocketAddr)> {
    let word = |at: usize| [record[at], record[at + 1], record[at + 2], record[at + 3]];
    // An `int` holds the port's two bytes in the network's order, and an IPv6 address's last four
    // bytes hold the IPv4 one.
    let end = |address: usize, port: usize| {
        let port = u16::from_be(i32::from_ne_bytes(word(port)) as u16);
        SocketAddr::from((Ipv4Addr::from(word(address + 12)), port))
    };
    (i32::from_ne_bytes(word(KIND)) == TCP && record[VERSIONS] & IPV4 != 0)
        .then(|| (end(LOCAL_ADDRESS, LOCAL_PORT), end(REMOTE_ADDRESS, REMOTE_PORT)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_tcp_over_ipv4_has_ends() {
        let mut record = [0; super::RECORD_BYTES];
        record[264..270].copy_from_slice(&[0x1f, 0x90, 0, 0, 0xc0, 0x01]);
        record[308..312].copy_from_slice(&[127, 0, 0, 1]);
        record[324..328].copy_from_slice(&[127, 0, 0, 2]);
        let expected = ("127.0.0.2:49153".parse().unwrap(), "127.0.0.1:8080".parse().unwrap());
        for (kind, versions, ends) in [(2, 1, Some(expected)), (1, 1, None), (2, 2, None)] {
            (record[256], record[288]) = (kind, versions);
            assert_eq!(super::ends(&record), ends);
        }
    }
}
