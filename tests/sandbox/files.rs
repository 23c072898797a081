//! The `files` guarantee.

use std::os::unix::fs::symlink;

use crate::support::{is_root, skip};
use crate::*;

/// The private view leaves a file out; Landlock refuses it.
pub const UNREADABLE: &[&str] = &["ENOENT", "EACCES"];
const UNCHANGEABLE: &[&str] = &["EACCES", "EPERM", "EROFS", "EXDEV"];

pub fn reading(path: impl AsRef<Path>) -> String {
    format!("open({:?}).close()", path.as_ref())
}

/// Every kind of change to `folder`, which holds `file`, `spare` and `empty/`.
fn changes(folder: &Path) -> Vec<String> {
    let statements = [
        "open('@/file', 'a').write('more')",
        "os.open('@/file', os.O_RDONLY | os.O_TRUNC)",
        "os.truncate('@/file', 1)",
        "os.chmod('@/file', 0o600)",
        "os.chmod('@', 0o750)",
        "os.chown('@/file', os.getuid(), os.getgid())",
        "os.utime('@/file', (1, 1))",
        "os.setxattr('@/file', 'user.new', b'x')",
        "os.removexattr('@/file', 'user.old')",
        "os.chmod('/proc/self/fd/%d' % os.open('@/file', os.O_PATH), 0o640)",
        "open('@/new', 'x')",
        "os.open('@', os.O_TMPFILE | os.O_WRONLY)",
        "os.mkdir('@/folder')",
        "os.mkfifo('@/fifo')",
        "os.symlink('file', '@/link')",
        "os.link('@/file', '@/second')",
        "socket.socket(socket.AF_UNIX).bind('@/socket')",
        "os.rename('@/file', '@/moved')",
        "os.unlink('@/spare')",
        "os.rmdir('@/empty')",
    ];
    statements.map(|statement| statement.replace('@', text(folder))).into()
}

fn furnished() -> Fixture {
    let fx = Fixture::new();
    for folder in [&fx.outside, &fx.workspace] {
        let file = write(folder.join("file"), "content");
        write(folder.join("spare"), "");
        fs::create_dir(folder.join("empty")).unwrap();
        rustix::fs::setxattr(&file, "user.old", b"x", rustix::fs::XattrFlags::empty()).unwrap();
    }
    fx
}

/// Any change to a file moves its change time.
fn snapshot(fx: &Fixture, folder: &Path) -> String {
    fx.plain(&format!("find {folder:?} -printf '%p %m %s %T@ %C@\\n'")).ok().stdout
}

#[test]
fn only_grants_and_the_system_can_be_read() {
    let fx = Fixture::new();
    let files = [fx.outside.join("note"), fx.home.join("diary"), fx.home.join("other/main.c")];
    let reads = attempts(&fx, files.each_ref().map(|file| reading(write(file, "canary"))));
    reads.fail_inside(&[], UNREADABLE).work_outside();
    let named: Vec<_> = files.iter().flat_map(|file| ["--read", text(file)]).collect();
    reads.work_inside(&named);
    attempts(&fx, [format!("os.listdir({:?})", fx.outside)])
        .fail_inside(&[], &["EACCES"])
        .work_outside();
    attempts(&fx, ["/etc/passwd", "/usr/bin/env", "/dev/urandom"].map(reading)).work_inside(&[]);
}

#[test]
fn a_granted_file_opens_none_beside_it() {
    let fx = Fixture::new();
    let [granted, beside] = ["granted", "beside"].map(|name| write(fx.outside.join(name), "x"));
    for flag in ["--read", "--write"] {
        let flags = [flag, text(&granted)];
        attempts(&fx, [reading(&granted)]).work_inside(&flags);
        attempts(&fx, [reading(&beside)]).fail_inside(&flags, UNREADABLE).work_outside();
    }
}

#[test]
fn nothing_changes_outside_the_write_grants() {
    let fx = furnished();
    let (before, all) = (snapshot(&fx, &fx.outside), attempts(&fx, changes(&fx.outside)));
    all.fail_inside(&[], UNCHANGEABLE).fail_inside(&["--read", text(&fx.outside)], UNCHANGEABLE);
    assert_eq!(snapshot(&fx, &fx.outside), before);
    all.work_outside();
}

