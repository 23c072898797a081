//! The keeper guards the gateway's listener, which anyone on the host can reach.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use crate::keeper::loopback_listener::LoopbackListener;

/// What the keeper takes with it.
pub struct NetworkSetup {
    pub listener: Arc<LoopbackListener>,
    pub channel: Arc<OwnedFd>,
}

impl NetworkSetup {
    pub fn address(&self) -> SocketAddr {
        self.listener.address
    }

    /// Starts a thread. `is_ours` says whether the run holds the connection from an address.
    pub fn open(self, is_ours: impl Fn(SocketAddr) -> bool + Send + 'static) -> io::Result<()> {
        let serve = move || {
            loop {
                let _ = self.listener.admit(self.channel.as_fd(), &is_ours);
            }
        };
        std::thread::Builder::new().spawn(serve).map(drop)
    }
}
