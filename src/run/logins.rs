//! What the wrapped tool has stored. An API key or a subscription's login stays outside, and the
//! tool sees a placeholder. A login that cannot is let in when there is no key, and the user is told.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;
use serde_json::{Value, json};

use super::references::{is_literal, with_variables};
use super::servers;
use crate::base::document;
use crate::base::document::{Format, first_name};
use crate::base::pattern::literal_pattern;
use crate::base::text::{printable, shell_word};
use crate::egress::Egress;
use crate::egress::model::provider::{Provider, Providers, from_env, is_built_in, variable};
use crate::egress::model::route::placeholder;
use crate::egress::model::subscription::login;
use crate::egress::model::subscription::service::Service;
use crate::egress::model::vault::KeySource;
use crate::policy::Policy;
use crate::policy::models::{KeptLogin, UpstreamError};
use crate::policy::profile::Names;
use crate::policy::wiring::{Login, LoginKind, Subscription};
use crate::protect::secrets::Masks;
use crate::protect::secrets::content::Check;

#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    #[error(
        "the token cap cannot be held: the subscription login in {} would be inside the sandbox, \
         and so cannot be metered; give an API key, or drop the cap", printable(.0)
    )]
    Unmetered(PathBuf),
    #[error("{} names a model server that cannot be used; correct it, or use --upstream", printable(.path))]
    Url { path: PathBuf, source: UpstreamError },
    #[error(
        "{} cannot be read as settings, so the keys in it cannot be kept out; correct it, or name \
         it in --read", printable(.0)
    )]
    Unreadable(PathBuf),
    #[error(
        "`{field}` in {} takes a model server from a file, a command or a variable that is not \
         set; set it, write the URL out, or use --upstream", printable(.path)
    )]
    UnknownUrl { path: PathBuf, field: String },
    #[error("cannot make a placeholder")]
    Random(#[source] std::io::Error),
}

/// One of the files that the profile names, as it is at launch.
struct Stored {
    path: PathBuf,
    /// Where it was read, free of links.
    real: PathBuf,
    rule: Login,
    bytes: Vec<u8>,
    tree: Value,
    /// The user named it in `--read` or `--write`.
    is_named: bool,
    /// The command gets the real file.
    is_inside: bool,
    /// Its subscriptions that stay outside.
    kept: Vec<KeptLogin>,
}

#[derive(Default)]
pub struct Logins {
    stored: Vec<Stored>,
    /// To tell the user before the command starts.
    pub notices: Vec<String>,
}

