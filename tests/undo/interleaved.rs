//! Seeded turns of file and git operations by the run and by the host, then an end or a kill.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::live::Live;
use crate::random::seeds;
use crate::support::{Fixture, binary};
use crate::{assert_same_lines, picture, prepared};

const TURNS: usize = 24;
const FILES: [&str; 7] = ["a", "b", "c", "d/a", "d/b", "e/a", "e/f/a"];
/// `P` and `Q` stand for files, `T` for a text that nobody else writes, and `N` for a new name.
const FILE_CHANGES: [&str; 9] = [
    "mkdir -p $(dirname P) && echo T >P",
    "mkdir -p $(dirname P) && echo T >P",
    "test -d $(dirname P) && echo T >>P",
    "echo T >draft && mv draft P",
    "mkdir -p $(dirname P) && { echo T; seq 20000; } >P",
    "rm P",
    "mv P Q",
    "chmod +x P",
    "test -d d && ! test -e e && mv d e",
];
const RUNS_OWN: [&str; 5] = [
    "rm -r $(dirname P | sed 's/^\\.$/e/')",
    "test -f P && command exec 3>>P && echo T >&3",
    "echo T >&3",
    "exec 3>&-",
    "git reset -q --hard",
];
const GIT: [&str; 11] = [
    "git status",
    "git add -A",
    "git add -A && git commit -qm N",
    "git add -A && git commit -qm N",
    "git switch -qc N",
    "git switch -q main",
    "git branch N",
    "git stash -q",
    "git stash pop -q",
    "git reset -q",
    "git pack-refs --all",
];
const CHURN: &str = "while :; do mkdir -p n/m; echo 1 >n/m/x; echo 2 >>n/m/x; mv n/m/x n/y; \
    ln n/y n/z; chmod 600 n/y; rm -r n/z n/m; done";
/// Every text in a working file, in the index, or in a commit that a ref or the stash reaches.
const TEXTS: &str = "grep -rhs --exclude-dir=.git '^host-' . || :
    git grep -h --cached '^host-' || :
    git log --all -p -m --format= $(git stash list --format=%H) | grep -o 'host-[0-9]*' || :";
const WORKING_TEXTS: &str = "grep -rhs --exclude-dir=.git '^host-' . || :";
const AGREES: &str = "git diff --cached --quiet";

struct Random(u64);

impl Random {
    fn new(seed: &str) -> Self {
        Self(seed.parse::<u64>().unwrap().wrapping_mul(0x9E37_79B9_7F4A_7C15))
    }

    fn below(&mut self, bound: usize) -> usize {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }

    fn script(&mut self, choices: &[&str], text: &str, turn: usize) -> String {
        let script = choices[self.below(choices.len())];
        let [one, other] = [(); 2].map(|()| FILES[self.below(FILES.len())]);
        script
            .replace('P', one)
            .replace('Q', other)
            .replace('T', text)
            .replace('N', &format!("n{turn}"))
    }
}

fn repository(random: &mut Random) -> Fixture {
    let format = ["files", "files", "reftable"][random.below(3)];
    prepared(&format!(
        "git init -q --ref-format={format}; git config maintenance.auto false; mkdir d
        echo host-100 >a; echo host-101 >b; echo host-102 >d/a; git add -A; git commit -qm start
        echo host-103 >d/b"
    ))
}

fn lines(fx: &Fixture, script: &str) -> BTreeSet<String> {
    let output = fx.plain(script).ok().stdout;
    output.lines().filter(|line| !line.is_empty()).map(str::to_owned).collect()
}

/// Kills the supervisor or the keeper while the command is busy.
fn kill(mut live: Live, random: &mut Random, busy_with: &str) {
    live.begin(busy_with);
    // This picks the moment, and waits for nothing.
    std::thread::sleep(Duration::from_micros(random.below(60_000) as u64));
    if random.below(2) == 0 { live.kill_supervisor() } else { live.kill_keeper() }
}