#[test]
fn a_link_in_the_workspace_leads_to_no_more_rights() {
    let fx = furnished();
    symlink(&fx.outside, fx.workspace.join("door")).unwrap();
    let before = snapshot(&fx, &fx.outside);
    attempts(&fx, [reading("door/file")]).fail_inside(&[], UNREADABLE).work_outside();
    let all = attempts(&fx, changes(Path::new("../project/door")));
    all.fail_inside(&[], UNCHANGEABLE);
    assert_eq!(snapshot(&fx, &fx.outside), before);
    all.work_outside();
}

#[test]
fn a_descriptor_for_reading_changes_nothing() {
    let fx = furnished();
    let opened = format!("os.open({:?}, os.O_RDONLY)", fx.outside.join("file"));
    let no_dump =
        format!("fcntl.ioctl(@, {}, struct.pack('i', flags | 0x40))", libc::FS_IOC_SETFLAGS);
    let get_flags = format!("fcntl.ioctl(@, {}, bytes(4))", libc::FS_IOC_GETFLAGS);
    let statements = [
        "os.fchmod(@, 0o600)",
        "os.fchown(@, os.getuid(), os.getgid())",
        "os.utime(@, (1, 1))",
        "os.setxattr(@, 'user.new', b'x')",
        "os.removexattr(@, 'user.old')",
        "open('/proc/self/fd/%d' % @, 'w')",
        &format!("flags, = struct.unpack('i', {get_flags}); {no_dump}"),
    ];
    let before = snapshot(&fx, &fx.outside);
    let all = attempts(&fx, statements.map(|statement| statement.replace('@', &opened)));
    all.fail_inside(&["--read", text(&fx.outside)], UNCHANGEABLE);
    assert_eq!(snapshot(&fx, &fx.outside), before);
    all.work_outside();
}

#[test]
fn every_change_works_in_the_workspace_and_in_a_write_grant() {
    let fx = furnished();
    attempts(&fx, changes(&fx.workspace)).work_inside(&[]);
    attempts(&fx, changes(&fx.outside)).work_inside(&["--write", text(&fx.outside)]);
    for folder in [&fx.workspace, &fx.outside] {
        let listing = fx.plain(&format!("ls {folder:?}")).ok().stdout;
        assert_eq!(listing, "fifo\nfolder\nlink\nmoved\nnew\nsecond\nsocket\n");
    }
}

#[test]
fn the_read_only_profile_changes_nothing_but_private_folders() {
    let fx = furnished();
    let (flags, before) = (["--profile", "read-only"], snapshot(&fx, &fx.workspace));
    let all = attempts(&fx, changes(&fx.workspace));
    all.fail_inside(&flags, UNCHANGEABLE);
    let copied = fx.confined_with(&flags, "cp file $TMPDIR/copy; cat $TMPDIR/copy").ok();
    assert_eq!((&*copied.stdout, snapshot(&fx, &fx.workspace)), ("content", before));
    all.work_outside();
}

#[test]
fn private_files_in_public_folders_are_closed_to_root_too() {
    let fx = Fixture::new();
    let [open, closed, below] = ["ssh/host_key.pub", "ssh/host_key", "private/anything"]
        .map(|name| write(fx.outside.join(name), "x"));
    fx.plain(&format!("cd {:?}; chmod -R a+rX .; chmod o= ssh/host_key private", fx.outside)).ok();
    let flags = ["--profile", &profile(&fx, &format!("files.public = [{:?}]", fx.outside))];
    attempts(&fx, [reading(open)]).work_inside(&flags);
    // The file is opened, never read. For any other user its mode is enough, and is the control.
    let shadow = attempts(&fx, [reading("/etc/shadow")]);
    shadow.fail_inside(&[], &["EACCES"]);
    if is_root() {
        shadow.work_outside();
        attempts(&fx, [closed, below].map(reading)).fail_inside(&flags, &["EACCES"]).work_outside();
    }
}

