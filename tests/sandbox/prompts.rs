//! Prompt files and reports, and the links that an agent may have left in their place.

use serde_json::json;

use crate::support::{finish_with_input, wait_until};
use crate::*;

const PROMPT: &str = "Tidy the walrus module.\r\nThen stop.\n";

fn with_prompt_file(fx: &Fixture, flags: &[&str], script: &str) -> Command {
    let prompt = write(fx.outside.join("prompt"), PROMPT);
    let mut command =
        fx.confined_command(&[&["--prompt-file", text(&prompt)], flags].concat(), script);
    command.arg("{prompt_file}");
    command
}

#[test]
fn a_prompt_goes_over_stdin() {
    let fx = Fixture::new();
    write(fx.workspace.join("prompt"), PROMPT);
    for script in ["cat", "cat /dev/stdin"] {
        assert_eq!(fx.confined_with(&["--prompt-file", "prompt"], script).ok().stdout, PROMPT);
    }
    let mut piped = fx.confined_command(&["--prompt-file", "/dev/stdin"], "cat");
    assert_eq!(finish_with_input(&mut piped, PROMPT.as_bytes()).ok().stdout, PROMPT);
}

#[test]
fn a_prompt_file_is_private_and_its_text_is_in_no_argument() {
    let fx = Fixture::new();
    let script = "stat -c %a $0; cat $0 -; cat /proc/$$/cmdline /proc/$$/environ >&2";
    let done = finish_with_input(&mut with_prompt_file(&fx, &[], script), b"typed").ok();
    assert_eq!(done.stdout, format!("600\n{PROMPT}typed"));
    assert!(done.stderr.contains("ARI_RUN=") && !done.stderr.contains("walrus"), "{done:#?}");
}

#[test]
fn the_prompt_file_is_gone_on_every_way_out() {
    for ending in [None, Some(Signal::SIGTERM), Some(Signal::SIGKILL)] {
        let fx = Fixture::new();
        let mut run = Live::start(&mut with_prompt_file(&fx, &[], "echo ready; echo $0; exec cat"));
        let copy = PathBuf::from(run.line().trim_end());
        ending.inspect(|signal| run.signal(*signal));
        run.finish();
        wait_until("the copy is gone", || !copy.exists());
        assert_eq!(fx.plain("grep -rls walrus ~").stdout, "");
    }
}

#[test]
fn a_prompt_saved_on_windows_arrives_as_utf_8() {
    let fx = Fixture::new();
    for saved in [&b"\xef\xbb\xbf\xc3\xa9\r\n"[..], b"\xff\xfe\xe9\0\r\0\n\0"] {
        write(fx.workspace.join("task"), saved);
        assert_eq!(fx.confined_with(&["--prompt-file", "task"], "cat").ok().stdout, "é\r\n");
    }
}

#[test]
fn a_prompt_that_cannot_be_used_is_refused() {
    let fx = Fixture::new();
    fx.plain("mkfifo fifo; printf '\\377' > binary; truncate -s 17M huge").ok();
    for (name, cause) in [
        ("missing", "No such file"),
        ("fifo", "not a regular file"),
        (".", "not a regular file"),
        ("binary", "UTF-8"),
        ("huge", "16 MiB"),
    ] {
        assert_run_refused(&fx.confined_with(&["--prompt-file", name], "echo ran"), cause);
    }
    assert_run_refused(&fx.ari(&["run", "--", "echo", "{prompt_file}"]), "no --prompt-file");
}

#[test]
fn a_link_that_leads_out_of_the_workspace_is_refused() {
    let fx = Fixture::new();
    let target = write(fx.outside.join("file.toml"), "# canary");
    let leave = format!(
        "ln -s {target:?} link.toml; ln -s {:?} door; ln -s link.toml hop.toml",
        fx.outside
    );
    fx.confined(&leave).ok();
    for flag in ["--prompt-file", "--report", "--profile", "--read", "--write"] {
        for path in ["link.toml", "door/file.toml", "hop.toml", "../project/link.toml"] {
            let done = fx.confined_with(&[flag, path], "echo ran");
            assert_run_refused(&done, "leads out of the workspace");
        }
    }
    assert_run_refused(&fx.confined_with(&["--workspace", "door"], "true"), "leads out");
    // Also from another project, and through the shell's idea of where it is.
    let other = write(fx.home.join("other/file"), "").with_file_name("");
    let mut command = fx.confined_command(&["--prompt-file", "../project/link.toml"], "cat");
    assert_run_refused(&finish(command.current_dir(other)), "leads out");
    let (door, mut command) = (fx.workspace.join("door"), fx.confined_command(&[], "true"));
    assert_run_refused(&finish(command.current_dir(&door).env("PWD", &door)), "leads out");

    assert_eq!(read(&target), "# canary");
    assert_eq!(fx.confined_with(&["--prompt-file", text(&target)], "cat").ok().stdout, "# canary");
}

