//! Profiles, the manual, and what all pages share.

use nix::sys::signal::Signal;

use crate::CONFIG;
use crate::browser::{self, Browser};
use crate::client::{Server, events};
use crate::other_ports::neighbour;
use crate::sign_in::on_a_terminal;
use crate::support::{Fixture, write};

#[test]
fn profiles_follow_their_files_and_an_answer_its_question() {
    if !browser::is_at_hand() {
        return;
    }
    let fx = Fixture::new();
    let key = write(fx.home.join(".ssh/id_ed25519"), "made up");
    let server = Server::start(&fx, CONFIG);
    let mut page = Browser::signed_in(&server);
    page.go("#/profiles");
    page.enter("[name=target]", "notes");
    page.wait_for("form .badge", "yes");
    page.fill("[name=target]", key.to_str().unwrap());
    page.wait_for_count("form .badge", 0);
    page.press("Enter");
    page.wait_for("form .badge", "no");

    let file = write(fx.state().join("profiles/mine.toml"), "[files]\nwirte = []\n");
    page.click("nav a", "mine broken");
    page.wait_for(".problem", "wirte");
    assert!(!page.text(".problem").contains(r"\n"));
    write(file, "[network]\nhosts = ['example.com']\n");
    page.wait_for("td", "example.com");
    page.wait_for_none("nav a", "broken");
    assert_eq!(events(&fx, "request_refused").len(), 0);
    page.assert_no_complaint();
}

#[test]
fn a_suspended_gateway_looks_stale_and_does_not_act_later() {
    if !browser::is_at_hand() {
        return;
    }
    let fx = Fixture::new();
    let server = Server::start(&fx, CONFIG);
    let mut page = Browser::signed_in(&server);
    server.signal(Signal::SIGSTOP);
    page.click("button", "Kill switch: off");
    page.wait_for(".stale .banner", "The gateway does not answer. What you see is from");
    page.wait_for("dialog", "it will not do it later");
    server.signal(Signal::SIGCONT);
    page.wait_for_count(".stale, .banner", 0);
    assert!(events(&fx, "kill_switch_on").is_empty());

    // A client that is still connected is told.
    let put = |deadline: u64| {
        let (token, body) = (&server.operator.token, r#"{"on":true}"#);
        let request = format!(
            "PUT /api/kill-switch HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\
             X-ARI-Key: {token}\r\nX-ARI-Deadline: {deadline}\r\nContent-Length: 11\r\n\r\n{body}"
        );
        crate::client::answer(server.operator.open(request.as_bytes()).unwrap())
    };
    put(1).refused(408, "too_late");
    assert!(events(&fx, "kill_switch_on").is_empty());
    put(u64::MAX).ok();
    page.wait_for("button", "Kill switch: on");
}

#[test]
fn the_link_works_from_another_page_and_the_manual_is_searched() {
    if !browser::is_at_hand() {
        return;
    }
    let fx = Fixture::new();
    let moved = fx.outside.join("state");
    write(fx.state().join("token"), "");
    let (server, link) = on_a_terminal(&fx, &[("ARI_HOME", moved.display().to_string())]);
    let mut page = Browser::start(&fx);
    page.open(neighbour().0, "/");
    page.evaluate(&format!("location = 'http://127.0.0.1:{}{link}'", server.operator.port));
    page.wait_for("h1", "Runs");

    page.go("#/manual");
    page.wait_for(".prose", "");
    page.fill("[type=search]", "obs_ui_allow_clear switches");
    page.click(".hit a", "The web page › Switches");
    page.wait_until("document.querySelector('.prose') && scrollY > 0");
    page.evaluate("new Promise((done) => (addEventListener('scroll', done), scrollTo(0, 333)))");
    page.go("#/manual/run");
    page.wait_until("!document.querySelector('.prose h1').textContent.includes('web page')");
    page.evaluate("history.back()");
    page.wait_until(
        "document.querySelector('.prose h1').textContent.includes('web page') && scrollY == 333",
    );

    page.click("button", "Sign out");
    page.wait_for("form", moved.join("token").to_str().unwrap());
    page.assert_no_complaint();
}
