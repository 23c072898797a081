//! `selftest` and `doctor`, through the real binary.
#![cfg(target_os = "linux")]

mod doctor;
mod gaps;
mod output;
mod profiles;
#[path = "../support/mod.rs"]
mod support;
mod weakened;

use std::collections::BTreeSet;

use serde_json::Value;

const GUARANTEES: [&str; 9] =
    ["files", "protected", "secrets", "network", "processes", "cleanup", "limits", "undo", "audit"];

/// One field of each probe that has this status.
fn probes<'a>(report: &'a Value, status: &str, field: &str) -> BTreeSet<&'a str> {
    let all = report["probes"].as_array().unwrap().iter();
    all.filter(|probe| probe["status"] == status).map(|it| it[field].as_str().unwrap()).collect()
}

/// These probes are red, and only probes of these guarantees.
#[track_caller]
fn assert_red(finished: &support::Finished, names: &[&str], guarantees: &[&str]) {
    let report = finished.json();
    let failed = probes(&report, "failed", "name");
    assert_eq!((finished.code, &report["error"]), (1, &Value::Null), "{failed:?}");
    for name in names {
        assert!(failed.contains(name), "{name} is not among {failed:?}");
    }
    assert_eq!(probes(&report, "failed", "detail"), ["the sandbox let it happen"].into());
    let lost = probes(&report, "failed", "guarantee");
    assert!(lost.iter().all(|name| guarantees.contains(name)), "{lost:?}: {failed:?}");
}
