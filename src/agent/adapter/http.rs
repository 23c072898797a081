//! One request to a model server. It goes to the address that was checked, and follows no redirect.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::Request;
use hyper::header::{CONTENT_TYPE, USER_AGENT};
use hyper::http::response::Parts;
use serde_json::Value;

use super::dialect::{self, Dialect};
use super::retry::Retry;
use super::{Answer, ModelError, SetupError, allowlist};
use crate::agent::prompt::Prompt;
use crate::base::redact;
use crate::base::state::State;
use crate::config::Config;
use crate::config::agent::from_env;
use crate::egress::credentials::programs::Programs;
use crate::egress::dial::Dialer;
use crate::egress::model::client::Pool;
use crate::egress::model::meter::Meter;
use crate::egress::model::provider::{Api, Provider, ProviderConfig, is_built_in, variable};
use crate::egress::model::route::Route;
use crate::egress::model::usage::{Usage, estimate};
use crate::policy::models::Models;

const TIMEOUT: Duration = Duration::from_secs(120);
/// Room for the longest decision with every character escaped.
const MAX_REPLY_BYTES: usize = 16 << 20;
const ANTHROPIC_VERSION: &str = "2023-06-01";

pub struct Http {
    route: Route,
    dialer: Dialer,
    dialect: Dialect,
    /// Empty for `/generate`, which has no such field.
    pub model: String,
    pub output_tokens: u64,
    timeout: Duration,
}

impl Http {
    pub fn new(provider: &str, config: &Config, state: &State) -> Result<Self, SetupError> {
        let settings = &config.agent;
        let configured = config.providers.get(provider);
        let api: Api = configured.and_then(|own| own.api).unwrap_or(Provider::named(provider).api);
        let dialect = match provider {
            "openai" => Dialect::OpenAi,
            "anthropic" => Dialect::Anthropic,
            _ if (configured.is_some() || is_built_in(provider)) && api.base_path() == "/v1" => {
                Dialect::Compatible
            }
            "local" => Dialect::Generate,
            _ => return Err(SetupError::UnknownProvider(provider.to_owned())),
        };
        let model_variable = variable(provider, "MODEL");
        let (model, servers) = if dialect == Dialect::Generate {
            let url = settings.local_url.clone().or_else(|| from_env("LOCAL_LLM_URL"));
            let url = Some(url.ok_or(SetupError::NoLocalUrl)?.parse()?);
            let server = ProviderConfig { url, ..ProviderConfig::default() };
            (String::new(), BTreeMap::from([(provider.to_owned(), server)]))
        } else {
            let model = settings.model.clone().or_else(|| from_env(&model_variable));
            (model.ok_or(SetupError::NoModel(model_variable))?, config.providers.clone())
        };
        let wanted = Models { providers: vec![provider.to_owned()], ..Models::default() };
        let route = Route::all(&wanted, &servers, state, &Programs::default())?.pop();
        let mut route = route.ok_or_else(|| SetupError::NoKey(variable(provider, "API_KEY")))?;
        route.pool = Pool::reaching(allowlist::addresses(settings, &route.origin)?);
        Ok(Self {
            route,
            dialer: Dialer::default(),
            dialect,
            model,
            output_tokens: settings
                .max_output_tokens
                .map_or(dialect.usual_output_tokens(), u64::from),
            timeout: settings.model_timeout.map_or(TIMEOUT, |span| span.0),
        })
    }

    pub async fn ask(&self, prompt: &Prompt) -> Result<Answer, ModelError> {
        let request = self.dialect.request(&self.model, prompt, self.output_tokens).to_string();
        let request_bytes = request.len();
        let exchanged = tokio::time::timeout(self.timeout, self.exchange(request)).await;
        let (head, body) = exchanged.map_err(|_| ModelError::Timeout(self.timeout))??;
        let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
        if !head.status.is_success() {
            let said = reply["error"]["message"].as_str().or(reply["error"].as_str());
            return Err(ModelError::Status {
                status: head.status,
                message: format!("{:.500}", redact::text(said.unwrap_or("no reason is given"))),
                retry: Retry::of_reply(head.status, &head.headers, &reply),
            });
        }
        let usage = match reply["tokensUsed"].as_u64() {
            Some(total) => Usage { total, ..Usage::default() }.into(),
            None => {
                let mut meter = Meter::default();
                meter.feed(&body);
                meter.finish(estimate(request_bytes), true, true)
            }
        };
        let text = if dialect::is_cut_off(&reply) {
            Err(ModelError::CutOff(self.output_tokens))
        } else {
            self.dialect.text(&reply).ok_or(ModelError::Shape(self.dialect.path()))
        };
        // Only a server that echoes the key is redacted: an action's arguments must stay as they are.
        let leaks = |text: &str| self.route.scrubber().finds(text.as_bytes());
        let text =
            text.map(|text| if leaks(&text) { redact::text(&text).into_owned() } else { text });
        Ok(Answer { text, usage: Some(usage) })
    }

    async fn exchange(&self, body: String) -> Result<(Parts, Bytes), ModelError> {
        let mut request = Request::post("/")
            .header(CONTENT_TYPE, "application/json")
            .header(USER_AGENT, concat!("ari-supervise/", env!("CARGO_PKG_VERSION")));
        if self.dialect == Dialect::Anthropic {
            request = request.header("anthropic-version", ANTHROPIC_VERSION);
        }
        let head = self.route.outgoing(&request.body(())?.into_parts().0, self.dialect.path())?;
        let request = Request::from_parts(head, Full::new(body.into()));
        let reply = self.route.pool.send(&self.dialer, &self.route.origin, request).await;
        let server = self.route.origin.target.clone();
        let (head, body) =
            reply.map_err(|source| ModelError::Reach { server, source })?.into_parts();
        match Limited::new(body, MAX_REPLY_BYTES).collect().await {
            Ok(body) => Ok((head, body.to_bytes())),
            Err(error) if error.is::<hyper::Error>() => Err(ModelError::BrokenOff(error)),
            Err(_) => Err(ModelError::TooLarge),
        }
    }
}
