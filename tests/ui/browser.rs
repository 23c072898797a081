//! A headless browser: Chromium through the DevTools protocol on a pipe, or Firefox.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::client::Server;
use crate::firefox::Marionette;
use crate::support::{self, Fixture};

/// Chromium's headless shell has no windows or services, and starts in a tenth of the processor time.
const START: &str = r#"exec "$(command -v chromium-headless-shell || echo chromium)" "$@" 3<&0 4>&1 </dev/null >&2"#;

/// It shows only our own pages, with loopback as its only network, so it needs no sandbox of its
/// own. That would need a helper or a kind of namespace that not every machine has.
const FLAGS: &str = "--headless --no-sandbox --remote-debugging-pipe --disable-gpu --disable-quic \
    --no-first-run --disable-background-networking --disable-component-update --disable-sync \
    --disable-dev-shm-usage --disable-crash-reporter --password-store=basic \
    --window-size=1280,900";

/// The page asks for news each second, which is what a test would mostly wait for. The tests in
/// Firefox keep that pace.
const QUICKER_POLLS: &str = "{
    const real = setTimeout;
    setTimeout = (action, delay, ...rest) => real(action, delay === 1000 ? 250 : delay, ...rest);
}";

/// Only ends a hung test. `ARI_TEST_PATIENCE`, in seconds, ends one that is expected to fail sooner.
pub fn patience() -> Duration {
    let given = std::env::var("ARI_TEST_PATIENCE").ok().and_then(|text| text.parse().ok());
    Duration::from_secs(given.unwrap_or(90))
}

pub struct Browser {
    child: Child,
    messages: Receiver<Value>,
    log: PathBuf,
    last_id: u64,
    session: Value,
    firefox: Option<Marionette>,
    /// Uncaught exceptions, and what the content security policy stopped.
    pub complaints: Vec<String>,
}

/// Whether to go on. If not, the test was skipped, or has passed where loopback is the only network.
pub fn is_at_hand() -> bool {
    has("chromium")
}

pub fn has(program: &str) -> bool {
    if Fixture::new().plain(&format!("command -v {program}")).code != 0 {
        support::skip(&format!("{program} is not on PATH"));
        return false;
    }
    support::in_loopback_only_network()
}

