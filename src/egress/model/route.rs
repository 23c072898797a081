//! One provider's route: its upstream, its real key, and the placeholder that stands for it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::net::SocketAddr;
use std::sync::Mutex;

use hyper::header::{ACCEPT_ENCODING, CONTENT_TYPE, HOST, HeaderMap, HeaderValue};
use hyper::http::{self, request::Parts};
use secrecy::{ExposeSecret, SecretString};

use super::client::Pool;
use super::endpoint::is_version;
use super::provider::{Api, Provider, ProviderConfig, from_env, is_built_in};
use super::scrub::Scrubber;
use super::vault::{self, KeySource};
use crate::base::state::State;
use crate::egress::credentials::programs::Programs;
use crate::egress::{EgressError, lock};
use crate::policy::models::{Models, Origin};
use crate::policy::network::Target;

/// Every placeholder ends in this. Claude Code knows a key by its last 20 characters, and asks about
/// each that it has not seen.
pub const PLACEHOLDER_END: &str = "-real-key-stays-outside";
/// How many stored things a run is known to have made.
const MAX_REMEMBERED: usize = 100_000;

/// The request headers that pass, by how they start. Any other could carry a second credential,
/// or change the method, the host or the framing.
const PASSED_HEADERS: [&str; 19] = [
    "accept",
    "anthropic-",
    "api-revision",
    "conversation",
    "http-referer",
    "idempotency-key",
    "openai-",
    "originator",
    "session",
    "thread",
    "user-agent",
    "x-amzn-bedrock-",
    "x-client-request-id",
    "x-codex-",
    "x-goog-api-client",
    "x-goog-upload-",
    "x-openai-",
    "x-stainless-",
    "x-title",
];

/// Likewise for the query, where Google also takes a key and a method.
const PASSED_PARAMETERS: [&str; 14] = [
    "after",
    "after_id",
    "api-version",
    "before_id",
    "beta",
    "client_version",
    "include%5B%5D",
    "limit",
    "order",
    "pageSize",
    "pageToken",
    "updateMask",
    "upload_id",
    "upload_protocol",
];

/// Google also answers in forms that the meter and the scrubber cannot read.
const PASSED_FORMS: [&str; 2] = ["alt=json", "alt=sse"];

pub fn placeholder() -> std::io::Result<String> {
    let mut random = [0; 16];
    getrandom::fill(&mut random).map_err(std::io::Error::other)?;
    Ok(format!("ari-placeholder-{}{PLACEHOLDER_END}", hex::encode(random)))
}

pub struct Route {
    pub provider: Provider,
    pub origin: Origin,
    pub placeholder: String,
    pub pool: Pool,
    /// The profile's `account_access`.
    pub account_access: bool,
    /// A local server may need none.
    key: Option<SecretString>,
    /// `None` for `Authorization: Bearer`.
    key_header: Option<&'static str>,
    /// Those that hold the placeholder inside.
    key_variables: Vec<String>,
    /// The server's path has a version of its own, which takes the place of the client's `/v1`.
    replaces_version: bool,
    /// The ids of what the run has stored at the provider.
    stored: Mutex<HashSet<String>>,
}

impl Route {
    /// A route for each provider that has a key or an upstream. They share one placeholder, as some
    /// share a variable.
    pub fn all(
        models: &Models,
        configured: &BTreeMap<String, ProviderConfig>,
        state: &State,
        programs: &Programs,
    ) -> Result<Vec<Self>, EgressError> {
        let names: BTreeSet<_> = models.providers.iter().chain(models.upstreams.keys()).collect();
        let open = |name: &String| {
            Self::open(name, models, configured.get(name), state, programs).transpose()
        };
        let mut routes: Vec<Self> = names.into_iter().filter_map(open).collect::<Result<_, _>>()?;
        if !routes.is_empty() {
            let placeholder = placeholder().map_err(EgressError::Start)?;
            routes.iter_mut().for_each(|route| route.placeholder.clone_from(&placeholder));
        }
        Ok(routes)
    }