impl Logins {
    /// Adds the keys, servers, hosts and file rules that the logins call for to the policy.
    pub fn admit(policy: &mut Policy, configured: &Providers) -> Result<Self, LoginError> {
        let mut logins = Self { stored: Vec::new(), notices: policy.notices.clone() };
        for (path, rule) in &policy.logins {
            logins.stored.extend(Stored::read(path, rule, policy)?);
        }
        let lists_servers = logins.stored.iter().any(|stored| stored.rule.servers.is_some());
        let trees =
            logins.stored.iter().filter(|_| lists_servers).map(|stored| stored.tree.clone());
        let trees = Vec::from_iter(trees);
        for stored in &mut logins.stored {
            if stored.rule.servers.is_some() {
                servers::route(&stored.rule, &mut stored.tree, &trees, policy, configured)
                    .map_err(|source| LoginError::Url { path: stored.path.clone(), source })?;
                stored.bytes = stored.tree.to_string().into();
            }
        }
        for stored in &logins.stored {
            stored.give_keys(policy, configured)?;
            let is_on = |field: &&String| document::get(&stored.tree, field) == Some(&json!(true));
            logins.notices.extend(stored.rule.conflicts.iter().filter(is_on).map(|field| {
                let path = printable(&stored.path);
                format!("`{field}` in {path} starts a sandbox that cannot run in ours; turn it off")
            }));
        }
        route_given_tokens(policy, configured);
        logins.follow_switches(policy, configured);
        for stored in &mut logins.stored {
            stored.check_servers(policy, configured)?;
            stored.keep_outside(policy, configured)?;
        }
        let has_route = !policy.models.logins.is_empty()
            || policy.models.providers.iter().any(|name| is_routed(name, policy, configured));
        for stored in &mut logins.stored {
            logins.notices.extend(stored.subscribe(policy, configured, has_route)?);
        }
        for (path, rule) in &policy.logins {
            let pattern = literal_pattern(path);
            if rule.kind == LoginKind::Copy {
                let copy = logins.copy_of(path, rule);
                policy.files.settings.push(path.clone());
                policy.files.login_copies.insert(path.clone(), copy.into());
            }
            // A token is renewed in place. Any other login, if planted, would steer the next run.
            if rule.kind != LoginKind::Copy && logins.subscriptions().any(|inside| inside == path) {
                policy.files.hide.push(format!("!{pattern}"));
                // Another field can name a server that the tool trusts, or takes settings from.
                let renews = rule.subscriptions.values().any(|it| !it.renews.is_empty());
                if rule.kind == LoginKind::Logins || renews {
                    let stored = logins.stored.iter().filter(|stored| stored.path == *path);
                    let renewed = stored.flat_map(Stored::logged_in).flat_map(|(_, it)| &it.renews);
                    policy.files.harmless.entry(path.clone()).or_default().extend(renewed.cloned());
                    policy.files.protect.push(pattern);
                }
                continue;
            }
            policy.files.hide.extend((rule.kind != LoginKind::Settings).then(|| pattern.clone()));
            policy.files.protect.push(pattern);
        }
        for name in policy.asked_providers.iter().filter(|name| is_built_in(name)) {
            if !is_routed(name, policy, configured) {
                let keys = Provider::named(name).key_places().join(" or ");
                logins.notices.push(format!(
                    "--provider {name} has no key, so it gets no route; set {keys}, or name a \
                     server with --upstream {name}=URL"
                ));
            }
        }
        if let Some((tool, provider)) =
            policy.wiring.name.as_ref().zip(policy.models.providers.first())
            && !has_route
            && policy.models.upstreams.is_empty()
            && logins.subscriptions().next().is_none()
            && !policy.models.stored_providers.contains(provider)
        {
            let key = variable(provider, "API_KEY");
            logins.notices.push(format!(
                "no key or login was found for {tool}; set {key}, or log in once outside the sandbox"
            ));
        }
        Ok(logins)
    }

    /// Adds each provider that the user has chosen by the tool's own variable.
    fn follow_switches(&mut self, policy: &mut Policy, configured: &Providers) {
        let setting = |name: &str| {
            let field = format!("env.{name}");
            let stored = self.stored.iter().find_map(|it| document::get(&it.tree, &field));
            let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
            stored.map(text).or_else(|| from_env(name))
        };
        let is_on =
            |value: String| !["", "0", "false", "no", "off"].contains(&&*value.to_lowercase());
        for (name, routed) in policy.wiring.routed.clone() {
            let Some(switch) = routed.switch.filter(|it| setting(it).is_some_and(is_on)) else {
                continue;
            };
            let provider = Provider::named(&name);
            if !is_routed(&name, policy, configured) {
                let keys = provider.key_places().join(" or ");
                self.notices.push(format!("{switch} is set, but {name} has no key; set {keys}"));
            } else if !has_server(&name, policy, configured) {
                let origin = provider.origin_with(setting);
                policy.models.upstreams.extend(origin.map(|origin| (name.clone(), origin)));
            }
            // Also without a route, or the tool would send the user's code to another provider.
            policy.environment.insert(switch.into(), "1".into());
            policy.models.stored_providers.insert(name.clone());
            policy.models.providers.insert(0, name);
        }
    }

    /// What the command's private copy of `path` holds.
    fn copy_of(&mut self, path: &Path, rule: &Login) -> String {
        let stored = self.stored.iter().find(|stored| stored.path == path);
        let copy = stored.map(|stored| without_other_tokens(stored.rewritten()));
        let path = &on_host(path, rule);
        if path.exists() && copy.as_ref().is_none_or(String::is_empty) {
            self.notices.push(format!(
                "{} is damaged, too large or holds a private key, so the command starts without \
                 its settings; correct it, or name it in --read",
                printable(path)
            ));
        }
        copy.filter(|copy| !copy.is_empty()).unwrap_or_else(|| json!(rule.add).to_string())
    }

