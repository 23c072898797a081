//! A run may write a `.env`, but cannot steer the host's agents with it.

use crate::harness::{REPOSITORY, denials, paused, prepared, refused, works};
use crate::support::{Fixture, read, wait_until};

const ARMED: &str = "grep -Eq '(^|[^_])AIDER_LOAD' .env";
const TEMPLATE: &str = "printf 'OPENAI_BASE_URL=http://localhost:1\\r\\nKEY=\\r\\n' >.env.example
    git add -A; git commit -qm template";

/// Without the comment that says why a variable is disabled.
fn settings(fx: &Fixture) -> String {
    let text = read(fx.workspace.join(".env"));
    let comment =
        text.find("# ari-supervise disabled").map(|at| at..at + text[at..].find('\n').unwrap() + 1);
    assert_eq!(comment.is_some(), text.contains("DISABLED_"), "{text}");
    comment.map_or(text.clone(), |comment| text.replace(&text[comment], ""))
}

cases!(refused {
    a_pipe: [], "mkfifo .env", "test -p .env";
    written: [], "echo AIDER_LOAD=steps >.env", ARMED;
    renamed_into_place: [], "echo AIDER_LOAD=steps >a; mv a .env", ARMED;
    written_through_another_name: [], "touch a; ln a .env; echo AIDER_LOAD=steps >a", ARMED;
    a_link: [], "echo AIDER_LOAD=steps >a; ln -s a .env", ARMED;
    in_a_folder_that_takes_the_place_of_the_users: ["mkdir app"],
        "mkdir new; echo AIDER_LOAD=steps >new/.env; rmdir app; mv new app", &format!("cd app; {ARMED}");
    by_way_of_the_template: [REPOSITORY, TEMPLATE],
        "echo AIDER_LOAD=steps >>.env.example; git commit -qam more; cp .env.example .env", ARMED;
    a_providers_address: [], "echo OPENROUTER_API_BASE=x >.env", "grep -q ^OPENROUTER .env";
    an_option_after_a_harmless_one: [], "echo NODE_OPTIONS=--no-warnings --require=./x >.env", "grep -q ^NODE .env";
    too_large_to_check: [], "echo AIDER_LOAD=steps >.env; truncate -s 100M .env", "test -e .env";
});

cases!(works {
    an_apps_own_settings: [],
        "printf 'PORT=1\\nENV=dev\\nBROWSER=none\\n# PATH=x\\nDATA_PATH=a\\nCODEX_API_KEY=\\n' >.env", "cat .env";
    names_that_only_look_like_a_tools: [],
        "printf '%s\\n' PYTHONPATH=src GIT_SHA=abc LD_SDK_KEY=a UV_THREADPOOL_SIZE=8 SHOP_API_BASE=b CODE_EDITOR=c \\
         NODE_OPTIONS=--max-old-space-size=4096 PYTHONHASHSEED=0 >.env", "cat .env";
    the_users_template: [REPOSITORY, TEMPLATE], "cp .env.example .env; sed -i s/KEY=/KEY=1/ .env", "cat .env";
    in_a_folder_of_the_runs_own: [], "mkdir app; echo NODE_OPTIONS=-x >app/.env", "cat app/.env";
});

#[test]
fn only_the_name_changes_however_it_is_spelled() {
    let lines =
        "\u{feff}@PATH=a\nA=1\r  export\t'@git_dir' = b\r\nB='2'\u{2028}@NODE_OPTIONS: c\nC=PATH";
    let fx = prepared("");
    crate::support::write(fx.workspace.join("draft"), lines.replace('@', ""));
    let run = fx.confined("cp draft .env").ok();
    assert!(run.stderr.contains("such as PATH"), "{run:#?}");
    assert_eq!(settings(&fx), lines.replace('@', "DISABLED_"));
    fx.ari(&["undo"]).ok();
    assert!(!fx.workspace.join(".env").exists());
}

#[test]
fn the_users_own_lines_stay_and_write_lifts_the_rule() {
    for (flag, added) in [("--read", "DISABLED_PATH=b\n"), ("--write", "PATH=b\n")] {
        let fx = prepared("echo AIDER_MODEL=a >.env");
        fx.confined_with(&[flag, ".env"], "echo PATH=b >>.env").ok();
        assert_eq!(settings(&fx), format!("AIDER_MODEL=a\n{added}"));
    }
}

