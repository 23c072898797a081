//! Package managers that ask their registry even when their cache has all that they need.

use std::collections::BTreeSet;
use std::ffi::OsStr;

use crate::base::denial::{Denial, Guarantee};
use crate::policy::Policy;

/// What makes each do without the registry.
const REMEDIES: [(&[&str], &str); 9] = [
    (&["uv", "uvx"], "add --env UV_OFFLINE=1"),
    (&["npm", "npx"], "add --env NPM_CONFIG_OFFLINE=true"),
    (&["cargo"], "add --env CARGO_NET_OFFLINE=true"),
    (&["pnpm"], "give it --offline"),
    (&["mvn", "mvnw"], "give it --offline"),
    (&["gradle", "gradlew"], "give it --offline"),
    (&["conda", "mamba", "micromamba"], "give it --offline"),
    (&["bundle"], "give it --local"),
    (&["pip", "pip3"], "give it --no-index, and --no-build-isolation to build a project"),
];

/// Beginnings of uv's options that decide this already, or that want what the cache cannot have.
const UV_DECIDED: [&str; 8] = [
    "--offline",
    "--no-offline",
    "--refresh",
    "--reinstall",
    "--upgrade",
    "--no-cache",
    "-U",
    "-P",
];

/// The option that keeps uv to its cache, if it is the command and can get no host.
///
/// uv fetches as it starts, before anyone could `allow` a host. The programs that it then runs may
/// still be given one, and they inherit no option, as they would a variable.
pub fn uv_option(policy: &Policy) -> Option<&'static str> {
    let (network, credentials) = (&policy.network, &policy.credentials);
    let is_closed = network.rules().0.is_empty()
        && network.get.is_empty()
        && credentials.secrets.is_empty()
        && credentials.git.is_empty()
        && credentials.forge.is_none()
        && credentials.registries != Some(true);
    let [program, subcommand, rest @ ..] = &policy.command[..] else { return None };
    let builds = std::path::Path::new(program).ends_with("uv")
        && (subcommand == "run" || subcommand == "build");
    let decides = |word: &str| UV_DECIDED.iter().any(|option| word.starts_with(option));
    let is_decided = rest.iter().filter_map(|word| word.to_str()).any(decides)
        || policy.environment.contains_key(OsStr::new("UV_OFFLINE"));
    // A trial run is there to learn the hosts.
    (builds && is_closed && !is_decided && !policy.asks && !policy.watches_reads)
        .then_some("--offline")
}

/// For a run that failed, and executed the programs with these `names`.
pub fn advice(policy: &Policy, names: &BTreeSet<String>, denials: &[Denial]) -> Vec<String> {
    if uv_option(policy).is_some() {
        let advice = "uv ran offline, as no host is allowed. If it lacked a package, add \
                      --allow-host for its index; with --env UV_OFFLINE=0 the run names the host";
        return vec![advice.into()];
    }
    let wants_host = |denial: &Denial| {
        denial.guarantee == Guarantee::Network
            && denial.flag.first().is_some_and(|it| it == "--allow-host" || it == "--allow-port")
    };
    if !denials.iter().any(wants_host) {
        return Vec::new();
    }
    let advise = |(programs, remedy): &(&[&str], &str)| {
        let name = programs.iter().find(|name| names.contains(**name))?;
        Some(format!("if {name} was denied its registry but needs nothing new, {remedy}"))
    };
    REMEDIES.iter().filter_map(advise).collect()
}
