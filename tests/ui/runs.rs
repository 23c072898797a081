//! The list of runs.

use serde_json::json;

use crate::CONFIG;
use crate::browser::{self, Browser};
use crate::client::Server;
use crate::support::{Fixture, wait_until, write};
use crate::tmux::Tmux;

#[test]
fn every_run_is_found_by_any_words_and_back_keeps_the_search() {
    if !browser::is_at_hand() {
        return;
    }
    let fx = Fixture::new();
    let run = |number: u32| {
        let (id, program) =
            (format!("{number:016x}"), if number == 0 { "ancient" } else { "make" });
        let workspace = format!("/src/shop{}", number % 2);
        let start = json!({"run": id, "command": [program, "all"], "workspace": workspace});
        let code = [0, 2, 23, 0, 0][number as usize % 5];
        let end = json!({"run": id, "exitCode": code});
        [("run_started", start), ("run_ended", end)]
    };
    crate::record(&fx, (0..150).flat_map(run).collect());
    let server = Server::start(&fx, CONFIG);
    let mut page = Browser::signed_in(&server);
    page.wait_for_count("tbody tr", 100);
    for (words, count) in [("ancient", 1), ("shop1 MAKE", 75), ("exit 2", 30), ("exit 2 shop0", 15)]
    {
        page.fill("[type=search]", words);
        page.wait_for_count("tbody tr", count);
        page.wait_for("main", &format!("{count} of 150 runs"));
    }
    page.click("td a", "make");
    page.wait_for("h1", "Runs / ");
    page.evaluate("history.back()");
    page.wait_for_count("tbody tr", 15);
    assert_eq!(page.evaluate("document.querySelector('[type=search]').value"), "exit 2 shop0");

    page.go("#/runs");
    page.wait_for("main", "150 ended");
    page.click("a", "Older");
    page.wait_for("main", "101 to 150 of 150");
    page.wait_for("tr:last-child", "ancient");
    page.assert_no_complaint();
}

#[test]
fn the_command_keeps_its_room_and_sibling_checkouts_differ() {
    if !browser::is_at_hand() {
        return;
    }
    let fx = Fixture::new();
    let profile = "a-profile-with-a-very-long-name-for-the-payments-team";
    write(fx.state().join(format!("profiles/{profile}.toml")), "");
    let server = Server::start(&fx, CONFIG);
    for name in ["one", "two", "six"] {
        let folder = fx.home.join("deep/".repeat(30)).join(name);
        write(folder.join("file"), "");
        fx.confined_with(&["--profile", profile, "--workspace", folder.to_str().unwrap()], "true")
            .ok();
    }
    let mut page = Browser::signed_in(&server);
    page.wait_for_count("tbody tr", 3);
    // Whether the last letter of each workspace is inside its cell.
    let ends_show = "[...document.querySelectorAll('td.wide')].every((cell) => {
        const [texts, range] = [document.createTreeWalker(cell, NodeFilter.SHOW_TEXT), new Range()];
        const text = texts.lastChild();
        range.setStart(text, text.length - 1), range.setEnd(text, text.length);
        const [letter, room] = [range.getBoundingClientRect(), cell.getBoundingClientRect()];
        return letter.left > room.left && letter.right <= room.right;
    })";
    for (width, least) in [(1024, 350), (1440, 350), (390, 200)] {
        page.set_width(width);
        page.wait_until(&format!(
            "innerWidth == {width} && document.querySelector('td.wide').offsetWidth > {least}"
        ));
        assert_eq!(page.evaluate(ends_show), true, "at {width}");
    }
}

#[test]
fn a_run_that_ctrl_z_suspended_is_killed() {
    if !browser::is_at_hand() {
        return;
    }
    let fx = Fixture::new();
    let Some(terminal) = Tmux::start(&fx, &[]) else { return };
    let server = Server::start(&fx, CONFIG);
    terminal.enter("$ari run -- sh -c 'touch up; exec sleep 900'");
    wait_until("the command runs", || fx.workspace.join("up").exists());
    terminal.press("C-z");
    terminal.wait_for("Stopped");
    let mut page = Browser::signed_in(&server);
    page.click("td button", "Kill");
    page.click("dialog button", "Kill");
    page.wait_for(".badge", "killed");
    assert_eq!(page.count("dialog"), 0);
    wait_until("it has ended", || fx.ari(&["ps", "--json"]).json() == json!([]));
}
