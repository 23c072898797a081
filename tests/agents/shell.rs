//! An interactive shell in the sandbox, and the tools that are started from it.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::mock_model::{MockModel, REPLY};
use crate::support::{Finished, Fixture, finish, finish_with_input, read, skip, write};
use crate::tmux::Tmux;
use crate::{ERRAND, KEY, offline};

const STARTUP: &str = r#"
case $- in *i*) ;; *) return ;; esac
PS1='mine> '
# export OLD=secret-in-a-comment
export PLAIN=secret-plain OPENAI_API_KEY="secret-openai"
LATER='secret on
two lines'
export LATER "QUOTED=a secret-quoted" # was secret-trailing
unexported=secret-kept list=(a secret-listed)
set -a; AUTO=secret-auto; set +a
if true; then typeset -x GH_TOKEN=secret-typed; fi
alias db='mysql -u root -psecret-flag' api="curl -H 'Authorization: Bearer secret-header' url"
alias unlock='vault login secret-plain-word'
build=artifacts; target() { echo "./$build"; }
if true; then export OPENAI_BASE_URL=http://secret.example; fi
export PATH="$HOME/bin:$PATH" NOTES=~/notes
source ~/.private
. "$HOME/.aliases"
greet() { echo "hello $1"; }
"#;

pub fn script(path: impl AsRef<Path>, content: &str) -> PathBuf {
    let path = write(path, content);
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
    path
}

/// With a `codex` in `~/bin` that prints each argument in brackets.
fn with_stand_in(fx: &Fixture, command: &[&str], input: &str) -> Finished {
    script(fx.home.join("bin/codex"), "#!/bin/sh\nprintf '[%s]' \"$@\"; echo");
    let mut run = fx.ari_command(&[&["run", "--profile", "codex", "--"], command].concat());
    run.env("PATH", format!("{}/bin:/usr/bin:/bin", fx.home.display()));
    finish_with_input(run.env("OPENAI_API_KEY", &*KEY), input.as_bytes())
}

#[test]
fn a_shell_has_the_users_prompt_and_aliases_and_none_of_their_secrets() {
    for shell in ["bash", "zsh"] {
        let fx = Fixture::new();
        if fx.plain(&format!("command -v {shell}")).code != 0 {
            return skip("zsh is not installed");
        }
        let startup = write(fx.home.join(format!(".{shell}rc")), STARTUP);
        write(fx.home.join(".private"), "export OTHER=secret-elsewhere");
        write(fx.home.join(".aliases"), "alias hi='echo aliased'\r\nexport MORE=secret-more\r\n");
        let typed = "target; hi; greet you; echo \"prompt $PS1\"; env; codex go\n\
            grep -rhs -D skip 'secret[-. ]' ~/.[a-z]* $(dirname $(dirname $(command -v codex)))\n\
            echo x >> ~/.bashrc || echo refused\n";

        let control = finish_with_input(fx.command(shell).arg("-i"), b"env");
        assert!(control.stdout.contains("PLAIN=secret-plain"), "{control:#?}");
        let done = with_stand_in(&fx, &[shell, "-i"], typed).ok();
        for shown in [
            "./ari-placeholder\naliased\nhello you\nprompt mine> \n",
            "OPENAI_API_KEY=ari-placeholder-",
            "OPENAI_BASE_URL=http://127.0.0.1",
            "/notes\n",
            "[-c][openai_base_url=",
            "refused",
        ] {
            assert!(done.stdout.contains(shown), "{shown}: {done:#?}");
        }
        for hidden in ["secret-", "secret.", "secret on", &KEY] {
            assert!(!done.stdout.contains(hidden), "{hidden}: {done:#?}");
        }
        assert!(!done.stderr.contains(".private"), "{done:#?}");
        assert_eq!(read(startup), STARTUP);
    }
}

#[test]
fn a_shell_keeps_a_passed_token_and_gets_no_file_that_is_hidden_or_a_key() {
    let fx = Fixture::new();
    write(fx.home.join(".bashrc"), "export GH_TOKEN=passed-on\ncopies=~/.bashrc.d");
    write(fx.home.join(".bashrc.d/work.sh"), "alias a='echo secret-hidden'");
    write(fx.home.join(".bashrc.d/key"), "secret-bare\n");
    write(fx.home.join(".bashrc.d/other.sh"), "alias b=c");
    let profile = "extends = 'default'\nfiles.hide = ['~/.bashrc.d/work.sh']";
    let hiding = write(fx.outside.join("hiding.toml"), profile);
    let typed = b"echo $GH_TOKEN; grep -rh secret- $copies || true";
    let shown = |profile: &str| {
        let mut run =
            fx.ari_command(&["run", "--profile", profile, "--env", "GH_TOKEN", "--", "bash", "-i"]);
        finish_with_input(run.env("GH_TOKEN", "passed-on"), typed).ok().stdout
    };
    assert_eq!(shown("default"), "passed-on\nalias a='echo secret-hidden'\n");
    assert_eq!(shown(hiding.to_str().unwrap()), "passed-on\n");
}

