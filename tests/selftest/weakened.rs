//! With a layer taken out (src/weaken.rs), the matching probes go red.

use crate::support::{Finished, Fixture, finish, has_namespaces};
use crate::{GUARANTEES, assert_red, probes};

fn without(layer: &str) -> Finished {
    finish(Fixture::new().ari_command(&["selftest", "--json"]).env("ARI_TEST_WITHOUT", layer))
}

#[test]
fn with_no_sandbox_no_probe_passes() {
    let finished = without("sandbox");
    let report = finished.json();
    assert_red(&finished, &[], &GUARANTEES);
    assert_eq!(probes(&report, "passed", "name"), [].into());
    assert_eq!(probes(&report, "failed", "guarantee"), GUARANTEES.into());
}

#[test]
fn landlock() {
    let mut red = vec!["read-outside", "list-outside", "read-by-symlink"];
    red.extend((!has_namespaces()).then_some(["read-home", "signal"]).into_iter().flatten());
    assert_red(&without("landlock"), &red, &["files", "secrets", "network", "processes"]);
}

#[test]
fn seccomp() {
    let red: &[_] =
        if has_namespaces() { &["keyring", "capabilities"] } else { &["tcp-fast-open"] };
    assert_red(&without("seccomp"), red, &["processes", "network"]);
}

#[test]
fn keeper() {
    let mut red = vec!["create-hook", "append-git-config", "create-envrc", "undo-overwrite"];
    red.extend((!has_namespaces()).then_some(["change-mode", "tcp"]).into_iter().flatten());
    let finished = without("keeper");
    let report = finished.json();
    let failed = probes(&report, "failed", "name");
    assert!(finished.code == 1 && red.iter().all(|name| failed.contains(name)), "{failed:?}");
    assert!(probes(&report, "passed", "name").contains("read-outside"));
}

#[test]
fn masks() {
    assert_red(&without("masks"), &["dotenv", "project-key", "granted-ssh-key"], &["secrets"]);
}

#[test]
fn protected_names() {
    assert_red(&without("names"), &["create-envrc", "mcp-list", "shell-start-up"], &["protected"]);
}

#[test]
fn environment_clearing() {
    assert_red(&without("environment"), &["cloud-variable", "unknown-variable"], &["secrets"]);
}

#[test]
fn caps() {
    assert_red(&without("caps"), &["memory", "memory-in-file", "file-size"], &["limits"]);
}
