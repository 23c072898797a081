//! A remote server's address and credentials. They go to that origin and nowhere else.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};

use crate::base::redact;
use crate::egress::dial::Dialer;
use crate::egress::model::client::{ClientError, Pool};
use crate::policy::models::Origin;
use crate::tools::builtin::parse_url;
use crate::tools::output::MIN_SECRET_BYTES;

/// A header or a parameter with one of these in its name holds a credential.
const SECRET_WORDS: [&str; 6] = ["auth", "key", "token", "secret", "cookie", "pass"];

#[derive(Debug, thiserror::Error)]
pub enum RemoteError {
    #[error("--url must be an http or https URL with no user name")]
    Url,
    #[error("the header {header} needs the variable {variable}; set it in the client's `env`")]
    Unset { header: String, variable: String },
    #[error("the name or the value of the header {0} is not valid")]
    Header(String),
    #[error("cannot reach the server")]
    Client(#[from] ClientError),
    #[error("the server's reply broke off")]
    Body(#[from] hyper::Error),
    #[error("the server answered {0}; give it a valid token with --bearer or --header")]
    Unauthorized(StatusCode),
    #[error("the server answered {0}")]
    Status(StatusCode),
    #[error("the server ended its reply without an answer")]
    Unanswered,
    #[error("the server's message is larger than 64 MiB")]
    TooLarge,
}

pub struct Endpoint {
    pub origin: Origin,
    pub path: String,
    headers: HeaderMap,
    secrets: Vec<String>,
    pool: Pool,
    dialer: Dialer,
}

fn names_credential(name: &str) -> bool {
    SECRET_WORDS.iter().any(|word| name.to_ascii_lowercase().contains(word))
}

/// By its shape, or by the name of a parameter or of a variable that the client fills in.
pub fn holds_credential(url: &str) -> bool {
    let parameters = url.split(['?', '&']).skip(1).filter_map(|part| part.split_once('='));
    let variables = url.split("${").skip(1).filter_map(|part| part.split_once('}'));
    parameters.chain(variables).any(|(name, _)| names_credential(name)) || redact::text(url) != url
}

impl Endpoint {
    pub fn new(url: &str) -> Result<Self, RemoteError> {
        let (origin, path) = parse_url(url.trim()).ok_or(RemoteError::Url)?;
        let (headers, secrets, pool, dialer) = Default::default();
        Ok(Self { origin, path, headers, secrets, pool, dialer })
    }

    /// The value comes from a variable, as anyone on the machine can read a command line.
    pub fn add_header(
        &mut self,
        name: &str,
        scheme: &str,
        variable: &str,
    ) -> Result<(), RemoteError> {
        let unset = || RemoteError::Unset { header: name.into(), variable: variable.into() };
        let value = format!("{scheme}{}", std::env::var(variable).map_err(|_| unset())?.trim());
        if names_credential(name) {
            let secret = value.rsplit(' ').next().unwrap_or_default();
            redact::register(secret);
            self.secrets.extend((secret.len() >= MIN_SECRET_BYTES).then(|| secret.to_owned()));
        }
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        self.headers.extend([header.ok_or_else(|| RemoteError::Header(name.into()))?]);
        Ok(())
    }

    /// A server may quote its credential, in an error for one.
    pub fn without_secrets(&self, message: Vec<u8>) -> Vec<u8> {
        let hide = |message: Vec<u8>, secret: &String| {
            bstr::ByteSlice::replace(&message[..], secret, redact::REDACTED)
        };
        self.secrets.iter().fold(message, hide)
    }

    /// Follows one redirect within the origin, as servers use for a slash at the end.
    pub async fn send(
        &self,
        method: Method,
        headers: &[(String, String)],
        body: Bytes,
    ) -> Result<Response<Incoming>, RemoteError> {
        let response = self.send_to(&self.path, &method, headers, body.clone()).await?;
        let location = response.headers().get(header::LOCATION).and_then(|it| it.to_str().ok());
        let location = location.filter(|_| [307, 308].contains(&response.status().as_u16()));
        let path = location.and_then(|location| match parse_url(location) {
            Some((origin, path)) => (origin == self.origin).then_some(path),
            None => location.starts_with('/').then(|| location.to_owned()),
        });
        match path {
            Some(path) => self.send_to(&path, &method, headers, body).await,
            None => Ok(response),
        }
    }

    async fn send_to(
        &self,
        path: &str,
        method: &Method,
        headers: &[(String, String)],
        body: Bytes,
    ) -> Result<Response<Incoming>, RemoteError> {
        let mut request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::HOST, &self.origin.authority)
            .header(header::USER_AGENT, concat!("ari-supervise/", env!("CARGO_PKG_VERSION")))
            .header(header::ACCEPT, "application/json, text/event-stream")
            .header(header::CONTENT_TYPE, "application/json");
        for (name, value) in headers {
            request = request.header(name, value);
        }
        let request = request.body(Full::new(body));
        let mut request = request.map_err(|error| RemoteError::Header(format!("({error})")))?;
        request.headers_mut().extend(self.headers.clone());
        Ok(self.pool.send(&self.dialer, &self.origin, request).await?)
    }

    /// Whether the server wants a login, which only the client can do. False if it is not reached.
    pub fn asks_for_login(&self) -> bool {
        let ping = Bytes::from_static(br#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#);
        let ask = async {
            let sent = self.send(Method::POST, &[], ping);
            tokio::time::timeout(Duration::from_secs(5), sent).await.ok()?.ok()
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let response = runtime.ok().and_then(|runtime| runtime.block_on(ask));
        response.is_some_and(|response| response.status() == StatusCode::UNAUTHORIZED)
    }
}