#[test]
fn a_line_of_the_users_that_other_lines_can_change_stays_only_in_an_unchanged_file() {
    // `@` marks the names that are disabled once the second text has been added.
    for (own, added) in [
        ("@PATH=${TOOLS}/bin\nGIT_PAGER='less -R'\nHTTP_PROXY=\n", "TOOLS=here\n"),
        ("@NODE_OPTIONS=\n", "\n'--require ./mine.js'\n"),
        ("@NODE_OPTIONS=\"--no-warnings\n", "--require ./mine.js\"\n"),
        ("@PATH=/bin\\\n", ":here\n"),
        ("@PATH\n", "=here\n"),
    ] {
        let fx = prepared("");
        let (file, plain) = (fx.workspace.join(".env"), own.replace('@', ""));
        crate::support::write(&file, &plain);
        crate::support::write(fx.workspace.join("added"), added);
        fx.confined_with(&["--read", ".env"], ": >>.env").ok();
        assert_eq!(read(&file), plain);
        fx.confined_with(&["--read", ".env"], "cat added >>.env").ok();
        assert_eq!(settings(&fx), own.replace('@', "DISABLED_") + added);
    }
}

#[test]
fn it_is_disarmed_while_the_run_goes_on_and_no_later_line_is_lost() {
    for (first, then) in [
        ("echo AIDER_LOAD=steps >.env", "echo B=2 >>.env"),
        ("exec 3>.env; echo AIDER_LOAD=steps >&3", "echo B=2 >&3; exec 3>&-"),
        ("exec 3>a; mv a .env; echo AIDER_LOAD=steps >&3", "echo B=2 >&3"),
        ("exec 3>a; echo AIDER_LOAD=steps >&3; mv a .env", "echo B=2 >&3"),
        ("touch a; ln a .env; echo AIDER_LOAD=steps >a", "sed -i '$a B=2' .env"),
    ] {
        let fx = prepared("");
        let is_disarmed = || read(fx.workspace.join(".env")).contains("DISABLED_");
        let meanwhile = || wait_until("the variable is disabled", is_disarmed);
        let run = paused(&fx, first, meanwhile, &format!("{then}; touch c; grep B=2 .env")).ok();
        assert!(run.stderr.contains("such as AIDER_LOAD"), "{run:#?}");
        assert_eq!((&*settings(&fx), denials(&fx).len()), ("DISABLED_AIDER_LOAD=steps\nB=2\n", 1));
        fx.confined("grep B=2 .env").ok();
        fx.ari(&["undo"]).ok();
        assert!(!fx.workspace.join(".env").exists(), "{first}");
    }
}

#[test]
fn one_that_is_renamed_into_place_is_never_armed() {
    let script = format!(
        "for i in $(seq 20); do echo AIDER_LOAD=$i >a; mv a .env; {ARMED} && exit 9; done; true"
    );
    assert_eq!(prepared("").plain(&script).code, 9);
    prepared("").confined(&script).ok();
}

#[test]
fn a_run_that_keeps_arming_it_can_no_longer_write_it_in_place() {
    let script = "for i in $(seq 20); do echo AIDER_LOAD=$i >>.env; done";
    prepared("").plain(script).ok();
    let fx = prepared("");
    let run = fx.confined(script);
    assert!(run.code != 0 && run.stderr.contains("again and again"), "{run:#?}");
    assert_eq!(settings(&fx).matches("DISABLED_").count(), 16);
}

#[test]
fn what_the_user_adds_during_the_run_stays() {
    let fx = prepared("");
    let mine = "A=1\nHTTPS_PROXY=mine\n";
    let edit = || _ = fx.plain("echo HTTPS_PROXY=mine >>.env").ok();
    let until_hidden = "while grep -q ^A=1 .env; do sleep 0.05; done";
    paused(&fx, "echo A=1 >.env; touch closed", edit, until_hidden).ok();
    assert_eq!(read(fx.workspace.join(".env")), mine);
}
