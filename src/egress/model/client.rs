//! Connections to a provider, kept open between calls.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock, Mutex};

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::egress::dial::{CONNECT_TIMEOUT, DialError, Dialer};
use crate::egress::lock;
use crate::policy::models::Origin;
use crate::policy::network::Host;

/// A request's body.
pub trait Outgoing:
    hyper::body::Body<Data = Bytes, Error: std::error::Error + Send + Sync> + Send + Unpin + 'static
{
}
impl Outgoing for Full<Bytes> {}
impl Outgoing for crate::egress::intercept::Body {}

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error("TLS failed (SSL_CERT_FILE can name a company's certificate authority)")]
    Tls(#[source] io::Error),
    #[error("the connection closed at once")]
    Unsent(#[source] hyper::Error),
    /// The provider may have the request, and charge for it.
    #[error("no reply came")]
    Unanswered(#[source] hyper::Error),
}

pub struct Pool<B = Full<Bytes>> {
    senders: Mutex<Vec<SendRequest<B>>>,
    allowed: fn(SocketAddr) -> bool,
}

impl<B: Outgoing> Default for Pool<B> {
    /// The user chose the server, so it may be a private one.
    fn default() -> Self {
        Self::reaching(|_| true)
    }
}

impl<B: Outgoing> Pool<B> {
    /// Connects only to the addresses that `allowed` accepts.
    pub fn reaching(allowed: fn(SocketAddr) -> bool) -> Self {
        Self { senders: Mutex::default(), allowed }
    }

    pub async fn send(
        &self,
        dialer: &Dialer,
        origin: &Origin,
        request: Request<B>,
    ) -> Result<Response<Incoming>, ClientError> {
        let dial = || async { Ok(dialer.tunnel(&origin.target, origin.tls, self.allowed).await?) };
        self.send_over(dial, origin, request).await
    }

    /// `dial` makes a stream that leads to `origin`.
    pub async fn send_over<E: From<ClientError>, F: Future<Output = Result<TcpStream, E>>>(
        &self,
        dial: impl Fn() -> F,
        origin: &Origin,
        mut request: Request<B>,
    ) -> Result<Response<Incoming>, E> {
        loop {
            let (mut sender, reused) = match self.take_idle() {
                Some(sender) => (sender, true),
                None => {
                    let stream = dial().await?;
                    (speak_to(origin, stream).await?, false)
                }
            };
            match sender.try_send_request(request).await {
                Ok(response) => {
                    lock(&self.senders).push(sender);
                    return Ok(response);
                }
                Err(mut error) => match error.take_message() {
                    Some(unsent) if reused => request = unsent,
                    Some(_) => return Err(ClientError::Unsent(error.into_error()).into()),
                    None => return Err(ClientError::Unanswered(error.into_error()).into()),
                },
            }
        }
    }

    fn take_idle(&self) -> Option<SendRequest<B>> {
        let mut senders = lock(&self.senders);
        senders.retain(|sender| !sender.is_closed());
        let idle = senders.iter().rposition(SendRequest::is_ready)?;
        Some(senders.remove(idle))
    }
}

/// HTTP or HTTPS over a stream that already leads to `origin`.
pub async fn speak_to<B: Outgoing>(
    origin: &Origin,
    stream: TcpStream,
) -> Result<SendRequest<B>, ClientError> {
    if !origin.tls {
        return speak_http(stream).await;
    }
    let secured = async {
        let name = match &origin.target.host {
            Host::Name(name) => ServerName::try_from(name.clone()).map_err(io::Error::other)?,
            Host::Address(address) => (*address).into(),
        };
        timeout(CONNECT_TIMEOUT, connector()?.connect(name, stream)).await?
    };
    speak_http(secured.await.map_err(ClientError::Tls)?).await
}

async fn speak_http<B: Outgoing>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<SendRequest<B>, ClientError> {
    let handshake = http1::handshake(TokioIo::new(stream));
    let (sender, connection) = handshake.await.map_err(ClientError::Unsent)?;
    tokio::spawn(connection);
    Ok(sender)
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere")]
pub fn crypto() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn connector() -> io::Result<TlsConnector> {
    static CONFIG: LazyLock<Result<Arc<ClientConfig>, rustls::Error>> = LazyLock::new(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(crate::egress::trusted_certificates());
        let builder = ClientConfig::builder_with_provider(crypto());
        let builder = builder.with_safe_default_protocol_versions()?;
        Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()))
    });
    CONFIG.clone().map(TlsConnector::from).map_err(io::Error::other)
}
