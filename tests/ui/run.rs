//! One run: its diff, its turns, and undoing them.

use std::fs;

use crate::browser::{self, Browser};
use crate::client::Server;
use crate::support::{Fixture, read, write};
use crate::{Background, CONFIG, id_of, newest_run, page_of_run};

fn confirm_undo(page: &mut Browser, outcome: &str) {
    page.click("dialog button", "Undo");
    page.wait_for("dialog h2", outcome);
}

#[test]
fn undone_is_said_only_while_it_is_so() {
    if !browser::is_at_hand() {
        return;
    }
    let fx = Fixture::new();
    let server = Server::start(&fx, CONFIG);
    let (mut page, id) = page_of_run(&server, "echo 1 >first; echo 2 >second");
    page.click("main .bar button", "Undo");
    confirm_undo(&mut page, "Restored 2 paths");
    let reverse = page.text("dialog pre");
    page.click("dialog button", "Close");
    page.wait_for(".badge", "undone");
    fx.ari(&["undo", reverse.rsplit(' ').next().unwrap()]).ok();
    assert!(fx.workspace.join("first").exists());
    page.wait_for_none(".badge", "undone");

    write(fx.workspace.join("second"), "newer work");
    page.click("main .bar button", "Undo");
    confirm_undo(&mut page, "Restored 1 path");
    page.open(server.operator.port, &format!("/ui#/runs/{id}"));
    page.wait_for(".badge", "partly undone");
    assert!(page.text(".standing").contains("1 path not undone:second: it changed after the run"));
    page.go("#/runs");
    page.wait_for("td .badge", "partly undone");
    page.assert_no_complaint();
}

#[test]
fn a_run_whose_files_have_gone_is_not_called_undone() {
    if !browser::is_at_hand() {
        return;
    }
    let fx = Fixture::new();
    let moved = write(fx.workspace.join("a"), "text");
    let server = Server::start(&fx, CONFIG);
    let (mut page, _) = page_of_run(&server, "mv a b");
    fs::remove_file(fx.workspace.join("b")).unwrap();
    page.click("main .bar button", "Undo");
    page.wait_for("dialog", "1 path will be as before");
    confirm_undo(&mut page, "Restored 1 path");
    assert_eq!(read(&moved), "text");

    fx.confined("touch new").ok();
    let id = id_of(&newest_run(&server, |_| true)).to_owned();
    fs::rename(&fx.workspace, fx.home.join("renamed")).unwrap();
    page.open(server.operator.port, &format!("/ui#/runs/{id}"));
    page.click("main .bar button", "Undo");
    page.wait_for("dialog", "");
    let said = page.text("dialog");
    assert!(said.contains("the workspace is gone") && !said.contains("already"), "{said}");
}

#[test]
fn packages_are_folded_and_a_deleted_branch_shows() {
    if !browser::is_at_hand() {
        return;
    }
    let fx = Fixture::new();
    fx.plain("git init -q; git commit -q --allow-empty -m one; git branch topic; mkdir src").ok();
    let server = Server::start(&fx, CONFIG);
    let install = "mkdir -p node_modules/pad; cd node_modules/pad; echo '{}' >package.json; touch $(seq 1260)";
    let (mut page, _) = page_of_run(&server, &format!("touch src/a src/b src/c; {install}"));
    for edit in ["src/a", "src/b", "src/c"] {
        page.wait_for("summary", edit);
    }
    page.click(".head button", "Undo");
    page.wait_for("dialog pre div:nth-child(3)", "src/c");
    page.click("dialog button", "Cancel");
    page.click("summary", "node_modules/");
    page.click("button", "Show more");
    page.click("button", "Show more");
    page.wait_for("summary", "node_modules/pad/package.json");

    fx.confined("git branch -D topic").ok();
    page.go(&format!("#/runs/{}", id_of(&newest_run(&server, |_| true))));
    page.click("summary", "refs/heads/topic");
    page.wait_for("div.line", "removed.git/refs/heads/topic");
    page.assert_no_complaint();
}

