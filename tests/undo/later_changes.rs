//! What was changed after the run stays.

use std::process::Stdio;

use crate::support::{read, write};
use crate::{last_run, prepared};

#[test]
fn newer_work_is_left_alone_and_the_rest_is_restored() {
    let fx = prepared("for name in edited sly gone plain; do echo old >$name; done");
    fx.confined("echo run | tee edited sly plain made; rm gone; mkdir new; echo run >new/a").ok();
    let later = "echo user | tee edited gone made new/b
        touch -r sly ../time; echo usr >sly; touch -r ../time sly";
    fx.plain(later).ok();

    let undone = fx.ari(&["undo", "--json"]);
    assert_eq!(undone.code, 1);
    let left = undone.json()["left"].clone();
    let left: Vec<_> = left.as_array().unwrap().iter().map(|left| &left["path"]).collect();
    assert_eq!(left, ["edited", "gone", "made", "new", "sly"]);
    let all = "cat edited gone made new/* sly plain";
    assert_eq!(fx.plain(all).stdout, "user\nuser\nuser\nuser\nusr\nold\n");

    let forced = fx.ari(&["undo", "--force", "--json"]).json();
    assert_eq!(fx.plain("cat edited gone new/* sly").stdout, "old\nold\nuser\nold\n");
    fx.ari(&["undo", forced["undo"].as_str().unwrap()]).ok();
    assert_eq!(fx.plain(all).stdout, "user\nuser\nuser\nuser\nusr\nold\n");
}

#[test]
fn a_moved_file_stays_when_either_end_changed() {
    let fx = prepared("echo 1 >a; echo 2 >c");
    fx.confined("mv a b; mv c d").ok();
    fx.plain("echo user >a; echo user >>d").ok();
    assert_eq!(fx.ari(&["undo"]).code, 1);
    assert_eq!(fx.plain("cat a b c d").ok().stdout, "user\n1\n2\n2\nuser\n");
}

#[test]
fn a_moved_file_comes_back_after_the_user_deleted_or_replaced_it() {
    // The new file gets the inode that the old one set free.
    for later in ["rm b; rm -r e", "rm b e/c; echo user | tee b e/c"] {
        let fx = prepared("mkdir d; seq 30000 >a; echo 2 >d/c; cat a d/c >../copy");
        fx.confined("mv a b; mv d e").ok();
        fx.plain(later).ok();
        let users = fx.plain("cat b e/c").stdout;
        fx.ari(&["undo"]);
        fx.plain("cat a d/c | cmp - ../copy").ok();
        assert_eq!(fx.plain("cat b e/c").stdout, users);
    }
}

#[test]
fn nothing_is_restored_through_a_link_that_came_later() {
    let fx = prepared("mkdir docs; echo a >docs/a");
    fx.confined("rm docs/a").ok();
    fx.plain(&format!("rmdir docs; ln -s {} docs", fx.outside.display())).ok();
    assert_eq!(fx.ari(&["undo"]).code, 1);
    assert!(!fx.outside.join("a").exists());
}

#[test]
fn an_earlier_run_does_not_overwrite_a_later_one() {
    let fx = prepared("echo 0 >a");
    fx.confined("echo 1 >a").ok();
    let first = last_run(&fx);
    fx.confined("echo 2 >a").ok();
    assert_eq!(fx.ari(&["undo", &first]).code, 1);
    assert_eq!(read(fx.workspace.join("a")), "2\n");
}

#[test]
fn what_the_user_does_elsewhere_during_the_run_stays() {
    let fx = prepared("echo old >a; echo old >b");
    let script = "echo run >a; until test -e go; do sleep 0.02; done";
    let mut run = fx.confined_command(&[], script).spawn().unwrap();
    crate::support::wait_until("a is written", || read(fx.workspace.join("a")) == "run\n");
    assert_eq!(crate::changes(&fx), ["changed a"]);
    assert_eq!(fx.ari(&["undo"]).code, 2);
    write(fx.workspace.join("b"), "user\n");
    write(fx.workspace.join("go"), "");
    assert!(run.wait().unwrap().success());

    fx.ari(&["undo"]).ok();
    assert_eq!(fx.plain("cat a b go").ok().stdout, "old\nuser\n");
}

