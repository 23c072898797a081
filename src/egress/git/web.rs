//! Git's HTTP protocol. A request comes to the remote's own URL, or to its route on the gateway.

use http_body_util::BodyExt;
use hyper::header::{AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode};

use super::push::{Head, Push, Unreadable};
use super::remote::Address;
use super::review::review;
use super::{Git, Remote, lfs};
use crate::egress::gate::{Gate, Rejection};
use crate::egress::intercept::{Body, Session, drain, full, joined};
use crate::policy::models::Origin;

/// Any other header could carry a second login, or change what the request means.
const PASSED_HEADERS: [&str; 7] = [
    "accept",
    "content-encoding",
    "content-length",
    "content-type",
    "git-protocol",
    "range",
    "user-agent",
];
const FETCH_REFS: &str = "/info/refs?service=git-upload-pack";
const PUSH_REFS: &str = "/info/refs?service=git-receive-pack";

type Answer = Result<Response<Body>, Rejection>;

/// One request for one remote.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub session: &'a Session,
    pub git: &'a Git,
    pub remote: &'a Remote,
}

/// The remote that a request to an opened host is for, and the service that it asks of it.
pub fn remote_at<'a>(
    gate: &'a Gate,
    origin: &Origin,
    path: &str,
) -> Option<(&'a Git, &'a Remote, String)> {
    let git = gate.credentials.git.as_ref().filter(|git| git.fetches())?;
    let served = git.remotes.iter().filter_map(|remote| {
        let Address::Web(own) = &remote.address else { return None };
        let base = own.path.strip_suffix(".git").unwrap_or(&own.path);
        let rest = path
            .strip_prefix(base)
            .filter(|_| (own.tls, &own.target) == (origin.tls, &origin.target))?;
        let rest = rest.strip_prefix(".git").unwrap_or(rest);
        let is_service = ["/info/refs", "/git-upload-pack", "/git-receive-pack"].contains(&rest);
        (is_service || rest.starts_with(lfs::API)).then(|| (git, remote, rest.to_owned()))
    });
    served.max_by_key(|(_, remote, _)| remote.takes_pushes)
}

/// Serves a request to the gateway.
pub async fn route(session: &Session, request: Parts, body: &mut Body) -> Answer {
    let (gate, path) = (&session.gate, request.uri.path().to_owned());
    if let Some(git) = &gate.credentials.git {
        if let Some(id) = path.strip_prefix(lfs::TRANSFERS) {
            return lfs::transfer(session, git, id, request, body).await;
        }
        let routed =
            git.remotes.iter().filter_map(|it| Some((it, path.strip_prefix(&it.route())?)));
        if let Some((remote, rest)) = routed.max_by_key(|(remote, _)| remote.takes_pushes) {
            return Call { session, git, remote }.serve(rest, request, body).await;
        }
    }
    let reason = "it is not a remote that the workspace had at launch; name it with --git-remote";
    Err(gate.refuse("call", &format!("{path:.255}"), reason.into(), Vec::new()))
}

