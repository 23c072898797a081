//! The decision on one request: whether it goes out, and with which secrets.

use hyper::body::Body as _;
use hyper::header::{AUTHORIZATION, HOST, UPGRADE};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response};
use secrecy::ExposeSecret;

use super::{Body, Session};
use crate::egress::credentials::forge;
use crate::egress::credentials::secret::{Secret, overrides, sensitive};
use crate::egress::gate::{Gate, Rejection};
use crate::egress::git;
use crate::policy::models::Origin;
use crate::policy::network::{Host, Target};

pub async fn pass(
    session: &Session,
    target: &Target,
    tls: bool,
    mut request: Parts,
    body: &mut Body,
) -> Result<Response<Body>, Rejection> {
    let (gate, credentials) = (&*session.gate, &session.gate.credentials);
    let origin = origin(gate, target, tls, &request)?;
    if let Some((git, remote, rest)) = git::web::remote_at(gate, &origin, request.uri.path()) {
        return git::web::Call { session, git, remote }.serve(&rest, request, body).await;
    }
    let (method, uri) = (request.method.clone(), request.uri.clone());
    let refuse = |reason: String| {
        let line = format!("{:.20} {origin}{:.255}", method.as_str(), uri.path());
        gate.refuse("call", &line, reason, Vec::new())
    };
    let is_websocket = |to: &[u8]| to.eq_ignore_ascii_case(b"websocket");
    if method == Method::CONNECT
        || request.headers.get(UPGRADE).is_some_and(|to| is_websocket(to.as_ref()))
    {
        return Err(refuse("this host's requests are inspected, and a WebSocket cannot be".into()));
    }

    let is_private = tls || matches!(target.host, Host::Address(address) if address.is_loopback());
    let for_host = || credentials.secrets.iter().filter(|secret| secret.is_for(target));
    let shown = Vec::from_iter(for_host().filter(|secret| secret.is_shown_in(&request.headers)));
    for secret in &shown {
        if !is_private {
            return Err(refuse(format!("{} goes out only over https", secret.name)));
        }
        if !secret.permits(&request) {
            return Err(refuse(format!("it is not among the `requests` of {}", secret.name)));
        }
        if let Some(forge) = &secret.forge {
            forge::Call { session, origin: &origin, secret, forge }
                .check(&mut request, body)
                .await?;
        }
    }
    let fitting = for_host().find(|it| is_private && it.forge.is_none() && it.permits(&request));
    let is_read = matches!(method, Method::GET | Method::HEAD) && body.is_end_stream();
    let may_read = gate.get.allows(target);
    if shown.is_empty() && fitting.is_none() && !(may_read && is_read && !overrides(&request)) {
        let reason = if may_read {
            "--allow-get allows only GET and HEAD, without a body"
        } else {
            "it is open only to the requests that its credential is for"
        };
        gate.admit_or(target, reason).await?;
    }

    for secret in &shown {
        let swapped = secret.swap(&mut request.headers, &credentials.spellings);
        swapped
            .ok_or_else(|| refuse(format!("{} was sent with too many user names", secret.name)))?;
        gate.tally.credential_used(&secret.name, target);
    }
    if let Some(Secret { scheme: Some(scheme), value, name, .. }) = fitting
        && !request.headers.contains_key(AUTHORIZATION)
    {
        let login = sensitive(format!("{scheme} {}", value.expose_secret()));
        request.headers.extend(login.map(|login| (AUTHORIZATION, login)));
        gate.tally.credential_used(name, target);
    }
    let is_named = is_private && credentials.hosts.allows(target);
    session.send(&origin, is_named, Request::from_parts(request, std::mem::take(body))).await
}

/// The server that the request names, which must be the one that its connection was made to.
fn origin(gate: &Gate, target: &Target, tls: bool, request: &Parts) -> Result<Origin, Rejection> {
    let hosts = request.headers.get_all(HOST).iter().map(|host| host.to_str().unwrap_or("?"));
    let mut authority = target.to_string();
    for claimed in hosts.chain(request.uri.authority().map(|it| it.as_str())) {
        if Target::parse(claimed, target.port).as_ref() != Ok(target) {
            let reason = format!("its Host header names another host, {claimed:.255}");
            return Err(gate.refuse("connect", target, reason, Vec::new()));
        }
        authority = claimed.to_ascii_lowercase();
    }
    Ok(Origin { tls, target: target.clone(), authority, path: String::new() })
}
