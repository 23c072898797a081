//! Signing in. A session is a bearer secret that the page keeps in its origin's storage, never a
//! cookie: a browser sends cookies to every port of a host, and so to any server that an agent
//! publishes. And what a browser never attaches by itself, no other page can forge a request with.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use hyper::Method;
use serde_json::{Value, json};

use super::{Ui, blocking, internal, shown};
use crate::gateway::route::{object, typed};
use crate::gateway::{Access, Answer, Call, Failure, Gateway, Pace, Route, front, json_reply};
use crate::tools::tokens::digest;
use crate::tools::{random_hex, timestamp};

const LINK_LIFE: Duration = Duration::from_secs(10 * 60);
const SESSION_LIFE: Duration = Duration::from_secs(12 * 3600);
/// A further one ends the oldest.
const MAX_SESSIONS: usize = 64;

/// Both are digests, so comparing them gives nothing away.
struct Grant {
    secret: String,
    /// Looked up at each use, so revoking the token ends the grant.
    token: String,
    until: SystemTime,
}

impl Grant {
    fn new(token: String, life: Duration) -> io::Result<(String, Self)> {
        let secret = random_hex::<24>()?;
        let grant = Self { secret: digest(&secret), token, until: SystemTime::now() + life };
        Ok((secret, grant))
    }

    fn opens_to(&self, digest: &str) -> bool {
        self.secret == digest && SystemTime::now() < self.until
    }
}

/// In memory only, so a restart signs everyone out.
#[derive(Default)]
pub struct Sessions(Mutex<Grants>);

#[derive(Default)]
struct Grants {
    link: Option<Grant>,
    sessions: VecDeque<Grant>,
}

impl Sessions {
    /// The digest of the token that the session stands for.
    pub fn token_of(&self, secret: &str) -> Option<String> {
        let secret = digest(secret);
        let grants = self.lock();
        Some(grants.sessions.iter().find(|grant| grant.opens_to(&secret))?.token.clone())
    }

    pub(super) fn make_link(&self, token: String) -> io::Result<String> {
        let (code, grant) = Grant::new(token, LINK_LIFE)?;
        self.lock().link = Some(grant);
        Ok(code)
    }

    fn use_link(&self, code: &str) -> Option<String> {
        Some(self.lock().link.take_if(|link| link.opens_to(&digest(code)))?.token)
    }

    fn open(&self, token: String) -> io::Result<Value> {
        let (secret, grant) = Grant::new(token, SESSION_LIFE)?;
        let reply = json!({"session": secret, "expiresAt": timestamp(grant.until)});
        let sessions = &mut self.lock().sessions;
        sessions.truncate(MAX_SESSIONS - 1);
        sessions.push_front(grant);
        Ok(reply)
    }

    fn lock(&self) -> MutexGuard<'_, Grants> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn routes(ui: &Arc<Ui>) -> Vec<Route> {
    let session = object(&[("session", typed("string")), ("expiresAt", typed("string"))]);
    let (for_token, for_link) = (ui.clone(), ui.clone());
    vec![
        Route::new(
            Method::POST,
            "/ui/sign-in",
            "Trade a token for a session",
            move |gateway, call| with_token(for_token.clone(), gateway, call),
        )
        .access(Access::Person)
        .pace(Pace::Unlimited)
        .gives(session.clone()),
        Route::new(
            Method::POST,
            "/ui/link",
            "Trade a sign-in link for a session",
            move |gateway, call| with_link(for_link.clone(), gateway, call),
        )
        .access(Access::Public)
        .takes(object(&[("code", typed("string"))]))
        .gives(session),
        blocking(ui, Method::GET, "/ui/sign-in", "Where the operator's token is", token_file)
            .access(Access::Public)
            .gives(object(&[("tokenFile", typed("string"))])),
        blocking(ui, Method::POST, "/ui/sign-out", "End this session", sign_out)
            .access(Access::Operator)
            .gives(object(&[("ok", typed("boolean"))])),
    ]
}

/// A session is no token, so it cannot renew itself.
async fn with_token(ui: Arc<Ui>, gateway: Arc<Gateway>, call: Call) -> Answer {
    let token = front::credential(&call.head.headers).map(digest);
    sign_in(&ui, &gateway, token, "token").await
}

async fn with_link(ui: Arc<Ui>, gateway: Arc<Gateway>, call: Call) -> Answer {
    let body = call.object()?;
    let code = body.get("code").and_then(Value::as_str);
    let token = ui.sessions.use_link(code.ok_or_else(|| Failure::invalid("code", "must be text"))?);
    if token.is_some() {
        front::require_outside(&gateway, call.client).await?;
    }
    sign_in(&ui, &gateway, token, "link").await
}

async fn sign_in(ui: &Ui, gateway: &Gateway, token: Option<String>, by: &str) -> Answer {
    let holder = token.as_ref().map(|token| gateway.tokens.holder(token)).transpose();
    let Some((token, caller)) = token.zip(holder.map_err(internal)?.flatten()) else {
        let error =
            format!("that {by} is used up or has expired; sign in with the operator's token");
        return Err(Failure::new(401, "bad_token", error));
    };
    gateway.gate.recorder.record(caller.event("ui_signed_in", json!({"by": by}))).await?;
    Ok(json_reply(&ui.sessions.open(token).map_err(internal)?))
}

/// Anyone may ask, so it does not name the account.
fn token_file(ui: &Ui, _: &Gateway, _: &Call) -> Answer {
    let file = ui.state.root().join("token");
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
    let in_home = home.and_then(|home| Some(Path::new("~").join(file.strip_prefix(home).ok()?)));
    shown(json!({"tokenFile": in_home.unwrap_or(file).to_string_lossy()}))
}

fn sign_out(ui: &Ui, _: &Gateway, call: &Call) -> Answer {
    let secret = digest(front::credential(&call.head.headers).unwrap_or_default());
    ui.sessions.lock().sessions.retain(|grant| grant.secret != secret);
    Ok(json_reply(&json!({"ok": true})))
}