impl Browser {
    pub fn start(fx: &Fixture) -> Self {
        let log = fx.outside.join("chromium.log");
        let mut command = fx.command("sh");
        command.args(["-c", START, "sh"]);
        command.args(FLAGS.split(' '));
        command.arg(format!("--user-data-dir={}", fx.outside.join("chromium").display()));
        command.env("TMPDIR", &fx.outside).current_dir(&fx.outside).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(&log).unwrap());
        let mut child = command.spawn().unwrap();
        let (output, (sender, messages)) = (child.stdout.take().unwrap(), channel());
        std::thread::spawn(move || {
            let mut all = BufReader::new(output).split(0).map_while(Result::ok);
            all.try_for_each(|text| sender.send(serde_json::from_slice(&text).unwrap_or_default()))
        });
        let (session, complaints) = (Value::Null, Vec::new());
        let mut browser =
            Self { child, messages, log, last_id: 0, session, firefox: None, complaints };
        let tab = browser.ask("Target.createTarget", json!({"url": "about:blank"}));
        let tab = json!({"targetId": tab["targetId"], "flatten": true});
        browser.session = browser.ask("Target.attachToTarget", tab)["sessionId"].take();
        browser.ask("Runtime.enable", json!({}));
        browser.ask("Log.enable", json!({}));
        browser.ask("Page.enable", json!({}));
        browser.ask("Page.addScriptToEvaluateOnNewDocument", json!({"source": QUICKER_POLLS}));
        browser.ask("Emulation.setFocusEmulationEnabled", json!({"enabled": true}));
        browser
    }

    pub fn firefox(fx: &Fixture) -> Self {
        let log = fx.outside.join("firefox.log");
        let (child, firefox) = Marionette::start(fx, &log);
        let (messages, firefox) = (channel().1, Some(firefox));
        Self { child, messages, log, last_id: 0, session: Value::Null, firefox, complaints: vec![] }
    }

    pub fn signed_in(server: &Server) -> Self {
        let mut browser = Self::start(server.fx);
        browser.sign_in(server);
        browser
    }

    /// At the list of runs, through the sign-in form.
    pub fn sign_in(&mut self, server: &Server) {
        self.open(server.operator.port, "/ui");
        self.enter("#token", &server.operator.token);
        self.wait_for("h1", "Runs");
    }

    pub fn set_width(&mut self, width: u32) {
        let screen =
            json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        self.ask("Emulation.setDeviceMetricsOverride", screen);
    }

    /// Null if the command failed, as one does while a page is being replaced.
    pub fn ask(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let mut message = json!({"id": self.last_id, "method": method, "params": params});
        if !self.session.is_null() {
            message["sessionId"] = self.session.clone();
        }
        let _ = self.child.stdin.as_ref().unwrap().write_all(format!("{message}\0").as_bytes());
        loop {
            let mut message = self.messages.recv_timeout(patience()).unwrap_or_else(|error| {
                panic!("{method}: {error}\n{}", support::read(&self.log));
            });
            if message["id"] == self.last_id {
                return message["result"].take();
            }
            let entry = &message["params"]["entry"];
            if message["method"] == "Runtime.exceptionThrown" || entry["source"] == "security" {
                self.complaints.push(message["params"].to_string());
            }
        }
    }

    pub fn open(&mut self, port: u16, path: &str) {
        if let Some(firefox) = &mut self.firefox {
            return firefox.open(&format!("http://127.0.0.1:{port}{path}"));
        }
        self.evaluate("window.isOld = true");
        self.ask("Page.navigate", json!({"url": "about:blank"}));
        self.wait_until("!window.isOld");
        self.ask("Page.navigate", json!({"url": format!("http://127.0.0.1:{port}{path}")}));
        self.wait_until(&format!("location.port == {port} && document.readyState == 'complete'"));
    }

    /// Within the page, as a link would.
    pub fn go(&mut self, place: &str) {
        self.evaluate(&format!("location.hash = {}", json!(place)));
    }

    pub fn evaluate(&mut self, script: &str) -> Value {
        if let Some(firefox) = &mut self.firefox {
            return firefox.evaluate(script);
        }
        let params = json!({"expression": script, "returnByValue": true, "awaitPromise": true});
        self.ask("Runtime.evaluate", params)["result"]["value"].clone()
    }

    #[track_caller]
    pub fn wait_until(&mut self, condition: &str) {
        let deadline = Instant::now() + patience();
        while self.evaluate(&format!("Boolean({condition})")) != true {
            if Instant::now() > deadline {
                let text = self.text("body");
                panic!("still waiting until {condition}\n{text}\n{:#?}", self.complaints);
            }
            std::thread::sleep(Duration::from_millis(25));
        }
    }

    #[track_caller]
    pub fn wait_for(&mut self, selector: &str, text: &str) {
        self.wait_until(&find(selector, text));
    }

    #[track_caller]
    pub fn wait_for_none(&mut self, selector: &str, text: &str) {
        self.wait_until(&format!("!{}", find(selector, text)));
    }

    #[track_caller]
    pub fn wait_for_count(&mut self, selector: &str, count: usize) {
        self.wait_until(&format!(
            "document.querySelectorAll({}).length == {count}",
            json!(selector)
        ));
    }

    pub fn text(&mut self, selector: &str) -> String {
        let text = self.evaluate(&format!("{}.textContent", find(selector, "")));
        text.as_str().unwrap_or_default().to_owned()
    }

    pub fn count(&mut self, selector: &str) -> Value {
        self.evaluate(&format!("document.querySelectorAll({}).length", json!(selector)))
    }

    /// Once a pointer could hit it. Finding and clicking are one step, as the page is live.
    #[track_caller]
    pub fn click(&mut self, selector: &str, text: &str) {
        self.wait_until(&format!(
            "((it) => {{
                it.scrollIntoView({{block: 'center'}});
                const {{x, y, width, height}} = it.getClientRects()[0];
                const hit = document.elementFromPoint(x + width / 2, y + height / 2);
                return it.contains(hit) && !it.disabled && !it.ariaBusy && (it.click(), true);
            }})({})",
            find(selector, text)
        ));
    }

    /// Replaces what the field holds.
    #[track_caller]
    pub fn fill(&mut self, selector: &str, text: &str) {
        self.wait_until(&format!(
            "((it) => (it.focus(), it.select(), true))({})",
            find(selector, "")
        ));
        match &mut self.firefox {
            Some(firefox) => firefox.type_keys(text),
            None => _ = self.ask("Input.insertText", json!({"text": text})),
        }
    }

    #[track_caller]
    pub fn enter(&mut self, selector: &str, text: &str) {
        self.fill(selector, text);
        self.press("Enter");
    }

    pub fn press(&mut self, key: &str) {
        if let Some(firefox) = &mut self.firefox {
            return firefox.type_keys(if key == "Enter" { "\u{e007}" } else { key });
        }
        let (text, code) = if key == "Enter" { ("\r", 13) } else { (key, 0) };
        for kind in ["keyDown", "keyUp"] {
            let event =
                json!({"type": kind, "key": key, "text": text, "windowsVirtualKeyCode": code});
            self.ask("Input.dispatchKeyEvent", event);
        }
    }

    #[track_caller]
    pub fn assert_no_complaint(&mut self) {
        self.evaluate("0");
        self.complaints.extend(self.firefox.iter_mut().flat_map(Marionette::complaints));
        assert!(self.complaints.is_empty(), "{:#?}", self.complaints);
    }
}

/// A script for the first visible element that matches and holds `text`.
fn find(selector: &str, text: &str) -> String {
    let (selector, text) = (json!(selector), json!(text));
    format!(
        "[...document.querySelectorAll({selector})]\
         .find((it) => it.checkVisibility() && it.textContent.includes({text}))"
    )
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.child.id() as i32), Signal::SIGKILL);
        let _ = self.child.wait();
    }
}