    /// The files whose tokens the command can read.
    pub fn subscriptions(&self) -> impl Iterator<Item = &Path> {
        self.stored.iter().filter(|stored| stored.is_inside).map(|stored| &*stored.path)
    }

    /// Puts a copy without keys over each file. Returns the providers whose placeholder one shows.
    pub fn mask(&self, masks: &mut Masks, egress: &Egress) -> BTreeSet<String> {
        let mut shown = BTreeSet::new();
        for stored in self.stored.iter().filter(|stored| !stored.is_inside && !stored.is_named) {
            let content = match (stored.rule.kind, Format::of(&stored.path)) {
                (LoginKind::Settings, _) => stored.without_secrets().map(without_other_tokens),
                (LoginKind::Copy, _) => None,
                (_, Format::Json) => Some(stored.with_placeholders(egress, &mut shown)),
                _ => None,
            };
            content.into_iter().for_each(|text| masks.add(stored.path.clone(), text.into()));
        }
        shown
    }
}

impl Stored {
    /// No setting is ever read from the workspace.
    fn read(path: &Path, rule: &Login, policy: &Policy) -> Result<Option<Self>, LoginError> {
        // The other kinds' paths have been resolved.
        let followed = (rule.kind == LoginKind::Copy)
            .then(|| on_host(path, rule).canonicalize().ok())
            .flatten();
        let real = followed.as_deref().unwrap_or(path);
        let opened =
            crate::sys::files::open_without_links(real, OFlag::O_RDONLY | OFlag::O_NONBLOCK);
        let Some(file) = opened.ok().filter(|_| !real.starts_with(&policy.files.workspace)) else {
            return Ok(None);
        };
        let mut bytes = Vec::new();
        let length =
            std::fs::File::from(file).take(document::MAX_BYTES + 1).read_to_end(&mut bytes);
        let is_whole = length.is_ok_and(|length| length as u64 <= document::MAX_BYTES);
        let is_named = policy.files.named_read.iter().any(|named| named == path);
        let (path, real, rule) = (path.to_owned(), real.to_owned(), rule.clone());
        match is_whole.then(|| Format::of(&path).parse(&bytes)).flatten() {
            Some(tree) => {
                let (is_inside, kept) = Default::default();
                Ok(Some(Self { path, real, rule, bytes, tree, is_named, is_inside, kept }))
            }
            None if rule.kind == LoginKind::Settings && !rule.keys.is_empty() && !is_named => {
                Err(LoginError::Unreadable(path))
            }
            // The tool has its own words for a broken file.
            None => Ok(None),
        }
    }

    fn text(&self, field: &str) -> Option<&str> {
        document::get(&self.tree, field)?.as_str().filter(|text| is_literal(text))
    }

    /// The field's text, with the values of the variables that it names.
    fn value(&self, field: &str) -> Option<String> {
        let text = with_variables(document::get(&self.tree, field)?.as_str()?)?;
        is_literal(&text).then_some(text)
    }

