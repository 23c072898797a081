//! On macOS the gateway is a listener on the host's loopback, and the keeper guards it.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use crate::keeper::NetworkSetup;
use crate::keeper::loopback_listener::LoopbackListener;

pub(super) struct Gateway(Arc<LoopbackListener>);

impl Gateway {
    pub fn reserve() -> io::Result<Self> {
        Ok(Self(Arc::new(LoopbackListener::open()?)))
    }

    pub fn address(&self) -> SocketAddr {
        self.0.address
    }

    /// The host reaches the command's servers directly, so the published ports are let go.
    pub fn network_setup(
        &mut self,
        channel: Arc<OwnedFd>,
        _published: Vec<TcpListener>,
    ) -> NetworkSetup {
        NetworkSetup { listener: Arc::clone(&self.0), channel }
    }
}

/// Only a keeper that sees each `connect` asks about the host's servers.
#[derive(Default)]
pub(super) struct HostPorts {}

impl HostPorts {
    pub fn listens_on(&mut self, _port: u16) -> bool {
        false
    }
}

/// The system's own store can only be read through frameworks that are unsafe after a fork. So
/// this is the list that macOS keeps for its command-line tools, or the one in `SSL_CERT_FILE`.
pub(super) fn trusted_certificates() -> Vec<rustls::pki_types::CertificateDer<'static>> {
    use rustls::pki_types::pem::PemObject;
    let named = std::env::var_os("SSL_CERT_FILE").filter(|path| !path.is_empty());
    let all = PemObject::pem_file_iter(named.unwrap_or("/etc/ssl/cert.pem".into()));
    all.into_iter().flatten().flatten().collect()
}
