//! What a run would get, worked out by the same steps as a launch, with nothing started.

use std::path::Path;

use serde_json::Value;

use crate::base::pattern::covering;
use crate::base::state::State;
use crate::base::text::printable;
use crate::config::Config;
use crate::egress::model::vault;
use crate::policy::Policy;
use crate::policy::environment::expand;
use crate::policy::links::LinkGuard;
use crate::policy::network::{HostError, Target};
use crate::protect::Survey;
use crate::run::LaunchError;
use crate::run::logins::Logins;
use crate::sandbox::store::Store;

/// Whether it is allowed, and by which rule.
pub type Answer = (bool, String);

/// One system's plan for a policy. Paths are free of links.
pub trait Preview {
    fn may_read(&self, path: &Path) -> Answer;
    fn may_write(&self, path: &Path) -> Answer;
    /// Names only: no variable's value, and no file's content.
    fn to_json(&self) -> Value;
    fn to_text(&self) -> String;
}

/// What every system's plan is made from.
pub struct PlanInputs {
    pub policy: Policy,
    pub survey: Survey,
    pub store: Store,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Question {
    Read,
    Write,
    Connect,
}

/// Makes one system's plan.
pub type Planner = fn(PlanInputs) -> Result<Box<dyn Preview>, LaunchError>;

impl PlanInputs {
    pub fn new(mut policy: Policy, state: &State, config: &Config) -> Result<Self, LaunchError> {
        Logins::admit(&mut policy, &config.providers)?;
        let keys =
            config.providers.values().filter_map(|provider| provider.key.as_ref()?.file(state));
        policy.files.keep_secret(keys.chain(vault::credentials()));
        let survey = Survey::take(&policy.files)?;
        let store = Store::of(state, &policy);
        Ok(Self { policy, survey, store })
    }

    /// `target` is a path from `folder`, or a host, as a person may have pasted it. Also gives what
    /// it was taken for.
    pub fn explain(
        self,
        planner: Planner,
        question: Question,
        target: &str,
        folder: &Path,
        state: &State,
    ) -> Result<(Answer, String), Box<dyn std::error::Error>> {
        let bare = target.trim().trim_matches(['"', '\'', '`']).trim();
        if let Question::Connect = question {
            let target = host_in(bare)?;
            return Ok((self.may_connect(&target), target.to_string()));
        }
        let files = self.policy.files.clone();
        let expanded = expand(bare, &files.home, &std::env::vars_os().collect());
        let spelled = match expanded {
            _ if folder.join(target).symlink_metadata().is_ok() => target.into(),
            Some(path) => path,
            None => {
                return Err(format!(
                    "{} starts with a variable that holds no path",
                    printable(bare)
                )
                .into());
            }
        };
        let path = LinkGuard::new(state, Vec::new()).resolve(&folder.join(spelled))?;
        let (hide, protect) = (("files.hide", &files.hide), ("files.protect", &files.protect));
        let ((allowed, mut reason), lists) = match question {
            Question::Read => (planner(self)?.may_read(&path), vec![hide]),
            _ => (planner(self)?.may_write(&path), vec![hide, protect]),
        };
        for (key, patterns) in lists.into_iter().filter(|_| !allowed) {
            if let Some(pattern) = covering(patterns, &path) {
                reason += &format!(" (it matches {key} {})", printable(pattern));
            }
        }
        Ok(((allowed, reason), printable(path)))
    }

    pub fn may_connect(&self, target: &Target) -> Answer {
        let (network, mut secrets) = (&self.policy.network, self.policy.credentials.secrets.iter());
        if let Some(rule) = network.deny.iter().find(|rule| rule.denies(target)) {
            return (false, format!("--deny-host {rule} closes it"));
        }
        let get = network.get.iter().find(|rule| rule.allows(target));
        let secret = secrets.find(|(_, it)| it.hosts.iter().any(|rule| rule.allows(target)));
        let limited = secret.map(|(name, _)| format!("it takes the requests that {name} is for"));
        let limited = limited.or(get.map(|rule| format!("the rule {rule} allows GET and HEAD")));
        if let Some(reason) = limited.filter(|_| !network.rules().allows(target)) {
            return (true, reason);
        }
        match self.policy.network.rules().0.iter().find(|rule| rule.allows(target)) {
            Some(rule) => (true, format!("the rule {rule} allows it")),
            None if self.policy.machine.as_ref().is_some_and(|it| !it.allows_server(target)) => {
                (false, "the machine's policy does not allow it".into())
            }
            None => (false, format!("no rule allows it; add {}", target.flag().join(" "))),
        }
    }
}

/// `HOST[:PORT]`, or a URL.
fn host_in(text: &str) -> Result<Target, HostError> {
    let (scheme, rest) = text.split_once("://").unwrap_or(("https", text));
    let port = if scheme.eq_ignore_ascii_case("http") { 80 } else { 443 };
    Target::parse(rest.split(['/', '?', '#']).next().unwrap_or(rest), port)
}
