//! What every connection of one run shares, and the decision on each.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, OnceLock};

use tokio::net::TcpStream;
use tokio::sync::watch;

use super::credentials::Credentials;
use super::dial::{DialError, Dialer, Dialled};
use super::lock;
use super::model::budget::Budget;
use super::model::prices::Prices;
use super::model::route::Route;
use super::model::screening::Screening;
use super::model::subscription::Subscription;
use super::resolver::Names;
use super::tally::Tally;
use crate::approvals::{Asker, Question};
use crate::base::denial::{Denial, Guarantee};
use crate::base::text::{shell_word, with_causes};
use crate::policy::address::{Reach, is_localhost, reach};
use crate::policy::grant::Grant;
use crate::policy::machine::MachinePolicy;
use crate::policy::network::{DeniedHost, Host, Rules, Target};

const UNLISTED: &str = "no rule allows it";

pub struct Gate {
    /// Where the command finds the proxy and the model routes.
    pub address: SocketAddr,
    pub rules: Mutex<Rules>,
    pub denied: Vec<DeniedHost>,
    /// These take only GET and HEAD.
    pub get: Rules,
    pub credentials: Credentials,
    /// With a token cap: the model servers that no rule may reach.
    pub unmetered: Vec<Target>,
    pub machine: Option<MachinePolicy>,
    /// Set if the run asks.
    pub asker: OnceLock<Asker>,
    pub names: Mutex<Names>,
    pub routes: Vec<Arc<Route>>,
    pub subscriptions: Vec<Arc<Subscription>>,
    /// Made only for a run that has a route or a subscription.
    pub screening: Option<Screening>,
    pub prompts: Mutex<super::model::prompts::Prompts>,
    pub on_prompt: std::sync::OnceLock<Box<dyn Fn() + Send + Sync>>,
    pub dialer: Dialer,
    pub budget: Budget,
    pub prices: Prices,
    pub tally: Tally,
    /// Counts each [`Busy`].
    pub work: watch::Sender<()>,
}

/// Held by work that the end of the run should wait a moment for.
pub type Busy = watch::Receiver<()>;

/// Why a client gets no connection, in words for that client.
pub struct Rejection {
    pub status: u16,
    pub message: String,
}

impl Gate {
    pub fn route(&self, provider: &str) -> Option<&Arc<Route>> {
        self.routes.iter().find(|route| route.provider.name == provider)
    }

    pub fn busy(&self) -> Busy {
        self.work.subscribe()
    }

    /// Whether a rule allows any bytes to go to `target`.
    pub fn allows(&self, target: &Target) -> bool {
        lock(&self.rules).allows(target) && self.denial(target).is_none()
    }

    /// Whether each request to `target` is read and judged.
    pub fn inspects(&self, target: &Target) -> bool {
        let is_named = self.credentials.hosts.allows(target)
            || self.get.allows(target) && !self.allows(target);
        // Its calls are metered, so a cap does not close its hosts.
        let is_subscribed = self.credentials.subscribed.allows(target)
            && !self.denied.iter().any(|rule| rule.denies(target));
        (is_named && self.denial(target).is_none() || is_subscribed) && self.machine_allows(target)
    }

    /// Whether some port of `host` may be open.
    pub fn mentions(&self, host: &Host) -> bool {
        let inspected = [&self.credentials.hosts, &self.credentials.subscribed, &self.get];
        lock(&self.rules).mentions(host) || inspected.iter().any(|rules| rules.mentions(host))
    }

    /// Why nothing can open `target`.
    fn denial(&self, target: &Target) -> Option<String> {
        let denied = self.denied.iter().find(|rule| rule.denies(target));
        denied
            .map(|rule| format!("--deny-host {} closes it", shell_word(rule.to_string())))
            .or_else(|| {
                let reason =
                    "it would go past the token cap's meter; use the model route, or drop the cap";
                self.unmetered.contains(target).then(|| reason.into())
            })
    }

    pub fn check_not_denied(&self, target: &Target) -> Result<(), Rejection> {
        let refusal = |reason| Err(self.refuse("connect", target, reason, Vec::new()));
        self.denial(target).map_or(Ok(()), refusal)
    }

    /// For a server that no host rule has to name, such as a git remote's.
    pub fn check_open(&self, target: &Target) -> Result<(), Rejection> {
        self.check_not_denied(target)?;
        if self.machine_allows(target) { Ok(()) } else { Err(self.refuse_unlisted(target)) }
    }

    fn machine_allows(&self, target: &Target) -> bool {
        self.machine.as_ref().is_none_or(|machine| machine.allows_server(target))
    }

    /// Whether a denied name could be asked for at this address.
    pub fn may_serve_denied(&self, address: IpAddr) -> bool {
        !(self.denied.is_empty() && self.unmetered.is_empty()) && reach(address) == Reach::Public
    }

    /// Whether a rule allows `target`, or the user may yet. Records the denial if not.
    pub fn may_admit(&self, target: &Target) -> bool {
        let is_open = self.allows(target) || self.question(target).is_some();
        if !is_open {
            self.refuse_unlisted(target);
        }
        is_open
    }

    /// Judges `target` as the command named it. Nothing is looked up.
    async fn admit(&self, target: &Target) -> Result<(), Rejection> {
        self.admit_or(target, UNLISTED).await
    }

    pub async fn admit_or(&self, target: &Target, reason: &str) -> Result<(), Rejection> {
        self.check_not_denied(target)?;
        if self.allows(target) || self.ask(self.question(target)).await {
            return Ok(());
        }
        Err(self.refuse("connect", target, reason.into(), target.flag()))
    }

