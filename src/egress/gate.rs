//! What every connection of one run shares, and the decision on each.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, OnceLock};

use tokio::net::TcpStream;
use tokio::sync::watch;

use super::dial::{DialError, Dialer, Dialled};
use super::lock;
use super::model::budget::Budget;
use super::model::prices::Prices;
use super::model::route::Route;
use super::model::screening::Screening;
use super::resolver::Names;
use super::tally::Tally;
use crate::approvals::{Asker, Question};
use crate::base::denial::{Denial, Guarantee};
use crate::base::text::{shell_word, with_causes};
use crate::policy::address::{Reach, is_localhost, reach};
use crate::policy::grant::Grant;
use crate::policy::machine::MachinePolicy;
use crate::policy::network::{Host, Rules, Target};

pub struct Gate {
    /// Where the command finds the proxy and the model routes.
    pub address: SocketAddr,
    pub rules: Mutex<Rules>,
    /// With a token cap: the model servers that no rule may reach.
    pub unmetered: Vec<Target>,
    pub machine: Option<MachinePolicy>,
    /// Set if the run asks.
    pub asker: OnceLock<Asker>,
    pub names: Mutex<Names>,
    pub routes: Vec<Arc<Route>>,
    /// Made only for a run that has a route.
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

    /// Whether a rule allows `target`, or the user may yet. Records the denial if not.
    pub fn may_admit(&self, target: &Target) -> bool {
        let is_open = lock(&self.rules).allows(target) || self.question(target).is_some();
        if !is_open {
            self.refuse_unlisted(target);
        }
        is_open
    }

    /// Judges `target` as the command named it. Nothing is looked up.
    async fn admit(&self, target: &Target) -> Result<(), Rejection> {
        let is_allowed = lock(&self.rules).allows(target);
        if is_allowed || self.ask(self.question(target)).await {
            return Ok(());
        }
        Err(self.refuse_unlisted(target))
    }

    fn refuse_unlisted(&self, target: &Target) -> Rejection {
        self.refuse("connect", target, "no rule allows it".to_owned(), target.flag())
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
        let is_closed = is_past_meter || self.is_beyond_machine(&grant);
        let question = Question::new("connect", target, detail).granting(grant);
        (!is_closed && asker.may_ask(&question)).then_some(question)
    }

    async fn ask(&self, question: Option<Question>) -> bool {
        let Some((asker, question)) = self.asker.get().zip(question) else { return false };
        asker.allows(question).await
    }

    fn is_beyond_machine(&self, grant: &Grant) -> bool {
        self.machine.as_ref().is_some_and(|machine| !machine.allows(grant))
    }

    /// A stream of bytes to `target`, if the rules allow it.
    pub async fn tunnel(&self, target: &Target) -> Result<TcpStream, Rejection> {
        self.reach(target, |also| {
            self.dialer.tunnel(target, target.port != 80, self.addresses_and(also))
        })
        .await
    }

    /// The same for plain HTTP, which a company's proxy takes without a tunnel.
    pub async fn dial(&self, target: &Target) -> Result<Dialled, Rejection> {
        self.reach(target, |also| self.dialer.dial(target, false, self.addresses_and(also))).await
    }

    /// `dial` is given one more address to accept, which the user has just allowed.
    async fn reach<T, F: Future<Output = Result<T, DialError>>>(
        &self,
        target: &Target,
        dial: impl Fn(Target) -> F,
    ) -> Result<T, Rejection> {
        self.admit(target).await?;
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
        lock(&self.rules).allows_resolved(address)
    }

    fn account<T>(&self, target: &Target, dialled: Result<T, DialError>) -> Result<T, Rejection> {
        dialled.inspect(|_| self.tally.connected(target)).map_err(|error| match error {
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
            message += &format!(", or outside the sandbox: ari-supervise allow {host}{value}");
        }
        let (guarantee, action) = (Guarantee::Network, action.to_owned());
        self.tally.deny(Denial { guarantee, action, target, reason, flag });
        Rejection { status: 403, message }
    }
}
