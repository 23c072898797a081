//! Works out the command's final arguments and variables.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use serde_json::Value;

use super::prompt::PLACEHOLDER;
use super::{launchers, offline, shell};
use crate::base::document;
use crate::base::run_id::RunId;
use crate::egress::Egress;
use crate::egress::credentials::TRUST_VARIABLES;
use crate::keeper::invocation::Invocation;
use crate::policy::Policy;
use crate::policy::environment::Environment;
use crate::policy::wiring::CommandRules;
use crate::protect::Survey;
use crate::sandbox::private::LAUNCHERS;

/// Files to make for the run, beside the prompt file.
pub type OwnFiles = Vec<(PathBuf, String)>;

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
    policy.credentials.signs() || !policy.network.sockets.is_empty()
}

/// `logged_in` are the providers whose placeholder is in a login file.
pub fn build(
    policy: &Policy,
    run: &RunId,
    places: &Places,
    survey: &Survey,
    egress: &Egress,
    logged_in: &BTreeSet<String>,
) -> (Invocation, OwnFiles) {
    let own_folder = places.prompt_file.parent().unwrap_or(places.temporary);
    let scripts = own_folder.join("scripts");
    let wiring = |rules| wiring(rules, &scripts, egress, logged_in);
    let arguments = arguments(policy, places, wiring(&policy.wiring));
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
    // sccache insists on finding its socket under the path that it has bound.
    if let Some(socket) = environment.get_mut(std::ffi::OsStr::new("SCCACHE_SERVER_UDS"))
        && *socket == *"/tmp/sccache.sock"
    {
        *socket = places.temporary.join("sccache.sock").into();
    }
    if nix::unistd::geteuid().is_root() {
        // As root, tar insists on giving files away, which takes a capability.
        environment.entry("TAR_OPTIONS".into()).or_insert("--no-same-owner".into());
    }
    environment.extend(places.variables.iter().map(|(name, path)| (name.clone(), path.into())));
    environment.insert("ARI_RUN".into(), run.as_str().into());
    let (mut files, git_config) =
        credentials(egress, own_folder, places.temporary, &mut environment);
    let for_git =
        survey.environment(places.scratch, places.temporary, can_sign(policy), &git_config);
    environment.extend(for_git.into_iter().map(|(name, value)| (name.into(), value)));
    environment
        .extend(egress.environment().into_iter().map(|(name, value)| (name.into(), value.into())));
    let routed =
        routed_variables(policy, egress, |name| environment.contains_key(OsStr::new(name)));
    environment.extend(routed.into_iter().map(|(name, value)| (name.into(), value.into())));
    let texts = policy.wiring.scripts.iter();
    files.extend(texts.map(|(name, text)| (scripts.join(name), text.clone())));
    let folder = own_folder.join(LAUNCHERS);
    for (program, rules) in &policy.tools {
        let script = launchers::script(program, rules, &wiring(rules));
        files.extend(rules.name.as_ref().map(|name| (folder.join(name), script)));
    }
    if let Some(path) = environment.get_mut(OsStr::new("PATH")).filter(|_| !policy.tools.is_empty())
    {
        *path = [folder.as_os_str(), path].join(OsStr::new(":"));
    }
    files.extend(shell::keep_search_path(own_folder, &mut environment));
    let (program, working_folder) = (policy.program.clone(), policy.working_folder.clone());
    let mut invocation = Invocation { program, arguments, environment, working_folder };
    if let Some(shell) = &policy.shell {
        files.extend(shell::start_with_copies(shell, policy, own_folder, &mut invocation));
    }
    (invocation, files)
}

