//! Model routes. The command speaks plain HTTP with a placeholder; the route adds the real key,
//! speaks TLS to the provider, streams the reply back and counts its tokens.

mod bill;
pub mod body;
mod bound;
pub mod budget;
mod call;
mod claims;
pub mod client;
pub mod endpoint;
mod framing;
pub mod ledger;
pub mod meter;
pub mod prices;
pub(super) mod prompts;
pub mod provider;
pub mod route;
pub(super) mod screening;
pub mod scrub;
pub mod subscription;
pub mod usage;
pub mod vault;

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Either, Full, Limited};
use hyper::body::{Body as _, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue, UPGRADE};
use hyper::http::request::Parts;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::spawn_blocking;

use self::bill::Bill;
use self::body::{Body, model_in_form};
use self::call::{Outcome, Streamed};
use self::endpoint::{Call, Endpoint};
use self::provider::Api;
use self::route::Route;
use super::gate::Gate;
use crate::base::redact;
use crate::base::text::with_causes;

/// Twice what Anthropic accepts, and above OpenAI's 50 MB.
const MAX_REQUEST_BYTES: usize = 64 << 20;

const MAX_MODEL_NAME: usize = 200;
const ACCOUNT_ACCESS: &str = "to allow it, set `models.account_access = true` in the profile";

/// The supervisor is outside the run's memory cap, so further requests wait their turn.
static BODY_BYTES: Semaphore = Semaphore::const_new(2 * MAX_REQUEST_BYTES);

/// An answer of our own, given in the provider's error shape.
struct Refusal {
    status: StatusCode,
    code: &'static str,
    message: String,
}

impl Refusal {
    /// Agents give up at once on a 400, and retry most other statuses.
    fn stop(code: &'static str, message: String) -> Self {
        Self { status: StatusCode::BAD_REQUEST, code, message }
    }

    fn upstream(message: String) -> Self {
        Self { status: StatusCode::BAD_GATEWAY, code: "upstream_failed", message }
    }

    fn invalid(error: impl std::fmt::Display) -> Self {
        Self::stop("invalid_request", format!("the request cannot be passed on: {error}"))
    }

    fn response(&self, api: Api) -> Response<Full<Bytes>> {
        let message = format!("ari-supervise: {}", redact::text(&self.message));
        let body = api.error_body(self.status, self.code, &message).to_string();
        let mut response = Response::new(body.into());
        *response.status_mut() = self.status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response
    }
}

/// Serves a connection from which `already_read` has been taken.
pub(super) async fn serve(gate: Arc<Gate>, client: TcpStream, already_read: Vec<u8>) {
    let (reader, writer) = client.into_split();
    let stream = tokio::io::join(already_read.as_slice().chain(reader), writer);
    let service = service_fn(|request| respond(gate.clone(), request));
    // A client that breaks off has nobody left to tell.
    let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
}

async fn respond(
    gate: Arc<Gate>,
    request: Request<Incoming>,
) -> Result<Response<Either<Streamed, Full<Bytes>>>, Infallible> {
    let (request, body) = request.into_parts();
    let whole = request.uri.path().strip_prefix('/').unwrap_or_default();
    let (provider, path) = whole.split_at(whole.find('/').unwrap_or(whole.len()));
    // Read first: a client that is still sending would miss an early refusal.
    let outcome = match read_body(body).await {
        Ok((body, _room)) => pass(&gate, provider, path, &request, body).await,
        Err(refusal) => Err(refusal),
    };
    Ok(match outcome {
        Ok(response) => response.map(Either::Left),
        Err(refusal) => {
            let api = gate.route(provider).map_or(Api::OpenAi, |route| route.provider.api);
            refusal.response(api).map(Either::Right)
        }
    })
}

async fn read_body(body: Incoming) -> Result<(Bytes, SemaphorePermit<'static>), Refusal> {
    let too_large = || Refusal::invalid("it is cut short, or larger than 64 MiB");
    let most = body.size_hint().exact().unwrap_or(MAX_REQUEST_BYTES as u64);
    if most > MAX_REQUEST_BYTES as u64 {
        return Err(too_large());
    }
    let mut room = BODY_BYTES.acquire_many(most as u32).await.map_err(Refusal::invalid)?;
    let collected = Limited::new(body, MAX_REQUEST_BYTES).collect().await;
    let bytes = collected.map_err(|_| too_large())?.to_bytes();
    drop(room.split(most as usize - bytes.len()));
    Ok((bytes, room))
}

async fn pass(
    gate: &Arc<Gate>,
    provider: &str,
    path: &str,
    request: &Parts,
    bytes: Bytes,
) -> Result<Response<Streamed>, Refusal> {
    // Groq's SDK adds `/openai/v1` to a base URL, which for all others ends in `/v1`.
    let path = path.strip_prefix("/v1/openai").filter(|p| p.starts_with("/v1/")).unwrap_or(path);
    let Some(route) = gate.route(provider) else {
        let reason = "this run has no such model route; see --provider and --upstream".to_owned();
        return Err(deny(gate, request, StatusCode::NOT_FOUND, "no_route", reason));
    };
    let call = judge(gate, route, Call::of(&request.method, path), request, route.admits(request))?;
    let outgoing = route.outgoing(request, path).map_err(Refusal::invalid)?;
    carry(gate, route, call, request, outgoing, bytes).await
}

