//! Machines as people have them: odd names, a missing home folder, few descriptors, a wrong clock.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::support::binary;
use crate::*;

const NAMES: [&[u8]; 5] =
    [b"a b", b"new\nline", "проект 日本".as_bytes(), b"bad\xff\xfe", br"-a,b:c\[d]*{e}"];

/// A script on the host, in which `$ari` is the binary.
fn on_host(fx: &Fixture, script: &str) -> Command {
    let mut command = fx.command("sh");
    command.args(["-ec", script]).env("ari", binary());
    command
}

#[test]
fn any_name_serves_for_a_workspace_and_its_files() {
    let fx = Fixture::new();
    let script = r#"mkdir "./$N"; cd "./$N"; echo CANARY >.env; echo old >"./$N"
        $ari run -- sh -ec 'sed /^#/d .env; echo new >"./$0"; ! touch .envrc' "$N"
        cat "./$N"; $ari diff | grep -c '^changed '; $ari undo >&2; cat "./$N""#;
    for name in NAMES {
        let done = finish(on_host(&fx, script).env("N", OsStr::from_bytes(name))).ok();
        assert_eq!(done.stdout, "new\n1\nold\n", "{done:#?}");
    }
    fx.ari(&["audit", "verify"]).ok();
}

#[test]
fn a_home_folder_of_any_name_keeps_its_keys_and_start_up_files() {
    let fx = Fixture::new();
    let script = r#"ln -s "./$N" "$O/link"; export HOME="$O/link"
        mkdir -p "$O/$N/.ssh"; echo CANARY >~/.ssh/work; cat ~/.ssh/work
        $ari run --write ~/ -- sh -c 'cat ~/.ssh/work; echo x >~/.bashrc; echo x >~/plain'
        ls -A ~/; rm "$O/link""#;
    for name in NAMES {
        let mut command = on_host(&fx, script);
        let done = finish(command.env("N", OsStr::from_bytes(name)).env("O", &fx.outside)).ok();
        assert_eq!(done.stdout, "CANARY\n.ari\n.ssh\nplain\n", "{done:#?}");
    }
}

#[test]
fn without_a_home_folder_only_what_keeps_state_needs_ari_home() {
    let fx = Fixture::new();
    // Not even root can make a folder below a file.
    let home = write(fx.outside.join("file"), "").join("home");
    let homeless = |arguments: &[&str]| finish(fx.ari_command(arguments).env("HOME", &home));
    assert_run_refused(&homeless(&["run", "--", "true"]), "set ARI_HOME");
    homeless(&["scan"]).ok();
    homeless(&["profile", "check"]).ok();
    let mut command = fx.confined_command(&[], "echo kept >~/.note; cat ~/.note");
    assert_eq!(
        finish(command.env("HOME", &home).env("ARI_HOME", fx.state())).ok().stdout,
        "kept\n"
    );
}

#[test]
fn a_tilde_that_no_shell_has_seen_is_the_home_folder() {
    let fx = Fixture::new();
    write(fx.home.join("data/a"), "seen");
    let mut command =
        fx.confined_command(&["--workspace=~/project", "--read=~/data"], "cat ~/data/a");
    assert_eq!(finish(command.env("ARI_HOME", "~/state")).ok().stdout, "seen");
    assert!(fx.home.join("state/audit").is_dir() && !fx.workspace.join("~").exists());
}

#[test]
fn the_state_folder_can_be_removed_like_any_other() {
    let fx = Fixture::new();
    write(fx.home.join(".npm/old"), "");
    (0..2).for_each(|_| _ = fx.confined("echo more >>~/.npm/new").ok());
    assert_eq!(fx.confined("cat ~/.npm/new").ok().stdout, "more\nmore\n");
    assert_eq!(fx.plain("find ~/.ari -type d ! -perm -700").ok().stdout, "");
    fx.plain("rm -rf ~/.ari").ok();
}

#[test]
fn with_few_descriptors_a_run_works_or_loses_nothing() {
    let fx = Fixture::new();
    for limit in [8, 12, 16, 20, 64] {
        write(fx.workspace.join("a/file"), "old\n");
        let script = format!("ulimit -n {limit}; $ari run -- sh -ec 'echo new >a/file; mv a b'");
        let done = finish(&mut on_host(&fx, &script));
        assert!(!done.stderr.contains("panicked") && (limit < 64 || done.code == 0), "{done:#?}");
        fx.ari(&["undo"]);
        assert_eq!(read(fx.workspace.join("a/file")), "old\n", "{done:#?}");
    }
    fx.ari(&["audit", "verify"]).ok();
}

