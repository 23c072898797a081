//! A route for each OpenAI-compatible server that a tool's settings list.

use std::collections::BTreeMap;

use serde_json::Value;

use super::logins::has_server;
use crate::egress::model::provider::{Provider, Providers, from_env, variable};
use crate::policy::Policy;
use crate::policy::models::UpstreamError;
use crate::policy::wiring::Login;

/// Makes each entry in `tree` name its route's variables. `stored` are all of the tool's files, in
/// which a key lies under its variable's name, at the top or in `env`.
pub fn route(
    login: &Login,
    tree: &mut Value,
    stored: &[Value],
    policy: &mut Policy,
    configured: &Providers,
) -> Result<(), UpstreamError> {
    let Some(rule) = &login.servers else { return Ok(()) };
    let list = tree.pointer_mut(&format!("/{}", rule.list.replace('.', "/")));
    let mut routed = BTreeMap::new();
    let entries: Vec<(Option<&String>, &mut Value)> = match list {
        Some(Value::Array(list)) => list.iter_mut().map(|entry| (None, entry)).collect(),
        Some(Value::Object(table)) => table.iter_mut().map(|(id, it)| (Some(id), it)).collect(),
        _ => Vec::new(),
    };
    for (id, entry) in entries {
        let is_value = |text: &&str| !text.contains('$') && !text.starts_with('!');
        let text = |field: &str| entry[field].as_str().filter(is_value);
        let Some((url, name)) = text(&rule.url).zip(text(&rule.variable)) else { continue };
        let is_openai = |field: &String| text(field).is_some_and(|api| api.starts_with("openai"));
        let is_named_apart = id.is_some_and(|id| login.urls.contains_key(id));
        if is_named_apart || !rule.api.as_ref().is_none_or(is_openai) {
            continue;
        }
        let Some(provider) = provider_of(id.map_or(name, String::as_str)) else { continue };
        // A key has one route, so a second server for it is not reached.
        if routed.entry(provider.clone()).or_insert_with(|| url.to_owned()) != url {
            continue;
        }
        if !has_server(&provider, policy, configured) {
            policy.models.upstreams.insert(provider.clone(), url.parse()?);
        }
        policy.models.stored_providers.insert(provider.clone());
        let places = stored.iter().flat_map(|file| [&file[name], &file["env"][name]]);
        let key =
            from_env(name).or_else(|| places.filter_map(Value::as_str).next().map(Into::into));
        let key = key.or_else(|| id.map(|_| name.to_owned()));
        policy.models.stored_keys.extend(key.map(|key| (provider.clone(), key.into())));
        entry[&rule.url] = format!("${}", variable(&provider, "BASE_URL")).into();
        // Where a key may stand, a bare name would be left out as one.
        let sign = if id.is_some() { "$" } else { "" };
        entry[&rule.variable] = format!("{sign}{}", variable(&provider, "API_KEY")).into();
    }
    Ok(())
}

/// Named after the entry or its key's variable, so that a known provider keeps its prices.
fn provider_of(variable: &str) -> Option<String> {
    let name = variable.trim_end_matches("_API_KEY").to_ascii_lowercase().replace('_', "-");
    let is_plain = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    let has_own_dialect = Provider::named(&name).api != Provider::default().api;
    is_plain.then(|| if has_own_dialect { name + "-compatible" } else { name })
}
