//! Secrets known by the name before them: `password=…`, `"apiKey": "…"`, `--token …`, `Bearer …`.

use std::ops::Range;

use super::{REDACTED, is_word, run_end, shapes};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// May be a number.
    Password,
    Key,
    /// The value runs to the end of the line.
    Header,
}

/// Names are matched at their end, so `tokens`, `tokenId` and `password_file` are not secrets.
const ENDINGS: &[(&str, Kind)] = &[
    ("password", Kind::Password),
    ("passwd", Kind::Password),
    ("passphrase", Kind::Password),
    ("secret", Kind::Key),
    ("token", Kind::Key),
    ("apikey", Kind::Key),
    ("credential", Kind::Key),
    ("credentials", Kind::Key),
    ("authorization", Kind::Header),
    ("cookie", Kind::Header),
];

/// Too short to trust inside another word: `bypass`, `spin`.
const LAST_WORDS: &[(&str, Kind)] = &[
    ("pass", Kind::Password),
    ("pin", Kind::Password),
    ("ssn", Kind::Password),
    ("auth", Kind::Key),
];

/// What makes a `key` secret, unlike a public key or the key of a map.
const SECRET_KEYS: &[&str] = &[
    "api",
    "secret",
    "private",
    "access",
    "account",
    "auth",
    "signing",
    "encryption",
    "master",
    "session",
    "license",
    "client",
    "ari",
];

impl Kind {
    pub(super) fn of(name: &str) -> Option<Self> {
        if let Some(rest) = without_ending(name, "key") {
            let qualifier = rest.trim_end_matches(['_', '-']);
            let variable = name.ends_with("_KEY") && !qualifier.ends_with("PUBLIC");
            let secret = SECRET_KEYS.iter().any(|word| without_ending(qualifier, word).is_some());
            return (variable || secret).then_some(Self::Key);
        }
        let ending = ENDINGS.iter().find(|(ending, _)| without_ending(name, ending).is_some());
        let last_word = || {
            LAST_WORDS.iter().find(|(word, _)| {
                without_ending(name, word).is_some_and(|rest| {
                    rest.ends_with(['_', '-']) || rest.is_empty() && *word != "pass"
                })
            })
        };
        // A bare PWD is the working folder.
        let password = name.ends_with("_PWD").then_some(Self::Password);
        let access_token = name.ends_with("_PAT").then_some(Self::Key);
        ending.or_else(last_word).map(|&(_, kind)| kind).or(password).or(access_token)
    }
}

fn without_ending<'a>(name: &'a str, ending: &str) -> Option<&'a str> {
    let (rest, end) = name.split_at_checked(name.len().checked_sub(ending.len())?)?;
    end.eq_ignore_ascii_case(ending).then_some(rest)
}

/// False for what only points to a secret, a path or a variable, and for a switch.
pub(super) fn could_be_secret(value: &str) -> bool {
    let top_folder = value.strip_prefix('/').and_then(|rest| rest.split_once('/'));
    let path = ["~/", "./", "../", "/Users/"].iter().any(|start| value.starts_with(start))
        || top_folder
            .is_some_and(|(top, _)| top.len() > 2 && top.bytes().all(|b| b.is_ascii_lowercase()));
    let variable = value.strip_prefix('$').is_some_and(|name| {
        name.starts_with(['{', '(']) || name.bytes().all(|b| b.is_ascii_uppercase() || b == b'_')
    });
    !(path || variable || ["", "true", "false", "null", REDACTED].contains(&value))
}

/// The secret part of the argument that follows `flag`.
pub(super) fn in_argument(flag: &str, argument: &str) -> Option<Range<usize>> {
    if matches!(flag, "-u" | "--user" | "--proxy-user") {
        let (user, password) = argument.split_once(':')?;
        // `docker run -u 1000:1000` and `-u root:root` name a group.
        let group = user == password || user.bytes().all(|byte| byte.is_ascii_digit());
        let secret = !group && !password.starts_with("//") && could_be_secret(password);
        return secret.then_some(user.len() + 1..argument.len());
    }
    let takes_secret = flag.starts_with('-')
        && !flag.starts_with("--no-")
        && flag.bytes().all(is_word)
        && Kind::of(flag).is_some();
    (takes_secret && !argument.starts_with('-') && could_be_secret(argument))
        .then_some(0..argument.len())
}

