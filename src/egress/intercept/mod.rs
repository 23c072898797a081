//! Connections whose requests the supervisor reads: those to a host that gets a credential, or that
//! may only be read. Their TLS ends here, and the real server is verified on a connection of our own.

mod judge;
mod reply;
mod session;

use std::convert::Infallible;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

pub use self::reply::{Body, drain, full, joined, read_json};
pub use self::session::Session;
use super::gate::Gate;
use super::{LINGER, git};
use crate::policy::address::is_localhost;
use crate::policy::network::{Host, Target};

/// Lets TLS write a bulk transfer's records in few system calls.
const TLS_BUFFER: usize = 512 << 10;

/// What a connection leads to.
pub enum Destination {
    /// With TLS that starts in the bytes that were read.
    Secure(Target),
    Plain(Target),
    /// One request that came to the proxy, whose next may be for another server.
    Forwarded(Target),
    /// The gateway's own routes for git.
    Git,
}

/// Serves a connection from which `already_read` has been taken.
pub async fn serve(
    gate: Arc<Gate>,
    client: TcpStream,
    already_read: Vec<u8>,
    mut destination: Destination,
) -> io::Result<()> {
    // A client that names localhost may dial either of its addresses.
    if let Destination::Secure(target) | Destination::Plain(target) = &mut destination
        && matches!(target.host, Host::Address(address) if is_localhost(address))
    {
        target.host = Host::Address(Ipv4Addr::LOCALHOST.into());
    }
    client.set_nodelay(true)?;
    let (reader, writer) = client.into_split();
    let stream = tokio::io::join(already_read.as_slice().chain(reader), writer);
    let session = Session::new(gate);
    let Destination::Secure(target) = &destination else {
        return answer(&session, &destination, stream).await;
    };
    let authority =
        session.gate.credentials.authority.as_ref().ok_or(io::ErrorKind::Unsupported)?;
    let acceptor = TlsAcceptor::from(authority.server_for(&target.host)?);
    match acceptor.accept_with(stream, |tls| tls.set_buffer_limit(Some(TLS_BUFFER))).await {
        Ok(stream) => answer(&session, &destination, stream).await,
        Err(error) => {
            if error.kind() == io::ErrorKind::InvalidData {
                let reason = format!(
                    "the client must speak HTTP/1.1 and trust the file in $SSL_CERT_FILE ({error})"
                );
                session.gate.refuse("connect", target, reason, Vec::new());
            }
            Err(error)
        }
    }
}

async fn answer(
    session: &Session,
    destination: &Destination,
    stream: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<()> {
    let service = service_fn(|request| respond(session, destination, request));
    let mut server = http1::Builder::new();
    server.keep_alive(!matches!(destination, Destination::Forwarded(_))).auto_date_header(false);
    server.serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
}

async fn respond(
    session: &Session,
    destination: &Destination,
    request: Request<Incoming>,
) -> Result<Response<Body>, Infallible> {
    let _busy = session.gate.busy();
    let (request, body) = request.into_parts();
    if let Destination::Secure(target) = destination
        && let Some(own) = session.gate.subscriptions.iter().find(|it| it.takes(target, &request))
    {
        return Ok(own.respond(&session.gate, target, &request, body).await);
    }
    let (wants_json, mut body) = (reply::wants_json(&request), reply::boxed(body));
    let outcome = match destination {
        Destination::Git => git::web::route(session, request, &mut body).await,
        Destination::Secure(target) => judge::pass(session, target, true, request, &mut body).await,
        Destination::Plain(target) | Destination::Forwarded(target) => {
            judge::pass(session, target, false, request, &mut body).await
        }
    };
    Ok(match outcome {
        Ok(response) => response,
        Err(rejection) => {
            // A client that is still sending would miss an early refusal.
            let _ = timeout(LINGER, drain(body)).await;
            reply::refusal(&rejection, wants_json)
        }
    })
}
