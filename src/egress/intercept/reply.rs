//! Bodies and replies: a server's without credentials, and our own refusals.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Frame, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Response, StatusCode};
use serde_json::{Value, json};

use crate::base::redact;
use crate::base::text::printable;
use crate::egress::gate::Rejection;
use crate::egress::model::scrub::Scrubber;

const MAX_JSON_BYTES: usize = 4 << 20;

pub type Body = BoxBody<Bytes, io::Error>;
type Polled = Poll<Option<io::Result<Frame<Bytes>>>>;

pub fn boxed(body: Incoming) -> Body {
    body.map_err(io::Error::other).boxed()
}

pub fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed()
}

pub async fn drain(mut body: Body) {
    while let Some(Ok(_)) = body.frame().await {}
}

pub async fn read_json(body: Body) -> Result<Value, Rejection> {
    let bytes = Limited::new(body, MAX_JSON_BYTES).collect().await.ok().map(|all| all.to_bytes());
    let value = bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok());
    let message = || "a JSON object of at most 4 MiB was expected".into();
    value.filter(Value::is_object).ok_or_else(|| Rejection { status: 400, message: message() })
}

/// A body whose start has been read already.
pub fn joined(start: Bytes, rest: Body) -> Body {
    Joined { start: Some(start), rest }.boxed()
}

struct Joined {
    start: Option<Bytes>,
    rest: Body,
}

impl hyper::body::Body for Joined {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        match self.start.take() {
            Some(start) => Poll::Ready(Some(Ok(Frame::data(start)))),
            None => Pin::new(&mut self.rest).poll_frame(context),
        }
    }

    fn size_hint(&self) -> hyper::body::SizeHint {
        let start = self.start.as_ref().map_or(0, Bytes::len) as u64;
        let whole = self.rest.size_hint().exact().map(|rest| start.saturating_add(rest));
        whole.map(hyper::body::SizeHint::with_exact).unwrap_or_default()
    }
}

/// A mask is as long as what it covers, so `Content-Length` stays true.
pub fn scrubbed(
    status: StatusCode,
    mut headers: HeaderMap,
    body: Incoming,
    scrubbers: Vec<Scrubber<'static>>,
) -> Response<Body> {
    for scrubber in &scrubbers {
        let is_shown = |name: &str| scrubber.finds_in_lower_case(name);
        for name in Vec::from_iter(headers.keys().filter(|name| is_shown(name.as_str())).cloned()) {
            headers.remove(name);
        }
        for value in headers.values_mut().filter(|value| scrubber.finds(value.as_bytes())) {
            let masked = HeaderValue::from_bytes(&scrubber.replace(value.as_bytes()));
            *value = masked.unwrap_or(HeaderValue::from_static(""));
        }
    }
    let body = boxed(body);
    let body = if scrubbers.is_empty() { body } else { Scrubbed { body, scrubbers }.boxed() };
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}

struct Scrubbed {
    body: Body,
    /// Empty once the body has ended.
    scrubbers: Vec<Scrubber<'static>>,
}

impl hyper::body::Body for Scrubbed {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        while !self.scrubbers.is_empty() {
            let chunk = match ready!(Pin::new(&mut self.body).poll_frame(context)).transpose()? {
                // Trailers are left out.
                Some(frame) => {
                    let chunk = frame.into_data().unwrap_or_default();
                    self.scrubbers.iter_mut().fold(chunk, |chunk, scrubber| scrubber.feed(chunk))
                }
                None => self.scrubbers.drain(..).fold(Bytes::new(), |chunk, mut scrubber| {
                    [scrubber.feed(chunk), scrubber.finish()].concat().into()
                }),
            };
            if !chunk.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(chunk))));
            }
        }
        Poll::Ready(None)
    }
}

pub fn wants_json(request: &Parts) -> bool {
    let names_json =
        |name| request.headers.get(name)?.to_str().ok()?.contains("json").then_some(());
    names_json(ACCEPT).or(names_json(CONTENT_TYPE)).is_some()
}

/// Clients show different parts of an answer, so the message is in the status line too.
pub fn refusal(Rejection { status, message }: &Rejection, as_json: bool) -> Response<Body> {
    let message = format!("ari-supervise: {}", printable(&*redact::text(message)));
    let (kind, text) = match as_json {
        true => ("application/json", json!({"message": message, "error": message}).to_string()),
        false => ("text/plain; charset=utf-8", format!("{message}\n")),
    };
    let mut response = Response::new(full(text));
    *response.status_mut() = StatusCode::from_u16(*status).unwrap_or(StatusCode::FORBIDDEN);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    if let Ok(reason) = ReasonPhrase::try_from(message) {
        response.extensions_mut().insert(reason);
    }
    response
}
