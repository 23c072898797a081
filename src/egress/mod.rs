//! The only way out of a sandbox: the proxy and the model routes.

mod broker;
pub mod credentials;
pub mod dial;
mod gate;
pub mod git;
mod intercept;
pub mod model;
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos/mod.rs")]
mod platform;
pub mod proxy;
mod resolver;
mod service;
mod tally;

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::{Shutdown, shutdown};
use serde_json::json;

use self::credentials::Credentials;
use self::gate::Gate;
pub use self::model::budget::Cap;
use self::model::budget::{Budget, BudgetError};
use self::model::prices::Prices;
use self::model::provider::{Providers, built_in_names, model_hosts};
use self::model::route::Route;
use self::model::screening::Screening;
use self::model::subscription::Subscription;
use self::model::vault::{self, VaultError};
use self::platform::{Gateway, HostPorts, trusted_certificates};
use self::service::Service;
use self::tally::Tally;
pub use self::tally::{OnDenial, Summary};
use crate::approvals::Asker;
use crate::audit::Chain;
use crate::base::run_id::RunId;
use crate::base::state::State;
use crate::base::text::printable;
use crate::keeper::NetworkSetup;
use crate::policy::machine::MachinePolicy;
use crate::policy::models::spend::TokenLimits;
use crate::policy::models::{Models, UpstreamError};
use crate::policy::network::{Host, HostRule, Network, Rules, Target};
use crate::screen::{self, RuleError};

/// Clients differ in which of these forms they understand.
const OWN_LOOPBACK: &str = "localhost,.localhost,127.0.0.1,127.0.0.0/8,::1,0.0.0.0";

/// How long one side of a connection is served after the other has left.
const LINGER: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum EgressError {
    #[error(
        "no provider is called `{0}`; give [providers.{0}] a `url` in config.toml, or use one of {names}",
        names = built_in_names()
    )]
    UnknownProvider(String),
    #[error("{0} has a key and no server; set {1}, or use --upstream {0}=URL")]
    NoServer(String, String),
    #[error("cannot get the key for {provider}")]
    Key { provider: String, source: VaultError },
    #[error("{variable} does not name a model server; correct it, or use --upstream")]
    BaseUrl { variable: String, source: UpstreamError },
    #[error(
        "the token cap cannot be held: no API key was found for {0}, and a login that is \
         inside the sandbox cannot be metered; give a key, or drop the cap"
    )]
    NoRoute(String),
    #[error(
        "the token cap cannot be held: the rule `{}` reaches {} past the meter; use an API key \
         and no such rule, or drop the cap", printable(.rule.to_string()), .host
    )]
    Unmetered { rule: HostRule, host: Host },
    #[error(transparent)]
    Budget(#[from] BudgetError),
    #[error(
        "the machine's policy, {path}, does not list {server}, the server for {provider}; ask its \
         administrator, or run without that provider's key",
        path = crate::policy::machine::PATH
    )]
    BeyondMachine { provider: String, server: Target },
    #[error(transparent)]
    Screen(#[from] RuleError),
    #[error("cannot publish port {port} on the host's loopback")]
    Publish { port: u16, source: io::Error },
    #[error("cannot start the network proxy")]
    Start(#[source] io::Error),
}

pub struct Setup<'a> {
    pub network: &'a Network,
    pub credentials: Credentials,
    pub models: &'a Models,
    pub tokens: TokenLimits,
    /// Whose hourly and daily counts the run adds to.
    pub profile: &'a str,
    pub machine: Option<&'a MachinePolicy>,
    pub run: &'a RunId,
    pub state: &'a State,
    pub providers: &'a Providers,
    pub prices: &'a Prices,
    pub screen: &'a screen::Settings,
    pub chain: Arc<Chain>,
    /// Called for every refusal, repeats included, from any thread.
    pub on_denial: OnDenial,
}

