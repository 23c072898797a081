//! The page's own files, which hold no data, and the headers that keep other pages away.

use std::sync::Arc;

use hyper::Method;
use hyper::header::{HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use serde_json::json;

use super::Ui;
use crate::gateway::http::reply;
use crate::gateway::route::typed;
use crate::gateway::{Access, Answer, Call, Failure, Gateway, Route};

macro_rules! files {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("page/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files!(
    "api.js",
    "app.js",
    "approvals.js",
    "audit.js",
    "changes.js",
    "dom.js",
    "format.js",
    "icon.svg",
    "manual.js",
    "notify.js",
    "patch.js",
    "profiles.js",
    "run.js",
    "runs.js",
    "style.css",
    "timeline.js",
    "undo.js",
    "usage.js"
);

/// With no Trusted Types policy allowed, the browser itself refuses to turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

pub fn guard(headers: &mut HeaderMap) {
    for (name, value) in [
        ("content-security-policy", POLICY),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
        ("referrer-policy", "same-origin"),
        ("x-frame-options", "DENY"),
    ] {
        headers.insert(name, HeaderValue::from_static(value));
    }
}

/// A click on a link to the page, from wherever. The page holds no data, and no address makes it act.
pub fn is_visit(head: &Parts) -> bool {
    let says =
        |name: &str, wanted: &str| head.headers.get(name).is_some_and(|value| value == wanted);
    head.method == Method::GET
        && ["/ui", "/ui/"].contains(&head.uri.path())
        && says("sec-fetch-mode", "navigate")
        && says("sec-fetch-dest", "document")
}

pub fn routes(_: &Arc<Ui>) -> Vec<Route> {
    let page = |path| {
        Route::new(Method::GET, path, "The operator's page", page)
            .access(Access::Public)
            .gives_as("text/html", typed("string"))
    };
    let file = Route::new(Method::GET, "/ui/assets/{name}", "A file of the page", file)
        .access(Access::Public)
        .parameter("name", json!({"type": "string", "examples": ["style.css"]}))
        .gives_as("*/*", typed("string"));
    vec![page("/ui"), page("/ui/"), file]
}

/// It says whether viewing is open, since finding that out would put a refusal in the chain.
async fn page(gateway: Arc<Gateway>, _: Call) -> Answer {
    let is_open = gateway.ui.as_ref().is_some_and(|ui| ui.switches.skip_auth);
    let viewing = if is_open { "open" } else { "closed" };
    let html = include_str!("page/index.html").replace("{viewing}", viewing);
    Ok(reply("text/html; charset=utf-8", html))
}

async fn file(_: Arc<Gateway>, call: Call) -> Answer {
    let found = FILES.iter().find(|(name, _)| *name == call.parameter);
    let (name, text) =
        found.ok_or_else(|| Failure::new(404, "unknown_route", "the page has no such file"))?;
    let kind = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(reply(kind, *text))
}
