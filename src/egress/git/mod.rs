//! Git with the user's logins and keys, which stay outside. Only the remotes that the workspace had
//! at launch are served, and only with git's own services. docs/reference/git.md is the manual.

mod ancestry;
pub mod helper;
mod lfs;
mod login;
pub mod push;
pub mod remote;
mod review;
mod settings;
pub mod sign;
pub mod ssh;
pub(super) mod web;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};

use bstr::ByteSlice;

use self::remote::{Address, Login, without_login};
use self::settings::Settings;
use super::credentials::CredentialError;
use super::credentials::programs::Programs;
use super::gate::{Gate, Rejection};
use crate::approvals::Question;
use crate::base::state::State;
use crate::base::text::shell_word;
use crate::policy::Policy;
use crate::policy::credentials::GitRight;
use crate::policy::network::Target;
use crate::protect::git::config::Config;
use crate::protect::git::layout::Repository;
use crate::protect::git::settings::Settings as UserSettings;
use crate::protect::names::{WrittenRemotes, is_remote_url, takes_pushes};

/// All of the gateway's paths for git start this way. No provider's name can.
pub const ROUTES: &str = "/.git";

pub struct Git {
    rights: Vec<GitRight>,
    asks: bool,
    remotes: Vec<Remote>,
    repository: Option<Repository>,
    /// Without a flag they are read on first use, and so from no repository.
    settings: OnceLock<Settings>,
    programs: Programs,
    /// This program, if git inside needs it in place of ssh or gpg.
    pub helper: Option<PathBuf>,
    transfers: Mutex<lfs::Transfers>,
    ssh_servers: Mutex<Vec<(remote::SshAddress, Target)>>,
}

pub struct Remote {
    address: Address,
    /// The URLs that git inside turns into this one for a push.
    pushed_as: Vec<String>,
    takes_pushes: bool,
    /// The one in its URL.
    login: Option<Login>,
    authorization: tokio::sync::Mutex<Option<hyper::header::HeaderValue>>,
    /// The user has allowed these for the rest of the run.
    may_fetch: AtomicBool,
    may_upload: AtomicBool,
}

impl Git {
    pub fn prepare(
        policy: &Policy,
        state: &State,
        programs: Programs,
        notices: &mut Vec<String>,
    ) -> Result<Self, CredentialError> {
        let (wanted, workspace) = (&policy.credentials, &policy.files.workspace);
        let mut git = Self {
            rights: wanted.git.clone(),
            asks: policy.asks,
            remotes: Vec::new(),
            repository: workspace.ancestors().find_map(Repository::at_top),
            settings: OnceLock::new(),
            programs,
            helper: None,
            transfers: Mutex::default(),
            ssh_servers: Mutex::default(),
        };
        let file = git.repository.as_ref().map(|repository| repository.common.join("config"));
        let text = file.as_deref().and_then(settings::text).unwrap_or_default();
        let config = Config::parse(&text);
        let urls =
            Vec::from_iter(config.iter().flat_map(Config::settings).filter(|it| is_remote_url(it)));
        let is_flagged = !wanted.git.is_empty() || wanted.forge.is_some();
        if urls.is_empty() && !is_flagged {
            return Ok(git);
        }
        let settings = match is_flagged {
            true => Settings::from_git(&git.programs, Some(workspace))
                .map_err(CredentialError::GitSettings)?,
            false => Settings::from_files(&UserSettings::user_files(&policy.files.home)),
        };
        for url in &wanted.remotes {
            git.add(url, Use::Both, &settings).ok_or(CredentialError::Remote)?;
        }
        let written = WrittenRemotes::read(state);
        for setting in &urls {
            let url = setting.text().to_str_lossy();
            let usage = match (takes_pushes(setting, &urls), &*setting.key) {
                (true, "pushurl") => Use::Push,
                (true, _) => Use::Both,
                (false, _) => Use::Fetch,
            };
            if !file.as_ref().is_some_and(|file| written.contains(file, &text, setting)) {
                git.add(&url, usage, &settings);
            } else if is_flagged
                && Address::parse(&url).is_some()
                && !wanted.remotes.contains(&url.to_string())
            {
                let url = shell_word(without_login(&url).0);
                notices.push(format!(
                    "a run wrote the remote {url}, so it gets no login; if it is yours, add \
                     --git-remote {url}"
                ));
            }
        }
        if git.fetches() && git.remotes.is_empty() {
            notices
                .push("--git found no https or ssh remote here; name one with --git-remote".into());
        }
        if is_flagged {
            git.settings = settings.into();
        }
        if wanted.signs() || git.serves_ssh() {
            // Linux gives it free of links.
            let real = |own: PathBuf| match cfg!(target_os = "linux") {
                true => Ok(own),
                false => own.canonicalize(),
            };
            let own = std::env::current_exe().and_then(real);
            git.helper = Some(own.map_err(CredentialError::OwnPath)?);
        }
        Ok(git)
    }

