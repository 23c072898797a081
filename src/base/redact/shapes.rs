//! Secrets that show what they are: issuers' prefixes, private key blocks, passwords in URLs.

use std::ops::Range;

/// Each prefix, and the least that follows it in a real key.
const PREFIXES: &[(&str, usize)] = &[
    ("sk-", 16),      // OpenAI, Anthropic, OpenRouter, DeepSeek
    ("sk_live_", 10), // Stripe
    ("sk_test_", 10),
    ("rk_live_", 10),
    ("whsec_", 16),
    ("ari_", 48), // The gateway's own
    ("ghp_", 16), // GitHub
    ("gho_", 16),
    ("ghu_", 16),
    ("ghs_", 16),
    ("ghr_", 16),
    ("github_pat_", 20),
    ("glpat-", 16), // GitLab
    ("glrt-", 16),
    ("xoxb-", 10), // Slack
    ("xoxp-", 10),
    ("xoxa-", 10),
    ("xoxs-", 10),
    ("xapp-", 16),
    ("AKIA", 16), // AWS
    ("ASIA", 16),
    ("AIza", 20), // Google
    ("ya29.", 20),
    ("GOCSPX-", 16),
    ("hf_", 30),  // Hugging Face
    ("gsk_", 30), // Groq
    ("xai-", 30),
    ("pplx-", 30),
    ("r8_", 30), // Replicate
    ("npm_", 30),
    ("pypi-AgE", 30),
    ("dckr_pat_", 20),
    ("dop_v1_", 30), // DigitalOcean
    ("shpat_", 30),  // Shopify
    ("SG.", 40),     // SendGrid
    ("hvs.", 20),    // HashiCorp Vault
    ("tskey-", 20),  // Tailscale
    ("AGE-SECRET-KEY-", 30),
    ("eyJ", 30), // JSON web tokens
];

const SHORTEST_KEY: usize = 15;

/// For each first byte of a prefix, the second ones. It rules out most words at once.
struct Openings([u128; 256]);

static OPENINGS: Openings = {
    let (mut table, mut index) = ([0; 256], 0);
    while index < PREFIXES.len() {
        let prefix = PREFIXES[index].0.as_bytes();
        table[prefix[0] as usize] |= 1 << prefix[1];
        index += 1;
    }
    Openings(table)
};

impl Openings {
    fn contains(&self, [first, second]: [u8; 2]) -> bool {
        second.is_ascii() && self.0[usize::from(first)] >> second & 1 == 1
    }
}

pub fn find(text: &str, secrets: &mut Vec<Range<usize>>) {
    prefixed_keys(text, secrets);
    private_keys(text, secrets);
    url_passwords(text, secrets);
    channel_tokens(text, secrets);
}

pub fn prefixed_keys(text: &str, secrets: &mut Vec<Range<usize>>) {
    let bytes = text.as_bytes();
    let mut at = 0;
    while at < bytes.len() {
        let rest = &bytes[at..];
        let could_start = rest.first_chunk().is_some_and(|pair| OPENINGS.contains(*pair))
            && rest.get(..SHORTEST_KEY).is_some_and(|key| !key.contains(&b' '));
        let starts = |(prefix, _): &&(&str, usize)| rest.starts_with(prefix.as_bytes());
        let known = could_start.then(|| PREFIXES.iter().find(starts)).flatten();
        if let Some(&(prefix, least)) = known {
            let dotted = prefix.ends_with('.') || prefix == "eyJ";
            let end = run_end(text, at + prefix.len(), |b| is_word(b) || (dotted && b == b'.'));
            let tail = text[at + prefix.len()..end].trim_end_matches('.');
            let in_path = at > 0 && bytes[at - 1] == b'/' || bytes.get(end) == Some(&b'/');
            if tail.len() >= least && is_key(prefix, tail, in_path) {
                secrets.push(at..at + prefix.len() + tail.len());
            }
            at = end;
        } else if let [b'\\', b'n' | b'r' | b't', ..] = rest {
            at += 2;
        } else if let [b'%', b'2' | b'3', digit, ..] = rest
            && digit.is_ascii_hexdigit()
        {
            at += 3;
        } else {
            at = run_end(text, at, |byte| byte.is_ascii_alphanumeric()).max(at + 1);
        }
    }
}

/// Tells a key from a name such as `sk-learn-experiments` or `npm_config_registry`.
fn is_key(prefix: &str, tail: &str, in_path: bool) -> bool {
    let unbroken = tail.split(['-', '_']).any(|part| part.len() >= 16);
    let mixed = tail.bytes().any(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase());
    match prefix {
        "eyJ" => tail.contains('.'),
        "AKIA" | "ASIA" => unbroken && !tail.bytes().any(|byte| byte.is_ascii_lowercase()),
        "npm_" | "hf_" | "ari_" => unbroken,
        _ => unbroken || (mixed && !in_path),
    }
}

