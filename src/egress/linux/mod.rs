//! On Linux the keeper sees each `connect`, so the gateway needs no listener.

use std::collections::HashSet;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::keeper::NetworkSetup;
use crate::keeper::linux::GATEWAY;
use crate::keeper::linux::listeners::listeners;

pub(super) struct Gateway;

impl Gateway {
    pub fn reserve() -> io::Result<Self> {
        Ok(Self)
    }

    pub fn address(&self) -> SocketAddr {
        GATEWAY
    }

    pub fn network_setup(
        &mut self,
        channel: Arc<OwnedFd>,
        published: Vec<TcpListener>,
    ) -> NetworkSetup {
        NetworkSetup::new(channel, published)
    }
}

/// The host's, or what `SSL_CERT_FILE` and `SSL_CERT_DIR` name.
pub(super) fn trusted_certificates() -> Vec<rustls::pki_types::CertificateDer<'static>> {
    rustls_native_certs::load_native_certs().certs
}

const LIFETIME: Duration = Duration::from_secs(2);

/// It decides nothing: it tells a connection meant for the host, which deserves an explanation,
/// from one to a server inside that is not up yet.
#[derive(Default)]
pub(super) struct HostPorts {
    ports: HashSet<u16>,
    read_at: Option<Instant>,
}

impl HostPorts {
    pub fn listens_on(&mut self, port: u16) -> bool {
        if self.read_at.is_none_or(|at| at.elapsed() > LIFETIME) {
            self.ports = listeners().iter().map(|server| server.address.port()).collect();
            self.read_at = Some(Instant::now());
        }
        self.ports.contains(&port)
    }
}
