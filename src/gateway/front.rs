//! What every request passes, in order: Host and Origin, route, token, scope, rate limit, body.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Method, Request};
use serde_json::json;

use super::blocking::Threads;
use super::body::Size;
use super::connections::Connection;
use super::rate::Rate;
use super::{
    Access, Answer, Call, Failure, Gateway, Pace, Reply, Route, log, long_reply, peer, ui,
};
use crate::config::gateway::Settings;
use crate::screen::Trust;
use crate::tools::Caller;
use crate::tools::tokens::digest;

const OUR_NAMES: [&str; 3] = ["127.0.0.1", "localhost", "[::1]"];
/// Of each kind that no rate limit bounds. More would let any local process fill the disk.
const RECORDED_PER_MINUTE: NonZeroU32 = NonZeroU32::new(20).unwrap();

/// What is known about a request so far.
struct Seen {
    route: &'static str,
    caller: Option<Caller>,
}

pub async fn answer(
    gateway: Arc<Gateway>,
    request: Request<Incoming>,
    connection: Arc<Connection>,
) -> Reply {
    let (began, rules) = (Instant::now(), gateway.gate.rules());
    let settings = &rules.config.gateway;
    let mut seen = Seen { route: "unknown", caller: None };
    let is_for_browser = ui::owns(request.uri().path());
    let reply = match pass(&gateway, settings, request, &connection, &mut seen).await {
        Ok(reply) => {
            if settings.log_requests {
                let millis = began.elapsed().as_millis() as u64;
                let fields = json!({"route": seen.route, "caller": seen.caller, "ms": millis});
                log::info("request_answered", fields);
            }
            reply
        }
        Err(failure) => {
            report(&gateway, &seen, &failure).await;
            failure.into_reply()
        }
    };
    let mut reply = long_reply::move_to_file(reply, gateway.gate.state.root()).await;
    gateway.metrics.answered(seen.route, reply.status().as_u16(), began.elapsed());
    let headers = reply.headers_mut();
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    if is_for_browser {
        ui::guard(headers);
    }
    reply
}

async fn pass(
    gateway: &Arc<Gateway>,
    settings: &Settings,
    request: Request<Incoming>,
    connection: &Connection,
    seen: &mut Seen,
) -> Answer {
    let (head, body) = request.into_parts();
    check_host_and_origin(&head)?;
    let (route, parameter) = find_route(&gateway.routes, &head)?;
    seen.route = route.path;
    let is_open = matches!(route.access, Access::TenantViewer | Access::Viewer)
        && gateway.ui.as_ref().is_some_and(|ui| ui.switches.skip_auth);
    seen.caller = match route.access {
        Access::Public => None,
        access if is_open => {
            authenticate(gateway, &head.headers, access).ok().filter(Caller::is_operator)
        }
        access => Some(authenticate(gateway, &head.headers, access)?),
    };
    let mut _busy = None;
    if let Some(caller) = &seen.caller {
        if !matches!(route.access, Access::Token | Access::TenantViewer) {
            require_operator(caller)?;
        }
        let covered = route.scope.iter().try_for_each(|scope| caller.require(scope));
        covered.map_err(|refusal| Failure::new(403, refusal.code().0, refusal.to_string()))?;
        keep_pace(gateway, settings, route.pace, caller)?;
        _busy = Some(
            connection
                .begin_request(most_requests(route, caller, settings))
                .ok_or_else(overfull)?,
        );
    }
    let (caller, client) = (seen.caller.clone().unwrap_or_else(nobody), connection.client);
    let (body, _room) = gateway.bodies.read(body, route.size, &caller.tenant, settings).await?;
    // Or a sandbox that was given our port would see every other run's files.
    if route.access == Access::Person || (is_open && seen.caller.is_none()) {
        require_outside(gateway, client).await?;
    }
    check_deadline(&head.headers)?;
    (route.handler)(gateway.clone(), Call { caller, head, parameter, body, client }).await
}

