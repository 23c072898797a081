//! The tokens in a tool's login file: what the command sees of them, and their renewal.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant, SystemTime};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http_body_util::{BodyExt, Full};
use hyper::header::{ACCEPT, CONTENT_TYPE, HOST, USER_AGENT};
use hyper::{Request, StatusCode};
use nix::fcntl::OFlag;
use secrecy::SecretString;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::service::{Renewal, Service};
use crate::base::document::{self, Format};
use crate::base::paths::{overwrite, read_open};
use crate::egress::gate::Gate;
use crate::egress::intercept::read_json;
use crate::egress::model::client::{ClientError, Pool};
use crate::egress::model::vault;
use crate::policy::models::KeptLogin;
use crate::sys::files::open_without_links;

/// A token that ends sooner is renewed before it is used.
const MARGIN: Duration = Duration::from_secs(120);
/// For the server's answer, and for another run's renewal.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(50);
/// A tool on the host may be halfway through saving the file.
const READS: usize = 5;
/// What the command is told, so that its tool starts no renewal.
const SHOWN_LIFETIME: Duration = Duration::from_secs(365 * 24 * 60 * 60);

#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    #[error("it cannot be read or saved")]
    File(#[from] io::Error),
    #[error("it holds no token any more")]
    Gone,
    #[error("the renewal of its token failed")]
    Call(#[from] ClientError),
    #[error("its token was not renewed: {0}")]
    Refused(String),
    /// The login itself may be good.
    #[error("its token cannot be renewed just now: {0}")]
    Unavailable(String),
}

pub struct Token {
    pub access: SecretString,
    expires: Option<SystemTime>,
}

impl Token {
    pub fn is_due(&self) -> bool {
        self.expires.is_some_and(|end| end < SystemTime::now() + MARGIN)
    }

    pub fn has_expired(&self) -> bool {
        self.expires.is_some_and(|end| end < SystemTime::now())
    }
}

/// What stands for the token `real`. Tools read the plan and the account from a JWT's claims, which
/// grant nothing without its signature.
pub fn shown_token(login: &KeptLogin, real: &str) -> String {
    let Some(mut claims) = claims(real) else {
        return format!("{}{}", Service::named(login.fields.service).prefix, login.placeholder);
    };
    claims["exp"] = since_1970(SHOWN_LIFETIME).as_secs().into();
    let (header, claims) = (document::first_name(real), claims.to_string());
    format!("{header}.{}.{}", BASE64_URL_SAFE_NO_PAD.encode(claims), login.placeholder)
}

/// Adds to `shown` what the command sees of the login in `real`.
pub fn show(login: &KeptLogin, real: &Value, shown: &mut Value) {
    let fields = &login.fields;
    for field in &fields.shows {
        document::get(real, field).inspect(|value| document::set(shown, field, (*value).clone()));
    }
    for field in [&fields.access].into_iter().chain(&fields.refresh).chain(&fields.identity) {
        let token = text(real, field).unwrap_or_default();
        document::set(shown, field, shown_token(login, token).into());
    }
    set_times(login, shown, Some(SHOWN_LIFETIME));
}

/// Read for each call, since a tool on the host may have renewed it, or logged out.
pub async fn current(login: &KeptLogin) -> Result<Token, LoginError> {
    for _ in 1..READS {
        match read(login) {
            Ok(token) => return Ok(token),
            Err(_) => sleep(PAUSE).await,
        }
    }
    read(login)
}

fn read(login: &KeptLogin) -> Result<Token, LoginError> {
    let tree = parse(&open(login, OFlag::O_RDONLY)?)?;
    let access = text(&tree, &login.fields.access).ok_or(LoginError::Gone)?;
    let stated = login.fields.expires.as_ref().and_then(|field| document::get(&tree, field));
    let stated = stated.and_then(Value::as_f64).map(|millis| millis / 1000.0);
    let seconds = stated.or_else(|| claims(access)?["exp"].as_f64());
    let end =
        |seconds| SystemTime::UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds).ok()?);
    let access = vault::admit(access).or(Err(LoginError::Gone))?;
    Ok(Token { access, expires: seconds.and_then(end) })
}