#[test]
fn a_file_that_the_user_replaces_after_the_run_moved_it_still_comes_back() {
    for (change, saved) in [("mv d/a d/b", "d/b"), ("mv d e", "e/a"), ("chmod +x d/a", "d/a")] {
        let fx = prepared("mkdir d; echo old >d/a");
        // The run's next file would get the inode that the save sets free.
        let script = format!(
            "{change}; touch ready; until test -e go; do sleep 0.02; done; echo junk >d.tmp"
        );
        let mut run = fx.confined_command(&[], &script).spawn().unwrap();
        crate::support::wait_until(change, || fx.workspace.join("ready").exists());
        fx.plain(&format!("echo user >draft; touch next; mv draft {saved}; mv next go")).ok();
        assert!(run.wait().unwrap().success());

        assert_eq!(fx.ari(&["undo"]).code, 1);
        assert_eq!(read(fx.workspace.join(saved)), "user\n", "{change}");
        if saved == "d/a" {
            fx.ari(&["undo", "--force"]).ok();
        }
        assert_eq!(read(fx.workspace.join("d/a")), "old\n", "{change}");
    }
}

#[test]
fn a_path_that_two_live_runs_changed_is_left_alone() {
    let fx = prepared("echo old | tee shared first second");
    let script = "echo 1 | tee shared first; until test -e go; do sleep 0.02; done";
    let mut first = fx.confined_command(&[], script).stdout(Stdio::null()).spawn().unwrap();
    crate::support::wait_until("it writes", || read(fx.workspace.join("first")) == "1\n");
    let id = crate::last_run(&fx);
    fx.confined("echo 2 | tee shared second").ok();
    write(fx.workspace.join("go"), "");
    assert!(first.wait().unwrap().success());

    let undone = fx.ari(&["undo", &id, "--json"]);
    assert_eq!((undone.code, &undone.json()["left"][0]["hold"]), (1, &"other_run".into()));
    assert_eq!(fx.plain("cat shared first second").stdout, "2\nold\n2\n");
    fx.ari(&["undo", &id, "--force"]).ok();
    assert_eq!(read(fx.workspace.join("shared")), "old\n");
}

#[test]
fn a_package_goes_with_the_bytecode_that_the_host_has_cached_of_it() {
    let fx = prepared("");
    fx.confined("mkdir -p pay/cards kept; touch pay/__init__.py pay/cards/__init__.py kept/a.py")
        .ok();
    fx.plain("python3 -c 'import pay.cards, kept.a'; echo mine >kept/__pycache__/notes").ok();
    assert!(fx.workspace.join("pay/cards/__pycache__").exists());
    let undone = fx.ari(&["undo", "--json"]).json();
    assert_eq!(fx.plain("ls; cat kept/*/notes").stdout, "kept\nmine\n", "{undone}");

    fx.ari(&["undo", undone["undo"].as_str().unwrap()]).ok();
    fx.plain("ls pay/cards/__init__.py pay/cards/__pycache__/*.pyc").ok();
}

#[test]
fn a_package_goes_though_the_host_has_renewed_its_bytecode() {
    let fx = prepared("");
    fx.confined(
        "mkdir pay; touch pay/__init__.py; python3 -c 'import pay'; echo a=1 >pay/__init__.py",
    )
    .ok();
    fx.plain("ls pay/__pycache__/*.pyc; python3 -c 'import pay'").ok();
    fx.ari(&["undo"]).ok();
    assert!(!fx.workspace.join("pay").exists());
}

#[test]
fn the_hosts_bytecode_of_an_older_module_holds_nothing_back() {
    let fx = prepared("echo a=1 >m.py");
    fx.confined("echo a=22 >m.py; python3 -c 'import m'; echo a=333 >m.py").ok();
    fx.plain("ls __pycache__/*.pyc; python3 -c 'import m'").ok();
    fx.ari(&["undo"]).ok();
    assert_eq!(fx.plain("ls; cat m.py").ok().stdout, "m.py\na=1\n");
}

#[test]
fn an_undo_of_a_run_that_only_built_names_the_run_before_it() {
    let fx = prepared(
        "git init -q; mkdir out; echo '*' >out/.gitignore
        echo 'Signature: 8a477f597d28d172789f06886806bc55' >out/CACHEDIR.TAG",
    );
    fx.confined("touch damage").ok();
    fx.confined("touch out/built").ok();
    let told = fx.ari(&["undo"]).ok().stderr;
    assert!(told.contains("only build output") && told.contains("to go further back"), "{told}");
    fx.ari(&["undo", &told.split("supervise undo ").nth(1).unwrap()[..16]]).ok();
    assert!(!fx.workspace.join("damage").exists());
}

