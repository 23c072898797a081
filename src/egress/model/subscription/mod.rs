//! A subscription's login that stays outside. Its tool takes no other server for it, so the TLS of
//! the service's hosts ends in the supervisor, and each call goes on as on a model route.

pub mod login;
pub mod service;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE};
use hyper::http::request::Parts;
use hyper::{Method, Response, StatusCode};
use secrecy::{ExposeSecret, SecretString};

use self::login::{LoginError, Token};
use self::service::Service;
use super::call::Streamed;
use super::endpoint::{Call, Endpoint};
use super::provider::Provider;
use super::route::Route;
use super::{Refusal, carry, judge, read_body};
use crate::base::text::{printable, with_causes};
use crate::egress::credentials::secret::overrides;
use crate::egress::gate::Gate;
use crate::egress::intercept::{Body, full};
use crate::egress::lock;
use crate::policy::models::KeptLogin;
use crate::policy::network::Target;

/// So that no command can have the login renewed over and over.
const BETWEEN_RENEWALS: Duration = Duration::from_secs(10);
/// A `*` rule allows names without end.
const MAX_ROUTES: usize = 16;

/// These services are private to their tools, and expect more headers than a public API.
const MORE_HEADERS: [&str; 8] = [
    "cache-control",
    "chatgpt-",
    "copilot-",
    "editor-",
    "mcp-",
    "runtime-client-",
    "version",
    "x-",
];
/// A second credential, or a mask that would take the usage out of the reply.
const NOT_THESE: [&str; 3] = ["x-api-key", "x-forwarded-", "x-goog-"];

pub struct Subscription {
    login: KeptLogin,
    service: &'static Service,
    account_access: bool,
    /// One for each server, with the token that it was made for.
    routes: Mutex<HashMap<Target, Arc<Route>>>,
    last_renewal: tokio::sync::Mutex<Option<Instant>>,
}

impl Subscription {
    pub fn new(login: &KeptLogin, account_access: bool) -> Self {
        let (service, login) = (Service::named(login.fields.service), login.clone());
        let (routes, last_renewal) = Default::default();
        Self { login, service, account_access, routes, last_renewal }
    }

    /// Any other request to its hosts is judged by the run's host rules.
    pub fn takes(&self, target: &Target, request: &Parts) -> bool {
        self.service.hosts.iter().any(|rule| rule.allows(target))
            && match request.headers.get(AUTHORIZATION) {
                Some(login) => login.as_bytes().contains_str(&self.login.placeholder),
                None => self.service.lists(&request.method, request.uri.path()),
            }
    }

    pub async fn respond(
        self: &Arc<Self>,
        gate: &Arc<Gate>,
        target: &Target,
        request: &Parts,
        body: Incoming,
    ) -> Response<Body> {
        let answered = async {
            let (bytes, _room) = read_body(body).await?;
            let token = self.token(gate, None).await?;
            let reply = self.pass(gate, target, request, &token, bytes.clone()).await?;
            if reply.status() != StatusCode::UNAUTHORIZED {
                return Ok(reply);
            }
            let newer = self.token(gate, Some(token.clone())).await?;
            if newer.expose_secret() == token.expose_secret() {
                return Ok(reply);
            }
            self.pass(gate, target, request, &newer, bytes).await
        };
        match answered.await {
            Ok(reply) => reply.map(BodyExt::boxed),
            Err(refusal) => {
                let (head, body) =
                    refusal.response(Provider::named(&self.service.provider).api).into_parts();
                Response::from_parts(head, full(body.into_inner().unwrap_or_default()))
            }
        }
    }

    /// For the end of the run. The server may have spent the refresh token, and the next is in its answer.
    pub async fn finish_renewal(&self) {
        drop(tokio::time::timeout(login::PATIENCE, self.last_renewal.lock()).await);
    }