    fn add(&mut self, url: &str, usage: Use, settings: &Settings) -> Option<()> {
        let fetched = settings.rewritten(url, "insteadof").unwrap_or_else(|| url.into());
        let pushed = settings.rewritten(url, "pushinsteadof").filter(|_| usage == Use::Both);
        if usage != Use::Push {
            self.remote_for(&fetched);
        }
        if usage != Use::Fetch {
            let remote = self.remote_for(&pushed.unwrap_or(fetched))?;
            remote.takes_pushes = true;
            remote.pushed_as.extend((usage == Use::Both).then(|| without_login(url).0));
        }
        Some(())
    }

    fn remote_for(&mut self, url: &str) -> Option<&mut Remote> {
        let address = Address::parse(url)?;
        if !self.remotes.iter().any(|remote| remote.address == address) {
            self.remotes.push(Remote {
                address: address.clone(),
                pushed_as: Vec::new(),
                takes_pushes: false,
                login: None,
                authorization: Default::default(),
                may_fetch: self.fetches().into(),
                may_upload: self.pushes().into(),
            });
        }
        let remote = self.remotes.iter_mut().find(|remote| remote.address == address)?;
        remote.login = remote.login.take().or(without_login(url).1);
        Some(remote)
    }

    fn pushes(&self) -> bool {
        self.rights.contains(&GitRight::Push)
    }

    fn fetches(&self) -> bool {
        self.pushes() || self.rights.contains(&GitRight::Fetch)
    }

    fn serves_ssh(&self) -> bool {
        (self.asks || self.fetches())
            && self.remotes.iter().any(|remote| matches!(remote.address, Address::Ssh(_)))
    }

    fn settings(&self) -> &Settings {
        self.settings.get_or_init(|| Settings::from_git(&self.programs, None).unwrap_or_default())
    }

    /// Those whose TLS is opened. Without a flag there are none.
    pub fn hosts(&self) -> impl Iterator<Item = &Target> {
        self.remotes.iter().filter(|_| self.fetches()).filter_map(|remote| match &remote.address {
            Address::Web(origin) => Some(&origin.target),
            Address::Ssh(_) => None,
        })
    }

    /// The web host and the name of each repository that takes pushes.
    pub fn repositories(&self) -> Vec<(String, String)> {
        let place = |Remote { address, .. }: &Remote| {
            let host = match address {
                Address::Web(origin) => origin.authority.clone(),
                Address::Ssh(ssh) => ssh::server(self, ssh)
                    .ok()?
                    .host
                    .to_string()
                    .replace("ssh.github.com", "github.com"),
            };
            Some((host, address.repository().to_owned()))
        };
        self.remotes.iter().filter(|remote| remote.takes_pushes).filter_map(place).collect()
    }