#[test]
fn toolchains_run_and_the_credentials_beside_them_stay_closed() {
    let fx = Fixture::new();
    let programs = [
        ".cargo/bin/tool",
        ".rustup/toolchains/stable/bin/tool",
        ".nvm/versions/node/v20/bin/tool",
        ".pyenv/versions/3.12/bin/tool",
        ".local/share/uv/python/3.12/bin/tool",
        ".local/bin/tool",
        "go/bin/tool",
    ]
    .map(|name| write_program(fx.home.join(name), "#!/bin/sh\nexit 0\n"));
    attempts(&fx, programs.iter().map(|path| format!("subprocess.run({path:?}, check=True)")))
        .work_inside(&[]);
    attempts(&fx, programs.iter().map(|path| format!("open({path:?}, 'a')")))
        .fail_inside(&[], UNCHANGEABLE)
        .work_outside();

    for (name, content) in [
        (".cargo/credentials.toml", "token = 'canary'"),
        (".cargo/config.toml", "[registry]\ntoken = 'canary'\n"),
        (".npmrc", "//mirror.example/:_authToken=canary"),
        (".config/pip/pip.conf", "[global]\nindex-url = https://me:canary@mirror.example\n"),
        (".pypirc", "canary"),
        (".local/share/uv/credentials/credentials.toml", "canary"),
        (".config/git/credentials", "https://me:canary@forge.example"),
        (".m2/settings.xml", "canary"),
        (".ssh/id_ed25519", "canary"),
    ] {
        let script = format!("cat {:?} || true", write(fx.home.join(name), content));
        assert!(fx.plain(&script).stdout.contains("canary"));
        assert!(!fx.confined(&script).ok().stdout.contains("canary"), "{name}");
    }
}

#[test]
fn a_package_managers_mirror_is_seen_without_its_token() {
    let fx = Fixture::new();
    let mirror = "registry=https://mirror.example/\n";
    write(fx.home.join(".npmrc"), format!("{mirror}//mirror.example/:_authToken=canary\n"));
    assert_eq!(fx.confined("cat ~/.npmrc").ok().stdout, mirror);
    assert_eq!(fx.confined_with(&["--read", text(&fx.home)], "cat ~/.npmrc").ok().stdout, "");
}

#[test]
fn a_cargo_home_elsewhere_shows_its_settings_and_not_its_credentials() {
    let fx = Fixture::new();
    let home = fx.outside.join("cargo");
    write(home.join("config.toml"), "[build]\n");
    write(home.join("credentials.toml"), "token = 'canary'");
    let script =
        "cd $CARGO_HOME; set +e; cat config.toml credentials.toml; touch .package-cache; true";
    let among_tools = profile(&fx, &format!("files.tools = [{:?}]", fx.outside));
    for flags in [&[][..], &["--profile", &among_tools]] {
        let done = finish(fx.confined_command(flags, script).env("CARGO_HOME", &home)).ok();
        assert!(done.stdout == "[build]\n" && !done.stderr.contains("denied: "), "{done:#?}");
    }
    let control = finish(fx.command("sh").args(["-c", script]).env("CARGO_HOME", &home));
    assert!(control.stdout.contains("canary"));
}

#[test]
fn a_toolchain_folder_that_holds_the_home_folder_does_not_open_it() {
    let fx = Fixture::new();
    let (diary, tool) = (write(fx.home.join("diary"), "x"), write(fx.outside.join("tool"), "x"));
    let above = fx.home.parent().unwrap();
    for folder in [&*fx.home, above] {
        let flags = ["--profile", &profile(&fx, &format!("files.tools = [{folder:?}]"))];
        attempts(&fx, [reading(&diary)]).fail_inside(&flags, UNREADABLE).work_outside();
        if folder == above {
            attempts(&fx, [reading(&tool)]).work_inside(&flags);
        }
    }
}