/// One run's network, as the supervisor holds it.
pub struct Egress {
    gate: Arc<Gate>,
    key_files: Vec<PathBuf>,
    /// Our end of the broker's channel, until the service takes it.
    channel: Option<OwnedFd>,
    /// Kept open here, so that the keeper's exit does not look like a first use.
    keepers_end: Arc<OwnedFd>,
    gateway: Gateway,
    published: Vec<TcpListener>,
    resolvers: Vec<OwnedFd>,
    service: Option<Service>,
}

impl Egress {
    /// Fetches the keys, and counts the run against `runs_per_hour`. Starts no thread.
    pub fn prepare(setup: Setup<'_>) -> Result<Self, EgressError> {
        let Setup { models, tokens, state, providers, .. } = setup;
        let routes = Route::all(models, providers, state, &setup.credentials.programs)?;
        let subscribe = |login| Subscription::new(login, models.account_access == Some(true));
        let subscriptions = Vec::from_iter(models.logins.iter().map(subscribe).map(Arc::new));
        let calls_models = !routes.is_empty() || !subscriptions.is_empty();
        if tokens.has_cap() && !calls_models && !models.providers.is_empty() {
            return Err(EgressError::NoRoute(models.providers.join(" or ")));
        }
        let mut unmetered = Vec::new();
        if tokens.has_cap() {
            let known =
                model_hosts().map(|name| Target { host: Host::Name(name.into()), port: 443 });
            unmetered.extend(known);
        }
        let is_closed =
            |it: &&Route| setup.machine.is_some_and(|m| !m.allows_server(&it.origin.target));
        if let Some(Route { provider, origin, .. }) = routes.iter().find(is_closed) {
            let (provider, server) = (provider.name.to_string(), origin.target.clone());
            return Err(EgressError::BeyondMachine { provider, server });
        }
        let rules = setup.network.rules();
        let blocks = models.block_injections == Some(true);
        let screening = calls_models.then(|| Screening::new(setup.screen, blocks));
        let mut opened = rules.0.iter().chain(&setup.network.get).chain(&setup.credentials.hosts.0);
        opened.try_for_each(|rule| check_metered(rule, &unmetered))?;
        let configured = providers.values().filter_map(|p| p.key.as_ref()?.file(state));
        let configured = configured.chain(setup.credentials.key_files.clone());
        let published = publish(&setup.network.publish)?;
        let gateway = Gateway::reserve().map_err(EgressError::Start)?;
        let pair = crate::sys::packets::pair();
        let (channel, keepers_end) = pair.map_err(|errno| EgressError::Start(errno.into()))?;
        let budget = Budget::new(tokens, state, &format!("profile {}", setup.profile));
        budget.start_run()?;
        let gate = Gate {
            address: gateway.address(),
            rules: Mutex::new(rules),
            denied: setup.network.deny.clone(),
            get: Rules(setup.network.get.clone()),
            credentials: setup.credentials,
            unmetered,
            machine: setup.machine.cloned(),
            asker: Default::default(),
            names: Mutex::default(),
            screening: screening.transpose()?,
            routes: routes.into_iter().map(Arc::new).collect(),
            subscriptions,
            prompts: Mutex::default(),
            on_prompt: Default::default(),
            dialer: Default::default(),
            budget,
            prices: setup.prices.clone(),
            tally: Tally::new(setup.run.clone(), setup.chain, setup.on_denial),
            work: Default::default(),
        };
        Ok(Self {
            gate: Arc::new(gate),
            key_files: configured.chain(vault::credentials()).collect(),
            channel: Some(channel),
            keepers_end: Arc::new(keepers_end),
            gateway,
            published,
            resolvers: Vec::new(),
            service: None,
        })
    }

    /// Proxy variables, and each route's placeholder and base URL. They override any others.
    pub fn environment(&self) -> Vec<(String, String)> {
        let (proxy, direct) = (format!("http://{}", self.gate.address), OWN_LOOPBACK);
        let proxies = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"];
        let proxies = proxies.map(|name| (name.to_owned(), proxy.clone()));
        let exceptions = ["NO_PROXY", "no_proxy"].map(|name| (name.to_owned(), direct.to_owned()));
        let routes = self.gate.routes.iter().flat_map(|route| route.environment(self.gate.address));
        proxies
            .into_iter()
            .chain(exceptions)
            .chain(routes)
            .chain(self.credentials().environment())
            .collect()
    }