pub(super) fn passed(headers: &HeaderMap) -> HeaderMap {
    let passed = headers.iter().filter(|(name, _)| PASSED_HEADERS.contains(&name.as_str()));
    passed.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// A request of our own making. `target` is a path with its query.
pub(super) fn outgoing(
    method: Method,
    target: &str,
    headers: HeaderMap,
    body: Body,
) -> Result<Request<Body>, Rejection> {
    let invalid = |_| Rejection { status: 400, message: "the remote's URL is not valid".into() };
    let mut request = Request::new(body);
    (*request.method_mut(), *request.headers_mut()) = (method, headers);
    *request.uri_mut() = target.parse().map_err(invalid)?;
    Ok(request)
}

impl Call<'_> {
    pub async fn serve(self, rest: &str, request: Parts, body: &mut Body) -> Answer {
        let (gate, remote) = (&*self.session.gate, self.remote);
        if let Some(rest) = rest.strip_prefix(lfs::API) {
            return lfs::serve(self, rest, request, body).await;
        }
        let service =
            request.uri.query().map_or(rest.to_owned(), |query| format!("{rest}?{query}"));
        match (&request.method, service.as_str()) {
            (&Method::GET, FETCH_REFS) | (&Method::POST, "/git-upload-pack") => {
                remote.allow_fetch(gate).await?
            }
            (&Method::GET, PUSH_REFS) => remote.allow_to_start_push(gate)?,
            (&Method::POST, "/git-receive-pack")
                if !request.headers.contains_key(CONTENT_ENCODING) =>
            {
                remote.allow_to_start_push(gate)?;
                if let Some(answer) = self.judge_push(body).await? {
                    drain(std::mem::take(body)).await;
                    let mut response = Response::new(full(answer));
                    let kind = HeaderValue::from_static("application/x-git-receive-pack-result");
                    response.headers_mut().insert(CONTENT_TYPE, kind);
                    return Ok(response);
                }
            }
            _ => {
                let reason = "only git's own fetch and push are carried".into();
                return Err(gate.refuse(
                    "call",
                    &format!("{}{rest:.100}", remote.address),
                    reason,
                    Vec::new(),
                ));
            }
        }
        self.send(request.method, &service, passed(&request.headers), std::mem::take(body)).await
    }

    /// Gives our own answer for a push that does not go out.
    async fn judge_push(self, body: &mut Body) -> Result<Option<Vec<u8>>, Rejection> {
        let (gate, mut start) = (&*self.session.gate, Vec::new());
        let push = read_until(body, &mut start, Push::parse).await;
        let push = push.map_err(|error| {
            gate.refuse("push", &self.remote.address, error.to_string(), Vec::new())
        })?;
        // Before a large push, git sends an empty one to try the login.
        if push.updates.is_empty() {
            return Ok(Some(Vec::new()));
        }
        *body = joined(start.into(), std::mem::take(body));
        Ok(review(gate, self.git, self.remote, push, self.head().await).await.err())
    }

    async fn head(self) -> Option<Head> {
        let reply =
            self.send(Method::GET, FETCH_REFS, HeaderMap::new(), Body::default()).await.ok()?;
        let mut body = reply.status().is_success().then(|| reply.into_body())?;
        read_until(&mut body, &mut Vec::new(), Head::parse).await.ok()
    }

    async fn send(self, method: Method, service: &str, headers: HeaderMap, body: Body) -> Answer {
        let Address::Web(origin) = &self.remote.address else {
            return Err(Rejection { status: 404, message: "that remote is reached by ssh".into() });
        };
        self.send_with_login(
            origin,
            outgoing(method, &format!("{}{service}", origin.path), headers, body)?,
        )
        .await
    }

    /// `origin` is the remote's own.
    pub(super) async fn send_with_login(
        self,
        origin: &Origin,
        mut request: Request<Body>,
    ) -> Answer {
        let gate = &self.session.gate;
        gate.check_open(&origin.target)?;
        let login = self.remote.authorization(gate, self.git, origin).await;
        let problem = if login.is_some() {
            "did not accept your login"
        } else {
            "wants a login, and git has none for it"
        };
        request.headers_mut().extend(login.map(|login| (AUTHORIZATION, login)));
        let reply = self.session.send(origin, true, request).await?;
        if reply.status() != StatusCode::UNAUTHORIZED {
            return Ok(reply);
        }
        // On a 401, git inside would ask the agent for a password.
        self.remote.forget_authorization().await;
        let message = format!(
            "{origin} {problem}; log in outside the sandbox, with a credential helper that keeps it"
        );
        Err(Rejection { status: 403, message })
    }
}

async fn read_until<T>(
    body: &mut Body,
    bytes: &mut Vec<u8>,
    parse: fn(&[u8]) -> Result<T, Unreadable>,
) -> Result<T, Unreadable> {
    loop {
        match parse(bytes) {
            Err(Unreadable::Incomplete) if bytes.len() < super::push::MAX_BYTES => {}
            parsed => return parsed,
        }
        let frame = body.frame().await.and_then(Result::ok).ok_or(Unreadable::Incomplete)?;
        bytes.extend_from_slice(&frame.into_data().unwrap_or_default());
    }
}