#[test]
fn the_users_own_links_and_those_that_stay_inside_are_followed() {
    let fx = Fixture::new();
    write(fx.workspace.join("prompts/two.md"), PROMPT);
    fx.plain("ln -s prompts/two.md prompt.md; ln -s project/prompts ~/prompts").ok();
    for path in ["prompt.md", "../prompts/two.md"] {
        assert_eq!(fx.confined_with(&["--prompt-file", path], "cat").ok().stdout, PROMPT);
    }
}

#[test]
fn a_link_cannot_make_a_secret_file_the_prompt() {
    let fx = Fixture::new();
    write(fx.workspace.join(".env"), "canary");
    fx.confined("ln -s .env prompt.md").ok();
    assert_run_refused(
        &fx.confined_with(&["--prompt-file", "prompt.md"], "cat"),
        "name the target",
    );
    assert_eq!(fx.confined_with(&["--prompt-file", ".env"], "cat").ok().stdout, "canary");

    let in_workspace = |flags: &[&str], script| {
        finish(fx.confined_command(flags, script).env("ARI_HOME", fx.workspace.join("state")))
    };
    in_workspace(&[], "ln -s state door").ok();
    write(fx.workspace.join("state/token"), "canary");
    assert_run_refused(&in_workspace(&["--prompt-file", "door/token"], "cat"), "state folder");
}

#[test]
fn a_link_lifts_no_rule_for_the_file_that_it_leads_to() {
    let fx = Fixture::new();
    write(fx.workspace.join(".env"), "canary");
    let hook = write(fx.workspace.join(".envrc"), "mine");
    fx.confined("ln -s .env notes.md; ln -s .envrc out.txt").ok();
    assert_eq!(fx.confined_with(&["--read", "notes.md"], "sed /^#/d .env").ok().stdout, "");
    assert_ne!(fx.confined_with(&["--write", "out.txt"], "echo theirs > .envrc").code, 0);
    fx.confined_with(&["--report", "out.txt"], "true").ok();
    assert_eq!(read(&hook), "mine");
    assert!(read(fx.workspace.join("out.txt")).contains("exitCode"));

    assert_eq!(fx.confined_with(&["--read", ".env"], "cat .env").ok().stdout, "canary");
    fx.confined_with(&["--write", ".envrc"], "echo theirs > .envrc").ok();
}

#[test]
fn a_link_made_during_the_run_does_not_take_the_report_outside() {
    let fx = Fixture::new();
    let target = write(fx.outside.join("report"), "mine");
    fx.confined_with(&["--report", "report"], &format!("ln -s {target:?} report")).ok();
    assert!(read(fx.workspace.join("report")).contains("exitCode"));
    fs::create_dir(fx.workspace.join("out")).unwrap();
    let swap = format!("rmdir out; ln -s {:?} out", fx.outside);
    assert_run_refused(&fx.confined_with(&["--report", "out/report"], &swap), "report");
    assert_eq!(read(target), "mine");
}

#[test]
fn the_report_says_how_the_run_ended() {
    let fx = Fixture::new();
    let closed = fx.outside.join("closed");
    let script = format!("echo $ARI_RUN; touch made {closed:?} || kill -USR1 $$");
    let (done, report) = reported(&fx, &["--quiet"], &script);
    assert!(!done.stderr.contains("ari-supervise"), "{done:#?}");
    for (field, value) in [
        ("run", json!(done.stdout.trim_end())),
        ("workspace", json!(fx.workspace)),
        ("profile", json!("default")),
        ("exitCode", json!(done.code)),
        ("signal", json!(libc::SIGUSR1)),
        ("killed", json!(false)),
        ("error", json!(null)),
    ] {
        assert_eq!(report[field], value, "{field}");
    }
    assert_eq!(report["denials"][0]["target"], json!(closed));
    assert_eq!(fx.confined_with(&["--report", "/dev/stdout"], "exit 3").json()["exitCode"], 3);
}

#[test]
fn a_report_that_could_not_be_written_refuses_the_run() {
    let fx = Fixture::new();
    for path in ["missing/report.json", "."] {
        assert_run_refused(&fx.confined_with(&["--report", path], "echo ran"), "report");
    }
}