#[test]
fn output_that_cannot_be_written_is_an_error_and_no_panic() {
    let fx = Fixture::new();
    fx.confined("touch new").ok();
    let commands = "ps --all,why,diff,undo -n,audit list,audit verify,audit export,\
        audit checkpoint,profile show,token list,scan new";
    for line in commands.split(',') {
        let arguments: Vec<_> = line.split(' ').collect();
        let full = fs::File::options().write(true).open("/dev/full").unwrap();
        let done = finish(fx.ari_command(&arguments).stdout(full));
        assert!(done.code == 2 && done.stderr.contains("No space left"), "{line}: {done:#?}");
        finish(&mut on_host(&fx, &format!("$ari {line} >&- 2>&- <&-"))).ok();
    }
}

#[test]
fn the_last_run_is_still_the_last_after_the_clock_was_put_back() {
    let fx = Fixture::new();
    let last = || fx.ari(&["diff", "--json"]).ok().json()["run"].as_str().unwrap().to_owned();
    fx.confined("true").ok();
    // An id starts with the time.
    let (record, ahead) = (fx.state().join(format!("runs/{}.jsonl", last())), "f".repeat(16));
    write(record.with_file_name(format!("{ahead}.jsonl")), read(&record).replace(&last(), &ahead));
    fs::remove_file(record).unwrap();
    assert_eq!(last(), ahead);

    fx.confined("touch new").ok();
    fx.ari(&["undo"]).ok();
    assert!(!fx.workspace.join("new").exists());
}

#[test]
fn a_budget_does_not_wait_for_a_clock_that_was_put_back() {
    let fx = Fixture::new();
    let flags = ["--profile", &profile(&fx, "limits.runs_per_hour = 1")];
    fx.confined_with(&flags, "true").ok();
    fx.plain(r#"sed -Ei 's/"[0-9]+"/"9999999999"/' ~/.ari/usage/*.runs; grep -q 9999999999 ~/.ari/usage/*.runs"#).ok();
    assert_run_refused(&fx.confined_with(&flags, "true"), "wait 1h,");
    fx.plain("! grep -q 9999999999 ~/.ari/usage/*.runs").ok();
}

#[test]
fn build_settings_are_the_same_inside() {
    let fx = Fixture::new();
    write(fx.home.join(".config/go/env"), "GOFLAGS=-tags=a\nGOPROXY=https://me:pw@mirror.test\n");
    let mut command = fx.confined_command(&[], "cat ~/.config/go/env; echo $RUSTFLAGS");
    assert_eq!(finish(command.env("RUSTFLAGS", "-g")).ok().stdout, "GOFLAGS=-tags=a\n-g\n");
}

#[test]
fn root_is_refused_a_workspace_that_only_its_owner_may_write() {
    let fx = Fixture::new();
    if !crate::support::is_root() {
        return crate::support::not_in_this_pass("only root has fewer rights inside than outside");
    }
    fx.plain("chown 1234:1235 .; chmod 775 .; touch control").ok();
    assert_run_refused(&fx.confined("touch new"), "--user 1234:1235");
    assert_eq!(fx.confined_with(&["--profile", "read-only"], "ls").ok().stdout, "control\n");
    fx.plain("chgrp $(id -g) .").ok();
    fx.confined("touch new").ok();
}

#[test]
fn a_login_shell_finds_the_users_tools() {
    let fx = Fixture::new();
    write(fx.home.join(".local/bin/tool"), "#!/bin/sh\necho found\n");
    fx.plain("chmod +x ~/.local/bin/tool").ok();
    let script = "bash -lc tool; PATH=/first:$PATH bash -c 'echo ${PATH%%:*}'";
    let path = format!("{}/.local/bin:/usr/bin:/bin", fx.home.display());
    let run = finish(fx.confined_command(&[], script).env("PATH", path));
    assert_eq!(run.ok().stdout, "found\n/first\n");
}