    pub fn credentials(&self) -> &Credentials {
        &self.gate.credentials
    }

    /// Where the command finds the proxy.
    pub fn address(&self) -> std::net::SocketAddr {
        self.gate.address
    }

    /// As the provider's SDK wants it: with `/v1` for OpenAI, without for Anthropic and Gemini.
    pub fn base_url(&self, provider: &str) -> Option<String> {
        self.gate.route(provider).map(|route| route.base_url(self.gate.address))
    }

    pub fn placeholder(&self, provider: &str) -> Option<&str> {
        self.gate.route(provider).map(|route| route.placeholder.as_str())
    }

    /// The files and folders that hold any provider's key, whether or not this run uses it. They
    /// may not exist.
    pub fn key_files(&self) -> Vec<PathBuf> {
        self.key_files.clone()
    }

    /// The keeper's part. After the fork, each side drops the other's.
    pub fn network_setup(&mut self) -> NetworkSetup {
        self.gateway.network_setup(self.keepers_end.clone(), std::mem::take(&mut self.published))
    }

    /// `hook` is called when a route sees a new message of the user's.
    pub fn on_prompt(&self, hook: impl Fn() + Send + Sync + 'static) {
        let _ = self.gate.on_prompt.set(Box::new(hook));
    }

    /// Takes what [`NetworkSetup::bind`] made.
    pub fn attach(&mut self, resolvers: Vec<OwnedFd>) {
        self.resolvers = resolvers;
    }

    /// Call [`Egress::start`] when one of these is readable.
    pub fn waiting(&self) -> Vec<BorrowedFd<'_>> {
        self.channel.iter().chain(&self.resolvers).map(AsFd::as_fd).collect()
    }

    pub fn start(&mut self) -> Result<(), EgressError> {
        if let Some(channel) = self.channel.take() {
            let service = Service::start(&self.gate, channel, std::mem::take(&mut self.resolvers));
            self.service = Some(service.map_err(EgressError::Start)?);
        }
        Ok(())
    }

    /// From now on, what no rule allows is a question.
    pub fn ask_through(&self, asker: Asker) {
        self.gate.asker.get_or_init(|| asker);
    }

    pub fn check_metered(&self, rule: &HostRule) -> Result<(), EgressError> {
        check_metered(rule, &self.gate.unmetered)
    }

    /// Adds a rule to the live run, and records that in the chain.
    pub fn allow(&self, rule: HostRule) -> Result<(), EgressError> {
        self.check_metered(&rule)?;
        self.gate.tally.event("network_allow", json!({"rule": rule}));
        lock(&self.gate.rules).0.push(rule);
        Ok(())
    }

    /// Call once the command and its descendants have ended.
    pub fn finish(self) -> Summary {
        if let Some(service) = self.service {
            // The doorway reads what is left, and then its end.
            let _ = shutdown(self.keepers_end.as_raw_fd(), Shutdown::Write);
            service.stop();
        }
        self.gate.tally.summary()
    }
}

fn publish(ports: &[u16]) -> Result<Vec<TcpListener>, EgressError> {
    let listen = |port| {
        TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .map_err(|source| EgressError::Publish { port, source })
    };
    BTreeSet::from_iter(ports.iter().copied()).into_iter().map(listen).collect()
}

fn unblocked(socket: OwnedFd) -> io::Result<OwnedFd> {
    fcntl(&socket, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(socket)
}

/// `*` passes, and the gate keeps those servers out of it.
fn check_metered(rule: &HostRule, unmetered: &[Target]) -> Result<(), EgressError> {
    match unmetered.iter().find(|target| !rule.is_any() && rule.allows(target)) {
        Some(target) => {
            Err(EgressError::Unmetered { rule: rule.clone(), host: target.host.clone() })
        }
        None => Ok(()),
    }
}

/// Nothing here leaves shared data half changed, so a panic elsewhere does not spoil it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