/// Points clients at the run's certificate authority, and git at the stand-ins for ssh and gpg. Gives
/// the files for that, and git's settings.
fn credentials(
    egress: &Egress,
    own_folder: &Path,
    temporary: &Path,
    environment: &mut Environment,
) -> (OwnFiles, Vec<(String, String)>) {
    let (credentials, gateway, mut files) = (egress.credentials(), egress.address(), Vec::new());
    if let Some(authority) = &credentials.authority {
        let bundle = own_folder.join("certificates.pem");
        environment.extend(TRUST_VARIABLES.map(|name| (name.into(), bundle.clone().into())));
        files.push((bundle, authority.bundle.clone()));
    }
    // Their usual folders are hidden as key stores, and glab does not start without one to write.
    if credentials.secrets.iter().any(|secret| secret.forge.is_some()) {
        let folders = [("GH_CONFIG_DIR", "gh"), ("GLAB_CONFIG_DIR", "glab")];
        environment.extend(folders.map(|(name, tool)| (name.into(), temporary.join(tool).into())));
    }
    let Some(git) = &credentials.git else { return (files, Vec::new()) };
    if let Some(command) = git.ssh_command(gateway)
        && !environment.contains_key(OsStr::new("GIT_SSH_COMMAND"))
    {
        environment.insert("GIT_SSH_COMMAND".into(), command.into());
        environment.insert("GIT_SSH_VARIANT".into(), "ssh".into());
    }
    let signer = own_folder.join(LAUNCHERS).join("ari-git-sign");
    let config = git.config(gateway, &signer.to_string_lossy());
    files.extend(git.signer(gateway).map(|script| (signer, script)));
    (files, config)
}

/// The arguments that `rules` give a tool in this run, with `{folder}` still in them.
fn wiring(
    rules: &CommandRules,
    scripts: &Path,
    egress: &Egress,
    logged_in: &BTreeSet<String>,
) -> Vec<String> {
    let scripts = scripts.to_string_lossy();
    let mut wiring =
        Vec::from_iter(rules.arguments.iter().map(|it| it.replace("{scripts}", &scripts)));
    for (provider, routed) in &rules.routed {
        let Some(url) = egress.base_url(provider) else { continue };
        let more = if logged_in.contains(provider) { &[][..] } else { &routed.without_login };
        let all = routed.arguments.iter().chain(more);
        wiring.extend(all.map(|argument| argument.replace("{base_url}", &url)));
    }
    wiring
}

/// What the profile sets for the open routes. JSON objects that several put in one variable are merged.
fn routed_variables(
    policy: &Policy,
    egress: &Egress,
    is_set: impl Fn(&str) -> bool,
) -> BTreeMap<String, String> {
    let mut variables = BTreeMap::<String, String>::new();
    for (provider, routed) in &policy.wiring.routed {
        let Some((url, key)) = egress.base_url(provider).zip(egress.placeholder(provider)) else {
            continue;
        };
        let is_named = policy.models.upstreams.contains_key(provider)
            || policy.asked_providers.contains(provider);
        let fallback = routed.fallback.iter();
        let fallback = fallback.filter(|it| is_named || !it.unless.iter().any(|name| is_set(name)));
        for (name, value) in routed.env.iter().chain(fallback.flat_map(|it| &it.env)) {
            let mut value = value.replace("{base_url}", &url).replace("{key}", key);
            let object = |text: &str| text.parse().ok().filter(Value::is_object);
            let earlier = variables.get(name).and_then(|text| object(text));
            if let Some((mut merged, later)) = earlier.zip(object(&value)) {
                document::apply_changes(&mut merged, &Value::Null, &later);
                value = merged.to_string();
            }
            variables.insert(name.clone(), value);
        }
    }
    variables
}

/// The program's name, the profile's wiring, then the user's own.
fn arguments(policy: &Policy, places: &Places, mut wiring: Vec<String>) -> Vec<OsString> {
    let is_first =
        |word: &String| policy.command.get(1).is_some_and(|first| first == word.as_str());
    if policy.wiring.plain_subcommands.iter().any(is_first) {
        wiring.clear();
    }
    wiring.extend(offline::uv_option(policy).map(String::from));
    let folder = toml::Value::from(&*policy.working_folder.to_string_lossy()).to_string();
    let wiring = wiring.iter().map(|argument| argument.replace("{folder}", &folder).into());
    let prompt_file = places.prompt_file.as_os_str().as_bytes();
    let (given, _) = policy.wiring.own_sandbox.take_out(&policy.command);
    let mut given = given
        .into_iter()
        .map(|argument| OsString::from_vec(argument.as_bytes().replace(PLACEHOLDER, prompt_file)));
    given.next().into_iter().chain(wiring).chain(given).collect()
}
