//! Runs the `console` blocks of the getting-started page and the guides, as they are written.
//!
//! Each line that a page shows must appear in the real output, in order. Numbers and ids may differ,
//! and `…` stands for any text. A `cat` of a file that is missing makes it from the lines shown.

use regex::Regex;

use crate::support::{self, Fixture, binary, finish};

/// The home folder in the pages.
const HOME: &str = "/home/dev";
const STATUS: &str = "\u{1}status ";
const PROJECT: &str = "mkdir ~/shop; cd ~/shop; git init -q; git commit -q --allow-empty -m Start";

/// Each command, with the output that the page shows for it.
fn steps(page: &str) -> Vec<(&str, Vec<&str>)> {
    let blocks = page.split("```console\n").skip(1).flat_map(|rest| rest.split("```").next());
    let mut steps: Vec<(&str, Vec<&str>)> = Vec::new();
    for line in blocks.flat_map(str::lines) {
        match line.strip_prefix("$ ") {
            Some(command) => steps.push((command, Vec::new())),
            None => steps.last_mut().unwrap().1.push(line),
        }
    }
    steps
}

fn pattern(shown: &str) -> Regex {
    let varying = Regex::new("[0-9a-f]{16,}|[1-9][0-9]*|0[0-9]+").unwrap();
    let pattern = varying.replace_all(&regex::escape(shown), "[0-9a-f]+").replace("…", ".*");
    Regex::new(&format!("^{}$", pattern.replace(r"0\.[0-9a-f]+", "[0-9.]+"))).unwrap()
}

/// The first line that the page shows and the output lacks.
fn first_missing<'a>(shown: &[&'a str], output: &str) -> Option<&'a str> {
    let mut lines = output.lines();
    let mut wanted = shown.iter().copied().filter(|line| *line != "…");
    wanted.find(|line| {
        let pattern = pattern(line);
        !lines.any(|real| pattern.is_match(real))
    })
}

fn follow(fx: &Fixture, setup: &str, page: &str) {
    let steps = steps(page);
    assert!(!steps.is_empty());
    let mut script = format!("exec 2>&1; set -e\n{setup}\nset +e\n");
    for (command, shown) in &steps {
        if let Some(file) = command.strip_prefix("cat ") {
            script +=
                &format!("[ -e {file} ] || cat > {file} <<'END'\n{}\nEND\n", shown.join("\n"));
        }
        script += &format!("{command}\necho \"{STATUS}$?\"\n");
    }
    script += "wait\n";
    let bin = fx.home.join(".local/bin");
    let launcher = format!("#!/bin/sh\nexec {:?} \"$@\"\n", binary());
    support::write(fx.outside.join("launcher"), launcher);
    fx.plain(&format!("install -D {:?} {bin:?}/ari-supervise", fx.outside.join("launcher"))).ok();
    let mut shell = fx.command("timeout");
    shell.args(["200", "bash", "-c", &script]).current_dir(&fx.home);
    let done = finish(shell.env("PATH", format!("{}:/usr/local/bin:/usr/bin:/bin", bin.display())));

    let all = done.stdout.replace(&*fx.home.to_string_lossy(), HOME);
    let mut rest = all.as_str();
    for (command, shown) in steps {
        let (output, after) = rest.split_once(STATUS).unwrap_or_else(|| panic!("{command}\n{all}"));
        let (status, after) = after.split_once('\n').unwrap();
        let shows_a_refusal = shown.iter().any(|line| line.starts_with("ari-supervise: denied"));
        assert!(status == "0" || shows_a_refusal, "`{command}` gave {status}:\n{output}");
        assert_eq!(first_missing(&shown, output), None, "`{command}` printed:\n{output}");
        rest = after;
    }
}

#[test]
fn a_page_that_shows_other_output_fails() {
    let output = "ended 1a2d72c8d1847ec2\n7 passed, 1 failed\n";
    assert_eq!(first_missing(&["ended 00000000000000aa", "…", "12 passed, …"], output), None);
    for shown in [&["stopped …"][..], &["7 passed, 0 failed"], &["7 passed, …", "ended …"]] {
        assert_eq!(first_missing(shown, output), shown.last().copied());
    }
}

#[test]
fn getting_started() {
    follow(&Fixture::new(), "", include_str!("../../docs/getting-started.md"));
}

#[test]
fn adding_a_dependency() {
    let Some(uv) = support::installed("uv") else { return };
    let (fx, packages) = (Fixture::new(), uv.ancestors().nth(2).unwrap().join("packages"));
    let server = support::write(
        fx.outside.join("registry.py"),
        include_str!("../../scripts/toolchain_registry.py"),
    );
    // The server ends when the shell closes its stdin.
    let setup = format!(
        r#"{PROJECT}; echo '{{}}' > package.json
        coproc /usr/bin/python3 {server:?} {packages:?}; disown
        read -u "$COPROC"; read -u "$COPROC" origin
        printf 'registry=%s/npm/\naudit=false\nupdate-notifier=false\n' "$origin" > ~/.npmrc"#
    );
    follow(&fx, &setup, include_str!("../../docs/guides/add-a-dependency.md"));
}

#[test]
fn tests_that_need_dotenv() {
    follow(&Fixture::new(), PROJECT, include_str!("../../docs/guides/tests-with-env.md"));
}

#[test]
fn a_dev_server() {
    // The page names a fixed port.
    if support::in_loopback_only_network() {
        follow(&Fixture::new(), PROJECT, include_str!("../../docs/guides/dev-server.md"));
    }
}

#[test]
fn pushing() {
    let fx = Fixture::new();
    // In place of ssh, this runs git's service on a repository here.
    let ssh = r#"#!/bin/sh
        case " $* " in *" -G "*) printf 'hostname git.example.com\nport 22\n'; exit; esac
        cd "${0%/*}"; for last; do :; done; exec sh -c "$last""#;
    let ssh = support::write(fx.outside.join("ssh"), ssh);
    let setup = format!(
        "{PROJECT}; chmod +x {ssh:?}; git clone -q --bare . {:?}
        git config --global core.sshCommand {ssh:?}; git remote add origin git@git.example.com:shop.git",
        fx.outside.join("shop.git")
    );
    follow(&fx, &setup, include_str!("../../docs/guides/pushing.md"));
}

#[test]
fn a_teams_policy() {
    follow(&Fixture::new(), PROJECT, include_str!("../../docs/guides/team-policy.md"));
}

#[test]
fn ci() {
    follow(&Fixture::new(), PROJECT, include_str!("../../docs/guides/ci.md"));
}

#[test]
fn mcp_servers() {
    follow(&Fixture::new(), PROJECT, include_str!("../../docs/guides/mcp-servers.md"));
}
