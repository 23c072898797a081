//! A route for each OpenAI-compatible server that a tool's settings list.

use std::collections::BTreeMap;

use serde_json::Value;

use super::logins::has_server;
use crate::egress::model::provider::{Provider, Providers, from_env, variable};
use crate::policy::Policy;
use crate::policy::models::UpstreamError;
use crate::policy::wiring::Servers;

/// Makes each entry in `tree` name its route's variables. `stored` are all of the tool's files, in
/// which a key lies under its variable's name, at the top or in `env`.
pub fn route(
    rule: &Servers,
    tree: &mut Value,
    stored: &[Value],
    policy: &mut Policy,
    configured: &Providers,
) -> Result<(), UpstreamError> {
    let list = tree.pointer_mut(&format!("/{}", rule.list.replace('.', "/")));
    let mut routed = BTreeMap::new();
    for entry in list.and_then(Value::as_array_mut).into_iter().flatten() {
        let text = |field: &str| entry[field].as_str().filter(|text| !text.contains('$'));
        let Some((url, name)) = text(&rule.url).zip(text(&rule.variable)) else { continue };
        let Some(provider) = provider_of(name) else { continue };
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
        policy.models.stored_keys.extend(key.map(|key| (provider.clone(), key.into())));
        entry[&rule.url] = format!("${}", variable(&provider, "BASE_URL")).into();
        entry[&rule.variable] = variable(&provider, "API_KEY").into();
    }
    Ok(())
}

/// Named after the key's variable, so that a known provider keeps its prices.
fn provider_of(variable: &str) -> Option<String> {
    let name = variable.trim_end_matches("_API_KEY").to_ascii_lowercase().replace('_', "-");
    let is_plain = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    let has_own_dialect = Provider::named(&name).api != Provider::default().api;
    is_plain.then(|| if has_own_dialect { name + "-compatible" } else { name })
}