    fn open(
        name: &str,
        models: &Models,
        config: Option<&ProviderConfig>,
        state: &State,
        programs: &Programs,
    ) -> Result<Option<Self>, EgressError> {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        let is_defined = config.is_some() || models.stored_providers.contains(name);
        if !name.bytes().all(plain) || (!is_defined && !is_built_in(name)) {
            return Err(EgressError::UnknownProvider(name.to_owned()));
        }
        let (mut provider, config) = (Provider::named(name), config.cloned().unwrap_or_default());
        provider.api = config.api.unwrap_or(provider.api);
        let source = config.key.or_else(|| KeySource::find(&provider));
        let is_token = matches!(&source, Some(KeySource::Env(place) | KeySource::Credential(place))
            if provider.tokens.contains(place))
            || (source.is_none() && models.stored_as_tokens.contains(name));
        let key = match (source, models.stored_keys.get(name)) {
            (Some(source), _) => Some(source.fetch(state, programs)),
            (None, stored) => stored.map(|key| vault::admit(key.expose_secret())),
        };
        let key = key.transpose();
        let key = key.map_err(|source| EgressError::Key { provider: name.to_owned(), source })?;
        let named = models.upstreams.get(name).cloned().or(config.url);
        let Some((origin, is_whole)) = server(&provider, named, key.is_some())? else {
            return Ok(None);
        };
        let has_version = is_whole || origin.path.split('/').any(is_version);
        // Claude Code and the Azure SDK act on which variable is set. Google's SDK reads only a key.
        let as_token = is_token && provider.api != Api::Gemini;
        Ok(Some(Self {
            placeholder: String::new(),
            pool: Pool::default(),
            account_access: models.account_access == Some(true),
            key,
            key_header: provider.api.key_header().filter(|_| !is_token && !config.bearer),
            key_variables: if let Some(variable) = models.subscribed.get(name) {
                vec![variable.clone()]
            } else if as_token {
                provider.tokens.clone()
            } else {
                provider.key_variables()
            },
            replaces_version: provider.api == Api::OpenAi && has_version,
            stored: Mutex::default(),
            origin,
            provider,
        }))
    }

    /// To a subscription's server, which takes its paths as they are.
    pub fn with_token(provider: &str, target: &Target, token: SecretString) -> Self {
        let (provider, authority) = (Provider::named(provider), target.host.to_string());
        Self {
            origin: Origin { tls: true, target: target.clone(), authority, path: String::new() },
            placeholder: String::new(),
            pool: Pool::default(),
            account_access: false,
            key: Some(token),
            key_header: None,
            key_variables: provider.key_variables(),
            replaces_version: false,
            stored: Mutex::default(),
            provider,
        }
    }

    pub fn has_key(&self, key: &SecretString) -> bool {
        self.key.as_ref().is_some_and(|own| own.expose_secret() == key.expose_secret())
    }

    /// A server of the user's own, which takes no key, sends no bill.
    pub fn is_free(&self) -> bool {
        self.provider.local_port.is_some() && self.key.is_none()
    }

    pub fn key_variable(&self) -> &str {
        &self.key_variables[0]
    }

    fn root(&self, gateway: SocketAddr) -> String {
        format!("http://{gateway}/{}", self.provider.name)
    }

    pub fn base_url(&self, gateway: SocketAddr) -> String {
        self.root(gateway) + self.provider.api.base_path()
    }

    pub fn environment(&self, gateway: SocketAddr) -> Vec<(String, String)> {
        let keys = self.key_variables.iter().map(|name| (name.clone(), self.placeholder.clone()));
        let urls = self.provider.base_url_variables().into_iter();
        let urls = urls.map(|(name, path)| (name, self.root(gateway) + &path));
        let settings = self.provider.settings.iter();
        let settings = settings.filter_map(|name| Some((name.clone(), from_env(name)?)));
        let is_on =
            |name: &str| from_env(name).is_some_and(|v| v == "1" || v.eq_ignore_ascii_case("true"));
        let switched = self.provider.base_url_when.iter().filter(|(switch, _)| is_on(switch));
        let switched = switched.map(|(_, name)| (name.clone(), self.root(gateway)));
        keys.chain(urls).chain(switched).chain(settings).collect()
    }

    /// The way through this route to an upload that the provider has opened at `url`. Clients send no
    /// key with an upload's bytes, so the URL holds the placeholder.
    pub fn upload_url(&self, gateway: SocketAddr, url: &str) -> Option<HeaderValue> {
        let (root, rest) = (self.root(gateway), &url[url.find("/upload/")?..]);
        format!("{root}{rest}&key={}", self.placeholder).parse().ok()
    }

