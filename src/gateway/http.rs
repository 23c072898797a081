//! What a route is given, and what it gives back.

use std::convert::Infallible;
use std::error::Error;
use std::net::SocketAddr;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Response, StatusCode};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::base::text::with_causes;
use crate::tools::{Caller, RecordError, Refusal};

pub type Reply = Response<UnsyncBoxBody<Bytes, Infallible>>;
pub type Answer = Result<Reply, Failure>;

pub struct Call {
    /// On a public route, a hostile nobody.
    pub caller: Caller,
    pub head: Parts,
    /// What stands where the route's path has `{…}`.
    pub parameter: String,
    pub body: Bytes,
    pub(super) client: SocketAddr,
}

impl Call {
    /// The body, which must be a JSON object. None at all counts as `{}`.
    pub fn object(&self) -> Result<Map<String, Value>, Failure> {
        let text = self.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.body);
        if text.is_empty() {
            return Ok(Map::new());
        }
        serde_json::from_slice(text).map_err(|error| {
            // The parser's own message may quote the body.
            let place = format!("line {}, column {}", error.line(), error.column());
            Failure::invalid("", format!("the body is not a JSON object in UTF-8: see {place}"))
        })
    }

    /// The body, as the type that the route [takes](super::Route::takes_type).
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        typed(self.object()?)
    }

    pub fn query(&self, name: &str) -> Option<String> {
        let pairs = form_urlencoded::parse(self.head.uri.query()?.as_bytes());
        pairs.filter(|(key, _)| key == name).last().map(|(_, value)| value.into_owned())
    }

    /// A whole number in the query. One that is too large counts as the largest.
    pub fn number(&self, name: &str) -> Result<Option<u64>, Failure> {
        match self.query(name) {
            None => Ok(None),
            Some(text) if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) => {
                Ok(Some(text.parse().unwrap_or(u64::MAX)))
            }
            Some(_) => Err(Failure::new(400, "invalid_query", format!("{name} must be 0 or more"))),
        }
    }
}

pub fn typed<T: DeserializeOwned>(body: Map<String, Value>) -> Result<T, Failure> {
    serde_path_to_error::deserialize(Value::Object(body)).map_err(|error| {
        let problem = format!("{:.300}", crate::base::redact::text(&error.to_string()));
        let missing = problem.strip_prefix("missing field `").and_then(|it| it.strip_suffix('`'));
        let field = match error.path().iter().next() {
            Some(serde_path_to_error::Segment::Map { key })
                if !problem.contains("unknown field") =>
            {
                key
            }
            _ => missing.unwrap_or_default(),
        };
        Failure::invalid(field, &problem)
    })
}

pub fn reply(content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(body.into()).boxed_unsync());
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}

pub fn json_reply(body: &impl Serialize) -> Reply {
    let mut text = serde_json::to_vec(body).unwrap_or_default();
    text.push(b'\n');
    reply("application/json", text)
}

/// The body of a reply other than 200. A route may add to it.
#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Failure")]
pub(super) struct Problem {
    error: String,
    /// A stable name, such as `rate_limited`.
    code: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    hint: Option<String>,
    /// What is wrong with each field of the request.
    #[serde(skip_serializing_if = "Option::is_none")]
    details: Option<Map<String, Value>>,
    /// In seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    risk_score: Option<f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    threats: Vec<Map<String, Value>>,
}

/// A reply other than 200. The server logs it, and records it unless that was done.
#[derive(Debug)]
pub struct Failure {
    pub status: u16,
    /// A name for programs and metrics.
    pub code: &'static str,
    pub(super) body: Box<Value>,
    headers: Vec<(HeaderName, String)>,
    pub(super) is_recorded: bool,
}

impl Failure {
    pub fn new(status: u16, code: &'static str, error: impl Into<String>) -> Self {
        let body = Box::new(json!(Problem { error: error.into(), code, ..Problem::default() }));
        Self { status, code, body, headers: Vec::new(), is_recorded: false }
    }

    /// In ARI's form. `field` is empty for the body as a whole.
    pub fn invalid(field: &str, problem: impl Into<String>) -> Self {
        let errors = json!({"_errors": [problem.into()]});
        let details = if field.is_empty() { errors } else { json!({"_errors": [], field: errors}) };
        Self::new(400, "invalid_body", "Invalid request body").with("details", details)
    }

    pub fn internal(error: &dyn Error) -> Self {
        Self::new(500, "internal", crate::base::redact::text(&with_causes(error)))
    }

    /// Adds a field to the body, or replaces one.
    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.body[name] = value.into();
        self
    }

    pub fn header(mut self, name: HeaderName, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }

    pub fn retry_after(self, seconds: u64) -> Self {
        self.with("retryAfter", seconds).header(header::RETRY_AFTER, seconds)
    }

    /// Says that the chain has an event for this already.
    pub fn recorded(self) -> Self {
        Self { is_recorded: true, ..self }
    }

    pub(super) fn into_reply(self) -> Reply {
        let mut reply = json_reply(&self.body);
        *reply.status_mut() = StatusCode::from_u16(self.status).unwrap_or(StatusCode::BAD_REQUEST);
        for (name, value) in self.headers {
            reply.headers_mut().extend(value.parse().map(|value: HeaderValue| (name, value)));
        }
        reply
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let (code, status) = refusal.code();
        let error = crate::base::redact::text(&with_causes(&refusal)).into_owned();
        let failure = Self::new(status, code, error).recorded();
        match refusal {
            Refusal::Injection(verdict) => failure
                .with("threats", json!(verdict.findings))
                .with("riskScore", verdict.risk_score),
            Refusal::Suspicious(assessment) => {
                let threat = |name: &&str| json!({"pattern": name, "category": "guardian", "severity": assessment.level});
                let threats = assessment.patterns.iter().chain(&assessment.anomalies).map(threat);
                let failure = failure.with("threats", threats.collect::<Value>());
                failure.with("riskScore", assessment.risk_score)
            }
            Refusal::TooManyWaiting | Refusal::Closing => failure.retry_after(5),
            _ => failure,
        }
    }
}

impl From<RecordError> for Failure {
    fn from(error: RecordError) -> Self {
        Refusal::Record(error).into()
    }
}
