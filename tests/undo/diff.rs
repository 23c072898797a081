//! What `diff` says.

use serde_json::json;

use crate::support::{finish_with_input, write};
use crate::{changes, prepared};

#[test]
fn each_kind_of_change_is_listed_once() {
    let fx =
        prepared("mkdir d; for name in edit gone move mode same d/a d/b; do echo 1 >$name; done");
    let script = "echo 2 >edit; rm gone; mv move moved; chmod 755 mode; : >>same; mv d e
        echo 2 >e/b; mkdir new; echo 1 >new/a; echo 1 >brief; rm brief";
    fx.confined(script).ok();
    let listed = [
        "moved    d/ -> e/",
        "moved    d/a -> e/a",
        "moved    d/b -> e/b  (also changed)",
        "changed  edit",
        "removed  gone",
        "changed  mode  (mode 644 to 755)",
        "moved    move -> moved",
        "created  new/",
        "created  new/a",
    ];
    let text = fx.ari(&["diff"]).ok().stdout;
    assert_eq!(text.lines().take(listed.len()).collect::<Vec<_>>(), listed);
    let counts =
        json!({"created": 2, "changed": 2, "moved": 4, "removed": 1, "git": 0, "notKept": 0});
    assert_eq!(fx.ari(&["diff", "--json"]).json()["summary"], counts);
    assert_eq!(fx.ari(&["diff", "--json", "new"]).json()["changes"].as_array().unwrap().len(), 2);
}

#[test]
fn a_large_new_folder_takes_one_line() {
    let fx = prepared("true");
    fx.confined("mkdir many; cd many; seq 50 | xargs touch").ok();
    assert!(fx.ari(&["diff"]).stdout.starts_with("created  many/  (with 50 paths in it)\n"));
    assert_eq!(fx.ari(&["diff", "--all"]).stdout.lines().count(), 52);
    assert_eq!(changes(&fx).len(), 51);
}

#[test]
fn git_applies_the_patch() {
    let fx = prepared(
        r#"mkdir d; seq 20 >d/text; printf 'a\r\nb\r\n' >dos; echo 1 >gone; echo 2 >move; echo 3 >tool
        echo 4 >'two words'; ln -s gone link; echo 5 >kind; echo 6 >under; echo 7 >over"#,
    );
    let script = r#"sed -i s/10/ten/ d/text; printf 'c\r\n' >>dos; rm gone; mv move moved; : >empty
        chmod +x tool; printf '\tno end' >'two words'; ln -sf tool link; ln -sf tool kind
        echo new >"$(printf 'caf\351"')""#;
    fx.confined(script).ok();
    let contents = "find . ! -type d -printf '%p %y %l %m\\n' | sort; find . -type f | sort | tr '\\n' '\\0' | xargs -0 cat";
    let end = fx.plain(contents).ok().stdout;
    fx.ari(&["undo"]).ok();

    // It shows what the run did, whatever has happened since.
    let patch = fx.ari(&["diff", "--patch"]).ok().stdout;
    finish_with_input(fx.command("git").arg("apply"), patch.as_bytes()).ok();
    assert_eq!(fx.plain(contents).stdout, end, "{patch}");
}

#[test]
fn secrets_are_never_printed() {
    let fx = prepared("git init -q; git remote add origin https://user:canary@example.com/r.git");
    write(fx.workspace.join("app/.env"), "KEY=canary\n");
    let script = "rm -r app 2>&- || true; mkdir api; echo KEY=canary >api/.env.local
        echo _auth=canary >.npmrc; echo A=canary >prod.env.bak; echo canary >api/signing.key
        echo KEY=sample >.env.example; git config user.name Other";
    fx.confined(script).ok();
    for flags in [&["diff", "--patch"][..], &["diff", "--patch", "--json"]] {
        let text = fx.ari(flags).ok().stdout;
        assert!(!text.contains("canary"), "{text}");
        assert!(text.contains("secret file") && text.contains("KEY=sample"), "{text}");
    }
    fx.ari(&["undo"]).ok();
    assert_eq!(fx.plain("cat app/.env").stdout, "KEY=canary\n");
    assert!(fx.plain("cat .git/config").stdout.contains("canary"));
}

#[test]
fn names_and_content_cannot_steer_the_terminal() {
    let fx = prepared("true");
    fx.confined(r#"printf 'a\033[2J\rb\n' >"$(printf 'x\033]0;t\007\ny')"; printf '\0' >binary"#)
        .ok();
    for flags in [&["diff"][..], &["diff", "--patch"], &["undo", "--dry-run"]] {
        let text = fx.ari(flags).ok().stdout;
        assert!(text.contains("]0;t") && !text.contains(['\x1b', '\x07', '\r', '\0']), "{text:?}");
    }
}

#[test]
fn protected_names_in_new_folders_are_pointed_out() {
    let fx = prepared("true");
    fx.confined("mkdir -p clone/.vscode; echo {} >clone/.vscode/tasks.json").ok();
    let text = fx.ari(&["diff"]).ok().stdout;
    assert!(
        text.lines().any(|line| line.starts_with("review") && line.contains(".vscode")),
        "{text}"
    );
}