    fn refuse_unlisted(&self, target: &Target) -> Rejection {
        let unlisted = || self.refuse("connect", target, UNLISTED.into(), target.flag());
        self.check_not_denied(target).err().unwrap_or_else(unlisted)
    }

    /// `None` if the user is not to be asked about `target`.
    pub fn question(&self, target: &Target) -> Option<Question> {
        let (asker, grant) = (self.asker.get()?, Grant::from_flag(&target.flag())?);
        let detail = match target.host {
            Host::Address(address) if reach(address) == Reach::Metadata => return None,
            Host::Address(address) if is_localhost(address) => {
                "That server is on this machine, outside the sandbox, and acts with its own rights."
            }
            _ => "The command can send whatever it can read to a host that it may reach.",
        };
        let is_past_meter = self.unmetered.iter().any(|server| server.host == target.host);
        let is_closed =
            is_past_meter || self.denial(target).is_some() || self.is_beyond_machine(&grant);
        let question = Question::new("connect", target, detail).granting(grant);
        (!is_closed && asker.may_ask(&question)).then_some(question)
    }

    pub async fn ask(&self, question: Option<Question>) -> bool {
        let Some((asker, question)) = self.asker.get().zip(question) else { return false };
        asker.allows(question).await
    }

    fn is_beyond_machine(&self, grant: &Grant) -> bool {
        self.machine.as_ref().is_some_and(|machine| !machine.allows(grant))
    }

    /// A stream of bytes to `target`, if the rules allow it.
    pub async fn tunnel(&self, target: &Target) -> Result<TcpStream, Rejection> {
        self.admit(target).await?;
        self.reach(target, |also| {
            self.dialer.tunnel(target, target.port != 80, self.addresses_and(also))
        })
        .await
    }

    /// The same for plain HTTP, which a company's proxy takes without a tunnel.
    pub async fn dial(&self, target: &Target) -> Result<Dialled, Rejection> {
        self.admit(target).await?;
        self.reach(target, |also| self.dialer.dial(target, false, self.addresses_and(also))).await
    }

    /// For a request that has been judged. A server that the user has named for a credential may be a
    /// private one.
    pub async fn connect(
        &self,
        target: &Target,
        tls: bool,
        is_named: bool,
    ) -> Result<TcpStream, Rejection> {
        self.check_open(target)?;
        let may_be_named = move |address: SocketAddr| {
            is_named
                && reach(address.ip()) != Reach::Metadata
                && self.denial(&address.into()).is_none()
                && self.machine.as_ref().is_none_or(|it| it.allows_private(target, &address.into()))
        };
        self.reach(target, |also| {
            let usual = self.addresses_and(also);
            self.dialer.tunnel(target, tls, move |address| may_be_named(address) || usual(address))
        })
        .await
    }

    /// `dial` is given one more address to accept, which the user has just allowed.
    async fn reach<T, F: Future<Output = Result<T, DialError>>>(
        &self,
        target: &Target,
        dial: impl Fn(Target) -> F,
    ) -> Result<T, Rejection> {
        let mut dialled = dial(target.clone()).await;
        if let Err(DialError::NotPublic(address)) = dialled {
            let question = self.question(&address.into()).map(|question| Question {
                detail: format!("{} leads to this address, which is not public.", target.host),
                ..question
            });
            if self.ask(question).await {
                dialled = dial(address.into()).await;
            }
        }
        self.account(target, dialled)
    }

    fn addresses_and(&self, also: Target) -> impl Fn(SocketAddr) -> bool + '_ {
        move |address| also == address.into() || self.allows_resolved(address)
    }

    fn allows_resolved(&self, address: SocketAddr) -> bool {
        lock(&self.rules).allows_resolved(address) && self.denial(&address.into()).is_none()
    }

    fn account<T>(&self, target: &Target, dialled: Result<T, DialError>) -> Result<T, Rejection> {
        dialled.inspect(|_| self.tally.connected(target)).map_err(|error| match error {
            DialError::NotPublic(address) if self.denial(&address.into()).is_some() => {
                self.refuse_unlisted(&address.into())
            }
            DialError::NotPublic(address) => {
                self.refuse("connect", target, error.to_string(), Target::from(address).flag())
            }
            _ => Rejection {
                status: 502,
                message: format!("cannot reach {target}: {}", with_causes(&error)),
            },
        })
    }

    /// Records a denial.
    pub fn refuse(
        &self,
        action: &str,
        target: &impl ToString,
        mut reason: String,
        mut flag: Vec<String>,
    ) -> Rejection {
        if Grant::from_flag(&flag).is_some_and(|grant| self.is_beyond_machine(&grant)) {
            (reason, flag) = ("the machine's policy does not allow it".into(), Vec::new());
        }
        let target = target.to_string();
        let mut message = format!("{target} is refused: {reason}");
        if let [name, value] = flag.as_slice() {
            let value = shell_word(value);
            message += &format!("; run with {name} {value}");
            let host = if name == "--allow-port" { "localhost:" } else { "" };
            if Grant::from_flag(&flag).is_some() {
                message += &format!(", or outside the sandbox: ari-supervise allow {host}{value}");
            }
        }
        let (guarantee, action) = (Guarantee::Network, action.to_owned());
        self.tally.deny(Denial { guarantee, action, target, reason, flag });
        Rejection { status: 403, message }
    }
}