    /// Settings for git inside. `signer` is the script that [`Git::signer`] gives.
    pub fn config(&self, gateway: SocketAddr, signer: &str) -> Vec<(String, String)> {
        let mut config = Vec::new();
        // With no TLS opened, a push comes to the gateway to be asked about.
        for remote in self.remotes.iter().filter(|_| self.asks && !self.fetches()) {
            let key = format!("url.http://{gateway}{}.pushInsteadOf", remote.route());
            let urls =
                remote.pushed_as.iter().filter(|_| matches!(remote.address, Address::Web(_)));
            config.extend(urls.map(|url| (key.clone(), url.clone())));
        }
        if self.rights.contains(&GitRight::Sign) {
            let programs = ["gpg.program", "gpg.ssh.program", "gpg.x509.program"];
            config.extend(programs.map(|key| (key.into(), signer.into())));
            // Git would run this inside, where no key is. The supervisor picks the key in any case.
            config.push(("gpg.ssh.defaultKeyCommand".into(), "echo key::outside".into()));
        }
        config
    }

    pub fn signer(&self, gateway: SocketAddr) -> Option<String> {
        let helper =
            self.helper_line("sign", gateway).filter(|_| self.rights.contains(&GitRight::Sign));
        Some(format!("#!/bin/sh\nexec {} \"$@\"\n", helper?))
    }

    pub fn ssh_command(&self, gateway: SocketAddr) -> Option<String> {
        self.helper_line("ssh", gateway).filter(|_| self.serves_ssh())
    }

    fn helper_line(&self, role: &str, gateway: SocketAddr) -> Option<String> {
        Some(format!("{} git-helper {role} {gateway} --", shell_word(self.helper.as_ref()?)))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Fetch,
    Push,
    Both,
}

impl Remote {
    /// Its path on the gateway.
    fn route(&self) -> String {
        let place = match &self.address {
            Address::Web(origin) => &origin.authority,
            Address::Ssh(ssh) => &ssh.destination,
        };
        format!("{ROUTES}/{place}/{}.git", self.address.repository().replace(' ', "%20"))
    }

    async fn allow_fetch(&self, gate: &Gate) -> Result<(), Rejection> {
        let detail = "It reads this repository with your login, which stays outside. A yes holds \
                      for the rest of the run.";
        self.allow(gate, &self.may_fetch, "fetch", detail).await
    }

    /// Large files go out before the push that they belong to.
    async fn allow_upload(&self, gate: &Gate) -> Result<(), Rejection> {
        self.allow_to_start_push(gate)?;
        let detail = "It uploads or locks large files (LFS) with your login, which stays outside. A \
                      yes holds for the rest of the run. Each push is asked about on its own.";
        self.allow(gate, &self.may_upload, "push", detail).await
    }

    async fn allow(
        &self,
        gate: &Gate,
        given: &AtomicBool,
        verb: &str,
        detail: &str,
    ) -> Result<(), Rejection> {
        if given.load(Ordering::Relaxed)
            || gate.ask(Some(Question::new(verb, &self.address, detail))).await
        {
            given.store(true, Ordering::Relaxed);
            return Ok(());
        }
        Err(self.refuse(gate, verb))
    }

    /// Git says what it pushes only once it has the remote's refs, so the question comes later.
    fn allow_to_start_push(&self, gate: &Gate) -> Result<(), Rejection> {
        if !self.takes_pushes {
            let flag = vec!["--git-remote".into(), self.address.to_string()];
            return Err(gate.refuse("push", &self.address, "it is only fetched from".into(), flag));
        }
        let is_open = self.may_upload.load(Ordering::Relaxed) || gate.asker.get().is_some();
        if is_open { Ok(()) } else { Err(self.refuse(gate, "push")) }
    }

    fn refuse(&self, gate: &Gate, verb: &str) -> Rejection {
        let reason = format!("this run may not {verb}");
        gate.refuse(verb, &self.address, reason, vec!["--git".into(), verb.into()])
    }
}
