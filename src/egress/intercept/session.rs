//! One client connection's way out: its own connections to servers, kept open between requests.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use hyper::body::Body as _;
use hyper::header::{
    ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, HOST, HeaderMap, HeaderValue, SET_COOKIE,
    USER_AGENT,
};
use hyper::{Request, Response, Version};

use super::reply::{self, Body};
use crate::base::redact;
use crate::base::text::with_causes;
use crate::egress::gate::{Gate, Rejection};
use crate::egress::lock;
use crate::egress::model::client::{ClientError, Pool};
use crate::egress::model::scrub::Scrubber;
use crate::policy::models::Origin;
use crate::policy::network::{Host, Target};

/// They describe one connection, or lead past the supervisor.
const HOP_BY_HOP: [&str; 11] = [
    "alt-svc",
    "connection",
    "expect",
    "http2-settings",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

type Pools = HashMap<(Target, bool), Arc<Pool<Body>>>;

pub struct Session {
    pub gate: Arc<Gate>,
    pools: Mutex<Pools>,
}

impl From<ClientError> for Rejection {
    fn from(error: ClientError) -> Self {
        let message = format!("cannot call the server: {}", redact::text(&with_causes(&error)));
        Self { status: 502, message }
    }
}

impl Session {
    pub fn new(gate: Arc<Gate>) -> Self {
        Self { gate, pools: Mutex::default() }
    }

    /// Sends a request that has been judged, and gives the reply without any credential. A header
    /// that holds one is marked as sensitive. `is_named`: the user named this server for a credential.
    pub async fn send(
        &self,
        origin: &Origin,
        is_named: bool,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, Rejection> {
        let (gate, target) = (&self.gate, &origin.target);
        let mut scrubbers = Vec::new();
        let sent = Vec::from_iter(request.headers().values().filter(|it| it.is_sensitive()));
        let has_credential = !sent.is_empty();
        // A host may repeat later what it was sent before.
        if has_credential || gate.credentials.hosts.allows(target) {
            scrubbers = gate.credentials.spellings.scrubbers();
        }
        for token in sent.iter().filter_map(|value| value.to_str().ok()?.rsplit(' ').next()) {
            if !scrubbers.iter().any(|known| known.finds(token.as_bytes())) {
                scrubbers.push(Scrubber::masking(token));
            }
        }
        address(&mut request, origin, !scrubbers.is_empty())?;

        let pool = lock(&self.pools).entry((target.clone(), origin.tls)).or_default().clone();
        let mut verified = origin.clone();
        if origin.authority.split(':').next() == Some("localhost") {
            verified.target.host = Host::Name("localhost".into());
        }
        let dial = || gate.connect(target, origin.tls, is_named);
        let (mut head, body) = pool.send_over(dial, &verified, request).await?.into_parts();
        if has_credential {
            if head.headers.get_all(CONTENT_ENCODING).iter().any(|coding| coding != "identity") {
                let message = format!(
                    "{origin} compressed its reply though asked not to, so it cannot be searched \
                     for the credential"
                );
                return Err(Rejection { status: 502, message });
            }
            // A session's cookie would be a second credential, which no rule holds.
            head.headers.remove(SET_COOKIE);
        }
        strip(&mut head.headers);
        Ok(reply::scrubbed(head.status, head.headers, body, scrubbers))
    }
}

fn strip(headers: &mut HeaderMap) {
    HOP_BY_HOP.iter().for_each(|name| _ = headers.remove(*name));
}

/// The server and the framing are ours to state, whatever the client wrote.
fn address(
    request: &mut Request<Body>,
    origin: &Origin,
    is_scrubbed: bool,
) -> Result<(), Rejection> {
    let invalid = || Rejection { status: 400, message: "the request names no path".into() };
    let path = request.uri().path_and_query().filter(|it| it.as_str().starts_with('/'));
    *request.uri_mut() = path.ok_or_else(invalid)?.clone().into();
    *request.version_mut() = Version::HTTP_11;
    let length = request.body().size_hint().exact();
    let headers = request.headers_mut();
    strip(headers);
    if let Some(length) = headers.remove(CONTENT_LENGTH).and(length) {
        headers.insert(CONTENT_LENGTH, length.into());
    }
    headers.insert(HOST, origin.authority.parse().map_err(|_| invalid())?);
    // Some servers speak git's protocol only to an agent that starts this way, and some to none without.
    headers.entry(USER_AGENT).or_insert(HeaderValue::from_static("git/2 (ari-supervise)"));
    if is_scrubbed {
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    }
    Ok(())
}
