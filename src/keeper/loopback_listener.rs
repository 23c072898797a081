//! A gateway on the host's own loopback, for a keeper that cannot see the command's `connect`.
//! Anyone on the host can reach it, so a connection is served only if the run made it.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use super::connections::Message;

const ATTEMPTS: usize = 16;

pub struct LoopbackListener {
    listener: TcpListener,
    pub address: SocketAddr,
    /// A rule for a port of "localhost" also opens that port of `::1`, so no server may have it.
    _reserved: Option<TcpListener>,
}

impl LoopbackListener {
    pub fn open() -> io::Result<Self> {
        for _ in 0..ATTEMPTS {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            let address = listener.local_addr()?;
            match TcpListener::bind((Ipv6Addr::LOCALHOST, address.port())) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
                reserved => return Ok(Self { listener, address, _reserved: reserved.ok() }),
            }
        }
        Err(io::ErrorKind::AddrInUse.into())
    }

    /// Waits for one connection, and hands it to the broker if `is_ours` knows its far end.
    /// Any other is closed unread.
    pub fn admit(
        &self,
        broker: BorrowedFd<'_>,
        is_ours: impl FnOnce(SocketAddr) -> bool,
    ) -> io::Result<()> {
        let (client, from) = accept(&self.listener)?;
        if !is_ours(from) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        client.set_nodelay(true)?;
        Message::Connected { to: self.address }.send(broker, &[client.as_fd()])
    }
}

/// Pauses after a failure, which lasts for as long as descriptors have run out.
pub fn accept(listener: &TcpListener) -> io::Result<(TcpStream, SocketAddr)> {
    listener.accept().inspect_err(|_| std::thread::sleep(Duration::from_millis(20)))
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;
    use crate::sys::packets;

    #[test]
    fn only_the_runs_own_connection_reaches_the_broker() {
        let (listener, (keeper, supervisor)) =
            (LoopbackListener::open().unwrap(), packets::pair().unwrap());
        let [mut stranger, mut own] =
            [(); 2].map(|()| TcpStream::connect(listener.address).unwrap());
        let is_ours = |from| from == own.local_addr().unwrap();
        let admitted = [(); 2].map(|()| listener.admit(keeper.as_fd(), is_ours).is_ok());
        assert_eq!(admitted, [false, true]);
        assert_eq!(stranger.read(&mut [0]).unwrap(), 0);

        let (_, mut sockets) = packets::receive(supervisor.as_fd(), &mut [0; 32]).unwrap();
        TcpStream::from(sockets.remove(0)).write_all(b"+").unwrap();
        own.read_exact(&mut [0]).unwrap();
    }
}
