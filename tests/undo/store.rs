//! The store: its privacy, its cap and its pruning.

use crate::support::{read, write};
use crate::{last_run, prepared};

#[test]
fn a_run_that_changes_nothing_leaves_no_journal() {
    let fx = prepared("echo a >a");
    fx.confined("cat a").ok();
    assert!(!fx.state().join("undo").exists());
    assert!(fx.ari(&["diff"]).ok().stdout.contains("no changes"));
    assert!(fx.ari(&["undo"]).ok().stdout.contains("nothing to undo"));
}

#[test]
fn the_store_is_closed_to_others_and_to_the_command() {
    let fx = prepared("echo canary >a");
    fx.confined("rm a").ok();
    assert_eq!(fx.plain("stat -c %a ~/.ari/undo ~/.ari/undo/*").stdout, "700\n700\n");
    let search = "grep -rl canary ~/.ari/undo";
    fx.plain(search).ok();
    assert_eq!(fx.confined(search).stdout, "");
}

#[test]
fn a_write_is_refused_when_the_old_content_does_not_fit() {
    let fx = prepared("head -c 3000000 /dev/urandom >big; cp big ../copy; echo a >a");
    write(fx.state().join("config.toml"), "[undo]\nmax_size = \"2M\"\n");
    for script in ["echo x >big", "rm big", "echo x >new; mv new big"] {
        let refused = fx.confined(script);
        assert!(refused.code != 0 && refused.stderr.contains("No space left"), "{refused:?}");
        assert!(fx.ari(&["why"]).stdout.contains("max_size"));
        fx.plain("cmp big ../copy").ok();
    }
    fx.confined("echo b >a; mv big moved; chmod +x moved").ok();

    write(fx.state().join("config.toml"), "[undo]\nmax_size = \"4M\"\n");
    fx.confined("rm moved").ok();
}

#[test]
fn the_oldest_journals_make_room() {
    let fx = prepared("for name in a b c; do head -c 1500000 /dev/urandom >$name; done");
    write(fx.state().join("config.toml"), "[undo]\nmax_size = \"4M\"\n");
    let runs = ["a", "b", "c"].map(|name| {
        fx.confined(&format!("rm {name}")).ok();
        last_run(&fx)
    });
    let pruned = fx.ari(&["undo", &runs[0]]);
    assert!(pruned.code == 2 && pruned.stderr.contains("pruned"), "{pruned:?}");
    fx.ari(&["undo", &runs[1]]).ok();
    fx.ari(&["undo", &runs[2]]).ok();
    assert_eq!(fx.plain("ls").stdout, "b\nc\n");
}

#[test]
fn journals_are_pruned_by_number_and_age() {
    let fx = prepared("echo 0 >a");
    write(fx.state().join("config.toml"), "[undo]\nkeep_runs = 3\n");
    let count = || fx.plain("ls -d ~/.ari/undo/*/ | wc -l").stdout;
    (1..6).for_each(|number| drop(fx.confined(&format!("echo {number} >a")).ok()));
    assert_eq!(count(), "3\n");
    fx.plain("touch -d '31 days ago' ~/.ari/undo/*/*").ok();
    fx.confined("echo 6 >a").ok();
    assert_eq!(count(), "1\n");
    fx.ari(&["undo"]).ok();
    assert_eq!(read(fx.workspace.join("a")), "5\n");
}

#[test]
fn a_damaged_journal_gives_an_error_and_loses_nothing() {
    for part in ["header", "pack"] {
        let fx = prepared("echo old >a");
        fx.confined("echo new >a").ok();
        fx.plain(&format!("truncate -s 2 ~/.ari/undo/*/{part}")).ok();
        let undone = fx.ari(&["undo"]);
        assert!(matches!(undone.code, 1 | 2), "{undone:?}");
        assert_eq!(fx.plain("ls -A; cat a").stdout, "a\nnew\n");
    }
}
