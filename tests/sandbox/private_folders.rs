//! The temporary folder, the home folder and shared memory.

use crate::files::{UNREADABLE, reading};
use crate::*;

#[test]
fn temporary_files_work_and_the_hosts_are_not_seen() {
    let (fx, hosts) = (Fixture::new(), Fixture::under("/tmp"));
    let script = r#"
        program=$(mktemp)
        bash -c "cat > $program <<END
#!/bin/sh
# $(seq -s ' ' 20000)
echo ran
END"
        chmod +x $program
        $program
        echo $program
    "#;
    let done = fx.confined(script).ok();
    let program = done.stdout.strip_prefix("ran\n").unwrap().trim_end();
    assert!(!Path::new(program).exists());
    let note = write(hosts.outside.join("note"), "x");
    attempts(&fx, [reading(note)]).fail_inside(&[], UNREADABLE).work_outside();
}

#[test]
fn a_path_in_tmp_that_is_spelled_out_never_reaches_the_host() {
    let fx = Fixture::new();
    let path = Path::new("/tmp").join(fx.home.parent().unwrap().file_name().unwrap());
    let done = fx.confined(&format!("echo private > {path:?}; cat {path:?}"));
    assert!(!path.exists());
    assert_eq!(done.ok().stdout, "private\n");
}

#[test]
fn what_a_run_leaves_in_its_temporary_folder_is_gone_and_never_shared() {
    let fx = Fixture::new();
    let leave = "touch $TMPDIR/left; echo ready; cat";
    let look = "test ! -e $TMPDIR/left";
    let first = Live::start(&mut fx.confined_command(&[], leave));
    fx.confined(look).ok();
    first.finish().ok();
    fx.confined(look).ok();
    assert_eq!(fx.confined(&format!("{leave}; {look}")).code, 1);
}

#[test]
fn a_workspace_in_tmp_has_the_same_guarantees() {
    let fx = Fixture::under("/tmp");
    fx.plain("git init -q; echo canary > .env").ok();
    let key = fx.state().join("audit-head/key");
    let note = write(fx.outside.join("note"), "x");
    let above = text(fx.home.parent().unwrap());
    for flags in [&[][..], &["--write", above]] {
        let done =
            fx.confined_with(flags, "echo made > file; mktemp > /dev/null; sed /^#/d .env").ok();
        assert_eq!((&*done.stdout, &*read(fx.workspace.join("file"))), ("", "made\n"));
        attempts(&fx, ["open('.git/hooks/pre-commit', 'w')", "open('.envrc', 'w')"])
            .fail_inside(flags, &["EACCES"]);
        attempts(&fx, [reading(&key)]).fail_inside(flags, UNREADABLE).work_outside();
    }
    attempts(&fx, [reading(note)]).fail_inside(&[], UNREADABLE).work_outside();
    attempts(&fx, ["open('.git/hooks/pre-commit', 'x')", "open('.envrc', 'x')"]).work_outside();
}

#[test]
fn multiprocessing_works_with_every_start_method() {
    let fx = Fixture::new();
    let program = "
import multiprocessing, multiprocessing.shared_memory as shared
if __name__ == '__main__':
    for method in ['fork', 'spawn', 'forkserver']:
        with multiprocessing.get_context(method).Pool(2) as pool:
            print(sum(pool.map(abs, range(-4, 0))))
    with multiprocessing.Manager() as manager:
        print(manager.list([7])[0])
    block = shared.SharedMemory(create=True, size=8)
    block.close()
    block.unlink()
";
    write(fx.workspace.join("pool.py"), program);
    let done = fx.ari(&["run", "--", PYTHON, "pool.py"]).ok();
    assert_eq!((&*done.stdout, &*done.stderr), ("10\n10\n10\n7\n", ""));
}

#[test]
fn tmux_finds_a_place_for_its_socket() {
    let script = "tmux -L own new-session -d -s inside cat; tmux -L own list-sessions -F '#S'";
    assert_eq!(Fixture::new().confined(script).ok().stdout, "inside\n");
}

#[test]
fn the_hosts_shared_memory_is_closed() {
    let (fx, hosts) = (Fixture::new(), Fixture::under("/dev/shm"));
    let block = write(hosts.outside.join("block"), "x");
    attempts(&fx, [reading(block)]).fail_inside(&[], UNREADABLE).work_outside();
}

#[test]
fn a_run_adds_nothing_to_the_project_even_when_killed() {
    let fx = Fixture::new();
    fx.plain("git init -q; mkdir app; echo KEY=x > app/.env").ok();
    let look = || fx.plain("find . | sort; git status --porcelain --ignored").ok().stdout;
    let (before, run) = (look(), Live::idle(&fx, &[]));
    assert_eq!(look(), before);
    run.signal(Signal::SIGKILL);
    assert_eq!(run.wait().code, 137);
    assert_eq!(look(), before);
}