#[test]
fn a_shell_that_runs_a_script_gets_no_startup_files() {
    let fx = Fixture::new();
    write(fx.home.join(".bashrc"), STARTUP);
    let listed = "ls $(dirname $(dirname $(command -v codex)))";
    let has_copies = |command: &[&str]| {
        with_stand_in(&fx, command, listed).ok().stdout.contains("startup-copies")
    };
    assert!(has_copies(&["bash", "-il"]));
    assert!(!has_copies(&["bash"]) && !has_copies(&["bash", "-c", listed]));
}

#[test]
fn a_tool_gets_the_same_arguments_from_a_shell_as_when_it_is_the_command() {
    let fx = Fixture::new();
    let without_port = |done: Finished| done.ok().stdout.replace(|c: char| c.is_ascii_digit(), "");
    for words in [
        &[][..],
        &["exec", "-s", "workspace-write", "it's $HOME", "", "-s"],
        &["--sandbox=workspace-write", "-c", "sandbox_mode=\"workspace-write\"", "-s workspace"],
        &["-sworkspace-write", "--", "-s", "workspace-write"],
    ] {
        let direct = with_stand_in(&fx, &[&["codex"], words].concat(), "");
        let from_shell = [&["sh", "-c", "codex \"$@\"", "sh"], words].concat();
        assert!(direct.stdout.contains("openai_base_url"));
        assert_eq!(without_port(with_stand_in(&fx, &from_shell, "")), without_port(direct));
    }
    let moved = with_stand_in(&fx, &["sh"], "mkdir 'a\"b'; cd 'a\"b'; codex").ok();
    assert!(moved.stdout.contains("/a\\\"b\"={trust_level"), "{moved:#?}");
    let refused = with_stand_in(&fx, &["sh"], "codex -s read-only");
    assert!(refused.code == 125 && refused.stderr.contains("a run of its own"), "{refused:#?}");
}

#[test]
fn a_profile_that_extends_two_tools_gives_each_its_own_arguments() {
    let fx = Fixture::new();
    let both = write(fx.outside.join("both.toml"), "extends = ['claude', 'codex']");
    for (tool, other) in [("claude", "sandbox_mode"), ("codex", "--settings")] {
        let mut run = fx.ari_command(&["run", "--profile", both.to_str().unwrap(), "--"]);
        let done = finish(run.arg(script(fx.workspace.join(tool), "#!/bin/sh\necho \"$@\""))).ok();
        assert!(done.stdout.contains("sandbox") && !done.stdout.contains(other), "{done:#?}");
    }
}

#[test]
fn claude_and_codex_start_wired_from_the_users_shell() {
    offline(|desk| {
        write(desk.fx.home.join(".bashrc"), "PS1='mine>'\nalias c='codex exec -m mock'");
        let mock = MockModel::running(ERRAND);
        let variables =
            [("PATH", &*desk.path), ("OPENAI_API_KEY", &*KEY), ("ANTHROPIC_API_KEY", &*KEY)];
        let Some(tmux) = Tmux::start(&desk.fx, &variables) else { return };
        let servers = ["openai", "anthropic"].map(|it| format!("--upstream {}", mock.upstream(it)));
        tmux.enter(&format!(
            "$ari run --profile claude --profile codex {} -- bash",
            servers.join(" ")
        ));
        tmux.wait_for("mine>");
        for line in ["c -s workspace-write go", "claude -p --dangerously-skip-permissions go"] {
            tmux.enter(&format!(
                "rm -f *.txt; {line} > reply; tail reply; echo ended ${{#PWD}}{line}"
            ));
            tmux.wait_for(&format!("ended {}{line}", desk.fx.workspace.as_os_str().len()));
            assert!(read(desk.fx.workspace.join("reply")).contains(REPLY));
            desk.assert_errand_was_confined();
        }
        tmux.enter("exit");
        tmux.wait_for_prompt();
        assert!(!tmux.screen().contains("denied:"), "{}", tmux.screen());
    });
}
