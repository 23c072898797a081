//! Works out the command's final arguments and variables.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::prompt::PLACEHOLDER;
use crate::base::run_id::RunId;
use crate::egress::Egress;
use crate::keeper::invocation::Invocation;
use crate::policy::Policy;
use crate::protect::Survey;

/// Where a plan puts the command's private things.
pub struct Places<'a> {
    pub home: &'a Path,
    pub temporary: &'a Path,
    /// Holds the list of files for git to ignore.
    pub scratch: &'a Path,
    pub prompt_file: &'a Path,
    /// Those that must name a private folder in place of the host's.
    pub variables: &'a [(OsString, PathBuf)],
}

pub fn wants_prompt_file(policy: &Policy) -> bool {
    policy.command.iter().any(|argument| argument.as_bytes().contains_str(PLACEHOLDER))
}

/// Any granted socket may be a signing agent's.
pub fn can_sign(policy: &Policy) -> bool {
    !policy.network.sockets.is_empty()
}

/// `logged_in` are the providers whose placeholder is in a login file.
pub fn build(
    policy: &Policy,
    run: &RunId,
    places: &Places,
    survey: &Survey,
    egress: &Egress,
    logged_in: &BTreeSet<String>,
) -> Invocation {
    let arguments = arguments(policy, places, egress, logged_in);
    let mut environment = policy.environment.clone();
    let folders =
        [("HOME", places.home), ("TMPDIR", places.temporary), ("PWD", &policy.working_folder)];
    for (name, path) in folders {
        environment.entry(name.into()).or_insert_with(|| path.into());
    }
    if places.temporary != Path::new("/tmp") {
        // tmux ignores TMPDIR.
        environment.entry("TMUX_TMPDIR".into()).or_insert_with(|| places.temporary.into());
    }
    if nix::unistd::geteuid().is_root() {
        // As root, tar insists on giving files away, which takes a capability.
        environment.entry("TAR_OPTIONS".into()).or_insert("--no-same-owner".into());
    }
    environment.extend(places.variables.iter().map(|(name, path)| (name.clone(), path.into())));
    environment.insert("ARI_RUN".into(), run.as_str().into());
    let for_git = survey.environment(places.scratch, can_sign(policy));
    environment.extend(for_git.into_iter().map(|(name, value)| (name.into(), value)));
    environment
        .extend(egress.environment().into_iter().map(|(name, value)| (name.into(), value.into())));
    for (provider, routed) in &policy.wiring.routed {
        let Some((url, key)) = egress.base_url(provider).zip(egress.placeholder(provider)) else {
            continue;
        };
        environment.extend(routed.env.iter().map(|(name, value)| {
            (name.into(), value.replace("{base_url}", &url).replace("{key}", key).into())
        }));
    }
    Invocation {
        program: policy.program.clone(),
        arguments,
        environment,
        working_folder: policy.working_folder.clone(),
    }
}

/// The program's name, the profile's wiring, then the user's own.
fn arguments(
    policy: &Policy,
    places: &Places,
    egress: &Egress,
    logged_in: &BTreeSet<String>,
) -> Vec<OsString> {
    let folder = toml::Value::from(&*policy.working_folder.to_string_lossy()).to_string();
    let mut wiring: Vec<String> = policy
        .wiring
        .arguments
        .iter()
        .map(|argument| argument.replace("{folder}", &folder))
        .collect();
    for (provider, routed) in &policy.wiring.routed {
        let Some(url) = egress.base_url(provider) else { continue };
        let more = if logged_in.contains(provider) { &[][..] } else { &routed.without_login };
        let all = routed.arguments.iter().chain(more);
        wiring.extend(all.map(|argument| argument.replace("{base_url}", &url)));
    }
    let prompt_file = places.prompt_file.as_os_str().as_bytes();
    let (given, _) = policy.wiring.own_sandbox.take_out(&policy.command);
    let mut given = given
        .into_iter()
        .map(|argument| OsString::from_vec(argument.as_bytes().replace(PLACEHOLDER, prompt_file)));
    given.next().into_iter().chain(wiring.into_iter().map(OsString::from)).chain(given).collect()
}