#[test]
fn a_file_with_only_a_newer_time_is_still_as_the_run_left_it() {
    let fx = prepared("git init -q; echo old >a; git add a; git commit -qm one");
    fx.confined("echo run >a; echo run >new").ok();
    fx.plain("git stash -uq; git stash pop -q; touch -d tomorrow a").ok();
    fx.ari(&["undo"]).ok();
    assert_eq!(fx.plain("ls; cat a").stdout, "a\nold\n");
}

#[test]
fn a_run_that_only_tested_is_passed_over_and_a_second_undo_names_the_next_run() {
    let fx = prepared("echo old | tee a b");
    fx.confined("echo run >a").ok();
    let first = crate::last_run(&fx);
    fx.confined("echo run >b").ok();
    fx.confined("mkdir -p .pytest_cache/v; echo [] >.pytest_cache/v/nodeids").ok();
    fx.ari(&["undo"]).ok();
    assert_eq!(fx.plain("cat a b").stdout, "run\nold\n");
    let told = fx.ari(&["undo"]).ok().stderr;
    assert!(told.contains(&format!("ari-supervise undo {first}")), "{told}");
}

#[test]
fn what_was_built_from_undone_code_is_built_again() {
    let fx = prepared(
        "printf 'made: source\\n\\tcp source made\\n' >Makefile; echo old >source; echo old >notes
        touch -d 2020-01-01 source notes",
    );
    fx.confined("echo run >source; rm notes").ok();
    fx.plain("make -s").ok();
    fx.ari(&["undo"]).ok();
    assert_eq!(fx.plain("make -s; cat made; date -r notes +%Y").stdout, "old\n2020\n");
    assert!(fx.ari(&["undo"]).ok().stdout.contains("undone already"));
}

#[test]
fn output_that_was_out_of_date_is_so_again() {
    let fx = prepared(
        "git init -q; echo made >.gitignore; printf 'made: source\\n\\tcp source made\\n' >Makefile
        echo stale >made; touch -d 2020-01-01 made; echo new >source",
    );
    fx.confined("make -s").ok();
    fx.ari(&["undo"]).ok();
    assert_eq!(fx.plain("cat made; make -s; cat made").stdout, "stale\nnew\n");
}

#[test]
fn a_source_that_was_moved_aside_gets_the_present_time_too() {
    let fx = prepared("echo old >main.rs; touch -d 2020-01-01 Cargo.toml main.rs");
    fx.confined("sed -i.bak s/old/run/ main.rs").ok();
    fx.ari(&["undo"]).ok();
    assert_eq!(fx.plain("find . -type f -newer Cargo.toml | xargs cat").stdout, "old\n");
}

#[test]
fn sources_keep_their_order_and_with_nothing_built_their_times() {
    for build_file in ["Makefile", "CMakeLists.txt"] {
        let fx = prepared(&format!(
            "echo old | tee a.c z.y; touch -d 2020-01-01 {build_file} z.y; touch -d 2021-01-01 a.c"
        ));
        fx.confined("echo run | tee z.y a.c").ok();
        fx.ari(&["undo"]).ok();
        let year = fx.plain("test a.c -nt z.y; date -r a.c +%Y").ok().stdout;
        assert_eq!(year == "2021\n", build_file == "Makefile");
    }
}

#[test]
fn the_present_time_does_not_stop_the_undo_of_an_earlier_run() {
    let fx = prepared("touch Cargo.toml; seq 300000 >large");
    let edit = || {
        fx.confined("echo more >>large").ok();
        crate::last_run(&fx)
    };
    let (first, second) = (edit(), edit());
    fx.ari(&["undo", &second]).ok();
    fx.ari(&["undo", &first]).ok();
    fx.plain("seq 300000 | cmp - large").ok();
}

#[test]
fn removing_a_cache_is_a_change() {
    let fx = prepared("mkdir .hypothesis; echo example >.hypothesis/a");
    fx.confined("echo good >edit").ok();
    fx.confined("rm -r .hypothesis").ok();
    fx.ari(&["undo"]).ok();
    assert_eq!(fx.plain("cat edit .hypothesis/a").stdout, "good\nexample\n");
}