    async fn pass(
        &self,
        gate: &Arc<Gate>,
        target: &Target,
        request: &Parts,
        token: &SecretString,
        bytes: Bytes,
    ) -> Result<Response<Streamed>, Refusal> {
        let (route, path) = (self.route(target, token), request.uri.path());
        // What is not listed may start work that no meter sees.
        let rest = Call { endpoint: Endpoint::Account, name: None };
        let rest = (!gate.budget.limits().has_cap()).then_some(rest);
        let call = self.service.call(&request.method, path).or(rest);
        let call = judge(gate, &route, call.filter(|_| !overrides(request)), request, true)?;
        let mut outgoing = route.outgoing(request, path).map_err(Refusal::invalid)?;
        let starts = |name: &str, list: &[&str]| list.iter().any(|start| name.starts_with(start));
        for (name, value) in &request.headers {
            let is_more =
                starts(name.as_str(), &MORE_HEADERS) && !starts(name.as_str(), &NOT_THESE);
            if is_more || name == CONTENT_TYPE && call.endpoint == Endpoint::Free {
                outgoing.headers.insert(name, value.clone());
            }
        }
        if let Some(whole) = request.uri.path_and_query().filter(|_| request.method == Method::GET)
        {
            outgoing.uri = whole.clone().into();
        }
        if request.headers.contains_key(AUTHORIZATION) {
            gate.tally.credential_used("subscription", target);
        } else {
            outgoing.headers.remove(AUTHORIZATION);
        }
        carry(gate, &route, call, request, outgoing, bytes).await
    }

    fn route(&self, target: &Target, token: &SecretString) -> Arc<Route> {
        let mut routes = lock(&self.routes);
        routes.retain(|_, route| route.has_key(token));
        if routes.len() == MAX_ROUTES {
            routes.clear();
        }
        let route = routes.entry(target.clone()).or_insert_with(|| {
            let mut route = Route::with_token(&self.service.provider, target, token.clone());
            route.placeholder.clone_from(&self.login.placeholder);
            route.account_access = self.account_access;
            Arc::new(route)
        });
        route.clone()
    }

    /// `refused` is one that the server has just turned down.
    async fn token(
        self: &Arc<Self>,
        gate: &Arc<Gate>,
        refused: Option<SecretString>,
    ) -> Result<SecretString, Refusal> {
        let (this, shared) = (self.clone(), gate.clone());
        // In a task of its own: a client that hangs up must not cost the user the new refresh token.
        let task = tokio::spawn(async move { this.fresh_token(&shared, refused).await });
        task.await.map_err(Refusal::invalid)?.map_err(|error| {
            let (file, problem) = (printable(&self.login.file), with_causes(&error));
            if let LoginError::Call(_) | LoginError::Unavailable(_) = error {
                return Refusal::upstream(format!("the login in {file}: {problem}"));
            }
            let reason = format!("{problem}; log in again outside the sandbox");
            Refusal::stop("login_failed", gate.refuse("use", &file, reason, Vec::new()).message)
        })
    }

    async fn fresh_token(
        &self,
        gate: &Gate,
        refused: Option<SecretString>,
    ) -> Result<SecretString, LoginError> {
        let _busy = gate.busy();
        let is_refused = |token: &Token| {
            refused.as_ref().is_some_and(|it| it.expose_secret() == token.access.expose_secret())
        };
        let is_stale = |token: &Token| token.is_due() || is_refused(token);
        let token = login::current(&self.login).await?;
        let Some(renewal) = self.service.renewal.as_ref().filter(|_| is_stale(&token)) else {
            return Ok(token.access);
        };
        let mut last = self.last_renewal.lock().await;
        if last.is_none_or(|at| at.elapsed() > BETWEEN_RENEWALS) {
            match login::renew(gate, &self.login, renewal, is_stale).await {
                Err(error) if token.has_expired() || is_refused(&token) => return Err(error),
                _ => *last = Some(Instant::now()),
            }
        }
        Ok(login::current(&self.login).await?.access)
    }
}
