//! The shipped profiles as they are rendered: `default` whole, and the others by what differs.
//! After a change, run this with ARI_TEST_UPDATE=1 and read the difference.

use regex::Regex;

use crate::render;
use crate::support::{Fixture, write};

const SNAPSHOTS: [(&str, &str); 15] = [
    ("default", include_str!("snapshots/default.txt")),
    ("read-only", include_str!("snapshots/read-only.txt")),
    ("protected", include_str!("snapshots/protected.txt")),
    ("secret-files", include_str!("snapshots/secret-files.txt")),
    ("codex", include_str!("snapshots/codex.txt")),
    ("claude", include_str!("snapshots/claude.txt")),
    ("copilot", include_str!("snapshots/copilot.txt")),
    ("crush", include_str!("snapshots/crush.txt")),
    ("qwen", include_str!("snapshots/qwen.txt")),
    ("gemini", include_str!("snapshots/gemini.txt")),
    ("opencode", include_str!("snapshots/opencode.txt")),
    ("aider", include_str!("snapshots/aider.txt")),
    ("llm", include_str!("snapshots/llm.txt")),
    ("pi", include_str!("snapshots/pi.txt")),
    ("shell", include_str!("snapshots/shell.txt")),
];

/// Without what depends on the machine: its toolchains, and the fixture's place.
fn rendered(name: &str) -> String {
    let fx = Fixture::new();
    fx.plain("mkdir -p .git/hooks .git/objects .git/refs; touch .git/HEAD .git/config .env").ok();
    let top = fx.home.parent().unwrap();
    let above = format!("^{}", "/[^/]+".repeat(top.iter().count() - 1));
    let text = render(&fx, &["--profile", name]).ok().stdout;
    let text = text.replace(top.to_str().unwrap(), "TOP").replace(&above, "^TOP");
    let text = Regex::new("(workspaces|caches)/[0-9a-f]{8,}").unwrap().replace_all(&text, "$1/ID");
    let is_of_the_machine =
        |rule: &&str| ["files.tools", "files.public"].iter().any(|key| rule.contains(key));
    let rules: Vec<&str> = text.split("\n\n").filter(|rule| !is_of_the_machine(rule)).collect();
    rules.join("\n\n")
}

#[test]
fn the_shipped_profiles_render_as_recorded() {
    let listed = Fixture::new().ari(&["profile", "list", "--json"]).ok().json();
    assert_eq!(listed.as_array().unwrap().len(), SNAPSHOTS.len());
    let (default, line_numbers) = (rendered("default"), Regex::new("@@ .* @@").unwrap());
    for (name, recorded) in SNAPSHOTS {
        let difference = |old: &str, new: &str| {
            similar::TextDiff::from_lines(old, new).unified_diff().context_radius(1).to_string()
        };
        let found = match name {
            "default" => default.clone(),
            _ => line_numbers.replace_all(&difference(&default, &rendered(name)), "@@").into(),
        };
        if std::env::var_os("ARI_TEST_UPDATE").is_some() {
            write(format!("tests/seatbelt/snapshots/{name}.txt"), found);
        } else {
            assert!(
                found == recorded,
                "{name} renders differently:\n{}",
                difference(recorded, &found)
            );
        }
    }
}