/// A request waits in the kernel while the gateway is suspended. If its sender has told a person
/// that it failed, it must not act afterwards.
fn check_deadline(headers: &HeaderMap) -> Result<(), Failure> {
    let deadline = headers.get("x-ari-deadline").and_then(|it| it.to_str().ok()?.parse().ok());
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
    if deadline.is_some_and(|millis: u128| now() > millis) {
        return Err(Failure::new(408, "too_late", "this came after its deadline; try again"));
    }
    Ok(())
}

/// How many requests may be under way when this one starts. Administering is never turned away.
fn most_requests(route: &Route, caller: &Caller, settings: &Settings) -> usize {
    let administers = caller.is_operator() && route.size == Size::Small;
    if administers { usize::MAX } else { settings.max_connections.get() as usize }
}

fn overfull() -> Failure {
    let error = "too many requests are under way; wait for some, or raise `max_connections`";
    Failure::new(503, "overfull", error).retry_after(1)
}

fn require_operator(caller: &Caller) -> Result<(), Failure> {
    let error = "this needs a token with operator trust, such as the one in $ARI_HOME/token";
    if caller.is_operator() { Ok(()) } else { Err(Failure::new(403, "not_operator", error)) }
}

fn nobody() -> Caller {
    Caller::new("anonymous", "anonymous", "anonymous", Trust::Hostile)
}

/// A page on another site shows in Origin, and one that rebinds its own name to us shows in Host.
/// The port is free, for the sake of tunnels.
fn check_host_and_origin(head: &Parts) -> Result<(), Failure> {
    let headers = &head.headers;
    let mut hosts = headers.get_all(header::HOST).iter();
    let host = hosts.next().filter(|_| hosts.next().is_none()).map(HeaderValue::as_bytes);
    let host = host.filter(|host| !host.contains(&b'@')).unwrap_or_default();
    let is_ours =
        |host: Authority| OUR_NAMES.iter().any(|name| host.host().eq_ignore_ascii_case(name));
    if !Authority::try_from(host).is_ok_and(is_ours) {
        return Err(Failure::new(403, "foreign_host", "Host must be 127.0.0.1 or localhost"));
    }
    let is_same = |origin: &HeaderValue| {
        origin
            .as_bytes()
            .strip_prefix(b"http://")
            .is_some_and(|rest| rest.eq_ignore_ascii_case(host))
    };
    let is_own_site = |site: &HeaderValue| site == "same-origin" || site == "none";
    if headers.get_all(header::ORIGIN).iter().all(is_same)
        && (headers.get("sec-fetch-site").is_none_or(is_own_site) || ui::is_visit(head))
    {
        return Ok(());
    }
    Err(Failure::new(403, "foreign_origin", "a web page from elsewhere may not call the gateway"))
}

fn find_route<'a>(routes: &'a [Route], head: &Parts) -> Result<(&'a Route, String), Failure> {
    let method = if head.method == Method::HEAD { &Method::GET } else { &head.method };
    let mut allowed = Vec::new();
    for route in routes {
        match route.matches(head.uri.path()) {
            Some(parameter) if route.method == method => return Ok((route, parameter.to_owned())),
            Some(_) => allowed.push(route.method.as_str()),
            None => {}
        }
    }
    if ui::owns(head.uri.path()) && !routes.iter().any(|route| ui::owns(route.path)) {
        let error = "the page is off; start `serve` with --ui, or set OBS_UI_ENABLED=1";
        return Err(Failure::new(404, "unknown_route", error));
    }
    if allowed.is_empty() {
        return Err(Failure::new(404, "unknown_route", "no such route; /openapi.json lists them"));
    }
    let failure = Failure::new(405, "wrong_method", format!("use {}", allowed.join(" or ")));
    Err(failure.header(header::ALLOW, allowed.join(", ")))
}

/// The token or session that a request carries.
pub(super) fn credential(headers: &HeaderMap) -> Option<&str> {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let is_ours =
        |scheme: &str| ["bearer", "apikey"].iter().any(|s| scheme.eq_ignore_ascii_case(s));
    let authorization = text("authorization").and_then(|value| value.split_once(' '));
    let secret = authorization.filter(|(scheme, _)| is_ours(scheme)).map(|(_, secret)| secret);
    secret.or_else(|| text("x-ari-key")).map(str::trim)
}