/// Renews the token, unless `is_stale` no longer holds once other runs have had their turn: a
/// refresh token may serve only once.
pub async fn renew(
    gate: &Gate,
    login: &KeptLogin,
    renewal: &Renewal,
    is_stale: impl Fn(&Token) -> bool,
) -> Result<(), LoginError> {
    // For writing, so that no token is asked for which could not be saved.
    let (locked, began) = (open(login, OFlag::O_RDWR)?, Instant::now());
    while matches!(locked.try_lock(), Err(std::fs::TryLockError::WouldBlock)) {
        if began.elapsed() > PATIENCE {
            return Err(LoginError::Unavailable("another program holds the file's lock".into()));
        }
        sleep(PAUSE).await;
    }
    if !is_stale(&current(login).await?) {
        return Ok(());
    }
    let (fields, tree) = (&login.fields, parse(&open(login, OFlag::O_RDONLY)?)?);
    let refresh = fields.refresh.as_ref().and_then(|field| text(&tree, field));
    let answer = timeout(PATIENCE, ask(gate, login, renewal, refresh.ok_or(LoginError::Gone)?));
    let answer = answer.await.map_err(|_| LoginError::Unavailable("no answer came".into()))??;

    let file = open(login, OFlag::O_RDWR)?;
    let mut tree = parse(&file).unwrap_or(tree);
    let tokens = [
        (Some(&fields.access), "access_token"),
        (fields.refresh.as_ref(), "refresh_token"),
        (fields.identity.as_ref(), "id_token"),
    ];
    for (field, token) in tokens.into_iter().filter_map(|(to, from)| to.zip(text(&answer, from))) {
        document::set(&mut tree, field, token.into());
    }
    let lifetime = answer["expires_in"].as_u64().map(Duration::from_secs);
    set_times(login, &mut tree, lifetime.map(|time| time.min(SHOWN_LIFETIME)));
    // In place, since the mask would fall off a new file.
    overwrite(&file, format!("{tree:#}\n").as_bytes())?;
    Ok(file.sync_data()?)
}

async fn ask(
    gate: &Gate,
    login: &KeptLogin,
    Renewal { url, json, .. }: &Renewal,
    refresh: &str,
) -> Result<Value, LoginError> {
    gate.check_open(&url.target).map_err(|closed| LoginError::Refused(closed.message))?;
    crate::base::redact::register(refresh);
    let mut fields = login.client.clone();
    fields.insert("grant_type".into(), "refresh_token".into());
    fields.insert("refresh_token".into(), refresh.into());
    let (kind, body) = match json {
        true => ("application/json", json!(fields).to_string()),
        false => (
            "application/x-www-form-urlencoded",
            form_urlencoded::Serializer::new(String::new()).extend_pairs(&fields).finish(),
        ),
    };
    let request = Request::post(&url.path).header(HOST, &url.authority).header(CONTENT_TYPE, kind);
    let request = request.header(ACCEPT, "application/json").header(USER_AGENT, "ari-supervise");
    let request = request.body(Full::<bytes::Bytes>::new(body.into())).map_err(io::Error::other)?;
    let pool = Pool::default();
    let reply = pool.send(&gate.dialer, url, request).await?;
    let status = reply.status();
    if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
        return Err(LoginError::Unavailable(format!("{url} answered {status}")));
    }
    let answer = read_json(reply.into_body().map_err(io::Error::other).boxed()).await.ok();
    let answer = answer.filter(|it| status.is_success() && text(it, "access_token").is_some());
    answer.ok_or_else(|| LoginError::Refused(format!("{url} answered {status}")))
}

fn set_times(login: &KeptLogin, tree: &mut Value, lifetime: Option<Duration>) {
    if let Some((field, lifetime)) = login.fields.expires.as_ref().zip(lifetime) {
        document::set(tree, field, (since_1970(lifetime).as_millis() as u64).into());
    }
    if let Some(field) = &login.fields.renewed {
        let now = humantime::format_rfc3339_millis(SystemTime::now());
        document::set(tree, field, now.to_string().into());
    }
}

fn since_1970(from_now: Duration) -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + from_now
}

fn open(login: &KeptLogin, access: OFlag) -> io::Result<File> {
    Ok(open_without_links(&login.file, access | OFlag::O_NONBLOCK)?.into())
}

fn parse(file: &File) -> Result<Value, LoginError> {
    Format::Json.parse(&read_open(file, document::MAX_BYTES)?).ok_or(LoginError::Gone)
}

fn text<'a>(tree: &'a Value, field: &str) -> Option<&'a str> {
    document::get(tree, field)?.as_str().filter(|text| !text.is_empty())
}

/// `None` for a token that is no JWT.
fn claims(token: &str) -> Option<Value> {
    let [_, claims, _] = token.split('.').collect::<Vec<_>>()[..] else { return None };
    let claims = BASE64_URL_SAFE_NO_PAD.decode(claims.trim_end_matches('=')).ok()?;
    serde_json::from_slice(&claims).ok().filter(Value::is_object)
}