    /// `id` may start with its collection, as in Google's `files/abc`.
    pub fn remember(&self, id: &str) {
        let mut stored = lock(&self.stored);
        if stored.len() < MAX_REMEMBERED {
            stored.extend(id.rsplit('/').next().map(str::to_owned));
        }
    }

    /// `name` may lead on into the thing, as in `conv_1/items/msg_1`.
    pub fn has_stored(&self, name: &str) -> bool {
        name.split('/').next().is_some_and(|id| lock(&self.stored).contains(id))
    }

    /// Whether the request shows the placeholder, wherever its SDK puts a key.
    pub fn admits(&self, request: &Parts) -> bool {
        let headers = ["authorization", "x-api-key", "x-goog-api-key", "api-key"];
        let values = headers.iter().filter_map(|name| request.headers.get(*name)?.to_str().ok());
        let mut places = values.chain(request.uri.query());
        self.key.is_none() || places.any(|place| place.contains(&self.placeholder))
    }

    pub fn scrubber(&self) -> Scrubber<'_> {
        Scrubber::new(self.key.as_ref().map_or("", ExposeSecret::expose_secret), &self.placeholder)
    }

    /// Providers' pages give a URL both with and without the part that their SDK adds.
    fn upstream_path(&self, path: &str) -> String {
        let base = &self.origin.path;
        if let Some(rest) = path.strip_prefix("/v1/").filter(|_| self.replaces_version) {
            return format!("{base}/{rest}");
        }
        let mut base = base.strip_suffix("/v1").or(base.strip_suffix("/v1beta")).unwrap_or(base);
        if path.starts_with("/openai/") {
            base = base.strip_suffix("/openai").unwrap_or(base);
        }
        format!("{base}{path}")
    }

    /// The request as the provider gets it, with a JSON body. `path` has been judged.
    pub fn outgoing(&self, request: &Parts, path: &str) -> Result<Parts, http::Error> {
        let mut target = self.upstream_path(path);
        let mut separator = '?';
        for pair in request.uri.query().unwrap_or_default().split(['&', ';']) {
            let name = pair.split_once('=').map_or("", |(name, _)| name);
            if PASSED_PARAMETERS.contains(&name) || PASSED_FORMS.contains(&pair) {
                target.push(std::mem::replace(&mut separator, '&'));
                target.push_str(pair);
            }
        }
        let mut headers = HeaderMap::new();
        headers.insert(HOST, self.origin.authority.parse()?);
        for (name, value) in &request.headers {
            if PASSED_HEADERS.iter().any(|start| name.as_str().starts_with(start)) {
                headers.append(name, value.clone());
            }
        }
        // Read as a form, the body could hold other fields than those that were judged.
        if [http::Method::POST, http::Method::PATCH].contains(&request.method) {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        // The meter and the scrubber must be able to read the reply.
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        if let Some(key) = &self.key {
            let (name, scheme) = self.key_header.map_or(("authorization", "Bearer "), |h| (h, ""));
            let mut value: HeaderValue = format!("{scheme}{}", key.expose_secret()).parse()?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        let builder = http::Request::builder().method(&request.method).uri(target);
        let (mut outgoing, ()) = builder.body(())?.into_parts();
        outgoing.headers = headers;
        Ok(outgoing)
    }
}

/// Where the route leads, and whether that is a base URL as an SDK would take it, with nothing to add.
fn server(
    provider: &Provider,
    named: Option<Origin>,
    has_key: bool,
) -> Result<Option<(Origin, bool)>, EgressError> {
    if let Some(origin) = named {
        return Ok(Some((origin, false)));
    }
    // A key that the user's shell pairs with another server must not go to the provider's own.
    if let Some((variable, url)) = provider.server_from_env() {
        let origin: Origin =
            url.parse().map_err(|source| EgressError::BaseUrl { variable, source })?;
        let is_bare = origin.path.is_empty();
        let usual =
            provider.default_origin().filter(|usual| is_bare && usual.target == origin.target);
        return Ok(Some((usual.unwrap_or(origin), !is_bare)));
    }
    let missing = || EgressError::NoServer(provider.name.clone(), provider.server_variable());
    has_key.then(|| Ok((provider.default_origin().ok_or_else(missing)?, false))).transpose()
}