pub(super) fn authenticate(
    gateway: &Gateway,
    headers: &HeaderMap,
    access: Access,
) -> Result<Caller, Failure> {
    let refuse = |code, error: &str, hint: &str| {
        Failure::new(401, code, error).with("hint", hint).header(header::WWW_AUTHENTICATE, "Bearer")
    };
    let Some(secret) = credential(headers) else {
        let hint =
            "send a token in X-ARI-Key, or as a bearer; $ARI_HOME/token holds the operator's";
        return Err(refuse("no_token", "Authentication required", hint));
    };
    // A session stands for the token that opened it, but calls no tool and runs no agent.
    let sessions = gateway.ui.as_ref().filter(|_| access != Access::Token).map(|ui| &ui.sessions);
    let token = sessions.and_then(|sessions| sessions.token_of(secret));
    let caller = gateway.tokens.holder(&token.unwrap_or_else(|| digest(secret)));
    caller.map_err(|error| Failure::internal(&error))?.ok_or_else(|| {
        let hint = "it is unknown, revoked or expired; `ari-supervise token create` makes another";
        refuse("bad_token", "Invalid API key", hint)
    })
}

fn keep_pace(
    gateway: &Gateway,
    settings: &Settings,
    pace: Pace,
    caller: &Caller,
) -> Result<(), Failure> {
    let take = |key, rate| gateway.take_turn(caller, key, rate);
    match pace {
        Pace::Unlimited => Ok(()),
        Pace::Viewing if caller.is_operator() => Ok(()),
        Pace::General | Pace::Viewing => {
            take("requests_per_minute", Rate::per_minute(settings.requests_per_minute))
        }
        Pace::Agent => take("agent_refill", settings.agent_rate().into())
            .map_err(|failure| failure.with("error", "Rate limit exceeded")),
    }
}

impl Gateway {
    /// `key` is the setting that gave `rate`.
    pub(super) fn take_turn(
        &self,
        caller: &Caller,
        key: &'static str,
        rate: Rate,
    ) -> Result<(), Failure> {
        self.rates.take(key, &caller.token_id, rate).map_err(|seconds| {
            Failure::new(429, "rate_limited", "Too Many Requests")
                .with("hint", format!("wait, or raise `{key}` under [gateway] in config.toml"))
                .retry_after(seconds)
        })
    }
}

pub(super) async fn require_outside(gateway: &Gateway, client: SocketAddr) -> Result<(), Failure> {
    let (state, our_port) = (gateway.gate.state.clone(), gateway.port);
    // A run that ends during the search, or a table of sockets that changes, leaves it untold.
    let check = move || {
        let once = || peer::is_sandboxed(&state, client, our_port);
        once().or_else(|_| once()).or_else(|_| once())
    };
    static CHECKS: Threads = Threads::new(4);
    let why = match CHECKS.run(check).await? {
        Ok(false) => return Ok(()),
        Ok(true) => "this cannot be done from inside a sandbox".to_owned(),
        Err(error) => format!("cannot tell whether this comes from a sandbox ({error})"),
    };
    Err(Failure::new(403, "from_sandbox", why + "; use the command line, outside"))
}

/// Counts, logs and records a failure.
async fn report(gateway: &Gateway, seen: &Seen, failure: &Failure) {
    let count = gateway.metrics.refused(failure.code);
    let is_unbounded = seen.caller.is_none()
        || ["rate_limited", "not_operator"].contains(&failure.code)
        || (failure.code == "out_of_scope" && !failure.is_recorded);
    let rate = Rate::per_minute(RECORDED_PER_MINUTE);
    if is_unbounded && gateway.rates.take("refusals", failure.code, rate).is_err() {
        return;
    }
    let mut details = json!({
        "route": seen.route,
        "status": failure.status,
        "code": failure.code,
        "error": failure.body["error"],
        "countSinceStart": count,
    });
    if !failure.is_recorded {
        let event =
            seen.caller.clone().unwrap_or_else(nobody).event("request_refused", details.clone());
        // The request is refused either way.
        let _ = gateway.gate.recorder.record(event).await;
    }
    details["caller"] = json!(seen.caller);
    if failure.status < 500 {
        log::warn("request_refused", details);
    } else {
        log::error("request_failed", details);
    }
}
