//! Markup, control characters and direction overrides stay text, in the page and in a terminal.

use serde_json::json;

use crate::browser::{self, Browser};
use crate::client::Server;
use crate::support::{Fixture, binary, finish, write};
use crate::{CONFIG, id_of, newest_run};

/// With no space or slash, so that it is stored as it is and can name a file.
const HOSTILE: &str = "<b><img>\u{1b}[2J\u{9b}\u{7f}\u{202e}\u{2066}\u{200b}\u{e0041}end";
const SHOWN: &str = r"<b><img>\u{1b}[2J\u{9b}\u{7f}\u{202e}\u{2066}\u{200b}\u{e0041}end";
const SHOWN_AS_JSON: &str = r"<b><img>\u001b[2J\u009b\u007f\u202e\u2066\u200b\udb40\udc41end";

#[track_caller]
fn assert_inert(place: &str, text: &str) {
    let steers = |character: char| HOSTILE.contains(character) && !character.is_ascii_graphic();
    assert!(!text.contains(steers), "{place}: {text:?}");
}

/// Has it in its workspace's name, its profile's, its command and its prompt; in a file's name and
/// content, a link's target and a denied path.
fn hostile_run(fx: &Fixture) -> (std::path::PathBuf, String) {
    let workspace = fx.home.join(HOSTILE);
    write(
        workspace.join("script"),
        r#"echo "$1" >"$1"; ln -s "$1" link; touch "$2/$1" 2>/dev/null"#,
    );
    write(fx.state().join(format!("profiles/{HOSTILE}.toml")), "[command]\nrecord_text = true");
    let mut command = fx.ari_command(&["run", "--profile", HOSTILE, "--", "sh", "script", HOSTILE]);
    command.arg(&fx.outside).arg(format!("a prompt with {HOSTILE}")).current_dir(&workspace);
    (workspace, finish(&mut command).stderr)
}

#[test]
fn terminal_commands_show_it_as_text() {
    let fx = Fixture::new();
    let (workspace, closing_summary) = hostile_run(&fx);
    assert!(closing_summary.contains(SHOWN), "{closing_summary}");
    assert_inert("the closing summary", &closing_summary);
    let server = Server::start(&fx, CONFIG);
    let _call = server.operator.begin_call("delete_file", json!({"path": HOSTILE}));
    let deny = format!("deny {}", server.waiting());

    for command in [
        "ps --all",
        "ps --all --json",
        "why",
        "why --json",
        "diff",
        "diff --patch",
        "diff --patch --json",
        "undo --dry-run",
        "undo --dry-run --json",
        "approvals",
        "approvals --json",
        &deny,
        "audit list",
        "audit list --json",
        "profile list",
        "profile list --json",
    ] {
        let mut terminal = fx.command("script");
        terminal.args(["-qec", &format!("$ari {command}"), "/dev/null"]).env("ari", binary());
        // Or a slow machine would get a line of progress, which has escapes of our own.
        terminal.env("TERM", "dumb");
        let shown = finish(terminal.current_dir(&workspace)).ok().stdout;
        assert!(shown.contains(r"<b><img>\u"), "{command}: {shown}");
        assert_inert(command, &shown);
    }
    let listed = fx.ari(&["ps", "--all", "--json"]).json();
    assert_eq!(listed[0]["command"][2], HOSTILE);
}

#[test]
fn the_page_shows_it_as_text() {
    if !browser::is_at_hand() {
        return;
    }
    let fx = Fixture::new();
    let markdown = format!(
        "# Title {HOSTILE}\n\n<script>document.title = 'ran'</script>\n\n&#x202e; `{HOSTILE}` \
         [one](javascript:alert(1)) [two]( JaVaScRiPt&#58;alert(1)) [three](data:text/html,x) \
         [four](//elsewhere/) <vbscript:five> ![six](/ui/assets/icon.svg) [good](run.md)\n"
    );
    let notes = write(fx.outside.join("manual/notes.md"), markdown);
    let roots = [("OBS_UI_MD_ROOTS", notes.parent().unwrap().to_str().unwrap())];
    let server = Server::with_variables(&fx, CONFIG, &roots);
    hostile_run(&fx);
    let run = newest_run(&server, |run| run["status"] != "running");
    let agent = server.client(&["--trust", "operator", "--agent", "<b>", "--tenant", "<img>"]);
    // What a tool prints is recorded as a hash. What it writes shows in its diff.
    agent.call("write_file", json!({"path": "written", "content": HOSTILE})).output();
    let tool = newest_run(&server, |run| run["tool"] == "write_file");
    let _call = agent.begin_call("delete_file", json!({"path": HOSTILE}));

    let mut page = Browser::signed_in(&server);
    let check = |page: &mut Browser, selector: &str, text: &str| {
        page.wait_for(selector, text);
        assert_inert(
            selector,
            page.evaluate("document.documentElement.outerHTML").as_str().unwrap(),
        );
        assert_eq!(page.count("body b, body script, body img:not(.brand img)"), 0, "{selector}");
    };
    check(&mut page, "td a", SHOWN);
    page.go(&format!("#/runs/{}", id_of(&run)));
    check(&mut page, ".command", &format!("a prompt with {SHOWN}"));
    for selector in [".facts", "td.mono", "td code", "summary .mono", ".added"] {
        check(&mut page, selector, if selector == "td code" { "--write" } else { SHOWN });
    }
    page.click(".head button", "Undo");
    check(&mut page, "dialog pre div", SHOWN);
    page.click("dialog button", "Cancel");
    page.go(&format!("#/runs/{}", id_of(&tool)));
    page.wait_for(".facts", "path: written");
    check(&mut page, ".added", SHOWN);
    page.go("#/approvals");
    check(&mut page, ".arguments", SHOWN_AS_JSON);
    page.go("#/audit");
    page.click("summary", "approval_requested");
    check(&mut page, ".tree", SHOWN);
    page.go("#/usage");
    check(&mut page, "td a", "<img>");
    page.go("#/profiles");
    check(&mut page, "nav a", SHOWN);

    page.go("#/manual/notes");
    check(&mut page, ".prose h1", SHOWN);
    check(&mut page, ".prose pre", "<script>document.title = 'ran'</script>");
    check(&mut page, ".prose p", "one two three four vbscript:five six good");
    let links = page.evaluate("[...document.querySelectorAll('.prose a')].map((it) => it.hash)");
    assert_eq!(links, json!(["#/manual/run?heading="]));
    page.assert_no_complaint();

    let parsed =
        page.evaluate("try { document.body.innerHTML = '<b>' } catch (error) { error.name }");
    assert_eq!(parsed, "TypeError");
}
