//! The user's login for an HTTPS remote, from where git itself would take it.

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::HeaderValue;

use super::{Git, Remote};
use crate::egress::credentials::programs;
use crate::egress::credentials::secret::{Spellings, sensitive};
use crate::egress::gate::Gate;
use crate::policy::models::Origin;

impl Remote {
    /// `None` if the user has no login there, as for a public repository.
    pub(super) async fn authorization(
        &self,
        gate: &Gate,
        git: &Git,
        origin: &Origin,
    ) -> Option<HeaderValue> {
        let (mut known, spellings) = (self.authorization.lock().await, &gate.credentials.spellings);
        if known.is_none() {
            let text = match extra_header(git, origin) {
                Some(text) => text,
                None => self.ask_helper(git, origin, spellings).await?,
            };
            *known = spellings.add(text.rsplit(' ').next()?).then(|| sensitive(text))?;
        }
        gate.tally.credential_used("git", &origin.target);
        known.clone()
    }

    /// A helper may have a fresh token by the next request.
    pub(super) async fn forget_authorization(&self) {
        *self.authorization.lock().await = None;
    }

    async fn ask_helper(
        &self,
        git: &Git,
        origin: &Origin,
        spellings: &Spellings,
    ) -> Option<String> {
        let basic = |user: &str, password: &str| {
            let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
            let is_dummy = password.is_empty() || password == "x-oauth-basic";
            spellings
                .add(if is_dummy { user } else { password })
                .then(|| format!("Basic {encoded}"))
        };
        let mut request = format!("url={origin}\n");
        match &self.login {
            Some((user, Some(password))) => return basic(user, password),
            Some((user, None)) if !user.contains(char::is_control) => {
                request += &format!("username={user}\n")
            }
            _ => {}
        }
        // The empty helper drops those that git finds by itself, which are among the others again.
        let settings = git.settings().0.iter().filter(|(name, _)| name.starts_with("credential."));
        let reset = ("credential.helper".to_owned(), String::new());
        let mut command = git.programs.command("git");
        for (index, (name, value)) in [&reset].into_iter().chain(settings).enumerate() {
            command
                .env(format!("GIT_CONFIG_KEY_{index}"), name)
                .env(format!("GIT_CONFIG_VALUE_{index}"), value);
            command.env("GIT_CONFIG_COUNT", (index + 1).to_string());
        }
        command.args(["credential", "fill"]);
        let answer = programs::output(command, request.as_bytes()).await.ok()?.stdout;
        let answer = String::from_utf8_lossy(&answer);
        let field = |name| answer.lines().find_map(|line| line.strip_prefix(name));
        match (field("username=").zip(field("password=")), &self.login) {
            (Some((user, password)), _) => basic(user, password),
            // A token that stands alone in the URL.
            (None, login) => basic(&login.as_ref()?.0, ""),
        }
    }
}

/// How CI systems leave their token in a checkout. Only a header that names this server counts.
fn extra_header(git: &Git, origin: &Origin) -> Option<String> {
    let is_for_origin = |url: &str| {
        url.parse::<Origin>().is_ok_and(|named| {
            (named.tls, &named.target) == (origin.tls, &origin.target)
                && format!("{}/", origin.path).starts_with(&format!("{}/", named.path))
        })
    };
    let headers = git.settings().each("http", "extraheader").filter(|(url, _)| is_for_origin(url));
    let logins = headers.filter_map(|(_, header)| header.split_once(':'));
    let login = logins.filter(|(name, _)| name.trim().eq_ignore_ascii_case("authorization")).last();
    Some(login?.1.trim().to_owned())
}