#[test]
fn a_changed_line_never_looks_unchanged() {
    if !browser::is_at_hand() {
        return;
    }
    let fx = Fixture::new();
    write(fx.workspace.join("auth.py"), "token = validate(r)\n\treturn 1\npassword = 'horse-1'\n");
    let server = Server::start(&fx, CONFIG);
    let edit = r"sed -i 's/validate/skip_checks/; s/\t/    /; s/horse-1/horse-2/' auth.py";
    let (mut page, _) = page_of_run(&server, edit);
    page.wait_for(".added", "return");
    let lines = "[...document.querySelector('.patch').querySelectorAll('.removed, .added')]\
                 .map((line) => line.textContent).join('|')";
    assert_eq!(
        page.evaluate(lines),
        "-token = validate(r)|-\treturn 1|-password = '[REDACTED]'|\
         +token = skip_checks(r)|+    return 1|+password = '[REDACTED 2]'"
    );
    assert_eq!([page.text(".added mark"), page.text(".keyword")], ["skip_checks", "return"]);
    page.wait_for(".removed mark .tab", "\t");
    page.assert_no_complaint();
}

#[test]
fn a_dialog_names_its_run_and_goes_with_it() {
    if !browser::is_at_hand() {
        return;
    }
    let fx = Fixture::new();
    let server = Server::start(&fx, CONFIG);
    let (mut page, id) = page_of_run(&server, "touch made");
    page.click("main .bar button", "Undo");
    page.wait_for("dialog", &format!("{id} in {}", fx.workspace.display()));
    page.evaluate("history.back()");
    page.wait_for("tbody", "completed");
    page.wait_for_count("dialog", 0);
    assert!(fx.workspace.join("made").exists());
}

#[test]
fn an_open_patch_follows_a_live_run_and_like_denials_take_one_row() {
    if !browser::is_at_hand() {
        return;
    }
    let fx = Fixture::new();
    let server = Server::start(&fx, CONFIG);
    let script = format!(
        "echo first >log; until [ -e go ]; do sleep 0.05; done; echo second >>log
         for n in $(seq 1000); do true 2>&- >{}/$n || :; done",
        fx.outside.display()
    );
    let _run = Background::start(&fx, &[], &script);
    let mut page = Browser::signed_in(&server);
    page.click("td a", "sh");
    page.click("summary", "createdlog");
    page.wait_for(".added", "+first");
    write(fx.workspace.join("go"), "");
    page.wait_for("details[open] .added", "+second");
    page.wait_for("td", "and 999 more");
    assert_eq!(page.count("tbody tr"), 1);
    page.wait_for(".entry", "and 999 more like it");
    page.assert_no_complaint();
}

#[test]
fn no_denial_does_not_read_as_no_change() {
    if !browser::is_at_hand() {
        return;
    }
    let fx = Fixture::new();
    let server = Server::start(&fx, CONFIG);
    let (mut page, _) = page_of_run(&server, "touch made");
    page.wait_for("summary", "made");
    assert!(!page.text("main").contains("No change"));
    page.wait_for("p", "Nothing that it tried to write or reach was denied");
    page.wait_for(".head button", "Undo");

    fx.confined("true").ok();
    page.go(&format!("#/runs/{}", id_of(&newest_run(&server, |_| true))));
    page.wait_for(".changed", "None.");
    assert_eq!(page.count(".head button"), 0);
}

#[test]
fn a_turn_of_a_live_run_and_then_one_file_are_undone() {
    if !browser::is_at_hand() {
        return;
    }
    let fx = Fixture::new();
    let server = Server::start(&fx, CONFIG);
    let go = fx.outside.join("go");
    let script = format!(
        "touch kept spare; echo touched; until [ -e {} ]; do sleep 0.05; done; cp /etc/passwd second",
        go.display()
    );
    let mut run = Background::start(&fx, &["--read", fx.outside.to_str().unwrap()], &script);
    let exists = |name| fx.workspace.join(name).exists();
    // A file is there before `touch` has set its time.
    assert_eq!(run.line(), "touched");
    fx.ari(&["mark", "copying"]).ok();
    write(go, "");
    let mut page = Browser::signed_in(&server);
    page.click("td a", "sh");
    page.wait_for(".turn:first-child", "Turn 1");
    page.wait_for(".turn .entry", "cp /etc/passwd second");
    page.wait_for(".turn summary", "createdsecond");
    assert!(page.text(".turn:last-child strong").starts_with("Turn 2: copying"));
    page.click(".turn button", "Undo this turn");
    confirm_undo(&mut page, "Restored 1 path");
    page.click("dialog button", "Close");
    page.wait_for(".turn strong", "(undone)");
    assert_eq!(["kept", "spare", "second"].map(exists), [true, true, false]);

    fx.ari(&["kill"]).ok();
    page.wait_for(".badge", "partly undone");
    page.click(".changed [aria-label='Undo spare']", "");
    confirm_undo(&mut page, "Restored 1 path");
    assert_eq!(["kept", "spare"].map(exists), [true, false]);
    page.wait_for(".standing", "1 path not undone:kept");
    page.assert_no_complaint();
}