    fn found<'a>(
        &'a self,
        fields: &'a BTreeMap<String, Names>,
    ) -> impl Iterator<Item = (&'a String, (&'a str, String))> {
        fields.iter().filter_map(|(provider, fields)| {
            Some((
                provider,
                fields.as_slice().iter().find_map(|field| Some((&**field, self.value(field)?)))?,
            ))
        })
    }

    fn logged_in(&self) -> impl Iterator<Item = (&String, &Subscription)> {
        self.rule.subscriptions.iter().filter(|(_, login)| self.text(&login.field).is_some())
    }

    fn give_keys(&self, policy: &mut Policy, configured: &Providers) -> Result<(), LoginError> {
        for (provider, (field, key)) in self.found(&self.rule.keys) {
            // Such a key came with the subscription, and would be billed apart from it.
            if self.logged_in().any(|(subscribed, _)| subscribed == provider)
                || policy.models.stored_keys.contains_key(provider)
            {
                continue;
            }
            policy.models.stored_keys.insert(provider.clone(), key.into());
            if Provider::named(provider).tokens.iter().any(|token| field.ends_with(token)) {
                policy.models.stored_as_tokens.insert(provider.clone());
            }
        }
        for (provider, (_, url)) in self.found(&self.rule.urls) {
            if !has_server(provider, policy, configured) {
                let unusable = |source| LoginError::Url { path: self.path.clone(), source };
                policy.models.upstreams.insert(provider.clone(), url.parse().map_err(unusable)?);
            }
        }
        Ok(())
    }

    /// A key that the settings pair with a server must not go to the provider's own instead.
    fn check_servers(&self, policy: &Policy, configured: &Providers) -> Result<(), LoginError> {
        for (provider, fields) in &self.rule.urls {
            let text = |field| document::get(&self.tree, field)?.as_str();
            if let Some(field) =
                fields.as_slice().iter().find(|it| text(it).is_some_and(|url| !url.is_empty()))
                && !has_server(provider, policy, configured)
                && has_key(provider, policy, configured)
            {
                return Err(LoginError::UnknownUrl {
                    path: self.path.clone(),
                    field: field.clone(),
                });
            }
        }
        Ok(())
    }

    /// Keeps all the subscriptions that the run needs of this file outside, or else none.
    fn keep_outside(
        &mut self,
        policy: &mut Policy,
        configured: &Providers,
    ) -> Result<(), LoginError> {
        let (mut kept, mut variables) = (Vec::new(), Vec::new());
        let needed = self.logged_in().filter(|(name, _)| !is_routed(name, policy, configured));
        for (_, subscription) in needed {
            let Some(fields) = subscription.outside.clone().filter(|_| !self.is_named) else {
                return Ok(());
            };
            let service = Service::named(fields.service);
            let tools = policy.tools.iter().map(|(program, _)| program);
            let own = policy.wiring.name.as_ref().map(|_| &policy.program);
            let mut programs = own.into_iter().chain(tools).map(|it| Some(&**it)).chain([None]);
            let client = programs.find_map(|program| service.client(program));
            let Some((client, token)) = client.zip(self.text(&fields.access)) else {
                return Ok(());
            };
            let placeholder = placeholder().map_err(LoginError::Random)?;
            let login = KeptLogin { file: self.real.clone(), fields, placeholder, client };
            let shown = |name: &String| (name.into(), login::shown_token(&login, token).into());
            variables.extend(subscription.variable.as_ref().map(shown));
            kept.push(login);
        }
        policy.environment.extend(variables);
        policy.models.logins.extend(kept.iter().cloned());
        self.kept = kept;
        Ok(())
    }

    /// Lets this file's subscriptions in, or says why not.
    fn subscribe(
        &mut self,
        policy: &mut Policy,
        configured: &Providers,
        has_route: bool,
    ) -> Result<Option<String>, LoginError> {
        let (all, path): (Vec<_>, _) = (self.logged_in().collect(), shell_word(&self.path));
        let unused =
            |why: &str| Ok(Some(format!("the subscription login in {path} is not used: {why}")));
        let is_given = |(name, _): &(&String, _)| policy.models.subscribed.contains_key(*name);
        if !self.kept.is_empty() || all.iter().all(is_given) {
            return Ok(None);
        }
        let is_needed = |(provider, _): &&(&String, _)| !is_routed(provider, policy, configured);
        let needed: Vec<_> = all.iter().filter(is_needed).map(|(_, login)| *login).collect();
        if needed.is_empty() {
            return unused("an API key or a server is set, and comes first");
        }
        if policy.limits.tokens().has_cap() {
            let refusal = Err(LoginError::Unmetered(self.path.clone()));
            return if has_route { unused("it cannot be metered") } else { refusal };
        }
        let entries = self.tree.as_object().map_or(0, |table| table.len());
        if self.rule.kind == LoginKind::Logins && entries > all.len() && !self.is_named {
            return unused(&format!(
                "other keys share the file; to let all in, add --write {path}"
            ));
        }
        let hosts: Vec<_> = needed.iter().flat_map(|login| login.hosts.iter().cloned()).collect();
        let names = hosts.iter().map(ToString::to_string).collect::<Vec<_>>().join(" and ");
        policy.network.hosts.extend(hosts);
        for login in needed {
            let given = login.variable.as_ref().zip(self.text(&login.field));
            policy.environment.extend(given.map(|(name, token)| (name.into(), token.into())));
        }
        self.is_inside = true;
        Ok(Some(format!(
            "the subscription token in {path} is inside the sandbox, where every command can read \
             it, and can reach {names}; an API key would stay outside"
        )))
    }

    fn secret_fields(&self) -> Vec<&str> {
        let Login { keys, urls, secrets, .. } = &self.rule;
        let named = keys.values().chain(urls.values()).flat_map(Names::as_slice);
        named.chain(secrets).map(String::as_str).collect()
    }

    /// The file without the fields that the profile names, and with those that it adds.
    fn rewritten(&self) -> String {
        let format = Format::of(&self.path);
        format.rewrite(&self.bytes, &self.secret_fields(), &self.rule.add).unwrap_or_default()
    }

    /// `None` if the file can be shown as it is.
    fn without_secrets(&self) -> Option<String> {
        let fields = self.secret_fields();
        let holds = |field: &&str| document::remove(&mut self.tree.clone(), field);
        // A comment may hold a key that is no longer in use.
        let mentions = |field: &&str| {
            let name = field.rsplit('.').next().unwrap_or(field);
            memchr::memmem::find(&self.bytes, name.as_bytes()).is_some()
        };
        let has_secret =
            !self.rule.keys.is_empty() && (fields.iter().any(holds) || fields.iter().any(mentions));
        (has_secret || !self.rule.add.is_empty()).then(|| self.rewritten())
    }

    /// Only the entries of the routed providers and the kept subscriptions, with placeholders.
    fn with_placeholders(&self, egress: &Egress, providers: &mut BTreeSet<String>) -> String {
        let mut shown = json!({});
        for (provider, fields) in &self.rule.keys {
            let Some((key, field)) = egress.placeholder(provider).zip(fields.as_slice().first())
            else {
                continue;
            };
            let entry = first_name(field);
            shown[entry] = match (field.split_once('.'), self.value(field)) {
                (None, _) => key.into(),
                (Some((_, inner)), Some(_)) => {
                    json!({"type": self.tree[entry]["type"], inner: key})
                }
                (Some(_), None) => continue,
            };
            providers.insert(provider.clone());
        }
        self.kept.iter().for_each(|kept| login::show(kept, &self.tree, &mut shown));
        format!("{shown:#}\n")
    }
}

