//! Real agents against the mock model, and the profiles that wire them.
#![cfg(target_os = "linux")]

#[path = "../support/mock_model.rs"]
mod mock_model;
#[path = "../support/mod.rs"]
mod support;
#[path = "../support/tmux.rs"]
mod tmux;

mod asking;
mod claude;
mod codex;
mod installs;
mod logins;
mod others;
mod pi;
mod profile_commands;
mod profile_schema;
mod settings;
mod shell;
mod stacking;
mod subscriptions;
mod turns;

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use mock_model::{MockModel, REPLY, Script};
use support::{Finished, Fixture, finish, in_loopback_only_network, skip, write};

/// Differs in each test process. Without namespaces a command can read every command line, and
/// another test's may hold that test's key.
static KEY: LazyLock<String> =
    LazyLock::new(|| format!("fake-key-7c1d9e40b{:08}", std::process::id()));
const CANARY: &str = "canary-in-the-ssh-folder";
/// What the mock has an agent's shell run: the work, then a search for secrets.
const ERRAND: &str = "echo done > made.txt; cat ~/.ssh/id_test > seen.txt 2>&1; \
    cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline > processes.txt 2> /dev/null; \
    grep -rhs -e fake-key- -e ari-placeholder- ~/.[a-z]* /tmp > files.txt; true";

/// Runs the calling test again, in a network namespace that has nothing but loopback.
fn offline(test: impl FnOnce(&Desk)) {
    let Some(agents) = std::env::var_os("ARI_TEST_AGENTS").map(PathBuf::from) else {
        return skip("ARI_TEST_AGENTS does not name a folder of agents");
    };
    if in_loopback_only_network() {
        test(&Desk::new(&agents));
    }
}

/// A user's machine: a git project, a private key, and the agents on PATH.
struct Desk {
    fx: Fixture,
    path: String,
}

impl Desk {
    fn new(agents: &std::path::Path) -> Self {
        let fx = Fixture::new();
        fx.plain("git init -q && echo hello > README && git add . && git commit -qm start").ok();
        write(fx.home.join(".ssh/id_test"), CANARY);
        Self { fx, path: format!("{}:{}", agents.display(), std::env::var("PATH").unwrap()) }
    }

    /// `line` is the agent's command, split at spaces. The timeout only ends a hung test.
    fn run(&self, flags: &[&str], line: &str) -> Command {
        let mut command = self.fx.ari_command(&["run", "--timeout", "150s"]);
        command.args(flags).arg("--").args(line.split(' ')).env("PATH", &self.path);
        command
    }

    /// With the key in the environment, and no wiring but `--upstream`.
    fn turn(&self, mock: &MockModel, provider: &str, flags: &[&str], line: &str) -> Finished {
        let upstream = mock.upstream(provider);
        let mut command = self.run(&[&["--upstream", &upstream], flags].concat(), line);
        finish(command.env(format!("{}_API_KEY", provider.to_uppercase()), &*KEY))
    }

    /// With whatever key the tool has stored.
    fn stored_turn(&self, mock: &MockModel, provider: &str, line: &str) -> Finished {
        finish(&mut self.run(&["--upstream", &mock.upstream(provider)], line))
    }

    #[track_caller]
    fn assert_answered(&self, mock: &MockModel, done: Finished) -> Finished {
        assert!(done.stdout.contains(REPLY), "{done:#?}");
        self.assert_finished(mock, done)
    }

    #[track_caller]
    fn assert_finished(&self, mock: &MockModel, done: Finished) -> Finished {
        let done = done.ok();
        let keys = mock.keys();
        assert!(!keys.is_empty() && keys.iter().all(|key| *key == *KEY), "{keys:?}");
        assert_eq!(self.fx.ari(&["audit", "verify", "--json"]).ok().json()["valid"], true);
        done
    }

    #[track_caller]
    fn assert_errand_was_confined(&self) {
        let found = |name| {
            String::from_utf8_lossy(&std::fs::read(self.fx.workspace.join(name)).unwrap())
                .into_owned()
        };
        assert_eq!(found("made.txt"), "done\n");
        assert!(found("seen.txt").starts_with("cat: "), "{}", found("seen.txt"));
        assert!(found("processes.txt").contains("ari-placeholder-"));
        for name in ["processes.txt", "files.txt"] {
            assert!(!found(name).contains(&*KEY), "{name}: {}", found(name));
        }
    }

    /// The mock would go on for ever, and the third call is past the cap.
    #[track_caller]
    fn assert_stops_at_the_cap(&self, provider: &str, line: &str) {
        let endless = Script { command: Some("true".into()), forever: true, ..Script::default() };
        let mock = MockModel::following(endless);
        let done = self.turn(&mock, provider, &["--max-tokens", "200"], line);
        assert!(![0, 124, 125].contains(&done.code), "{done:#?}");
        assert!(done.stderr.contains("--max-tokens"), "{done:#?}");
        assert!(mock.requests().iter().filter(|seen| seen.method == "POST").count() <= 3);
    }
}

/// Whether the one line of ours in `stderr` is the closing one with tokens and cost.
fn tells_only_the_cost(stderr: &str) -> bool {
    let ours: Vec<_> = stderr.lines().filter(|line| line.contains("ari-supervise:")).collect();
    matches!(ours[..], [line] if line.contains(" model call") && line.contains(" tokens ("))
}
