//! Credentials that the command uses and never holds. docs/reference/credentials.md is their manual.

pub mod authority;
pub mod forge;
pub mod graphql;
pub mod programs;
pub mod registries;
pub mod secret;

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use self::authority::Authority;
use self::programs::Programs;
use self::secret::{Secret, Spellings};
use super::git::Git;
use super::model::subscription::service::Service;
use super::model::vault::VaultError;
use crate::base::state::State;
use crate::base::text::printable;
use crate::policy::Policy;
use crate::policy::credentials::{KeySource, SecretRule, is_variable_name};
use crate::policy::network::{HostRule, Rules};

/// Each names a file of certificate authorities to some client.
pub const TRUST_VARIABLES: [&str; 10] = [
    "SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "DENO_CERT",
    "BUNDLE_SSL_CA_CERT",
];

#[derive(Debug, thiserror::Error)]
pub enum CredentialError {
    #[error("the secret `{}` cannot be used: {problem}", printable(.name))]
    Secret { name: String, problem: &'static str },
    #[error("cannot get the secret {name}")]
    Fetch { name: String, source: VaultError },
    #[error("cannot make the run's certificate authority")]
    Authority(#[from] rcgen::Error),
    #[error("--git cannot read git's settings; check that `git config --list` works here")]
    GitSettings(#[source] io::Error),
    #[error("--git-remote takes an https:// or ssh URL, such as git@example.com:team/app.git")]
    Remote,
    #[error(
        "--forge found no login for {0}; run `gh auth login` or `glab auth login` outside the sandbox"
    )]
    NoForgeLogin(String),
    #[error("cannot make a placeholder")]
    Random(#[source] io::Error),
    #[error("cannot find this program, which git needs inside the sandbox")]
    OwnPath(#[source] io::Error),
}

/// Empty, and free of cost, for a run that uses none.
#[derive(Default)]
pub struct Credentials {
    pub secrets: Vec<Secret>,
    pub git: Option<Git>,
    /// The hosts that get a credential. Their TLS ends in the supervisor.
    pub hosts: Rules,
    /// The same for the subscriptions whose logins stay outside.
    pub subscribed: Rules,
    pub authority: Option<Authority>,
    pub spellings: Spellings,
    pub programs: Programs,
    /// Variables for the command, besides the placeholders.
    pub settings: Vec<(String, String)>,
    pub key_files: Vec<PathBuf>,
    /// To tell the user before the command starts.
    pub notices: Vec<String>,
}

impl Credentials {
    pub fn prepare(policy: &Policy, state: &State) -> Result<Self, CredentialError> {
        let wanted = &policy.credentials;
        let mut all = Self { programs: Programs::new(&policy.files), ..Self::default() };
        for (name, rule) in &wanted.secrets {
            all.add_named(name, rule, state)?;
        }
        if !wanted.git.is_empty() || wanted.forge.is_some() || policy.asks {
            let git = Git::prepare(policy, state, all.programs.clone(), &mut all.notices)?;
            if let Some(access) = wanted.forge {
                forge::add_logins(&mut all, access, &git)?;
            }
            let is_open =
                |host: &_| policy.machine.as_ref().is_none_or(|it| it.allows_server(host));
            all.hosts.0.extend(git.hosts().filter(|host| is_open(host)).map(HostRule::exactly));
            all.git = Some(git);
        } else if !wanted.remotes.is_empty() {
            all.notices.push("--git-remote gets no login without --git fetch or --git push".into());
        }
        if wanted.registries == Some(true) {
            registries::add_logins(&mut all, &policy.files)?;
        }
        all.hosts.0.extend(all.secrets.iter().flat_map(|secret| secret.rule.hosts.clone()));
        let services = policy.models.logins.iter().map(|it| Service::named(it.fields.service));
        all.subscribed.0.extend(services.flat_map(|service| service.hosts.clone()));
        let opened = all.hosts.0.iter().chain(&all.subscribed.0).chain(&policy.network.get);
        let opened = Vec::from_iter(opened);
        if !opened.is_empty() {
            let named = TRUST_VARIABLES.map(|name| policy.environment.get(OsStr::new(name)));
            let files = named.into_iter().flatten().map(Path::new).collect();
            all.authority = Some(Authority::new(&opened, files)?);
        }
        Ok(all)
    }

    fn add_named(
        &mut self,
        name: &str,
        rule: &SecretRule,
        state: &State,
    ) -> Result<(), CredentialError> {
        let refuse = |problem| Err(CredentialError::Secret { name: name.into(), problem });
        if !is_variable_name(name) {
            return refuse("its name must be a variable's, such as API_TOKEN");
        }
        if rule.hosts.is_empty() || rule.hosts.iter().any(HostRule::is_any) {
            return refuse("name the hosts that may get it, such as api.example.com");
        }
        let source = rule.key.clone().unwrap_or_else(|| KeySource::Env(name.into()));
        self.key_files.extend(source.file(state));
        let value = source.fetch(state, &self.programs);
        let value = value.map_err(|source| CredentialError::Fetch { name: name.into(), source })?;
        let secret = Secret::new(name, value, rule.clone(), &self.spellings)?;
        self.secrets.push(Secret { variable: Some(name.into()), ..secret });
        Ok(())
    }

    /// The placeholders, and what tools need in order to send them.
    pub fn environment(&self) -> impl Iterator<Item = (String, String)> {
        let placeholder = |it: &Secret| Some((it.variable.clone()?, it.placeholder.clone()));
        self.secrets.iter().filter_map(placeholder).chain(self.settings.iter().cloned())
    }
}
