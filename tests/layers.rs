//! Holds `src/` to the layers in docs/concepts/architecture.md.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// From the top. A module may import from the rows below its own.
const LAYERS: &[&[&str]] = &[
    &["main"],
    &["cli"],
    &["doctor", "gateway"],
    &["agent", "selftest", "service"],
    &["tools"],
    &["inspect"],
    &["config"],
    &["run", "timeline"],
    &["egress", "undo"],
    &["audit", "records"],
    &["approvals", "screen"],
    &["keeper"],
    &["weaken"],
    &["sandbox"],
    &["policy"],
    &["protect"],
    &["journal"],
    &["base"],
    &["sys"],
];
const TOP_OF_THE_CORE: &str = "keeper";
const CRATES_OUTSIDE_THE_CORE: &str = r"\b(tokio|hyper|rustls|regex)\w*::";

fn row(module: &str) -> usize {
    let row = LAYERS.iter().position(|row| row.contains(&module));
    row.unwrap_or_else(|| panic!("give the module `{module}` a layer"))
}

/// What is wrong with `text`, as the file at `path` below `src/`.
fn violations(path: &Path, text: &str) -> BTreeSet<String> {
    let path = path.with_extension("");
    let names: Vec<_> =
        path.iter().flat_map(|name| name.to_str()).filter(|n| *n != "mod").collect();
    let code: Vec<_> = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let (module, code) = (names[0], code.join("\n"));
    let imports = Regex::new(r"\b(?:crate::|((?:super::)+))(\w+|\{)").unwrap();
    let mut found = BTreeSet::new();
    for import in imports.captures_iter(&code) {
        let steps_up = import.get(1).map_or(names.len(), |up| up.as_str().matches("::").count());
        let is_module = LAYERS.iter().any(|row| row.contains(&&import[2]));
        // In an inline module, such as a file's tests, `super` is the file itself.
        if steps_up < names.len() || (import.get(1).is_some() && !is_module) {
            continue;
        }
        if !is_module {
            found.insert(format!("{}: name one module after `crate::`", &import[0]));
        } else if &import[2] != module && row(&import[2]) <= row(module) {
            found.insert(format!("{} is not below {module}", &import[2]));
        }
    }
    if row(module) >= row(TOP_OF_THE_CORE) {
        let crates = Regex::new(CRATES_OUTSIDE_THE_CORE).unwrap();
        found.extend(
            crates.find_iter(&code).map(|name| format!("{} is in the core", name.as_str())),
        );
    }
    // Elsewhere nix is the file layer. The probes try the kernel in ways that the product never does.
    if !matches!(module, "sys" | "selftest") && code.contains("rustix::") {
        found.insert("rustix is outside sys".into());
    }
    found
}

fn sources(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let all = paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    all.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

#[test]
fn modules_import_only_from_lower_layers() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files: Vec<_> = sources(&root).into_iter().filter(|f| *f != root.join("lib.rs")).collect();
    assert!(files.contains(&root.join("keeper/mod.rs")));
    let mut found = Vec::new();
    for file in files {
        let path = file.strip_prefix(&root).unwrap();
        let wrong = violations(path, &fs::read_to_string(&file).unwrap());
        found.extend(wrong.iter().map(|what| format!("{}: {what}", path.display())));
    }
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn each_way_to_reach_upward_is_caught() {
    let count = |path: &str, text| violations(path.as_ref(), text).len();
    assert_eq!(count("keeper/pty.rs", "use crate::base::text; use super::watch;"), 0);
    assert_eq!(count("egress/mod.rs", "use tokio::net; use regex::Regex;"), 0);
    for text in [
        "use crate::run::Launch;",
        "fn f() { crate::egress::f() }",
        "use super::super::audit::Chain;",
        "use crate::{base, run};",
        "use tokio::net;",
        "use hyper_util::rt;",
        "fn f(_: rustls::Error) {}",
        "use regex::Regex;",
        "use rustix::fs;",
    ] {
        assert_eq!(count("keeper/pty.rs", text), 1, "{text}");
    }
    assert_eq!(count("egress/mod.rs", "use crate::undo::Journal;"), 1);
}
