//! What the keeper tells the supervisor about the command's connections.

use std::io;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;

use serde::{Deserialize, Serialize};

use crate::sys::packets::send;

pub const MAX_MESSAGE: usize = 32;

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub enum Message {
    /// Gets a [`Destination`]. `bound_inside`: the command has bound that port itself.
    Ask { to: SocketAddr, bound_inside: bool },
    /// With the far end of the command's connection.
    Connected { to: SocketAddr },
    /// With a UDP socket on which the command's DNS queries arrive.
    Resolver,
    /// With a connection from the host, and one to the server inside.
    Published,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Destination {
    Forbidden,
    /// The sandbox's own loopback.
    Inside,
    Outside,
}

impl Message {
    pub fn send(self, channel: BorrowedFd<'_>, sockets: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut buffer = [0; MAX_MESSAGE];
        let bytes = postcard::to_slice(&self, &mut buffer).map_err(io::Error::other)?;
        send(channel, bytes, sockets)?;
        Ok(())
    }
}