/// A block that was cut short is hidden to the end of the text.
fn private_keys(text: &str, secrets: &mut Vec<Range<usize>>) {
    let label_end = |start| run_end(text, start, |b| b.is_ascii_alphanumeric() || b == b' ');
    let mut at = 0;
    while let Some(found) = text[at..].find("-----BEGIN ") {
        let start = at + found;
        at = label_end(start + "-----".len());
        if text[start..at].contains("PRIVATE KEY") {
            at = text[at..].find("-----END ").map_or(text.len(), |found| {
                run_end(text, label_end(at + found + "-----".len()), |byte| byte == b'-')
            });
            secrets.push(start..at);
        }
    }
}

pub fn url_passwords(text: &str, secrets: &mut Vec<Range<usize>>) {
    for (found, separator) in text.match_indices("://") {
        let start = found + separator.len();
        let end = run_end(text, start, |byte| byte > b' ' && !b"/\"<>".contains(&byte));
        let login = text[start..end].rsplit_once('@').map(|(user, _)| user);
        let Some(user) = login.or_else(|| login_with_slash(text, start..end)) else { continue };
        match user.find(':') {
            Some(colon) if !user[..colon].contains('?') && colon + 1 < user.len() => {
                secrets.push(start + colon + 1..start + user.len());
            }
            // Forges take a token in place of the user's name.
            None if user.len() >= 20 && user.bytes().all(is_word) => {
                secrets.push(start..start + user.len());
            }
            _ => {}
        }
    }
}

/// People paste base64 into a URL as it is. Then what follows the colon is no port.
fn login_with_slash(text: &str, authority: Range<usize>) -> Option<&str> {
    let (user, rest) = text[authority.clone()].split_once(':')?;
    let is_port = rest.bytes().all(|byte| byte.is_ascii_digit()) && (1..=5).contains(&rest.len())
        || rest.starts_with(['$', '{', '%', '*'])
        || rest.contains(['?', '#']);
    // A colon ends the search, so that no text is read for two URLs.
    let end = run_end(text, authority.end, |byte| byte > b' ' && !b"@:,'\"<>".contains(&byte));
    // `file://C:/…` names a drive, `[::1]` a host, and `/@…` a package.
    let is_login = user.len() != 1
        && !user.starts_with('[')
        && !is_port
        && text[end..].starts_with('@')
        && !text[..end].ends_with('/');
    is_login.then(|| &text[authority.start..end])
}

/// Where the string opens, if the value at `start` only wraps one: `Secret("…")`, `b'…'`.
pub fn wrapped_string(text: &str, start: usize) -> Option<usize> {
    #[rustfmt::skip]
    const WRAPPERS: [&str; 17] = [
        "secret", "secretstr", "secretbytes", "secretstring", "securestring", "sensitive", "password",
        "redacted", "zeroizing", "str", "string", "some", "bytes", "byte", "b64decode", "base64decode",
        "atob",
    ];
    let is_quote = |at: usize| matches!(text.as_bytes().get(at), Some(b'"' | b'\''));
    let mut at = start;
    // Three are enough for `Some(Secret::new(String::from(…)))`.
    for _ in 0..3 {
        at += if text[at..].starts_with("new ") { "new ".len() } else { 0 };
        let length = text.as_bytes()[at..].iter().take(64);
        let length = length.take_while(|byte| is_word(**byte) || b".:[]".contains(byte)).count();
        let (name, end) = (&text[at..at + length], at + length);
        if ["b", "r", "u"].contains(&name) && is_quote(end) {
            return Some(end);
        }
        let mut words = name.rsplit(['.', ':', '[', ']']);
        let last = words.find(|word| !["", "new", "from", "of"].contains(word))?;
        if !text[end..].starts_with('(') || !WRAPPERS.iter().any(|it| last.eq_ignore_ascii_case(it))
        {
            return None;
        }
        at = end + 1;
        if is_quote(at) {
            return Some(at);
        }
    }
    None
}

/// Conda's addresses start their path with `/t/TOKEN`. A forum's topic there is no long hex number.
pub fn channel_tokens(text: &str, secrets: &mut Vec<Range<usize>>) {
    for (found, separator) in text.match_indices("://") {
        let path = run_end(text, found + separator.len(), |byte| byte > b' ' && byte != b'/');
        if text[path..].starts_with("/t/") {
            let token = path + 3..run_end(text, path + 3, |byte| is_word(byte) || byte == b'-');
            let is_hex = |byte: u8| byte.is_ascii_hexdigit() || byte == b'-';
            // The first two letters are those of its owner's name.
            if token.len() >= 32 && text[token.clone()].bytes().skip(2).all(is_hex) {
                secrets.push(token);
            }
        }
    }
}

/// The path of a chat service's webhook is all that it takes to post there.
pub fn webhooks(text: &str, secrets: &mut Vec<Range<usize>>) {
    for start in ["//hooks.slack.com/services/", "//discord.com/api/webhooks/"] {
        let paths = text.match_indices(start).map(|(found, _)| {
            let from = found + start.len();
            from..run_end(text, from, |byte| is_word(byte) || byte == b'/')
        });
        secrets.extend(paths.filter(|path| path.len() >= 32));
    }
}

/// Where the bytes from `start` stop being `wanted`.
pub fn run_end(text: &str, start: usize, wanted: impl Fn(u8) -> bool) -> usize {
    start + text.as_bytes()[start..].iter().take_while(|&&byte| wanted(byte)).count()
}

pub fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-'
}
