//! Git LFS. A server answers a batch with a URL and a token for each file. Both stay here, and the
//! client gets a path on the gateway that does that one transfer, so no storage host is opened.

use std::collections::BTreeMap;

use hyper::header::{AUTHORIZATION, CONTENT_ENCODING, CONTENT_LENGTH, HeaderMap, HeaderName};
use hyper::http::request::Parts;
use hyper::{Method, Response};
use serde_json::{Value, json};

use super::remote::Address;
use super::web::{Call, outgoing, passed};
use super::{Git, ssh};
use crate::egress::credentials::secret::sensitive;
use crate::egress::gate::Rejection;
use crate::egress::intercept::{Body, Session, full, read_json};
use crate::egress::lock;
use crate::policy::models::Origin;
use crate::policy::network::Host;
use crate::policy::requests::is_plain;

pub const API: &str = "/info/lfs/";
pub const TRANSFERS: &str = "/.git-lfs/";
/// A client works through a batch of 100 before it asks for many more.
const MAX_TRANSFERS: usize = 10_000;
/// Those of the requests for batches and locks.
const FIELDS: [&str; 8] =
    ["cursor", "force", "hash_algo", "limit", "objects", "operation", "path", "ref"];

type Answer = Result<Response<Body>, Rejection>;

/// By number. The oldest go first.
#[derive(Default)]
pub struct Transfers(BTreeMap<u64, Transfer>);

#[derive(Clone)]
struct Transfer {
    remote: Address,
    method: Method,
    link: Link,
}

/// A URL that a server gave, with the headers that go with it.
#[derive(Clone)]
struct Link {
    origin: Origin,
    query: String,
    headers: HeaderMap,
}

impl Link {
    fn read(action: &Value) -> Option<Self> {
        let href = action["href"].as_str()?;
        let (url, query) = href.split_at(href.find('?').unwrap_or(href.len()));
        let origin: Origin = url.parse().ok()?;
        let is_local =
            matches!(origin.target.host, Host::Address(address) if address.is_loopback());
        let mut headers = HeaderMap::new();
        for (name, value) in action["header"].as_object().into_iter().flatten() {
            let (name, mut value) = (name.parse::<HeaderName>().ok()?, sensitive(value.as_str()?)?);
            value.set_sensitive(name == AUTHORIZATION || name.as_str().contains("token"));
            headers.insert(name, value);
        }
        (origin.tls || is_local).then(|| Self { origin, query: query.into(), headers })
    }

    async fn follow(
        &self,
        call: Call<'_>,
        method: Method,
        rest: &str,
        mut headers: HeaderMap,
        body: Body,
    ) -> Answer {
        let Self { origin, query, .. } = self;
        headers.extend(self.headers.clone());
        let request = outgoing(method, &format!("{}{rest}{query}", origin.path), headers, body)?;
        // Another host that the remote names is held to public addresses.
        let is_own_host = match &call.remote.address {
            Address::Web(own) => {
                let is_own = (own.tls, &own.target) == (origin.tls, &origin.target);
                if is_own && query.is_empty() && !self.headers.contains_key(AUTHORIZATION) {
                    return call.send_with_login(own, request).await;
                }
                own.target.host == origin.target.host
            }
            Address::Ssh(own) => {
                ssh::server(call.git, own).is_ok_and(|it| it.host == origin.target.host)
            }
        };
        call.session.send(origin, is_own_host, request).await
    }
}

/// `rest` is what follows [`API`].
pub async fn serve(call: Call<'_>, rest: &str, request: Parts, body: &mut Body) -> Answer {
    let (gate, remote) = (&*call.session.gate, call.remote);
    let mut sent = match request.method {
        Method::POST => known_fields(read_json(std::mem::take(body)).await?),
        _ => Value::Null,
    };
    let operation = sent["operation"].as_str().unwrap_or_default().to_owned();
    let is_unlock = matches!(Vec::from_iter(rest.split('/'))[..], ["locks", _, "unlock"])
        && is_plain(&format!("/{rest}"));
    let operation = match (&request.method, rest, operation.as_str()) {
        (&Method::POST, "objects/batch", "download") | (&Method::GET, "locks", _) => {
            remote.allow_fetch(gate).await.map(|()| "download")
        }
        (&Method::POST, "locks/verify", _) => remote.allow_to_start_push(gate).map(|()| "upload"),
        (&Method::POST, "objects/batch", "upload") | (&Method::POST, "locks", _) => {
            remote.allow_upload(gate).await.map(|()| "upload")
        }
        // By force, it would break another person's lock.
        (&Method::POST, ..)
            if is_unlock && matches!(sent["force"], Value::Null | Value::Bool(false)) =>
        {
            remote.allow_upload(gate).await.map(|()| "upload")
        }
        _ => {
            let reason = "only LFS's transfers and your own locks are carried".into();
            Err(gate.refuse(
                "call",
                &format!("{}{API}{rest:.100}", remote.address),
                reason,
                Vec::new(),
            ))
        }
    }?;
    let is_batch = rest == "objects/batch";
    if is_batch {
        sent["objects"] = pointers(&sent["objects"]).ok_or_else(|| {
            let reason = "an LFS object is named by its SHA-256 and its size".into();
            gate.refuse("call", &remote.address, reason, Vec::new())
        })?;
        sent["transfers"] = json!(["basic"]);
    }
    let mut headers = passed(&request.headers);
    headers.remove(CONTENT_ENCODING);
    let body = if sent.is_null() { Body::default() } else { full(sent.to_string()) };
    let query = request.uri.query().filter(|_| request.method == Method::GET);
    let rest = format!("/{rest}{}", query.map(|query| format!("?{query}")).unwrap_or_default());
    let reply =
        endpoint(call, operation).await?.follow(call, request.method, &rest, headers, body).await?;
    if !is_batch || !reply.status().is_success() {
        return Ok(reply);
    }
    let (mut head, body) = reply.into_parts();
    let mut batch = read_json(body).await?;
    for object in batch["objects"].as_array_mut().into_iter().flatten() {
        keep_links(call, object, operation);
    }
    head.headers.remove(CONTENT_LENGTH);
    Ok(Response::from_parts(head, full(batch.to_string())))
}

