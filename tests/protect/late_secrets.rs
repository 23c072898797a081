//! Secrets that the host makes during a run, those that a run makes, and what is said of both.

use crate::harness::{REPOSITORY, denials, interrupted, prepared};
use crate::secret_kinds::{only_the_harmless, reading, write_project};
use crate::support::{has_namespaces, read};

/// Early in a run the folders are swept, and later they are watched.
const PAUSES: [&str; 2] = ["0", "0.3"];
const KEY: &str = "printf -- '-----BEGIN PRIVATE KEY-----\\nCANARY\\n'";
const EXPOSED: &str = "may have been read";

/// Waits for `condition`, which a mount makes true a moment after the host's write.
fn once(condition: &str) -> String {
    format!("n=0; until {condition}; do n=$((n + 1)); test $n -lt 3000; sleep 0.01; done\n")
}

/// Without mounts there is no such moment.
fn once_hidden(files: &str) -> String {
    if has_namespaces() { once(&format!("! grep -q CANARY {files}")) } else { String::new() }
}

#[test]
fn what_the_host_writes_is_hidden() {
    let files = ".env .env.swp new/deep/tls.pem moved/in/.env.local old/.npmrc target .git/config";
    for pause in PAUSES {
        let fx = prepared(&format!(
            "{REPOSITORY} mkdir -p old ~/moved/in; echo a=1 >old/.npmrc; echo A=CANARY >~/moved/in/.env.local"
        ));
        let host = format!(
            "sleep {pause}; echo A=CANARY | tee .env .env.swp >target; ln -s target link.env; mv ~/moved .
             mkdir -p new/deep; {KEY} >new/deep/tls.pem; echo _auth=CANARY >>old/.npmrc
             git remote add origin https://me:CANARY@example.com/r; test $(cat {files} | grep -c CANARY) = 7"
        );
        let script =
            format!("cat link.env >/dev/null; {}cat {files}; ! rm .env", once_hidden(files));
        let run = interrupted(&fx, || _ = fx.plain(&host).ok(), &script).ok();
        assert!(
            !run.stdout.contains("CANARY") && run.stdout.contains("https://example.com/r"),
            "{run:#?}"
        );
        assert_eq!(run.stderr.contains(EXPOSED), has_namespaces(), "{run:#?}");
    }
}

#[test]
fn every_kind_is_told_from_its_look_alikes_during_a_run_too() {
    let fx = prepared("");
    let script = format!(
        "{}{}",
        once(&format!("! ({}) | grep -qv '^[0-9]* [0-9]* '", reading())),
        reading()
    );
    let run = interrupted(&fx, || write_project(&fx), &script).ok();
    assert_eq!(run.stdout, only_the_harmless(&fx.plain(&reading()).ok().stdout));
}

#[test]
fn git_goes_on_working_and_adds_no_stand_in() {
    let fx = prepared(REPOSITORY);
    let host =
        "echo A=CANARY | tee .env >b.env; git remote add origin https://me:CANARY@example.com/r";
    let script = format!(
        "{}{}git config user.name Other; echo two >file; git add -A; git commit -qm two",
        once("test -z \"$(git status -s)\""),
        once_hidden(".git/config")
    );
    interrupted(&fx, || _ = fx.plain(host).ok(), &script).ok();
    let after = fx.plain("git show --name-only --format=%an; git remote get-url origin").ok();
    assert_eq!(after.stdout, "Other\n\nfile\nhttps://me:CANARY@example.com/r\n");
}

#[test]
fn what_a_run_makes_stays_its_own_until_the_host_writes_to_it() {
    let files = ".env certs/a b.pem .npmrc";
    let fx = prepared("");
    let make = format!(
        "echo A=CANARY >.env; mkdir new; {KEY} | tee new/a >draft; mv new certs; mv draft b.pem
         exec 3>.npmrc; echo _auth=CANARY >&3; sleep 0.3; echo a=1 >&3; exec 3>&-; touch -d 2020-01-01 b.pem\n"
    );
    let count = format!("cat {files} | grep -c CANARY");
    assert_eq!(fx.confined(&format!("{make}{count}")).ok().stdout, "4\n");
    assert_eq!(fx.confined(&format!("echo B=1 >>.env; {count}")).ok().stdout, "4\n");
    assert_eq!(denials(&fx), []);

    let paste = || _ = fx.plain("echo KEY=CANARY >>.env").ok();
    let run = interrupted(&fx, paste, &format!("{}{count}", once_hidden(".env")));
    assert_eq!(run.ok().stdout, "3\n");
    assert_eq!(fx.confined(&count).ok().stdout, "3\n");
}

#[test]
fn a_secret_that_one_run_was_given_is_not_the_next_ones() {
    for (flags, script) in [
        (["--write", ".env"], "sed -i.bak s/A=/B=/ .env"),
        (["--profile", "../p.toml"], "sed -i s/A=/B=/ .env"),
    ] {
        let fx = prepared("echo A=CANARY >.env; echo \"files.hide = ['!.env']\" >~/p.toml");
        fx.confined_with(&flags, script).ok();
        assert!(fx.plain("cat .env*").ok().stdout.contains("B=CANARY"));
        assert!(!fx.confined("cat .env*").ok().stdout.contains("CANARY"), "{script}");
    }
}

#[test]
fn why_names_the_hidden_files_that_were_read() {
    let fx = prepared(&format!("echo A=CANARY | tee .env >unread.env; {KEY} >a.pem"));
    let run = fx.confined("cat .env a.pem; ls -l unread.env").ok();
    let mut listed = denials(&fx);
    listed.sort();
    let path = |name: &str| fx.workspace.join(name).to_str().unwrap().to_owned();
    assert_eq!(listed, [".env", "a.pem"].map(|name| ("secrets".to_owned(), path(name))));
    assert!(run.stderr.contains(&format!("--read {}", path(".env"))), "{run:#?}");
}

#[test]
fn a_hidden_file_can_be_copied_and_packed() {
    let fx = prepared("mkdir app; seq -f A=CANARY%g 500 >app/.env; echo _auth=CANARY >app/.npmrc");
    fx.confined(
        "cp -r app copy; tar cf app.tar app; test $(stat -c %s app/.env) = $(cat app/.env | wc -c)",
    )
    .ok();
    assert_eq!(read(fx.workspace.join("copy/.npmrc")), "_auth=\n");
    assert_eq!(fx.plain("grep -rl CANARY copy app.tar").code, 1);
}

#[test]
fn what_a_run_made_is_still_its_own_when_undo_brings_it_back() {
    let fx = prepared("");
    let file = ".env.development";
    let shown = || fx.confined(&format!("cat {file}")).ok().stdout;
    fx.confined(&format!("echo A=1 >{file}")).ok();
    for change in ["echo B=1 >>", "rm "] {
        fx.confined(&format!("{change}{file}")).ok();
        fx.ari(&["undo"]).ok();
        assert_eq!(shown(), "A=1\n", "{change}");
    }

    // The watcher has passed the restored file once it has hidden a later one.
    let undo_live = || {
        fx.ari(&["undo", "--turn", "last"]).ok();
        fx.plain("echo KEY=CANARY >.env").ok();
    };
    let read = format!("{}cat {file}", once_hidden(".env"));
    let run = crate::harness::paused(&fx, &format!("echo C=1 >>{file}"), undo_live, &read);
    assert_eq!(run.ok().stdout, "A=1\n");

    // The same size and time do not make other content the run's.
    fx.plain(&format!("echo K=9 >new; touch -r {file} new; mv new {file}")).ok();
    assert!(!shown().contains("K=9"));
}
