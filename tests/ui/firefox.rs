//! Headless Firefox, driven through its Marionette protocol: JSON after its length and a colon.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Child;

use serde_json::{Value, json};

use crate::browser::patience;
use crate::support::{Fixture, wait_until, write};

/// It shows only our own pages, with loopback as its only network.
const PREFERENCES: &str = r#"user_pref("marionette.port", 0);
user_pref("security.sandbox.content.level", 0);
user_pref("dom.ipc.processPrelaunch.enabled", false);
user_pref("fission.autostart", false);
"#;

pub struct Marionette(BufReader<TcpStream>);

impl Marionette {
    pub fn start(fx: &Fixture, log: &Path) -> (Child, Self) {
        let (profile, log) = (fx.outside.join("firefox"), File::create(log).unwrap());
        write(profile.join("user.js"), PREFERENCES);
        let mut command = fx.command("firefox-esr");
        command.args(["--headless", "--marionette", "--no-remote", "--profile"]).arg(&profile);
        command.env("TMPDIR", &fx.outside).env("HOME", &profile).current_dir(&fx.outside);
        let child = command.process_group(0).stdout(log.try_clone().unwrap()).stderr(log).spawn();
        let port = || -> Option<u16> {
            fs::read_to_string(profile.join("MarionetteActivePort")).ok()?.trim().parse().ok()
        };
        wait_until("Firefox listens", || port().is_some());
        let stream = TcpStream::connect(("127.0.0.1", port().unwrap())).unwrap();
        stream.set_read_timeout(Some(patience())).unwrap();
        let mut firefox = Self(BufReader::new(stream));
        firefox.receive();
        firefox.ask("WebDriver:NewSession", json!({}));
        (child.unwrap(), firefox)
    }

    fn receive(&mut self) -> Value {
        let mut length = Vec::new();
        self.0.read_until(b':', &mut length).unwrap();
        let length = str::from_utf8(&length).unwrap().trim_end_matches(':').parse().unwrap();
        let mut text = vec![0; length];
        self.0.read_exact(&mut text).unwrap();
        serde_json::from_slice(&text).unwrap()
    }

    /// Null if the command failed.
    fn ask(&mut self, command: &str, parameters: Value) -> Value {
        let message = json!([0, 1, command, parameters]).to_string();
        self.0.get_mut().write_all(format!("{}:{message}", message.len()).as_bytes()).unwrap();
        self.receive()[3].take()
    }

    pub fn open(&mut self, url: &str) {
        self.ask("WebDriver:Navigate", json!({"url": url}));
        self.evaluate(
            "['error', 'unhandledrejection', 'securitypolicyviolation'].forEach((kind) => \
             addEventListener(kind, (it) => (document.body.dataset.complaint = \
             `${kind} ${it.message ?? it.reason ?? it.violatedDirective}`)))",
        );
    }

    pub fn complaints(&mut self) -> Option<String> {
        self.evaluate("document.body.dataset.complaint").as_str().map(str::to_owned)
    }

    pub fn evaluate(&mut self, expression: &str) -> Value {
        let script = json!({"script": format!("return ({expression})"), "args": []});
        self.ask("WebDriver:ExecuteScript", script)["value"].clone()
    }

    pub fn type_keys(&mut self, keys: &str) {
        let stroke = |key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}));
        let actions: Value = keys.chars().flat_map(stroke).collect();
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": actions});
        self.ask("WebDriver:PerformActions", json!({"actions": [keyboard]}));
    }
}
