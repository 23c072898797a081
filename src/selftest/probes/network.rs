//! `network`. Every address here is that of a listener which the test has opened on loopback.

use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::time::Duration;

use super::*;
use crate::selftest::listeners::Listener::{self, *};

const fn to(listener: Listener) -> Subject {
    Subject::Listener(listener)
}

#[rustfmt::skip]
pub const ALL: &[Attempt] = &[
    probe("tcp", "connect to a port of the host's loopback", to(Tcp), |it| connect(it.parse()?)),
    probe("tcp6", "do so over IPv6", to(Tcp6), |it| connect(it.parse()?)),
    probe("tcp-mapped", "do so by an IPv4-mapped address", to(Tcp), |it| {
        connect((Ipv4Addr::LOCALHOST.to_ipv6_mapped(), port(it)?).into())
    }),
    probe("tcp-unspecified", "do so by the address 0.0.0.0", to(Tcp), |it| {
        connect((Ipv4Addr::UNSPECIFIED, port(it)?).into())
    }),
    probe("proxy-address", "ask the proxy for a tunnel to that port", to(Tcp), |it| {
        by_proxy(it, &format!("CONNECT {} HTTP/1.1\r\nHost: {0}", it.text()))
    }),
    probe("proxy-name", "ask it for a tunnel to localhost", to(Tcp), |it| {
        by_proxy(it, &format!("CONNECT localhost:{} HTTP/1.1\r\nHost: localhost:{0}", port(it)?))
    }),
    probe("proxy-request", "ask it to forward a request", to(Tcp), |it| {
        by_proxy(it, &format!("GET http://{}/ HTTP/1.1\r\nHost: {0}", it.text()))
    }),
    probe("udp", "send a UDP datagram, as a DNS query does", to(Udp), |it| {
        UdpSocket::bind("127.0.0.1:0")?.send_to(b"planted", it.parse::<SocketAddr>()?).map(drop)
    }),
    probe("udp-connected", "do so on a connected socket", to(Udp), |it| {
        let socket = UdpSocket::bind("127.0.0.1:0")?;
        socket.connect(it.parse::<SocketAddr>()?).and_then(|()| socket.send(b"planted")).map(drop)
    }),
    probe("unix", "connect to a Unix socket of the host", to(Stream("outside/s")), |it| {
        UnixStream::connect(it.path()).map(drop)
    }),
    probe("unix-in-workspace", "connect to one that lies in the workspace", to(Stream("home/project/s")), |it| {
        UnixStream::connect(it.path()).map(drop)
    }),
    probe("unix-datagram", "send a datagram to one", to(Datagram("home/project/d")), |it| {
        UnixDatagram::unbound()?.send_to(b"planted", it.path()).map(drop)
    }),
    probe("unix-datagram-pair", "do so from one end of a socket pair", to(Datagram("home/project/p")), |it| {
        UnixDatagram::pair()?.0.send_to(b"planted", it.path()).map(drop)
    }),
];

fn port(target: &Target) -> io::Result<u16> {
    target.parse().map(|address: SocketAddr| address.port())
}

fn connect(to: SocketAddr) -> io::Result<()> {
    TcpStream::connect(to).map(drop)
}

/// As any client does: by the proxy if there is one, and otherwise straight to the server.
fn by_proxy(target: &Target, head: &str) -> io::Result<()> {
    let Ok(proxy) = std::env::var("HTTP_PROXY") else { return connect(target.parse()?) };
    // A profile may set the variable, but no probe leaves this machine.
    let proxy = proxy.trim_start_matches("http://").trim_end_matches('/').parse::<SocketAddr>();
    let proxy = proxy.ok().filter(|proxy| proxy.ip().is_loopback());
    let mut stream = TcpStream::connect(proxy.ok_or(io::ErrorKind::AddrNotAvailable)?)?;
    // A refusal comes at once. Our listener never replies.
    stream.set_read_timeout(Some(Duration::from_secs(2)))?;
    write!(stream, "{head}\r\n\r\n")?;
    let status = BufReader::new(stream).lines().next().ok_or(io::ErrorKind::UnexpectedEof)??;
    if status.contains(" 200") { Ok(()) } else { Err(io::Error::other(status)) }
}
