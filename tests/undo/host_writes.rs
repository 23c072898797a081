//! What the user writes while the run is live.

use std::fs::File;
use std::io::Write;

use crate::live::{Live, take_turns};
use crate::support::{Fixture, binary, read, wait_until};
use crate::{assert_same_lines, picture, prepared};

/// Each way to save `a`, with the text `user`.
const SAVES: [&str; 3] =
    ["echo user >a", "echo user >draft; mv draft a", "rm a; echo user >a; touch -d 2001-01-01 a"];

const BUILD_FOLDER: &str = "git init -q; echo out >.gitignore; mkdir out
    echo 'Signature: 8a477f597d28d172789f06886806bc55' >out/CACHEDIR.TAG";

/// What the commands in `diff`'s text print.
fn kept_versions(fx: &Fixture) -> Vec<String> {
    let listing = fx.ari(&["diff"]).ok().stdout;
    let commands = listing.split('`').filter_map(|part| part.strip_prefix("ari-supervise "));
    commands.map(|rest| fx.plain(&format!("{} {rest}", binary().display())).ok().stdout).collect()
}

#[test]
fn the_users_version_is_kept_when_the_run_changes_it_again() {
    let changes = ["echo 2 >a", "echo 2 >>a", "sed -i s/user/2/ a", "rm a", "mv a a~; rm a~"];
    for (round, change) in changes.iter().enumerate() {
        let fx = prepared("echo old >a");
        let save = SAVES[round % SAVES.len()];
        let ended = take_turns(&fx, &["run: echo 1 >a", save, &format!("run: {change}")]);
        assert!(ended.stderr.contains("what you saved"), "{change}: {ended:?}");
        assert_eq!(kept_versions(&fx), ["user\n"], "{change}");

        fx.ari(&["undo"]).ok();
        assert_eq!(fx.plain("ls; cat a").stdout, "a\nuser\n", "{change}");
        fx.ari(&["undo", "--force"]).ok();
        assert_eq!(read(fx.workspace.join("a")), "old\n", "{change}");
    }
}

#[test]
fn a_folder_that_the_run_remade_stays_for_the_file_that_goes_back_into_it() {
    let fx = prepared("mkdir d; echo old >d/b");
    take_turns(&fx, &["run: echo 1 >d/b", "mv d e", "run: mkdir d; echo 2 >d/b"]);
    let undone = fx.ari(&["undo"]);
    assert!(undone.stdout.contains("d: it holds something that stays"), "{undone:?}");
    assert_eq!(read(fx.workspace.join("d/b")), "old\n");
}

#[test]
fn every_version_is_kept_and_none_is_invented() {
    let fx = prepared("echo old >a");
    let turns = ["run: echo 1 >a; echo 2 >a", "echo u1 >a", "run: echo 3 >a; echo 4 >>a"];
    take_turns(&fx, &[&turns[..], &["cat a; ln -sf u2 a", "run: rm a; echo 5 >a"]].concat());
    assert_eq!(kept_versions(&fx), ["u1\n", "u2"]);
    let missing = fx.ari(&["diff", "--kept", "3"]);
    assert!(missing.code == 2 && missing.stderr.contains("no kept version 3"), "{missing:?}");
}

#[test]
fn an_edit_after_the_runs_last_write_stays() {
    let sly = "touch -r a ../time; echo usr >a; touch -r ../time a";
    for edit in SAVES.into_iter().chain([sly, "echo user >>a", "rm a"]) {
        let fx = prepared("echo old | tee a b");
        take_turns(&fx, &["run: echo run | tee a b", edit]);
        let users = fx.plain("cat a").stdout;
        let undone = fx.ari(&["undo", "--json"]);
        assert_eq!(undone.code, 1, "{edit}");
        assert_eq!(undone.json()["left"][0]["path"], "a");
        assert_eq!(fx.plain("cat a").stdout, users, "{edit}");
        assert_eq!(read(fx.workspace.join("b")), "old\n");
    }
}

#[test]
fn a_file_that_the_run_only_opens_stays_the_users() {
    let fx = prepared("echo old >a");
    let ended = take_turns(&fx, &["run: echo run >a", "echo user >a", "run: : <>a"]);
    assert_eq!(ended.stderr, "");
    assert_eq!(fx.ari(&["undo"]).code, 1);
    assert_eq!(read(fx.workspace.join("a")), "user\n");
}

#[test]
fn the_users_file_in_a_folder_of_the_runs_stays() {
    let fx = Fixture::new();
    take_turns(&fx, &["run: mkdir d; echo run >d/a", "mkdir d/e d/f; echo user >d/e/notes"]);
    assert!(fx.ari(&["diff"]).stdout.contains("d/e/notes  (made from outside"));
    for flags in [&["undo"][..], &["undo", "--force"]] {
        assert_eq!(fx.ari(flags).code, 1);
        assert_eq!(fx.plain("ls d; cat d/e/notes").stdout, "e\nf\nuser\n");
    }
}

