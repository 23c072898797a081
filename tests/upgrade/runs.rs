//! The chain, run records, saved hosts, the ledger and profiles.

use std::process::{Command, Stdio};

use crate::mock_model::{MockModel, TOKENS_PER_REPLY};
use crate::support::{finish, read, wait_until, write};
use crate::{Released, assert_holds};

#[test]
fn the_chain_verifies_and_goes_on() {
    let Some(old) = Released::new() else { return };
    old.confined("echo a >a").ok();
    old.ari(&["undo"]).ok();
    let checkpoint =
        write(old.fx.outside.join("head"), old.ari(&["audit", "checkpoint"]).ok().stdout);
    let exported = old.ari(&["audit", "export"]).ok().stdout;
    assert!(exported.lines().count() >= 4);
    assert_eq!(old.fx.ari(&["audit", "export"]).ok().stdout, exported);

    old.fx.confined("true").ok();
    let verify = ["audit", "verify", "--json", "--checkpoint", checkpoint.to_str().unwrap()];
    let verified = old.fx.ari(&verify).ok().json();
    assert!(verified["events"].as_u64().unwrap() >= exported.lines().count() as u64 + 2);
    assert!(old.fx.ari(&["audit", "export"]).ok().stdout.starts_with(&exported));
}

#[test]
fn run_records_keep_their_commands_and_denials() {
    let Some(old) = Released::new() else { return };
    old.confined("mkdir new; echo >new/.envrc").ok();
    assert_eq!(old.confined("echo >.envrc || exit 3").code, 3);
    let ps = ["ps", "--all", "--json"];
    assert_holds(&old.fx.ari(&ps).ok().json(), &old.ari(&ps).ok().json());
    let runs = old.runs();
    let why = ["why", "--json", &runs[1]];
    assert!(old.ari(&why).stdout.contains(".envrc"));
    assert_holds(&old.fx.ari(&why).json(), &old.ari(&why).json());
    let flagged = old.fx.ari(&["diff", "--json", &runs[0]]).ok().json()["flagged"].to_string();
    assert!(flagged.contains("new/.envrc"), "{flagged}");
}

#[test]
fn a_saved_host_is_still_allowed() {
    let Some(old) = Released::new() else { return };
    let server = MockModel::start();
    let fetch = format!("curl -so /dev/null {}/v1/models", server.url());
    assert_ne!(old.fx.confined(&fetch).code, 0);
    let mut run = old.command(&["run", "--", "sh", "-c", "echo >ready; read line"]);
    let mut run = run.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    wait_until("the run is live", || old.fx.workspace.join("ready").exists());
    old.ari(&["allow", &format!("localhost:{}", server.port()), "--save"]).ok();
    run.wait().unwrap();
    old.fx.confined(&fetch).ok();
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn the_ledger_keeps_its_counts_and_a_stored_profile_its_caps() {
    let Some(old) = Released::new() else { return };
    let (mock, cap) = (MockModel::start(), TOKENS_PER_REPLY + 1);
    let profile =
        format!("extends = 'default'\n[limits]\ntokens_per_day = {cap}\nruns_per_hour = 3");
    old.fx.plain("mkdir -m 700 ~/.ari").ok();
    write(old.fx.state().join("profiles/capped.toml"), profile);
    let script = r#"curl -s $OPENAI_BASE_URL/responses -d {} -H "Authorization: $OPENAI_API_KEY""#;
    let upstream = mock.upstream("openai");
    let run = ["run", "--profile", "capped", "--upstream", &upstream, "--", "sh", "-c", script];
    let call = |mut command: Command| finish(command.env("OPENAI_API_KEY", "made-up-key"));

    call(old.command(&run)).ok();
    call(old.fx.ari_command(&run)).ok();
    let refused = call(old.fx.ari_command(&run));
    assert!(refused.stdout.contains("token_cap_reached"), "{refused:#?}");
    assert_eq!(mock.requests().len(), 2);
    let fourth = call(old.fx.ari_command(&run));
    assert!(fourth.code == 125 && fourth.stderr.contains("runs_per_hour"), "{fourth:#?}");
}

#[test]
fn the_released_profiles_still_load() {
    let Some(old) = Released::new() else { return };
    let profiles = std::fs::read_dir(old.binary.with_extension("profiles")).unwrap();
    let files: Vec<_> = profiles.map(|entry| entry.unwrap().path()).collect();
    assert_eq!(files.len(), 8);
    for file in files {
        let copy = write(old.fx.outside.join("copy.toml"), read(file));
        let show = ["profile", "show", copy.to_str().unwrap()];
        old.ari(&show).ok();
        old.fx.ari(&show).ok();
    }
}
