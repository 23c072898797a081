//! One secret: where it may go, and how it takes its placeholder's place in a request.

use std::sync::Mutex;

use base64::prelude::{BASE64_STANDARD, Engine};
use bstr::ByteSlice;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use secrecy::{ExposeSecret, SecretString};

use super::CredentialError;
use super::forge::Forge;
use crate::base::redact;
use crate::egress::lock;
use crate::egress::model::scrub::{MIN_KEY_BYTES, Scrubber};
use crate::policy::credentials::SecretRule;
use crate::policy::network::Target;

/// Each is searched for in every reply, and a client can make new ones by varying a user name.
const MAX_SPELLINGS: usize = 256;

/// Headers, by how they start, that servers log, store or route by, and never read a credential from.
const NO_CREDENTIAL: [&str; 17] = [
    "accept",
    "access-control-",
    "content-",
    "forwarded",
    "from",
    "host",
    "idempotency-",
    "if-",
    "origin",
    "range",
    "referer",
    "user-agent",
    "via",
    "x-amz-meta-",
    "x-forwarded-",
    "x-goog-meta-",
    "x-request-id",
];

/// By these a request could mean another method or path than the one that was judged.
const OVERRIDES: [&str; 5] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

pub struct Secret {
    /// For messages and the chain.
    pub name: String,
    /// Holds the placeholder inside.
    pub variable: Option<String>,
    pub placeholder: String,
    pub value: SecretString,
    pub rule: SecretRule,
    /// For a client that sends no placeholder: the scheme under which `Authorization` is added.
    pub scheme: Option<&'static str>,
    pub forge: Option<Forge>,
}

impl Secret {
    pub fn new(
        name: &str,
        value: SecretString,
        rule: SecretRule,
        spellings: &Spellings,
    ) -> Result<Self, CredentialError> {
        let refuse = |problem| Err(CredentialError::Secret { name: name.into(), problem });
        if value.expose_secret().len() < MIN_KEY_BYTES {
            return refuse("under 8 characters, it cannot be told from other text in replies");
        }
        if !spellings.add(value.expose_secret()) {
            return refuse("the run has too many secrets; use fewer");
        }
        let placeholder = crate::egress::model::route::placeholder();
        let (name, placeholder) = (name.into(), placeholder.map_err(CredentialError::Random)?);
        Ok(Self { name, variable: None, placeholder, value, rule, scheme: None, forge: None })
    }

    pub fn is_for(&self, target: &Target) -> bool {
        self.rule.hosts.iter().any(|rule| rule.allows(target))
    }

    pub fn permits(&self, request: &Parts) -> bool {
        let (method, rules) = (request.method.as_str(), &self.rule.requests);
        // TRACE asks the server to send the request back.
        !method.eq_ignore_ascii_case("TRACE")
            && (rules.is_empty()
                || !overrides(request)
                    && rules.iter().any(|it| it.allows(method, request.uri.path())))
    }

    pub fn is_shown_in(&self, headers: &HeaderMap) -> bool {
        let shows = |value: &[u8]| value.contains_str(&self.placeholder);
        headers.iter().filter(|(name, _)| self.may_go_in(name)).any(|(_, value)| {
            shows(value.as_bytes()) || basic_login(value).is_some_and(|login| shows(&login))
        })
    }

    /// `None` if a spelling of the secret would go out that replies cannot be searched for.
    pub fn swap(&self, headers: &mut HeaderMap, spellings: &Spellings) -> Option<()> {
        let real = |text: &[u8]| {
            let is_shown = text.contains_str(&self.placeholder);
            is_shown.then(|| text.replace(&self.placeholder, self.value.expose_secret()))
        };
        for (_, value) in headers.iter_mut().filter(|(name, _)| self.may_go_in(name)) {
            if let Some(login) = basic_login(value).and_then(|login| real(&login)) {
                let encoded = BASE64_STANDARD.encode(login);
                spellings.add(&encoded).then_some(())?;
                *value = sensitive(format!("Basic {encoded}"))?;
            } else if let Some(text) = real(value.as_bytes()) {
                *value = sensitive(text)?;
            }
        }
        Some(())
    }

    fn may_go_in(&self, header: &HeaderName) -> bool {
        match &self.rule.headers[..] {
            [] => !NO_CREDENTIAL.iter().any(|start| header.as_str().starts_with(start)),
            named => named.iter().any(|name| name.eq_ignore_ascii_case(header.as_str())),
        }
    }
}

/// Whether the request asks to be read as another method or path.
pub fn overrides(request: &Parts) -> bool {
    let mut query = form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
    let is_override = |name: &HeaderName| OVERRIDES.contains(&&*name.as_str().replace('_', "-"));
    request.headers.keys().any(is_override)
        || query.any(|(name, _)| name == "_method" || name == "$httpMethod")
}

fn basic_login(value: &HeaderValue) -> Option<Vec<u8>> {
    let (scheme, encoded) = value.as_bytes().split_once_str(" ")?;
    scheme
        .eq_ignore_ascii_case(b"basic")
        .then(|| BASE64_STANDARD.decode(encoded.trim_ascii()).ok())?
}

pub fn sensitive(text: impl AsRef<[u8]>) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_bytes(text.as_ref()).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// Every form in which a credential has left, or in which a server would repeat it.
#[derive(Default)]
pub struct Spellings(Mutex<Vec<String>>);

impl Spellings {
    /// False if there is no room for it.
    pub fn add(&self, secret: &str) -> bool {
        let mut all = lock(&self.0);
        if all.iter().any(|known| known == secret) {
            return true;
        }
        if all.len() >= MAX_SPELLINGS {
            return false;
        }
        redact::register(secret);
        // PHP and others escape a slash in JSON.
        for spelling in redact::spellings(secret).into_iter().chain([secret.replace('/', "\\/")]) {
            if !all.contains(&spelling) {
                all.push(spelling);
            }
        }
        true
    }

    pub fn scrubbers(&self) -> Vec<Scrubber<'static>> {
        lock(&self.0).iter().map(|spelling| Scrubber::masking(spelling)).collect()
    }
}
