//! What every connection of one run shares, and the decision on each.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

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
use crate::base::denial::{Denial, Guarantee};
use crate::base::text::{shell_word, with_causes};
use crate::policy::network::{Rules, Target};

pub struct Gate {
    /// Where the command finds the proxy and the model routes.
    pub address: SocketAddr,
    pub rules: Mutex<Rules>,
    pub names: Mutex<Names>,
    pub routes: Vec<Arc<Route>>,
    /// Made only for a run that has a route.
    pub screening: Option<Screening>,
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

    /// Judges `target` as the command named it. Nothing is looked up.
    pub fn admit(&self, target: &Target) -> Result<(), Rejection> {
        if lock(&self.rules).allows(target) {
            return Ok(());
        }
        Err(self.refuse("connect", target, "no rule allows it".to_owned(), target.flag()))
    }

    /// A stream of bytes to `target`, if the rules allow it.
    pub async fn tunnel(&self, target: &Target) -> Result<TcpStream, Rejection> {
        self.admit(target)?;
        let dialled = self.dialer.tunnel(target, target.port != 80, |a| self.allows_resolved(a));
        self.account(target, dialled.await)
    }

    /// The same for plain HTTP, which a company's proxy takes without a tunnel.
    pub async fn dial(&self, target: &Target) -> Result<Dialled, Rejection> {
        self.admit(target)?;
        self.account(target, self.dialer.dial(target, false, |a| self.allows_resolved(a)).await)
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
        reason: String,
        flag: Vec<String>,
    ) -> Rejection {
        let target = target.to_string();
        let mut message = format!("{target} is refused: {reason}");
        if let [name, value] = flag.as_slice() {
            let value = shell_word(value);
            message += &format!("; run with {name} {value}");
            if name == "--allow-host" {
                message += &format!(", or outside the sandbox: ari-supervise allow {value}");
            }
        }
        let (guarantee, action) = (Guarantee::Network, action.to_owned());
        self.tally.deny(Denial { guarantee, action, target, reason, flag });
        Rejection { status: 403, message }
    }
}