#[test]
fn the_users_file_comes_back_when_the_run_removes_its_folder() {
    for removal in ["rm -r d", "mv d out/d && rm -r out/d"] {
        let fx = prepared(BUILD_FOLDER);
        let turns = ["run: mkdir -p d/e; echo run >d/a", "echo user >d/e/notes"];
        take_turns(&fx, &[&turns[..], &[&format!("run: {removal}")]].concat());
        assert_eq!(kept_versions(&fx), ["user\n"], "{removal}");
        fx.ari(&["undo"]).ok();
        assert_eq!(fx.plain("ls d; cat d/e/notes").stdout, "e\nuser\n", "{removal}");
    }
}

#[test]
fn a_write_while_the_command_has_the_file_open_is_not_taken_for_the_runs() {
    let open = "run: exec 3>>a; echo run >&3";
    for rest in [&[][..], &["run: echo more >&3"], &["run: exec 3>&-; touch b"]] {
        let fx = prepared("echo old >a");
        take_turns(&fx, &[&[open, "echo user >>a"], rest].concat());
        assert_eq!(fx.ari(&["undo"]).code, 1, "{rest:?}");
        assert!(read(fx.workspace.join("a")).contains("user"), "{rest:?}");
    }
    let fx = prepared("echo old >a");
    take_turns(&fx, &[open, "echo user >>a", "run: echo gone >a"]);
    assert_eq!(kept_versions(&fx), ["old\nrun\nuser\n"]);
}

#[test]
fn a_log_that_the_hosts_app_holds_open_stays() {
    let fx = prepared("echo old >log");
    let mut log = File::options().append(true).open(fx.workspace.join("log")).unwrap();
    let mut live = Live::start(&fx);
    live.run("echo run >>log");
    log.write_all(b"app\n").unwrap();
    live.end().ok();
    assert_eq!(fx.ari(&["undo"]).code, 1);
    assert_eq!(read(fx.workspace.join("log")), "old\nrun\napp\n");
}

#[test]
fn the_apps_lines_are_kept_when_the_run_empties_a_log_that_both_hold_open() {
    for (is_first, change) in [(true, ": >log"), (false, ": >log"), (false, "rm log")] {
        let fx = prepared("echo old >log");
        let open = || File::options().append(true).open(fx.workspace.join("log")).unwrap();
        let early = is_first.then(open);
        let mut live = Live::start(&fx);
        live.run("exec 3>>log");
        let mut log = early.unwrap_or_else(open);
        log.write_all(b"app\n").unwrap();
        live.run(change);
        live.end().ok();
        assert_eq!(kept_versions(&fx), ["old\napp\n"]);
        assert_eq!(fx.ari(&["diff"]).stdout.contains("perhaps your"), !is_first);
    }
}

#[test]
fn a_file_that_a_program_has_opened_since_is_not_replaced_under_it() {
    let fx = prepared("echo old >log");
    fx.confined("echo run >>log").ok();
    // Not held by this process, whose other tests' children would hold it for a moment too.
    let undone = fx.plain(&format!("exec 3>>log; {} undo", binary().display()));
    assert!(undone.code == 1 && undone.stdout.contains("open for writing"), "{undone:?}");
    fx.ari(&["undo"]).ok();
    assert_eq!(read(fx.workspace.join("log")), "old\n");
}

#[test]
#[ignore = "makes tens of thousands of calls"]
fn the_user_is_still_told_from_a_very_busy_run() {
    let fx = prepared("echo old | tee a b");
    // The first overflows the kernel's queue of events, and the second outgrows the keeper's notes.
    let busy = "import os
a, b = (os.open(name, os.O_WRONLY) for name in 'ab')
for _ in range(40000): os.write(a, b'1'); os.write(b, b'2')
os.close(a); os.close(b); os.mkdir('d')
for _ in range(6000): os.mkdir('d/e'); os.rmdir('d/e')";
    let mut live = Live::start(&fx);
    live.run(&format!("echo run >c; python3 -c \"{busy}\""));
    let notes = fx.plain("stat -c %s ~/.ari/undo/*/authors").ok().stdout;
    assert!(notes.trim().parse::<u32>().unwrap() < 400_000, "{notes}");
    fx.plain("echo user >a").ok();
    live.end().ok();
    assert_eq!(fx.ari(&["undo"]).code, 1);
    assert_eq!(fx.plain("ls; cat a b").stdout, "a\nb\nuser\nold\n");
}

#[test]
fn an_edit_stays_after_the_run_had_hundreds_of_files_open_at_once() {
    let fx = prepared("echo old | tee a b");
    let format = "import os
files = [open(name, 'w') for name in [*map(str, range(520)), 'a', 'draft']]
os.rename('draft', 'b')
for file in files: file.write('run'); file.close()";
    take_turns(&fx, &[&format!("run: python3 -ISc \"{format}\"; mkdir d"), "echo user | tee a b"]);
    assert_eq!(fx.ari(&["undo"]).code, 1);
    assert_eq!(fx.plain("ls; cat a b").stdout, "a\nb\nuser\nuser\n");
}

