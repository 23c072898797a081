//! The HTTP and CONNECT proxy. It shares its address with the model routes.

mod client;
mod forward;
pub mod inspect;
mod relay;
#[cfg(target_os = "linux")]
mod splice;
mod tunnel;

use std::io;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio::time::timeout;

use self::client::{Client, Next, TLS_DENIED, close_with, http_answer};
use self::inspect::Inspector;
use super::gate::{Busy, Gate, Rejection};
use super::intercept::{self, Destination};
use super::{LINGER, git, model};
use crate::policy::network::Target;

/// Serves a connection that the command made to the gateway.
pub(super) async fn serve(gate: Arc<Gate>, stream: TcpStream) -> io::Result<()> {
    let mut client = Client::new(&stream, Inspector::for_requests());
    let address = gate.address;
    let is_gateway = |text: &str| Target::parse(text, 80) == Ok(address.into());
    let rejection = loop {
        let request = match client.next(None).await? {
            Next::Request(request) => request,
            Next::Malformed(problem) => break bad_request(problem),
            Next::Hello(_) | Next::Opaque | Next::End => return Ok(()),
        };
        // Some clients ignore NO_PROXY, and ask the proxy for the model routes too.
        if !request.is_connect {
            let url = absolute_url(&request.target);
            if !request.target.starts_with('/') && !url.is_some_and(|(host, _)| is_gateway(host)) {
                let Some((target, held)) = forward::run(&gate, client, request).await? else {
                    return Ok(());
                };
                return intercept::serve(gate, stream, held, Destination::Forwarded(target)).await;
            }
            let (path, mut held) = (url.map_or(&*request.target, |(_, path)| path), client.held);
            if path == git::helper::PATH {
                return git::helper::serve(gate, stream, held.split_off(request.length)).await;
            }
            if path.starts_with(git::ROUTES) {
                return intercept::serve(gate, stream, held, Destination::Git).await;
            }
            model::serve(gate, stream, held).await;
            return Ok(());
        }
        client.discard(request.length);
        if is_gateway(&request.target) {
            relay::write(&stream, ESTABLISHED).await?;
            continue;
        }
        let target = match parse_target(&gate, &request.target, 443) {
            Ok(target) => target,
            Err(rejection) => break rejection,
        };
        if gate.inspects(&target) {
            relay::write(&stream, ESTABLISHED).await?;
            let held = client.held;
            return serve_inspected(gate, stream, held, target).await;
        }
        let server = match gate.tunnel(&target).await {
            Ok(server) => server,
            Err(rejection) => break rejection,
        };
        relay::write(&stream, ESTABLISHED).await?;
        client.inspector = Inspector::for_tunnel();
        tunnel::run(&gate, client, &server, &target).await;
        return Ok(());
    };
    close_with(&stream, &http_answer(&rejection)).await
}

/// Serves a connection that the command meant for `target`, knowing of no proxy.
pub(super) async fn serve_transparent(
    gate: Arc<Gate>,
    stream: TcpStream,
    target: Target,
    server: Option<TcpStream>,
    busy: Busy,
) -> io::Result<()> {
    if gate.inspects(&target) {
        drop(busy);
        return serve_inspected(gate, stream, Vec::new(), target).await;
    }
    let mut client = Client::new(&stream, Inspector::for_tunnel());
    let server = match server {
        Some(server) => Ok(server),
        None => gate.tunnel(&target).await,
    };
    drop(busy);
    match server {
        Ok(server) => tunnel::run(&gate, client, &server, &target).await,
        // Only HTTP has room for a reason.
        Err(rejection) => match timeout(LINGER, client.next(None)).await {
            Ok(Ok(Next::Request(_))) => close_with(&stream, &http_answer(&rejection)).await?,
            _ => stream.set_zero_linger()?,
        },
    }
    Ok(())
}

/// Nothing is dialled for such a connection before a request on it has been judged.
async fn serve_inspected(
    gate: Arc<Gate>,
    stream: TcpStream,
    held: Vec<u8>,
    target: Target,
) -> io::Result<()> {
    let mut client = Client::new(&stream, Inspector::for_tunnel());
    client.held = held;
    let destination = match client.next(None).await? {
        Next::Hello(Some(name))
            if tunnel::check(&gate, &target, "TLS server name", &name).is_err() =>
        {
            return close_with(&stream, &TLS_DENIED).await;
        }
        Next::Hello(_) => Destination::Secure(target),
        Next::Request(_) => Destination::Plain(target),
        Next::Opaque | Next::Malformed(_) => {
            let reason =
                "its requests are inspected, so it carries only HTTP/1, with or without TLS";
            gate.refuse("connect", &target, reason.into(), Vec::new());
            return stream.set_zero_linger();
        }
        Next::End => return Ok(()),
    };
    let held = client.held;
    intercept::serve(gate, stream, held, destination).await
}

/// Joins a connection from the host to the server inside that it was published for.
pub(super) async fn serve_published(outer: TcpStream, inner: TcpStream) {
    relay::both_ways(&outer, &inner, relay::copy(&outer, &inner, u64::MAX)).await;
}

const ESTABLISHED: &[u8] = b"HTTP/1.1 200 Connection established\r\n\r\n";

/// The authority of an `http://` URL, and what follows it.
fn absolute_url(url: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = url.split_once("://")?;
    let parts = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    scheme.eq_ignore_ascii_case("http").then_some(parts)
}

fn parse_target(gate: &Gate, text: &str, default_port: u16) -> Result<Target, Rejection> {
    Target::parse(text, default_port).map_err(|error| {
        gate.refuse("connect", &format!("{text:.255}"), error.to_string(), Vec::new())
    })
}

fn bad_request(problem: &str) -> Rejection {
    Rejection { status: 400, message: format!("the request is refused: {problem}") }
}
