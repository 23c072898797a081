//! Where a subscription's calls go, and how its token is renewed. The services are in services.toml.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use bstr::ByteSlice;
use hyper::Method;
use serde::Deserialize;

use crate::base::paths::{parent, read_regular};
use crate::egress::model::endpoint::{Call, Endpoint};
use crate::policy::models::Origin;
use crate::policy::network::HostRule;
use crate::policy::requests::RequestRule;
use crate::policy::wiring::ServiceName;

/// Gemini CLI's largest script has 18 MB.
const MAX_SCRIPT_BYTES: u64 = 64 << 20;

static BUILT_IN: LazyLock<BTreeMap<ServiceName, Service>> = LazyLock::new(|| {
    toml::from_str(include_str!("services.toml")).expect("a test reads the built-in services")
});

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Service {
    /// Whose prices and dialect apply.
    pub provider: String,
    /// The token goes to no others.
    pub hosts: Vec<HostRule>,
    /// What stands for the API's version in the path of a model call.
    #[serde(default)]
    base: String,
    /// By this a tool tells a subscription's token from a key.
    #[serde(default)]
    pub prefix: String,
    /// What the tools need besides model calls.
    requests: Vec<RequestRule>,
    pub renewal: Option<Renewal>,
}

/// OAuth's `refresh_token` grant.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Renewal {
    pub url: Origin,
    client_id: Option<String>,
    /// Fields of the request that are the tool's own, each with its constant in the tool's scripts.
    #[serde(default)]
    from_tool: BTreeMap<String, String>,
    /// The server takes JSON, and no form.
    #[serde(default)]
    pub json: bool,
}

impl Service {
    pub fn named(name: ServiceName) -> &'static Self {
        &BUILT_IN[&name]
    }

    pub fn lists(&self, method: &Method, path: &str) -> bool {
        self.requests.iter().any(|rule| rule.allows(method.as_str(), path))
    }

    /// `None` for the rest of the account.
    pub fn call(&self, method: &Method, path: &str) -> Option<Call> {
        if self.lists(method, path) {
            return Some(Call { endpoint: Endpoint::Free, name: None });
        }
        let rest = path.strip_prefix(&self.base).filter(|rest| rest.starts_with('/'))?;
        Call::of(method, rest).or_else(|| Call::of(method, &format!("/v1{rest}")))
    }

    /// The fields by which a renewal names the tool. `None` if they are not beside its `program`.
    pub fn client(&self, program: Option<&Path>) -> Option<BTreeMap<String, String>> {
        let Some(renewal) = &self.renewal else { return Some(BTreeMap::new()) };
        if let Some(id) = &renewal.client_id {
            return Some([("client_id".into(), id.clone())].into());
        }
        let listed = parent(&program?.canonicalize().ok()?).read_dir().ok()?.flatten();
        let is_script = |path: &Path| path.extension().is_some_and(|end| end == "js");
        let mut scripts = Vec::from_iter(listed.filter(|item| is_script(&item.path())));
        // A bundler puts nearly all of a tool in its largest script.
        scripts.sort_by_cached_key(|item| item.metadata().map_or(0, |found| found.len()));
        scripts.iter().rev().find_map(|script| {
            let text = read_regular(&script.path(), MAX_SCRIPT_BYTES).ok()?;
            let field = |(field, name): (&String, &String)| {
                let (_, rest) = text.split_once_str(&format!(" {name} = \""))?;
                Some((field.clone(), rest.split_once_str("\"")?.0.to_str().ok()?.to_owned()))
            };
            renewal.from_tool.iter().map(field).collect()
        })
    }
}