pub(super) fn find(text: &str, secrets: &mut Vec<Range<usize>>) {
    let mut at = 0;
    while at < text.len() {
        let end = run_end(text, at, is_word);
        if end == at {
            at += 1;
        } else if let Some((value, secret)) = value_after(text, at..end) {
            secrets.extend(secret);
            at = value.end;
        } else {
            at = end;
        }
    }
}

/// The value that follows a secret's name, which is not read again, and what to hide of it.
fn value_after(text: &str, name: Range<usize>) -> Option<(Range<usize>, Option<Range<usize>>)> {
    let word = &text[name.clone()];
    let blanks = |start| run_end(text, start, |byte| byte == b' ' || byte == b'\t');
    let kind = || Kind::of(word);
    let next = blanks(name.end);
    if next > name.end && word.eq_ignore_ascii_case("bearer") {
        let value = value_at(text, next, Kind::Key);
        let token = &text[value.clone()];
        let secret = token.len() >= 8 && !is_plain_word(token) && could_be_secret(token);
        return secret.then_some((value.clone(), Some(value)));
    }
    let flag = word.starts_with('-')
        && (kind().is_some() || word.ends_with("-u") || word.ends_with("-user"));
    if next > name.end && flag {
        let value = value_at(text, next, Kind::Password);
        // "--token needs a value" is a sentence about the flag.
        if is_prose(text, &value) && kind() != Some(Kind::Password) {
            return None;
        }
        let secret = in_argument(word, &text[value.clone()])?;
        return Some((value.clone(), Some(value.start + secret.start..value.end)));
    }
    let sign = blanks(run_end(text, name.end, |byte| b"\\\"']".contains(&byte)));
    let sign_end = run_end(text, sign, |byte| b":=>".contains(&byte));
    let colon = match &text[sign..sign_end] {
        ":" => true,
        "=" | ":=" | "=>" => false,
        _ => return None,
    };
    let (kind, start) = (kind()?, blanks(sign_end));
    // "~/.ari/token: Permission denied" names a file, and `TOKEN= make` sets nothing.
    let file = colon && text[..name.start].trim_end_matches('.').ends_with('/');
    if file || (!colon && sign == name.end && start > sign_end) {
        return None;
    }
    let value = value_at(text, shapes::wrapped_string(text, start).unwrap_or(start), kind);
    if colon && kind != Kind::Header && value.start == start && is_prose(text, &value) {
        return None;
    }
    Some((value.clone(), could_be_secret(&text[value.clone()]).then_some(value)))
}

fn is_plain_word(word: &str) -> bool {
    word.len() < 16 && word.bytes().skip(1).all(|byte| byte.is_ascii_lowercase())
}

/// "invalid token: it has expired" goes on as a sentence.
fn is_prose(text: &str, value: &Range<usize>) -> bool {
    let goes_on =
        matches!(text.as_bytes()[value.end..], [b' ', next, ..] if next.is_ascii_alphanumeric());
    goes_on && is_plain_word(&text[value.clone()])
}

/// The inside of quotes, or else a bare value.
fn value_at(text: &str, start: usize, kind: Kind) -> Range<usize> {
    let bytes = text.as_bytes();
    let quote = match bytes[start..] {
        [b'"' | b'\'', ..] => &bytes[start..=start],
        [b'\\', b'"', ..] => &bytes[start..start + 2],
        _ => {
            let ends: &[u8] = match kind {
                Kind::Header => b"\"'",
                Kind::Key => b" \"'&,;",
                Kind::Password => b" \"",
            };
            return start..run_end(text, start, |byte| byte >= b' ' && !ends.contains(&byte));
        }
    };
    let inside = start + quote.len();
    let mut end = inside;
    while end < bytes.len() && bytes[end] != b'\n' && !bytes[end..].starts_with(quote) {
        end += if bytes[end] == b'\\' { 2 } else { 1 };
    }
    inside..end.min(bytes.len())
}
