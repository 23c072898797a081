//! Plain HTTP through the proxy. Each request names its own server, and is judged on its own.

use std::io;

use bstr::ByteSlice;
use tokio::net::TcpStream;

use super::client::{Client, Next, close_with, http_answer};
use super::inspect::Request;
use super::tunnel::check_request;
use super::{absolute_url, bad_request, parse_target, relay};
use crate::egress::dial::Dialled;
use crate::egress::gate::{Gate, Rejection};
use crate::policy::network::Target;

/// How the requests to one server came to an end.
enum Turn {
    /// A request that is not for this server, and whether it came before the last answer did.
    Other {
        next: Result<Request, Rejection>,
        pipelined: bool,
    },
    Done,
}

/// Gives the target of a request that must be inspected, and the bytes from that request on.
pub async fn run(
    gate: &Gate,
    mut client: Client<'_>,
    first: Request,
) -> io::Result<Option<(Target, Vec<u8>)>> {
    let (stream, mut next) = (client.stream, Ok(first));
    loop {
        let judged = next.and_then(|request| Ok((judge(gate, &request)?, request)));
        if let Ok((target, _)) = &judged
            && gate.inspects(target)
        {
            return Ok(Some((target.clone(), client.held)));
        }
        let opened = async {
            let (target, request) = judged?;
            Ok((gate.dial(&target).await?, request, target))
        };
        let (server, request, target) = match opened.await {
            Ok(opened) => opened,
            Err(rejection) => {
                return close_with(stream, &http_answer(&rejection)).await.map(|()| None);
            }
        };
        let mut downward = std::pin::pin!(relay::copy(&server.stream, stream, u64::MAX));
        let turn = tokio::select! {
            biased;
            turn = send_requests(gate, &mut client, &server, &target, request) => turn,
            result = &mut downward => return finish(stream, result).await.map(|()| None),
        };
        relay::end(&server.stream);
        let Ok(Turn::Other { next: other, pipelined }) = turn else {
            return finish(stream, downward.await).await.map(|()| None);
        };
        if pipelined {
            downward.await?;
        }
        next = other;
    }
}

/// A reply that was cut off must not look complete.
async fn finish(client: &TcpStream, reply: io::Result<()>) -> io::Result<()> {
    match reply {
        Ok(()) => close_with(client, b"").await,
        Err(_) => client.set_zero_linger(),
    }
}

fn judge(gate: &Gate, request: &Request) -> Result<Target, Rejection> {
    let (authority, _) = absolute_url(&request.target)
        .ok_or_else(|| bad_request("the proxy takes an http:// URL, or CONNECT for any other"))?;
    let target = parse_target(gate, authority, 80)?;
    check_request(gate, &target, request)?;
    Ok(target)
}

async fn send_requests(
    gate: &Gate,
    client: &mut Client<'_>,
    server: &Dialled,
    target: &Target,
    mut request: Request,
) -> io::Result<Turn> {
    let _busy = gate.busy();
    client.holds_undecided = server.proxy_headers.is_some();
    loop {
        let head = outgoing(&client.held, &request, target, server.proxy_headers.as_deref());
        relay::write(&server.stream, &head).await?;
        client.discard(request.length);
        let waits = client.waits;
        let next = match client.next(Some(&server.stream)).await? {
            Next::Request(request) => judge(gate, &request).map(|next| (request, next)),
            Next::Malformed(problem) => Err(bad_request(problem)),
            // After an upgrade. A company's proxy that declined it would take these for requests.
            Next::Opaque if server.proxy_headers.is_none() => {
                return client.pass(&server.stream, u64::MAX).await.map(|()| Turn::Done);
            }
            Next::Opaque | Next::Hello(_) | Next::End => return Ok(Turn::Done),
        };
        match next {
            Ok((same, next)) if next == *target => request = same,
            other => {
                let (next, pipelined) = (other.map(|(request, _)| request), client.waits == waits);
                return Ok(Turn::Other { next, pipelined });
            }
        }
    }
}

/// The head as the server gets it: without the lines meant for us, and naming what was judged.
fn outgoing(held: &[u8], request: &Request, target: &Target, proxy: Option<&[u8]>) -> Vec<u8> {
    let (_, path) = absolute_url(&request.target).unwrap_or_default();
    let mut head = held[..request.target_at.start].to_vec();
    if proxy.is_some() {
        head.extend(format!("http://{target}").bytes());
    }
    head.extend(if path.starts_with('/') { "" } else { "/" }.bytes().chain(path.bytes()));
    let mut lines = held[request.target_at.end..request.length].lines_with_terminator();
    head.extend(lines.next().unwrap_or_default());
    head.extend(proxy.unwrap_or_default());
    let is_ours = |line: &[u8]| line.get(..6).is_some_and(|s| s.eq_ignore_ascii_case(b"proxy-"));
    head.extend(lines.filter(|line| !is_ours(line)).flatten());
    head
}
