//! A page and a server on another loopback port, such as one that an agent publishes.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::CONFIG;
use crate::browser::{self, Browser};
use crate::client::{Server, events};
use crate::support::{Fixture, wait_until, write};

/// Serves an empty page, and keeps the head of each request.
pub fn neighbour() -> (u16, Arc<Mutex<String>>) {
    let (listener, heads) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::default());
    let (port, kept): (_, Arc<Mutex<String>>) =
        (listener.local_addr().unwrap().port(), Arc::clone(&heads));
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let kept = kept.clone();
            std::thread::spawn(move || {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                kept.lock().unwrap().push_str(&(head.join("\n") + "\n"));
                let reply = "HTTP/1.1 200 OK\r\ncontent-type: text/html\r\ncontent-length: 6\r\n\
                             connection: close\r\n\r\n<body>";
                stream.write_all(reply.as_bytes())
            });
        }
    });
    (port, heads)
}

#[test]
fn another_port_receives_nothing_and_can_read_and_do_nothing() {
    if !browser::is_at_hand() {
        return;
    }
    let fx = Fixture::new();
    let file = write(fx.workspace.join("old"), "x");
    // The most open that the page can be.
    let server = Server::with_variables(&fx, CONFIG, &[("OBS_UI_SKIP_AUTH", "true")]);
    let _call = server.client(&[]).begin_call("delete_file", json!({"path": "old"}));
    let (ours, (theirs, heads)) = (server.operator.port, neighbour());
    let gateway = format!("http://127.0.0.1:{ours}");
    let approve = format!("{gateway}/api/approvals/{}/approve", server.waiting());
    let mut page = Browser::start(&fx);
    page.open(ours, "/ui");
    page.wait_for(".badge", "view only");
    page.click("a", "Sign in");
    page.enter("#token", &server.operator.token);
    page.wait_for("button", "Sign out");
    let session = page.evaluate("localStorage.session").as_str().unwrap().to_owned();

    // Even with the session, which it has no way to get.
    let attempts = format!(
        "(async () => {{
            const worked = (attempt) => attempt.then(() => true, () => false);
            const load = (element) => new Promise((onload, onerror) =>
                document.body.append(Object.assign(element, {{onload, onerror}})));
            const headers = {{authorization: 'Bearer {session}'}};
            return [
                localStorage.length + document.cookie.length > 0,
                await worked(fetch('{gateway}/ui/runs').then((reply) => reply.json())),
                await worked(new Promise((onmessage, onerror) =>
                    Object.assign(new EventSource('{gateway}/ui/events'), {{onmessage, onerror}}))),
                await worked(load(Object.assign(new Image(), {{src: '{gateway}/ui/assets/icon.svg'}}))),
                await worked(fetch('{approve}', {{method: 'POST', headers}}).then((reply) => reply.json())),
            ];
        }})()"
    );
    page.evaluate(&format!("location = 'http://127.0.0.1:{theirs}/'"));
    page.wait_until(&format!("location.port == {theirs} && document.body"));
    assert_eq!(page.evaluate(&attempts), json!([false, false, false, false, false]));

    let refusals = || {
        let all = events(&fx, "request_refused");
        all.iter().filter(|event| event["details"]["code"] == "foreign_origin").count()
    };
    for attempt in [
        format!("<iframe src='{gateway}/ui'></iframe>"),
        format!("<iframe name=f></iframe><form target=f method=post action='{approve}'></form>"),
    ] {
        let before = refusals();
        page.evaluate(&format!("document.body.innerHTML = {}", json!(attempt)));
        page.evaluate("document.forms[0]?.submit()");
        wait_until("the gateway has refused it", || refusals() > before);
    }
    let heads = heads.lock().unwrap().to_lowercase();
    assert!(heads.contains("get / "), "{heads}");
    for leak in ["cookie", "authorization", &session, &format!("{gateway}/")] {
        assert!(!heads.contains(leak), "{heads}");
    }
    assert!(file.exists() && events(&fx, "approval_granted").is_empty());

    page.open(ours, "/ui");
    assert_eq!(page.evaluate(&attempts), json!([true, true, true, true, true]));
    wait_until("the call has run", || !file.exists());
}

#[test]
fn the_page_forbids_frames_and_all_but_its_own_files() {
    let fx = Fixture::new();
    let server = Server::start(&fx, CONFIG);
    for route in ["GET /ui", "GET /ui/assets/app.js", "GET /ui/runs"] {
        let head = server.operator.bare(route, "Host: 127.0.0.1").head;
        for rule in ["default-src 'none'", "frame-ancestors 'none'", "trusted-types 'none'", "DENY"]
        {
            assert!(head.contains(rule) && !head.contains("unsafe"), "{head}");
        }
    }
}