/// Servers written in Go would read `Force` as `force`.
fn known_fields(mut sent: Value) -> Value {
    if let Some(fields) = sent.as_object_mut() {
        fields.retain(|name, _| FIELDS.contains(&name.as_str()));
    }
    sent
}

/// A server puts both parts into the URL that is then called with a login, so neither may spell a path.
fn pointers(objects: &Value) -> Option<Value> {
    let is_id = |id: &&str| id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    let pointer = |object: &Value| {
        let (id, size) = (object["oid"].as_str().filter(is_id)?, object["size"].as_u64()?);
        Some(json!({"oid": id, "size": size}))
    };
    objects.as_array()?.iter().map(pointer).collect::<Option<Vec<_>>>().map(Value::Array)
}

async fn endpoint(call: Call<'_>, operation: &str) -> Result<Link, Rejection> {
    let answer = match &call.remote.address {
        Address::Web(origin) => {
            let url = origin.to_string();
            json!({"href": format!("{}.git/info/lfs", url.strip_suffix(".git").unwrap_or(&url))})
        }
        Address::Ssh(address) => {
            ssh::authenticate_lfs(&call.session.gate, call.git, address, operation).await?
        }
    };
    let message = || format!("{} names no https server for LFS", call.remote.address);
    Link::read(&answer).ok_or_else(|| Rejection { status: 502, message: message() })
}

fn keep_links(call: Call<'_>, object: &mut Value, operation: &str) {
    let Some(object) = object.as_object_mut() else { return };
    let given = [object.remove("actions"), object.remove("_links")];
    let Some(given) = given.into_iter().flatten().find(Value::is_object) else { return };
    let (mut actions, transfers) = (json!({}), &mut lock(&call.git.transfers).0);
    for (name, method) in
        [("download", Method::GET), ("upload", Method::PUT), ("verify", Method::POST)]
    {
        if given[name].is_null() || (name == "download") != (operation == "download") {
            continue;
        }
        // Without an action, the client would take an upload for done.
        let Some(link) = Link::read(&given[name]) else {
            let message = "ari-supervise: the server's URL for this file is not https";
            object.insert("error".into(), json!({"code": 502, "message": message}));
            return;
        };
        let number = transfers.last_key_value().map_or(0, |(last, _)| last + 1);
        transfers.insert(number, Transfer { remote: call.remote.address.clone(), method, link });
        if transfers.len() > MAX_TRANSFERS {
            transfers.pop_first();
        }
        actions[name] =
            json!({"href": format!("http://{}{TRANSFERS}{number}", call.session.gate.address)});
    }
    object.extend([("actions".into(), actions), ("authenticated".into(), true.into())]);
}

pub async fn transfer(
    session: &Session,
    git: &Git,
    number: &str,
    request: Parts,
    body: &mut Body,
) -> Answer {
    let found =
        number.parse().ok().and_then(|number: u64| lock(&git.transfers).0.get(&number).cloned());
    let found = found.filter(|transfer| transfer.method == request.method);
    let found = found
        .and_then(|it| Some((git.remotes.iter().find(|remote| remote.address == it.remote)?, it)));
    let Some((remote, Transfer { method, link, .. })) = found else {
        return Err(Rejection { status: 404, message: "no batch has named this transfer".into() });
    };
    let body = if method == Method::GET { Body::default() } else { std::mem::take(body) };
    link.follow(Call { session, git, remote }, method, "", passed(&request.headers), body).await
}
