//! The command's end of a connection, with the bytes that are read but not yet passed on.

use std::io;

use tokio::net::TcpStream;
use tokio::time::timeout;

use super::inspect::{Inspector, Request, Step};
use super::relay;
use crate::base::text::printable;
use crate::egress::LINGER;
use crate::egress::gate::Rejection;

/// A fatal TLS alert: access denied.
pub const TLS_DENIED: [u8; 7] = [0x15, 0x03, 0x03, 0x00, 0x02, 0x02, 0x31];

pub struct Client<'a> {
    pub stream: &'a TcpStream,
    pub inspector: Inspector,
    pub held: Vec<u8>,
    /// How much of `held` went out while its protocol was undecided.
    sent: usize,
    /// A company's proxy would take half a request line as ours, so it gets none.
    pub holds_undecided: bool,
    /// How often `held` has run dry.
    pub waits: u64,
}

/// The next thing in a client's bytes that needs a decision.
pub enum Next {
    Request(Request),
    Hello(Option<String>),
    Opaque,
    Malformed(&'static str),
    End,
}

impl<'a> Client<'a> {
    pub fn new(stream: &'a TcpStream, inspector: Inspector) -> Self {
        Self { stream, inspector, held: Vec::new(), sent: 0, holds_undecided: false, waits: 0 }
    }

    /// Passes bodies on to `server` along the way.
    pub async fn next(&mut self, server: Option<&TcpStream>) -> io::Result<Next> {
        loop {
            match (self.inspector.next(&self.held), server) {
                (Step::Request(request), _) => return Ok(Next::Request(request)),
                (Step::Hello(name), _) => return Ok(Next::Hello(name)),
                (Step::Opaque, _) | (Step::Pass(_), None) => return Ok(Next::Opaque),
                (Step::Malformed(problem), _) => return Ok(Next::Malformed(problem)),
                (Step::Pass(length), Some(server)) => {
                    self.pass(server, length).await?;
                    continue;
                }
                (Step::Undecided, Some(server)) if !self.holds_undecided => {
                    relay::write(server, &self.held[self.sent..]).await?;
                    self.sent = self.held.len();
                }
                (Step::Undecided | Step::Hold, _) => {}
            }
            self.waits += 1;
            if relay::read(self.stream, &mut self.held, u64::MAX).await? == 0 {
                return Ok(Next::End);
            }
        }
    }

    /// Sends the next `length` bytes as they are.
    pub async fn pass(&mut self, server: &TcpStream, length: u64) -> io::Result<()> {
        let ready = length.min(self.held.len() as u64) as usize;
        relay::write(server, &self.held[self.sent.min(ready)..ready]).await?;
        self.discard(ready);
        relay::copy(self.stream, server, length - ready as u64).await
    }

    pub fn discard(&mut self, length: usize) {
        self.held.drain(..length);
        self.sent = self.sent.saturating_sub(length);
        if self.held.is_empty() {
            self.held = Vec::new();
        }
    }
}

/// Clients show different parts of a proxy's answer, so the message is in the status line too.
pub fn http_answer(Rejection { status, message }: &Rejection) -> Vec<u8> {
    let message = format!("ari-supervise: {}", printable(message));
    let length = message.len() + 1;
    format!(
        "HTTP/1.1 {status} {message}\r\nContent-Type: text/plain; charset=utf-8\r\n\
         Content-Length: {length}\r\nConnection: close\r\n\r\n{message}\n"
    )
    .into_bytes()
}

/// Closing with input unread would reset the connection and lose the answer.
pub async fn close_with(stream: &TcpStream, answer: &[u8]) -> io::Result<()> {
    relay::write(stream, answer).await?;
    relay::end(stream);
    let drain = async {
        while relay::read(stream, &mut Vec::new(), u64::MAX).await? > 0 {}
        Ok(())
    };
    timeout(LINGER, drain).await?
}
