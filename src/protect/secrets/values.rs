//! Tells a credential from what people write in its place.

use super::rules::RULES;

/// What starts a reference to a secret that is kept elsewhere, or one that is encrypted.
#[rustfmt::skip]
const REFERENCES: [&str; 19] = [
    "${", "$(", "$env:", "`", "{{", "{env:", "{file:", "#{", "<", "(", "!", "enc[", "op://",
    "env:", "env[", "var.", "process.env", "os.environ", "arn:",
];
#[rustfmt::skip]
const SWITCHES: [&str; 19] = [
    "true", "false", "yes", "no", "on", "off", "null", "none", "nil", "auto", "required",
    "optional", "basic", "bearer", "oauth", "oauth2", "include", "changeit", "string",
];
/// The samples in the `settings.xml` that Maven ships. They stand in comments, but so do people's
/// real passwords.
const SAMPLES: [&str; 3] = ["proxypass", "repopwd", "optional; leave empty if not used."];
/// A value with one of these words in it is there to be replaced.
const PLACEHOLDER_WORDS: [&str; 8] =
    ["your", "here", "changeme", "replace", "replaceme", "placeholder", "todo", "redacted"];

/// How surely a name is a credential's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Named {
    Surely,
    /// `partition_key` is none and `STRIPE_KEY` is, so the value must tell.
    Perhaps,
    /// What looks random under this name is a digest or an identifier.
    Public,
    Not,
}

impl Named {
    pub fn of(name: &str) -> Self {
        let plain: String = name.chars().filter(char::is_ascii_alphanumeric).collect();
        let plain = plain.to_ascii_lowercase();
        let last = name.rsplit(['_', '-', '.']).next().unwrap_or(name);
        let ends = |endings: &[&str]| endings.iter().any(|ending| plain.ends_with(ending));
        // Bundler keeps `user:password` under the server's name.
        let is_gem_server = name.starts_with("BUNDLE_")
            && ["__COM", "__ORG", "__IO", "__NET"].iter().any(|ending| name.ends_with(ending));
        let is_word = RULES.credential_words.iter().any(|word| last.eq_ignore_ascii_case(word));
        let is_public = plain.contains("public")
            || ends(&["id", "data", "hash", "sum", "digest", "integrity", "print", "name", "cert"]);
        // `API_KEY_2` and `PASSWORD_PROD`.
        let has_word = || {
            let is_one = |word: &str| {
                RULES.credentials.iter().chain(&["key"]).any(|one| word.eq_ignore_ascii_case(one))
            };
            name.split(['_', '-']).any(is_one)
        };
        match () {
            _ if plain.contains("public") => Self::Public,
            _ if ends(&RULES.credentials) || is_word || is_gem_server => Self::Surely,
            _ if is_public => Self::Public,
            _ if ends(&["key", "pat"]) || has_word() => Self::Perhaps,
            _ => Self::Not,
        }
    }
}

/// Whether a value is nothing, a switch, a path, a reference, or a note on what to put there.
pub fn is_placeholder(value: &str) -> bool {
    let lower = value.trim().to_ascii_lowercase();
    let schemes = ["bearer ", "basic ", "token "];
    let lower = schemes.iter().find_map(|scheme| lower.strip_prefix(scheme)).unwrap_or(&lower);
    if let Some((_, default)) = lower.strip_prefix("${").and_then(|rest| rest.split_once(":-")) {
        return is_plain_placeholder(default.trim_end_matches('}'));
    }
    is_plain_placeholder(lower)
}

fn is_plain_placeholder(lower: &str) -> bool {
    let is_name = |name: &str| {
        name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
            && (name.contains('_')
                || name.len() == 1
                || !name.contains(|c: char| c.is_ascii_digit()))
    };
    let variable = lower.strip_prefix('$').or_else(|| lower.strip_prefix('%')?.strip_suffix('%'));
    let is_path = ["~/", "./", "../", "/path/to/"].iter().any(|start| lower.starts_with(start))
        || ["/home/", "/users/", "/etc/", "/run/", "/var/", "/opt/", "/tmp/", "$home/", "$pwd/"]
            .iter()
            .any(|start| lower.starts_with(start))
        || [".json", ".pem", ".txt"].iter().any(|ending| lower.ends_with(ending));
    // A password may start with `<`, `(` or `!` too.
    let is_reference = REFERENCES.iter().any(|start| lower.starts_with(start))
        && (!lower.starts_with('<') || lower.ends_with('>'))
        && (!lower.starts_with('(') || lower.ends_with(')'))
        && (!lower.starts_with('!') || lower.contains(' ') && !lower.starts_with("!!"));
    let words = || lower.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    let is_filler = |word: &str| word.len() >= 3 && word.bytes().all(|byte| byte == b'x');
    words().next().is_none()
        || is_reference
        || is_path
        || variable.is_some_and(is_name)
        || SWITCHES.contains(&lower)
        || SAMPLES.contains(&lower)
        || lower.ends_with("...")
        || words().next_back().is_some_and(is_filler)
        || words().any(|word| PLACEHOLDER_WORDS.contains(&word))
        || words().eq(["change", "me"])
}

/// Whether a value is long, unbroken and has digits, as those that a program made up are.
pub fn is_generated(value: &str) -> bool {
    let value = value.rsplit(' ').next().unwrap_or(value);
    let has = |kind: fn(&u8) -> bool| value.as_bytes().iter().any(kind);
    let is_one_word = value.split(['-', '_', '.', '/', ':']).any(|word| word.len() >= 12);
    is_random(value)
        || value.len() >= 16
            && is_one_word
            && has(u8::is_ascii_digit)
            && has(u8::is_ascii_alphabetic)
}

/// Whether a value mixes cases and digits as base64 does, and no name or hex digest.
pub fn is_random(value: &str) -> bool {
    let kind = |byte: &u8| (byte.is_ascii_lowercase(), byte.is_ascii_uppercase());
    let changes = value.as_bytes().windows(2).filter(|pair| kind(&pair[0]) != kind(&pair[1]));
    let has = |kind: fn(&u8) -> bool| value.as_bytes().iter().any(kind);
    value.len() >= 20
        && value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=_-".contains(&byte))
        && [u8::is_ascii_digit, u8::is_ascii_lowercase, u8::is_ascii_uppercase].into_iter().all(has)
        && changes.count() * 2 >= value.len()
}

/// Whether a value is 128 bits or more in hex, under a name that does not make it a commit or a digest.
pub fn is_hex_key(name: &str, value: &str) -> bool {
    let public = [
        "sha", "md", "rev", "revision", "ref", "commit", "version", "tag", "account", "zone",
        "tenant",
    ];
    let name = name.to_ascii_lowercase();
    let is_public =
        |word: &str| public.contains(&word.trim_end_matches(|c: char| c.is_ascii_digit()));
    value.len() >= 32
        && value.bytes().all(|byte| byte.is_ascii_hexdigit())
        && is_generated(value)
        && !name.split(['_', '-', '.']).any(is_public)
}

/// Whether a file's whole text is one key or password. A large one is wrapped base64.
pub fn is_bare_key(text: &str) -> bool {
    let text = text.trim();
    let is_one_word =
        text.len() >= 6 && !text.contains(|c: char| c.is_whitespace() || c.is_control());
    let is_wrapped = text.lines().next().is_some_and(is_random) && !text.contains(' ');
    (is_one_word || is_wrapped) && !is_placeholder(text)
}
