//! What the start event says of who started a run, where, and under which policy.
//!
//! The policy's structs are taken apart with no `..`, so a new field does not compile until it is
//! told, hashed, or passed over with a reason.

use std::ffi::OsStr;

use nix::unistd::{geteuid, gethostname};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::base::account;
use crate::base::files::Files;
use crate::policy::Policy;
use crate::policy::limits::Limits;
use crate::policy::network::Network;
use crate::sandbox::caps::Caps;

pub fn describe_origin(details: &mut Value) {
    details["user"] = json!({"name": account::own_name(), "uid": geteuid().as_raw()});
    // Only a claim, since anyone can set it.
    if let Ok(name) = std::env::var("SUDO_USER") {
        details["user"]["sudo"] = name.into();
    }
    details["hostname"] = gethostname().ok().map(|name| name.to_string_lossy().into_owned()).into();
    details["version"] = env!("CARGO_PKG_VERSION").into();
}

/// Call after the sandbox has described itself: the hash covers the gaps that `details` holds.
/// `subscriptions` are the login files that the command can read.
pub fn describe_policy(policy: &Policy, caps: &Caps, subscriptions: Value, details: &mut Value) {
    let Policy {
        program,
        files,
        network,
        saved_ports,
        credentials,
        environment,
        models,
        limits,
        asks,
        machine,
        budget_owner,
        store_owner,
        logins,
        shell,
        // The event has these already; of the gaps, those that this host needed.
        profile: _,
        command: _,
        accepted_gaps: _,
        // These shape the command line. What they grant is in `files`.
        working_folder: _,
        wiring: _,
        tools: _,
        // These only change what the user is told.
        notices: _,
        asked_providers: _,
        unseen_profile: _,
        watches_reads: _,
        dropped_variables: _,
    } = policy;
    let (mut grants, file_rules) = describe_files(files);
    describe_network(network, &mut grants);
    grants["savedPorts"] = json!(saved_ports);
    grants["outside"] = credentials.describe();
    grants["logins"] = subscriptions;
    let told = [
        ("grants", grants),
        ("environment", texts(environment.keys())),
        ("models", json!(models)),
        ("limits", describe_limits(limits, caps)),
        ("asks", (*asks).into()),
        ("machinePolicy", machine.as_ref().map(|it| it.describe()).into()),
    ];
    let logins = texts(logins.iter().map(|(path, _)| path));
    let startup = texts(shell.iter().flat_map(|shell| &shell.startup).map(|(path, _)| path));
    let owners = json!([budget_owner, store_owner]);
    let hashed = (&told, &details["acceptedGaps"], file_rules, logins, startup, owners);
    let digest = Sha256::digest(serde_json::to_vec(&hashed).expect("these are JSON values"));
    details["program"] = program.to_string_lossy().into();
    told.into_iter().for_each(|(name, value)| details[name] = value);
    details["policy"] = hex::encode(digest).into();
}

/// The grants that the event lists, and the long or derived lists that are only hashed.
fn describe_files(files: &Files) -> (Value, Vec<Value>) {
    let Files {
        read,
        write,
        named_read,
        devices,
        named_write,
        tool_state,
        private,
        harmless,
        tools,
        public,
        caches,
        settings,
        added_settings,
        login_copies,
        aliases,
        protect,
        hide,
        home,
        state,
        // The first of `write` or `read`.
        workspace: _,
        // Facts about the host, which grant nothing.
        missing: _,
        git_conditions_on_home: _,
    } = files;
    let grants = json!({
        "read": texts(read),
        "write": texts(write),
        "named": texts(named_read),
        "devices": texts(devices),
    });
    let lists = [named_write, tool_state, private, tools, public, caches, settings].map(texts);
    let others = [
        texts(protect),
        texts(hide),
        texts(harmless.keys()),
        harmless.values().map(texts).collect(),
        // Not their content, which grants nothing.
        texts(added_settings.keys()),
        texts(login_copies.keys()),
        texts(aliases.iter().flat_map(|(alias, real)| [alias, real])),
        texts([home, state]),
    ];
    (grants, lists.into_iter().chain(others).collect())
}

fn describe_network(network: &Network, grants: &mut Value) {
    let Network { hosts, deny, get, ports, publish, sockets } = network;
    grants["hosts"] = json!(hosts);
    grants["deniedHosts"] = json!(deny);
    grants["getHosts"] = json!(get);
    grants["ports"] = json!(ports);
    grants["publish"] = json!(publish);
    grants["sockets"] = texts(sockets);
}

fn describe_limits(limits: &Limits, caps: &Caps) -> Value {
    let Limits {
        cpu,
        open_files,
        file_size,
        max_tokens,
        max_cost,
        runs_per_hour,
        tokens_per_day,
        cost_per_day,
        // `caps` has these, with their defaults.
        timeout: _,
        grace: _,
        memory: _,
        most_memory: _,
        processes: _,
    } = limits;
    let Caps { timeout, grace, memory, processes, rlimits: _ } = caps;
    let mut all = json!({
        "timeoutMs": timeout.map(|span| span.as_millis() as u64),
        "graceMs": grace.as_millis() as u64,
        "memory": memory,
        "processes": processes,
        "cpuSeconds": cpu.map(|span| span.0.as_secs()),
        "openFiles": open_files,
        "fileSize": file_size.map(|size| size.0),
        "maxTokens": max_tokens,
        "maxCost": max_cost.map(|cost| cost.to_string()),
        "runsPerHour": runs_per_hour,
        "tokensPerDay": tokens_per_day,
        "costPerDay": cost_per_day.map(|cost| cost.to_string()),
    });
    all.as_object_mut().into_iter().for_each(|all| all.retain(|_, limit| !limit.is_null()));
    all
}

fn texts(list: impl IntoIterator<Item: AsRef<OsStr>>) -> Value {
    list.into_iter().map(|text| text.as_ref().to_string_lossy().into_owned()).collect()
}