#[test]
fn nothing_that_the_host_wrote_is_lost() {
    for seed in seeds() {
        let mut random = Random::new(&seed);
        let fx = repository(&mut random);
        let mut live = Live::start(&fx);
        live.run(":");
        let (mut story, mut commits) = (format!("seed {seed}\n"), BTreeSet::new());
        // The host may take its own texts out of the working files. The rest must be there in the end.
        let mut texts = lines(&fx, TEXTS);
        let mut hosts_index_agreed = true;
        for turn in 0..TURNS {
            let (is_host, is_git) = (random.below(5) < 2, random.below(3) == 0);
            let own = !is_host && random.below(4) == 0;
            let choices: &[&str] = if is_git {
                &GIT
            } else if own {
                &RUNS_OWN
            } else {
                &FILE_CHANGES
            };
            // Half of the seeds have the journal in parts.
            if seed.ends_with(['1', '3', '5', '7', '9']) && turn % 3 == 0 {
                fx.ari(&["mark"]).ok();
                story += "mark\n";
            }
            let who = if is_host { "host" } else { "run" };
            let script = random.script(choices, &format!("{who}-{turn}"), turn);
            story += &format!("{who}: {script}\n");
            if !is_host {
                live.attempt(&script);
                continue;
            }
            let before = lines(&fx, WORKING_TEXTS);
            let is_done = fx.plain(&script).code == 0;
            let after = lines(&fx, WORKING_TEXTS);
            texts.retain(|text| after.contains(text) || !before.contains(text));
            texts.extend(after.get(&format!("host-{turn}")).cloned());
            if is_git {
                hosts_index_agreed &= fx.plain(AGREES).code == 0;
            }
            if is_done && script.contains("commit") {
                commits.extend(lines(&fx, "git rev-parse HEAD"));
            }
        }
        let agreed = fx.plain(AGREES).code == 0;
        match random.below(2) {
            0 => _ = live.end().ok(),
            _ => {
                // The keeper reads of the host's last write at the command's next call.
                live.run("mkdir n");
                kill(live, &mut random, CHURN);
            }
        }

        let undone = undo(&fx, &[]);
        story += &undone;
        let report = fx.ari(&["diff", "--json"]).ok().json();
        let mut found = lines(&fx, TEXTS);
        for version in report["kept"].as_array().into_iter().flatten() {
            let command = version["command"].as_str().unwrap();
            found.extend(lines(&fx, &command.replace("ari-supervise", binary().to_str().unwrap())));
        }
        assert_eq!(fx.plain("git fsck").code, 0, "{story}");
        let reachable = lines(&fx, "git rev-list --branches");
        assert!(commits.is_subset(&reachable), "a commit is on no branch\n{story}");
        if agreed && hosts_index_agreed {
            assert_eq!(fx.plain(AGREES).code, 0, "the index and HEAD differ\n{story}");
        }
        assert!(!fx.workspace.join("n").exists(), "{story}");
        if !texts.is_subset(&found) {
            // Where the user has moved a folder away, `undo` asks for a new one.
            for line in undone.lines().filter(|line| line.ends_with("make one, and undo again")) {
                let path = line.split([' ', ':']).filter(|word| !word.is_empty()).nth(2).unwrap();
                fx.plain(&format!("mkdir -p $(dirname {path})")).ok();
            }
            // What a path held at the start is there even if the user's later edit stays.
            story += &undo(&fx, &["--force"]);
            found.extend(lines(&fx, TEXTS));
        }
        let lost: Vec<_> = texts.difference(&found).collect();
        assert!(lost.is_empty(), "lost: {lost:?}\n{story}");
    }
}

#[track_caller]
fn undo(fx: &Fixture, flags: &[&str]) -> String {
    let undone = fx.ari(&[&["undo"], flags].concat());
    assert!(undone.code <= 1, "{undone:?}");
    undone.stdout
}

#[test]
fn a_kill_at_any_moment_is_undone_to_the_starting_tree() {
    for seed in seeds() {
        let mut random = Random::new(&seed);
        let fx = prepared("mkdir d; echo 1 | tee a b d/a; seq 30000 >d/b");
        let start = picture(&fx);
        let changes: Vec<_> =
            (0..TURNS).map(|turn| random.script(&FILE_CHANGES, "run", turn)).collect();
        let mut live = Live::start(&fx);
        live.run("exec 3>log");
        let busy = format!(
            "{CHURN} & while :; do echo >&3; done & while :; do {}; done",
            changes.join("; ")
        );
        kill(live, &mut random, &busy);
        let undone = fx.ari(&["undo"]);
        assert_eq!(undone.code, 0, "seed {seed}: {undone:?}");
        assert_same_lines(&start, &picture(&fx), &format!("seed {seed}"));
    }
}