/// Screens, meters and sends a call that has been judged.
async fn carry(
    gate: &Arc<Gate>,
    route: &Arc<Route>,
    Call { mut endpoint, name }: Call,
    request: &Parts,
    mut outgoing: Parts,
    bytes: Bytes,
) -> Result<Response<Streamed>, Refusal> {
    let (provider, path) = (&*route.provider.name, request.uri.path());
    let (mut sent, mut body, mut model) = (bytes.clone(), None, None);
    match endpoint {
        Endpoint::Free | Endpoint::Stored | Endpoint::Account => {}
        Endpoint::Upload | Endpoint::MediaForm => {
            if let Some(kind) = request.headers.get(CONTENT_TYPE) {
                outgoing.headers.insert(CONTENT_TYPE, kind.clone());
                model = kind.to_str().ok().and_then(|kind| model_in_form(kind, &bytes));
            }
        }
        _ => {
            let json = Body::parse(if bytes.is_empty() { b"{}" } else { &bytes });
            let not_json =
                |error| Refusal::invalid(format!("its body is not a JSON object: {error}"));
            let json = body.insert(json.map_err(not_json)?);
            let asks_for_usage = endpoint == Endpoint::Chat && !route.provider.states_usage;
            sent = json.metered(asks_for_usage).map_err(Refusal::invalid)?;
            model = json.get("model").or_else(|| json.get("agent"));
            if json.runs_in_background() {
                if !route.account_access {
                    let reason =
                        format!("a background response cannot be metered; {ACCOUNT_ACCESS}");
                    return Err(Refusal::invalid(reason + ", or stream it instead"));
                }
                endpoint = Endpoint::Job;
            }
            screen(gate, provider, bytes.clone()).await?;
        }
    }
    // Adding to a conversation does not make it the run's own.
    let creates = endpoint.creates() && (endpoint != Endpoint::Conversation || name.is_none());
    let mut bill = None;
    if endpoint.is_billed() {
        let model = name.or(model).unwrap_or_default().chars().take(MAX_MODEL_NAME).collect();
        let is_wrapped = route.provider.api == Api::Gemini && path.contains("/v1internal:");
        let inner = body.as_ref().filter(|_| is_wrapped).and_then(Body::wrapped);
        let judged = inner.as_ref().or(body.as_ref());
        let opened = Bill::open(gate, route, endpoint, model, (judged, &bytes)).await;
        bill = Some(opened.map_err(|error| {
            gate.tally.over_budget(provider, &error);
            Refusal::stop("token_cap_reached", with_causes(&error))
        })?);
    }
    let streams = body.is_some_and(|body| body.is_streamed(path));
    let outgoing = Request::from_parts(outgoing, Full::new(sent));
    call::forward(gate.clone(), outgoing, Outcome::new(route.clone(), bill, creates), streams).await
}

fn deny(
    gate: &Gate,
    request: &Parts,
    status: StatusCode,
    code: &'static str,
    reason: String,
) -> Refusal {
    let target = format!("{:.20} {:.255}", request.method.as_str(), request.uri.path());
    Refusal { status, code, message: gate.refuse("call", &target, reason, Vec::new()).message }
}

/// `call` is what the request's path stands for, and `is_admitted` whether it shows the placeholder.
fn judge(
    gate: &Gate,
    route: &Route,
    call: Option<Call>,
    request: &Parts,
    is_admitted: bool,
) -> Result<Call, Refusal> {
    let deny = |status, code, reason| deny(gate, request, status, code, reason);
    // Any other upgrade, such as h2c, is an offer that the route just does not take up.
    if request
        .headers
        .get(UPGRADE)
        .is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"))
    {
        let message = "a model route carries no WebSocket; use HTTP".to_owned();
        return Err(Refusal {
            status: StatusCode::UPGRADE_REQUIRED,
            code: "no_websocket",
            message,
        });
    }
    let Some(call) = call else {
        let reason = "a model route carries only model calls".to_owned();
        return Err(deny(StatusCode::FORBIDDEN, "not_a_model_call", reason));
    };
    if !is_admitted {
        let reason = format!("the key must be the one in {}", route.key_variable());
        return Err(deny(StatusCode::UNAUTHORIZED, "invalid_api_key", reason));
    }
    let is_own = call.name.as_ref().is_some_and(|name| route.has_stored(name));
    let objection = match call.endpoint {
        Endpoint::Stored if !is_own => "this run did not make that",
        Endpoint::Account => "this reaches the rest of the account",
        Endpoint::Job => "this starts work that no meter sees",
        _ => return Ok(call),
    };
    if !route.account_access {
        let reason =
            format!("a model route carries only model calls, and {objection}; {ACCOUNT_ACCESS}");
        return Err(deny(StatusCode::FORBIDDEN, "not_a_model_call", reason));
    }
    Ok(call)
}

/// On another thread, as a long result would hold up every stream.
async fn screen(gate: &Arc<Gate>, provider: &str, bytes: Bytes) -> Result<(), Refusal> {
    let shared = gate.clone();
    let check = move || {
        let body = Body::parse(&bytes).ok()?;
        // Before the call goes out, so that all that its answer leads to is in the new turn.
        if super::lock(&shared.prompts).is_new(&body) {
            shared.on_prompt.get().inspect(|start_turn| start_turn());
        }
        shared.screening.as_ref()?.check(&shared.tally, &body)
    };
    let Some(problem) = spawn_blocking(check).await.map_err(Refusal::invalid)? else {
        return Ok(());
    };
    let reason = format!("{problem}, and the profile sets `block_injections`");
    Err(Refusal::stop("injection_blocked", gate.refuse("call", &provider, reason, vec![]).message))
}