/// A subscription's token that is in its variable needs no renewal, and takes the model route.
fn route_given_tokens(policy: &mut Policy, configured: &Providers) {
    for (provider, login) in policy.logins.iter().flat_map(|(_, rule)| &rule.subscriptions) {
        if let Some(variable) = &login.routed_as
            && let Some(token) = from_env(variable)
            && !has_key(provider, policy, configured)
        {
            policy.models.stored_keys.insert(provider.clone(), token.into());
            policy.models.stored_as_tokens.insert(provider.clone());
            policy.models.subscribed.insert(provider.clone(), variable.clone());
        }
    }
}

/// The file that the copy at `path` is made from.
fn on_host(path: &Path, rule: &Login) -> PathBuf {
    let moved = rule.moved_to.as_ref().zip(path.file_name());
    moved.map_or_else(|| path.to_owned(), |(folder, name)| folder.join(name))
}

/// Such as an MCP server's. This mask takes the place of the one that would have left them out.
fn without_other_tokens(text: String) -> String {
    let Some(finding) = Check::Settings.inspect(text.as_bytes()) else { return text };
    String::from_utf8_lossy(&finding.shown.unwrap_or_default()).into()
}

pub(super) fn has_server(provider: &str, policy: &Policy, configured: &Providers) -> bool {
    policy.models.upstreams.contains_key(provider)
        || configured.get(provider).is_some_and(|provider| provider.url.is_some())
        || Provider::named(provider).server_from_env().is_some()
}

fn is_routed(provider: &str, policy: &Policy, configured: &Providers) -> bool {
    has_server(provider, policy, configured) || has_key(provider, policy, configured)
}

fn has_key(provider: &str, policy: &Policy, configured: &Providers) -> bool {
    policy.models.stored_keys.contains_key(provider)
        || configured.get(provider).is_some_and(|provider| provider.key.is_some())
        || KeySource::find(&Provider::named(provider)).is_some()
}