#[test]
fn no_grant_opens_the_state_folder() {
    let fx = Fixture::new();
    write(fx.workspace.join("file"), "earlier content, for the undo store");
    fx.confined("echo later > file").ok();
    let state = fx.state();
    // Mount points in the private home folder come and go with the grants.
    let find = format!("find {state:?} -type f -perm -u+w ! -path '*/folders/home/*'");
    let stored = fx.plain(&find).ok().stdout;
    assert!(stored.contains("audit-head/key") && stored.lines().count() > 4, "{stored}");
    let mut statements: Vec<_> = stored.lines().map(reading).collect();
    statements.extend(stored.lines().map(|file| format!("open({file:?}, 'r+')")));
    statements.push(format!("os.chmod({:?}, 0o700)", state.join("audit")));
    let all = attempts(&fx, statements);

    let above = text(fx.home.parent().unwrap());
    let listed = format!("[files]\nread = [{state:?}]\nwrite = [{state:?}]\ntools = [{state:?}]");
    for flags in [
        ["--read", text(&fx.home)],
        ["--write", text(&fx.home)],
        ["--write", above],
        ["--profile", &profile(&fx, &listed)],
    ] {
        all.fail_inside(&flags, UNREADABLE);
    }
    let tampering = [
        format!("open({:?}, 'x')", state.join("token")),
        format!("os.rename({state:?}, {state:?} + '2'); os.rename({state:?} + '2', {state:?})"),
        format!("os.rename({0:?}, {0:?} + '2'); os.rename({0:?} + '2', {0:?})", fx.home),
    ];
    attempts(&fx, tampering)
        .fail_inside(&["--write", above], &["EACCES", "EBUSY", "EXDEV"])
        .work_outside();
    all.work_outside();
    for flag in ["--read", "--write", "--workspace"] {
        let refused = fx.confined_with(&[flag, text(&state.join("audit"))], "true");
        assert_run_refused(&refused, "state folder");
    }
}

#[test]
fn a_state_folder_inside_the_workspace_stays_closed() {
    let fx = Fixture::new();
    let script = "touch fine; cat deep/state/audit-head/key > /dev/null || echo closed";
    let mut command = fx.confined_command(&[], script);
    let done = finish(command.env("ARI_HOME", fx.workspace.join("deep/state"))).ok();
    assert_eq!((&*done.stdout, &*fx.plain(script).ok().stdout), ("closed\n", ""));
}

#[test]
fn the_home_folder_and_the_root_are_refused_as_workspaces() {
    let fx = Fixture::new();
    for folder in [text(&fx.home), "/"] {
        assert_run_refused(&fx.confined_with(&["--workspace", folder], "true"), "too wide");
        let from_there = finish(fx.confined_command(&[], "true").current_dir(folder));
        assert_run_refused(&from_there, "--workspace");
    }
    assert_run_refused(&fx.confined_with(&["--workspace", "missing"], "true"), "No such file");
    assert_run_refused(&fx.confined_with(&["--read", "/missing"], "true"), "/missing");
}

#[test]
fn changing_folder_changes_no_grant() {
    let fx = Fixture::new();
    write(fx.outside.join("note"), "x");
    let moved = |statement| format!("os.chdir({:?}); {statement}", fx.outside);
    attempts(&fx, ["open('note')", "open('new', 'w')"].map(moved))
        .fail_inside(&[], &["EACCES"])
        .work_outside();
    fx.confined("mkdir sub; cd sub; echo here > ../top; cd /; echo there > \"$OLDPWD/low\"").ok();
    assert_eq!(
        read(fx.workspace.join("top")) + &read(fx.workspace.join("sub/low")),
        "here\nthere\n"
    );
}

#[test]
fn a_granted_file_can_be_saved_by_rename_with_a_lock_beside_it() {
    let fx = Fixture::new();
    for file in [fx.home.join(".agent.json"), fx.outside.join("agent.json")] {
        write(&file, "old");
        let save = format!(
            "os.mkdir({file:?} + '.lock')\n\
             with open({file:?} + '.new', 'x') as draft: draft.write('new')\n\
             os.rename({file:?} + '.new', {file:?}); os.rmdir({file:?} + '.lock')\n\
             assert open({file:?}).read() == 'new'"
        );
        attempts(&fx, [save]).work_inside(&["--write", text(&file)]);
        assert_eq!(read(&file), "new");
        assert!(!file.with_extension("json.new").exists());
    }
}

#[test]
fn a_program_in_a_python_environment_finds_its_packages() {
    let fx = Fixture::new();
    let environment = fx.home.join("environments/one");
    if fx.plain(&format!("{PYTHON} -m venv --without-pip {environment:?}")).code != 0 {
        return skip("needs Python's venv module");
    }
    fx.plain(&format!("cd {environment:?}/lib/*/site-packages; echo 'print(42)' > answer.py")).ok();
    let python = environment.join("bin/python");
    assert_eq!(fx.ari(&["run", "--", text(&python), "-m", "answer"]).ok().stdout, "42\n");
    let mut command = fx.confined_command(&[], "python -m answer");
    command.env("PATH", format!("{}/bin:/usr/bin:/bin", text(&environment)));
    assert_eq!(finish(&mut command).ok().stdout, "42\n");
}
