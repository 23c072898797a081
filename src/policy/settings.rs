//! Package managers keep their mirror and their token in one file. The command needs the first.

use std::path::Path;

use crate::base::files::Files;
use crate::base::{redact, text};
use crate::protect::secrets::content::Check;

const MAX_BYTES: u64 = 1 << 20;
const CREDENTIAL_WORDS: [&str; 14] = [
    "auth",
    "token",
    "pass",
    "pwd",
    "secret",
    "key",
    "credential",
    "otp",
    "header",
    "http-basic",
    "login",
    // Bazel's `--test_env` and its like set any variable.
    "_env=",
    "_env ",
    // Conda puts a channel's token in its path.
    "/t/",
];
/// Where Maven and NuGet keep logins, and Maven any property. Each is taken out whole.
const CREDENTIAL_ELEMENTS: [&str; 6] = [
    "servers",
    "proxies",
    "properties",
    "packagesourcecredentials",
    "apikeys",
    "clientcertificates",
];
/// Files in which a credential can have any name, each with how the harmless lines start.
const ALLOWLISTS: [(&str, &str); 2] = [
    ("gradle.properties", "org.gradle. android. kotlin."),
    (
        ".bundle/config",
        "--- bundle_path: bundle_mirror__ bundle_build__ bundle_jobs: bundle_retry: bundle_with: \
         bundle_without: bundle_frozen: bundle_deployment:",
    ),
];

/// The file without anything that may hold a credential.
pub fn read(files: &Files, path: &Path) -> Option<Vec<u8>> {
    if let Some(copy) = files.login_copies.get(path) {
        return Some(copy.clone());
    }
    let own = read_small(&files.on_host(path));
    let own = own.and_then(|bytes| Some(without_credentials(path, &text::decode(&bytes).ok()?)));
    let parts = Vec::from_iter(files.added_settings.get(path).cloned().into_iter().chain(own));
    (!parts.is_empty()).then(|| parts.concat().into_bytes())
}

/// A small database of addresses, unless one of them holds a login.
pub fn read_database(path: &Path) -> Option<Vec<u8>> {
    let bytes = read_small(path).filter(|bytes| bytes.starts_with(b"SQLite format 3\0"))?;
    (!has_address_with_login(&bytes)).then_some(bytes)
}

pub fn has_address_with_login(bytes: &[u8]) -> bool {
    let has_login = |rest: &str| {
        rest.split_once('/')
            .is_some_and(|(host, path)| host.contains('@') || path.starts_with("t/"))
    };
    String::from_utf8_lossy(bytes).replace("ssh://git@", "").split("://").skip(1).any(has_login)
}

fn read_small(path: &Path) -> Option<Vec<u8>> {
    path.metadata().ok().filter(|metadata| metadata.is_file() && metadata.len() <= MAX_BYTES)?;
    std::fs::read(path).ok()
}

/// For one line or value. When in doubt, it may.
pub fn may_hold_credential(text: &str) -> bool {
    let lower = text.to_ascii_lowercase();
    CREDENTIAL_WORDS.iter().any(|word| lower.contains(word))
        || lower.split_once("://").is_some_and(|(_, rest)| rest.contains('@'))
        || redact::text(text) != text
}

fn without_credentials(path: &Path, text: &str) -> String {
    if path.extension().is_some_and(|it| it == "xml" || it == "Config") {
        let is_xml = text.trim_start().starts_with('<');
        return xml_without_credentials(text).filter(|_| is_xml).unwrap_or_default();
    }
    // A value that spans lines cannot be judged line by line.
    if text.contains("\"\"\"") || text.contains("'''") {
        return String::new();
    }
    let allowlist = ALLOWLISTS.iter().find(|(name, _)| path.ends_with(name));
    let is_listed = |line: &str| {
        allowlist.is_none_or(|(_, starts)| starts.split(' ').any(|start| line.starts_with(start)))
            && !line.starts_with("org.gradle.project.")
    };
    let (mut in_closed_table, mut dropped) = (false, None::<(usize, bool)>);
    let is_harmless = |line: &&str| {
        let (lower, indent) =
            (line.trim().to_ascii_lowercase(), line.len() - line.trim_start().len());
        let goes_on = lower.ends_with('\\');
        // The rest of a dropped value is indented further, or follows a backslash.
        if let Some((outer, was_open)) = dropped
            && (was_open || indent > outer || lower.is_empty())
        {
            dropped = Some((outer, goes_on));
            return false;
        }
        let is_heading = lower.starts_with('[') && lower.ends_with(']');
        if is_heading {
            in_closed_table = lower.starts_with("[env") || may_hold_credential(line);
        }
        let is_comment = lower.starts_with(['#', ';']);
        let is_kept =
            !in_closed_table && !is_comment && is_listed(&lower) && !may_hold_credential(line);
        dropped = (!is_kept && !is_comment && !is_heading).then_some((indent, goes_on));
        is_kept
    };
    text.split_inclusive('\n').filter(is_harmless).collect()
}

/// `None` if the credentials cannot be taken out for sure.
fn xml_without_credentials(text: &str) -> Option<String> {
    let mut text = without_spans(text, "<!--", "-->")?;
    for name in CREDENTIAL_ELEMENTS {
        text = without_spans(&text, &format!("<{name}"), &format!("</{name}>"))?;
    }
    match Check::Settings.inspect(text.as_bytes()) {
        None => Some(text),
        Some(finding) => String::from_utf8(finding.shown?).ok(),
    }
}

/// Whatever the case of `open` and `close`. `None` if a span has no end.
fn without_spans(text: &str, open: &str, close: &str) -> Option<String> {
    let (lower, mut kept, mut done) = (text.to_ascii_lowercase(), String::new(), 0);
    while let Some(start) = lower[done..].find(open).map(|at| done + at) {
        kept.push_str(&text[done..start]);
        let rest = &lower[start + open.len()..];
        // An element may close itself.
        let (from, end) = match rest.trim_start() {
            bare if bare.starts_with("/>") && close != "-->" => (bare, "/>"),
            _ => (rest, close),
        };
        done = lower.len() - from.len() + from.find(end)? + end.len();
    }
    Some(kept + &text[done..])
}

#[cfg(test)]
mod tests {
    fn shown(name: &str, text: &str) -> String {
        super::without_credentials(name.as_ref(), text)
    }

    #[test]
    fn the_mirror_stays_and_credentials_go() {
        let text = "registry=https://mirror.example/\r\n//mirror.example/:_authToken=abc\r\n\
                    # was hunter2\nindex-url = https://me:abc@mirror.example\n[env]\nDB = \"abc\"\n[build]\njobs = 2\n";
        assert_eq!(
            shown(".npmrc", text),
            "registry=https://mirror.example/\r\n[build]\njobs = 2\n"
        );
    }

    #[test]
    fn the_rest_of_a_dropped_value_goes_with_it() {
        let text = "a:\n  npmAuthToken: >\n    abc\n\n    def\n  b: 1\ntoken = abc\\\ndef\nc: 2\n";
        assert_eq!(shown("a.yml", text), "a:\n  b: 1\nc: 2\n");
    }

    #[test]
    fn xml_loses_whole_elements_or_everything() {
        let text =
            "<s><!-- abc --><Servers>\n<x>abc</x></Servers><proxies /><mirror>m</mirror></s>";
        assert_eq!(shown("settings.xml", text), "<s><mirror>m</mirror></s>");
        assert_eq!(shown("settings.xml", "<s><servers><x>abc</x></s>"), "");
    }
}
