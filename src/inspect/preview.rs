//! What a run would get, worked out by the same steps as a launch, with nothing started.

use std::path::Path;

use serde_json::Value;

use super::listing;
use crate::base::state::State;
use crate::base::text::printable;
use crate::config::Config;
use crate::egress::model::vault;
use crate::policy::Policy;
use crate::policy::links::LinkGuard;
use crate::policy::network::Target;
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

    /// `target` is a path from `folder`, or a host.
    pub fn explain(
        self,
        planner: Planner,
        question: Question,
        target: &str,
        folder: &Path,
        state: &State,
    ) -> Result<Answer, Box<dyn std::error::Error>> {
        let path = || LinkGuard::new(state, Vec::new()).resolve(&folder.join(target));
        let files = self.policy.files.clone();
        let (hide, protect) = (("files.hide", &files.hide), ("files.protect", &files.protect));
        let ((allowed, mut reason), lists) = match question {
            Question::Read => (planner(self)?.may_read(&path()?), vec![hide]),
            Question::Write => (planner(self)?.may_write(&path()?), vec![hide, protect]),
            Question::Connect => (self.may_connect(&Target::parse(target, 443)?), vec![]),
        };
        for (key, patterns) in lists.into_iter().filter(|_| !allowed) {
            if let Some(pattern) = listing::covering(patterns, &path()?) {
                reason += &format!(" (it matches {key} {})", printable(pattern));
            }
        }
        Ok((allowed, reason))
    }

    pub fn may_connect(&self, target: &Target) -> Answer {
        match self.policy.network.rules().0.iter().find(|rule| rule.allows(target)) {
            Some(rule) => (true, format!("the rule {rule} allows it")),
            None => (false, format!("no rule allows it; add {}", target.flag().join(" "))),
        }
    }
}
