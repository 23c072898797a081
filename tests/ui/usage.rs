//! The charts.

use std::time::SystemTime;

use serde_json::json;

use crate::browser::{self, Browser};
use crate::client::{Server, events};
use crate::mock_model::MockModel;
use crate::support::{Fixture, finish};
use crate::{CONFIG, own_clock, set_clock};

#[test]
fn a_total_says_what_it_lacks() {
    if !browser::is_at_hand() {
        return;
    }
    let (fx, model) = (Fixture::new(), MockModel::start());
    let prices =
        "[prices]\nfree = { input = 0, output = 0 }\npaid = { input = 1000, output = 1000 }";
    let server = Server::start(&fx, &format!("{CONFIG}{prices}"));
    let call = |name: &str| {
        let script = format!(
            r#"curl -sf $OPENAI_BASE_URL/chat/completions -H "Authorization: Bearer $OPENAI_API_KEY" -d '{{"model": "{name}", "messages": []}}'"#
        );
        let mut run = fx.confined_command(&["--upstream", &model.upstream("openai")], &script);
        finish(run.env("OPENAI_API_KEY", "a-fake-key-for-the-mock")).ok();
    };
    call("free");
    let mut page = Browser::signed_in(&server);
    page.click("td a", "sh");
    page.wait_for(".facts", "Cost$0.00");
    call("unheard-of");
    call("paid");
    page.go("#/runs");
    page.wait_for("tr:nth-child(2)", "no price known");
    page.go("#/usage");
    page.wait_for(".costUsd figcaption", "at least $0.121 call with no price");
    assert_eq!(page.text(".tokens strong"), "360");

    let estimated =
        json!({"run": "0", "tokens": {"total": 40}, "costUsd": 0.01, "estimated": true});
    crate::record(&fx, vec![("model_call", estimated)]);
    page.wait_for(".tokens figcaption", "~4001 call estimated");
    page.wait_for(".costUsd strong", "at least ~$0.13");
    page.assert_no_complaint();
}

#[test]
fn a_day_begins_at_local_midnight_and_the_pages_own_requests_are_no_blocks() {
    if !browser::is_at_hand() {
        return;
    }
    let fx = Fixture::new();
    let Some(clock) = own_clock(&fx) else { return };
    let clock = Vec::from_iter(clock.iter().map(|(name, value)| (*name, value.as_str())));
    // Tomorrow at 18:46 UTC, which is sixteen minutes into a day in India.
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    set_clock(&fx, 86_400 - now % 86_400 + 18 * 3600 + 46 * 60);
    let server = Server::with_variables(&fx, CONFIG, &clock);
    server.operator.call("list_dir", json!({})).output();
    let mut page = Browser::start(&fx);
    page.ask("Emulation.setTimezoneOverride", json!({"timezoneId": "Asia/Kolkata"}));
    page.sign_in(&server);
    // What a restart does to an open page.
    page.evaluate("localStorage.session = 'from-before-the-restart'");
    page.wait_for(".problem", "You are signed out");
    assert!(!events(&fx, "request_refused").is_empty());
    page.sign_in(&server);
    page.go("#/usage?range=week");
    page.wait_for(".runs strong", "1");
    let today = page.evaluate("document.querySelector('.runs g:last-child title').textContent");
    assert!(today.as_str().unwrap().ends_with(": 1"), "{today}");
    assert_eq!(page.text(".blocks strong"), "0");
    server.operator.with_token("wrong").call("list_dir", json!({})).refused(401, "bad_token");
    page.wait_for(".blocks strong", "1");
}
