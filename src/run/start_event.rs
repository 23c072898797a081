//! What the start event says of who started a run, where, and under which policy.

use std::path::PathBuf;

use nix::unistd::{User, geteuid, gethostname};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::policy::Policy;
use crate::sandbox::caps::Caps;

pub fn describe_origin(details: &mut Value) {
    let name = User::from_uid(geteuid()).ok().flatten().map(|user| user.name);
    details["user"] = json!({"name": name, "uid": geteuid().as_raw()});
    // Only a claim, since anyone can set it.
    if let Ok(name) = std::env::var("SUDO_USER") {
        details["user"]["sudo"] = name.into();
    }
    details["hostname"] = gethostname().ok().map(|name| name.to_string_lossy().into_owned()).into();
    details["version"] = env!("CARGO_PKG_VERSION").into();
}

/// Call last: the hash covers the grants and gaps that `details` holds.
pub fn describe_policy(policy: &Policy, caps: &Caps, details: &mut Value) {
    let (limits, files) = (&policy.limits, &policy.files);
    details["program"] = policy.program.to_string_lossy().into();
    details["environment"] = policy.environment.keys().map(|name| name.to_string_lossy()).collect();
    details["models"] = json!(policy.models);
    let mut all = json!({
        "timeoutMs": caps.timeout.map(|span| span.as_millis() as u64),
        "graceMs": caps.grace.as_millis() as u64,
        "memory": caps.memory,
        "processes": caps.processes,
        "cpuSeconds": limits.cpu.map(|span| span.0.as_secs()),
        "openFiles": limits.open_files,
        "fileSize": limits.file_size.map(|size| size.0),
        "maxTokens": limits.max_tokens,
        "maxCost": limits.max_cost.map(|cost| cost.to_string()),
        "runsPerHour": limits.runs_per_hour,
        "tokensPerDay": limits.tokens_per_day,
        "costPerDay": limits.cost_per_day.map(|cost| cost.to_string()),
    });
    all.as_object_mut().into_iter().for_each(|all| all.retain(|_, limit| !limit.is_null()));
    details["limits"] = all;

    let told = ["grants", "environment", "models", "limits", "acceptedGaps", "machinePolicy"]
        .map(|it| &details[it]);
    let paths = |list: &Vec<PathBuf>| Value::from_iter(list.iter().map(|it| it.to_string_lossy()));
    let lists = [&files.named_write, &files.tools, &files.public, &files.caches, &files.settings];
    let text = json!([told, lists.map(paths), files.protect, files.hide]).to_string();
    details["policy"] = hex::encode(Sha256::digest(text)).into();
}