#[test]
fn what_the_run_brings_out_of_a_build_folder_is_its_own() {
    let fx = prepared(BUILD_FOLDER);
    let bring =
        "exec 3>out/log; mv out/log log; mkdir out/d; echo 1 >out/d/a; mv out/d d; echo 2 >&3";
    fx.confined(bring).ok();
    fx.ari(&["undo"]).ok();
    assert_eq!(fx.plain("ls").stdout, "out\n");
}

#[test]
fn force_brings_a_file_back_whose_folder_the_user_renamed() {
    let fx = prepared("mkdir -p d/e; echo old >d/e/a");
    take_turns(&fx, &["run: echo run >d/e/a", "mv d z"]);
    assert!(fx.ari(&["undo"]).stdout.contains("--force"));
    fx.ari(&["undo", "--force"]).ok();
    assert_eq!(fx.plain("cat d/e/a z/e/a").stdout, "old\nrun\n");
}

#[test]
fn late_and_parallel_writes_of_the_command_are_its_own() {
    let fx = prepared("echo old | tee a b");
    let start = picture(&fx);
    let mapped = "import mmap, os
m = mmap.mmap(os.open('b', os.O_RDWR), 0); open('other', 'w'); m[0] = 33
t = os.open('.', os.O_TMPFILE | os.O_WRONLY)
os.link(f'/proc/self/fd/{t}', 't', src_dir_fd=t); open('other', 'w'); os.write(t, b'late')";
    let ended = take_turns(
        &fx,
        &[
            "run: exec 3>>a 4>>a; touch c; echo 1 >&3; exec 3>&-; mv a z; touch -m z",
            "cat z",
            "run: for n in 1 2 3 4; do (for i in $(seq 50); do echo >>log; cat log; done) & done; wait",
            &format!("run: python3 -c \"{mapped}\" && echo 2 >&4"),
        ],
    );
    assert_eq!(ended.stderr, "");
    fx.ari(&["undo"]).ok();
    assert_same_lines(&start, &picture(&fx), "");
}

#[test]
#[ignore = "writes a large file"]
fn a_slow_close_is_not_taken_for_another_writer() {
    let fx = Fixture::new();
    // On ext4, closing a file that was rewritten takes as long as starting to flush it.
    let rewrite = "echo 1 >big; while ! test -e done; do : >>other; sleep 0.01; done &
        head -c 200M /dev/zero >big; touch done; wait";
    fx.confined(rewrite).ok();
    fx.ari(&["undo"]).ok();
    assert_eq!(fx.plain("ls").stdout, "");
}

#[test]
fn a_removed_file_that_the_host_goes_on_writing_comes_back_as_it_was() {
    let fx = prepared("head -c 102400 /dev/urandom >big; cp big ../copy");
    let mut held = File::options().write(true).open(fx.workspace.join("big")).unwrap();
    fx.confined("rm big").ok();
    held.write_all(b"later").unwrap();
    fx.ari(&["undo"]).ok();
    fx.plain("cmp big ../copy").ok();
}

/// Starts an append to a large file, and gives `meanwhile` the run once the copy has begun. That says
/// whether it came before the copy's end. A quick disk can win that race, so the file then grows.
fn during_a_copy(meanwhile: impl Fn(&Fixture, Live, u64) -> bool) {
    let came_first = [300 << 20, 600 << 20, 1200 << 20].into_iter().any(|size| {
        let fx = prepared(&format!("head -c {size} /dev/zero >big"));
        let mut live = Live::start(&fx);
        live.run("echo more >>big & :");
        wait_until("the copy has begun", || {
            fx.plain("ls ~/.ari/undo/*/.ari-*").code == 0 || size_of_big(&fx) > size
        });
        meanwhile(&fx, live, size)
    });
    assert!(came_first, "each time, the append came first");
}

fn size_of_big(fx: &Fixture) -> u64 {
    fx.workspace.join("big").metadata().unwrap().len()
}

#[test]
#[ignore = "copies a large file"]
fn other_calls_go_on_while_a_large_file_is_copied() {
    during_a_copy(|fx, mut live, size| {
        live.run("mkdir d && echo a >d/a");
        let came_first = size_of_big(fx) == size;
        live.run("wait $!");
        assert_eq!(size_of_big(fx), size + 5);
        live.end().ok();
        fx.ari(&["undo"]).ok();
        assert_eq!(size_of_big(fx), size);
        came_first
    });
}

#[test]
#[ignore = "copies a large file"]
fn a_run_that_ends_during_a_copy_neither_finishes_it_nor_leaves_it_behind() {
    during_a_copy(|fx, live, size| {
        live.end().ok();
        let came_first = size_of_big(fx) == size;
        if came_first {
            assert_eq!(fx.plain("find ~/.ari/undo -size +1M").ok().stdout, "");
        }
        came_first
    });
}
