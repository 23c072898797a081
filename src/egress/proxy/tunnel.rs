//! A connection to one allowed target. Many sites share an address, so a client that was allowed
//! one name must not ask that server for another.

use std::io;

use tokio::net::TcpStream;

use super::client::{Client, Next, TLS_DENIED, close_with, http_answer};
use super::inspect::Request;
use super::{absolute_url, relay};
use crate::egress::gate::{Gate, Rejection};
use crate::policy::network::{Host, Target};

pub async fn run(gate: &Gate, mut client: Client<'_>, server: &TcpStream, target: &Target) {
    let (stream, busy) = (client.stream, gate.busy());
    let upward = async move {
        let _busy = busy;
        // A rule for an address allows whatever is served there, but for the names that are denied.
        if matches!(target.host, Host::Address(address) if !gate.may_serve_denied(address)) {
            return client.pass(server, u64::MAX).await;
        }
        match pass_checked(gate, &mut client, server, target).await? {
            Some(answer) => close_with(stream, &answer).await,
            None => Ok(()),
        }
    };
    relay::both_ways(stream, server, upward).await;
}

/// Returns the answer for a client that must be cut off.
async fn pass_checked(
    gate: &Gate,
    client: &mut Client<'_>,
    server: &TcpStream,
    target: &Target,
) -> io::Result<Option<Vec<u8>>> {
    loop {
        match client.next(Some(server)).await? {
            Next::Request(request) => match check_request(gate, target, &request) {
                Ok(()) => client.pass(server, request.length as u64).await?,
                Err(rejection) => return Ok(Some(http_answer(&rejection))),
            },
            Next::Hello(Some(name)) if check(gate, target, "TLS server name", &name).is_err() => {
                return Ok(Some(TLS_DENIED.to_vec()));
            }
            Next::Hello(_) | Next::Opaque => break,
            Next::Malformed(problem) => {
                let rejection = gate.refuse("connect", target, problem.to_owned(), Vec::new());
                let is_tls = client.held.starts_with(&[0x16]);
                return Ok(Some(if is_tls {
                    TLS_DENIED.to_vec()
                } else {
                    http_answer(&rejection)
                }));
            }
            Next::End => return Ok(None),
        }
    }
    client.pass(server, u64::MAX).await.map(|()| None)
}

pub fn check_request(gate: &Gate, target: &Target, request: &Request) -> Result<(), Rejection> {
    if !request.target.starts_with(['/', '*']) {
        let url = absolute_url(&request.target);
        check(
            gate,
            target,
            "request line",
            url.map_or(&request.target, |(authority, _)| authority),
        )?;
    }
    request.host.as_ref().map_or(Ok(()), |host| check(gate, target, "Host header", host))
}

pub fn check(gate: &Gate, target: &Target, place: &str, claimed: &str) -> Result<(), Rejection> {
    match (Target::parse(claimed, target.port), &target.host) {
        (Ok(claimed), Host::Address(_)) => return gate.check_not_denied(&claimed),
        (Err(_), Host::Address(_)) => return Ok(()),
        (Ok(claimed), host) if claimed.host == *host => return Ok(()),
        _ => {}
    }
    let reason = format!("its {place} names another host, {claimed:.255}");
    Err(gate.refuse("connect", target, reason, Vec::new()))
}
