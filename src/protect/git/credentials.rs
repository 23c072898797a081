//! Git's config as the command sees it: without passwords and tokens.

use std::ops::Range;

use bstr::ByteSlice;

use super::config::{Config, Heading, Line, Section, Setting};

/// A key that ends in one of these holds a credential, whichever tool's section it is in.
const SECRET_KEYS: [&str; 7] =
    ["extraheader", "password", "pass", "token", "secret", "apikey", "api-key"];

/// The text to show in place of a git config file, if it holds a credential.
pub fn redacted(text: &[u8]) -> Option<Vec<u8>> {
    let Some(config) = Config::parse(text) else {
        // Git may read more of it than we can.
        return text.lines().any(looks_secret).then(Vec::new);
    };
    redacted_config(&config)
}

pub fn redacted_config(config: &Config) -> Option<Vec<u8>> {
    let mut shown = config.clone();
    let mut changed = false;
    for section in &mut shown.sections {
        let heading = visible_heading(&section.heading);
        if heading != section.heading {
            section.heading_text = Section::new(heading).heading_text;
            changed = true;
        }
        for line in &mut section.lines {
            let visible = line.setting.as_ref().and_then(visible);
            let comment = line.text.find_byteset(b"#;").map(|start| &line.text[start..]);
            if visible != line.setting || comment.is_some_and(looks_secret) {
                let blank = || Line { text: b"\n".into(), setting: None };
                *line =
                    visible.map_or_else(blank, |setting| Line::new(setting, line.key_spelling()));
                changed = true;
            }
        }
    }
    changed.then(|| shown.to_bytes())
}

/// What is shown of a setting, if anything.
pub fn visible(setting: &Setting) -> Option<Setting> {
    let secret_key = SECRET_KEYS.iter().any(|key| setting.key.ends_with(key));
    let inline_helper = setting.is("credential", "helper") && looks_secret(setting.text());
    if secret_key && setting.key != "askpass" || inline_helper {
        return None;
    }
    let value = setting.value.as_ref().map(|value| without_logins(value).into());
    Some(Setting { heading: visible_heading(&setting.heading), key: setting.key.clone(), value })
}

pub fn visible_heading(heading: &Heading) -> Heading {
    let subsection = heading.subsection.as_ref().map(|name| without_logins(name).into());
    Heading { section: heading.section.clone(), subsection }
}

/// For text that has no structure: a comment, or a shell command.
fn looks_secret(text: &[u8]) -> bool {
    let lower = text.to_ascii_lowercase();
    let assigned = |key: &&str| {
        lower.find_iter(key).any(|at| lower[at + key.len()..].trim_ascii_start().starts_with(b"="))
    };
    SECRET_KEYS.iter().any(assigned) || without_logins(text) != text
}

/// Drops `user:password@` from each URL.
fn without_logins(text: &[u8]) -> Vec<u8> {
    let (mut kept, mut start) = (Vec::with_capacity(text.len()), 0);
    for login in logins(text) {
        kept.extend(&text[start..login.start]);
        start = login.end + 1;
    }
    kept.extend(&text[start..]);
    kept
}

/// Where URLs have a login, without its `@`. Over HTTP the user name alone is often a token.
pub fn logins(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    text.find_iter("://").filter_map(|at| {
        let (start, rest) = (at + 3, &text[at + 3..]);
        let scheme = text[at.saturating_sub(5)..at].to_ascii_lowercase();
        let web = scheme.ends_with(b"http") || scheme.ends_with(b"https");
        let authority = &rest[..rest.find_byteset(b"/ \t\n").unwrap_or(rest.len())];
        let end = authority.rfind_byte(b'@')?;
        (web || authority[..end].contains(&b':')).then_some(start..start + end)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_a_credential_is_shown() {
        for text in [
            "[remote \"o\"]\nurl = https://me:CANARY@example.com/r\n",
            "[remote \"o\"]\r\n\tURL = \"HTTPS://CANARY@example.com/r\"\r\n",
            "\u{feff}[remote \"o\"] url = https://me:CAN\\\nARY@example.com/r",
            "[url \"https://CANARY@example.com/\"]\ninsteadOf = https://example.com/\n",
            "[http \"https://example.com/\"]\nextraHeader = AUTHORIZATION: basic CANARY\n",
            "[http]\nproxy = socks5://me:CANARY@example.com\n",
            "[credential]\nhelper = \"!f() { echo password=CANARY; }; f\"\n",
            "[github]\ntoken = CANARY\n",
            "[core]\nbare = false # url = https://me:CANARY@example.com/r\n",
            "[broken\nurl = https://me:CANARY@example.com/r\n",
        ] {
            let shown = redacted(text.as_bytes()).unwrap_or_else(|| panic!("{text}"));
            assert!(!shown.contains_str("ARY"), "{}", shown.as_bstr());
        }
    }

    #[test]
    fn a_config_without_credentials_needs_no_mask() {
        let text = "[remote \"o\"]\nurl = ssh://git@example.com/r\npushurl = git@example.com:r\n\
                    [user]\nemail = me@example.com\n[credential]\nhelper = store\n";
        assert_eq!(redacted(text.as_bytes()), None);
    }
}
