//! How connections leave the sandbox. The keeper sees each `connect`, asks here where it leads,
//! and hands over the far end of those that lead out. So no port inside is taken, and nothing is
//! served that the keeper did not connect.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tokio::io::Interest;
use tokio::net::{TcpStream, UnixStream};
use tokio::runtime::Handle;
use tokio::time::timeout;

use super::gate::{Busy, Gate};
use super::{HostPorts, lock, proxy, resolver, unblocked};
use crate::keeper::connections::{Destination, MAX_MESSAGE, Message};
use crate::keeper::hosts_file::HostsFile;
use crate::policy::address::is_localhost;
use crate::policy::network::Target;
use crate::sys::packets::receive;

/// The host's loopback answers at once, unless a server's queue is full.
const LOOPBACK_PATIENCE: Duration = Duration::from_millis(500);
/// The supervisor is outside the run's limits, so it sets one of its own.
const MAX_CONNECTIONS: usize = 10_000;

struct ConnectionBroker {
    gate: Arc<Gate>,
    channel: UnixStream,
    host_ports: HostPorts,
    hosts_file: LazyLock<HostsFile>,
    /// Dialled before the destination, for the connection that follows it.
    dialled: Option<(SocketAddr, TcpStream)>,
}

/// Serves until the keeper has gone.
pub(super) async fn serve(gate: Arc<Gate>, channel: OwnedFd, _busy: Busy) -> io::Result<()> {
    let channel = UnixStream::from_std(unblocked(channel)?.into())?;
    let hosts_file: LazyLock<HostsFile> = LazyLock::new(HostsFile::read);
    let mut broker = ConnectionBroker {
        gate,
        channel,
        host_ports: HostPorts::default(),
        hosts_file,
        dialled: None,
    };
    loop {
        let mut bytes = [0; MAX_MESSAGE];
        let next = || Ok(receive(broker.channel.as_fd(), &mut bytes)?);
        match broker.channel.async_io(Interest::READABLE, next).await {
            Ok((0, _)) => return Ok(()),
            // A failure, such as running out of descriptors, loses that one connection.
            Ok((length, sockets)) => _ = broker.take(&bytes[..length], sockets).await,
            Err(_) => {}
        }
    }
}

impl ConnectionBroker {
    async fn take(&mut self, message: &[u8], sockets: Vec<OwnedFd>) -> io::Result<()> {
        let gate = self.gate.clone();
        let mut sockets = sockets.into_iter();
        let mut socket = || sockets.next().ok_or(io::ErrorKind::InvalidInput);
        let stream = |socket| TcpStream::from_std(unblocked(socket)?.into());
        let is_full = || Handle::current().metrics().num_alive_tasks() > MAX_CONNECTIONS;
        match postcard::from_bytes(message).map_err(io::Error::other)? {
            Message::Ask { to, bound_inside } => {
                let destination = self.judge(to, bound_inside).await;
                nix::unistd::write(&self.channel, &[destination as u8])?;
            }
            Message::Connected { to } if is_full() => {
                let reason = format!("the run has {MAX_CONNECTIONS} connections open already");
                gate.refuse("connect", &self.target(to), reason, Vec::new());
            }
            Message::Connected { to } if to == gate.address => {
                tokio::spawn(proxy::serve(gate, stream(socket()?)?));
            }
            Message::Connected { to } => {
                let server = self.dialled.take().filter(|(at, _)| *at == to).map(|(_, s)| s);
                let (client, target) = (stream(socket()?)?, self.target(to));
                tokio::spawn(proxy::serve_transparent(
                    gate,
                    client,
                    target,
                    server,
                    self.gate.busy(),
                ));
            }
            Message::Resolver => {
                tokio::spawn(resolver::serve(gate, socket()?));
            }
            Message::Published => {
                tokio::spawn(proxy::serve_published(stream(socket()?)?, stream(socket()?)?));
            }
        }
        Ok(())
    }

    /// Without namespaces the command reads the host's /etc/hosts, and dials what it finds there.
    fn target(&self, to: SocketAddr) -> Target {
        let named = |host| Target { host, port: to.port() };
        if let Some(host) = lock(&self.gate.names).host_at(to.ip()) {
            return named(host);
        }
        let is_open = |target: &Target| self.gate.allows(target) || self.gate.inspects(target);
        if to.ip().is_loopback() || is_open(&to.into()) {
            return to.into();
        }
        let mut listed = self.hosts_file.names_of(to.ip()).map(named);
        listed.find(is_open).unwrap_or(to.into())
    }

    async fn judge(&mut self, to: SocketAddr, bound_inside: bool) -> Destination {
        let target = self.target(to);
        if self.gate.inspects(&target) {
            return Destination::Outside;
        }
        if !to.ip().is_loopback() || target != to.into() {
            // The keeper must not wait for a person, so a question holds the first bytes instead.
            let is_open = self.gate.may_admit(&target);
            return if is_open { Destination::Outside } else { Destination::Forbidden };
        }
        if !lock(&self.gate.rules).allows(&target) {
            if !bound_inside && is_localhost(to.ip()) && self.host_ports.listens_on(to.port()) {
                if self.gate.question(&target).is_some() {
                    return Destination::Outside;
                }
                let reason = "that server is on the host, whose loopback is closed".to_owned();
                self.gate.refuse("connect", &target, reason, target.flag());
            }
            return Destination::Inside;
        }
        // Scripts wait for a server by connecting, so `connect` itself must fail without one.
        match timeout(LOOPBACK_PATIENCE, self.gate.tunnel(&target)).await {
            Ok(Ok(server)) => self.dialled = Some((to, server)),
            Ok(Err(_)) => return Destination::Inside,
            Err(_slow) => {}
        }
        Destination::Outside
    }
}
