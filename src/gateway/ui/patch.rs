//! A patch as the page shows it: every line, with its secrets hidden and its code in view.

use std::collections::HashMap;
use std::ops::Range;

use serde_json::{Value, json};

use super::clipped;
use crate::base::redact::{self, REDACTED, Secrets};
use crate::base::text::printable;

const MAX_LINES: usize = 2000;
const MAX_LINE_BYTES: usize = 2000;
/// In a private key's block, a word of base64 this long is taken for part of the key.
const KEY_PART: usize = 16;
/// In code, a number this long is taken for a secret, as is a word twice as long with a digit in it.
const SECRET_DIGITS: usize = 4;
const QUOTES: [char; 3] = ['"', '\'', '`'];
/// Languages in which text needs quotes, so that a bare value is code.
const SOURCES: &str = "c cc cjs cpp cs cxx dart ex exs go h hpp hs java js jsx kt lua m mjs php pl \
    py r rb rs scala svelte swift ts tsx vue zig";

/// `{lines, more}`. Tabs stay, and all else that steers a display is escaped.
pub fn lines(patch: &str, mut show: impl FnMut(&str) -> String) -> Value {
    let lines = patch.split_terminator('\n');
    let more = lines.clone().count().saturating_sub(MAX_LINES);
    let line = |line| {
        Vec::from_iter(clipped(&show(line), MAX_LINE_BYTES).split('\t').map(printable)).join("\t")
    };
    json!({"lines": lines.take(MAX_LINES).map(line).collect::<Value>(), "more": more})
}

/// It takes a line at a time, or the first line of a private key, put in a comment, would hide all
/// the code after it.
pub struct Redactor {
    is_source: bool,
    in_key: bool,
    /// Different secrets get different marks, so that a changed line never looks unchanged.
    numbers: HashMap<String, usize>,
}

impl Redactor {
    pub fn new(path: &str) -> Self {
        let ending = path.rsplit_once('.').map_or("", |(_, ending)| ending);
        let is_source = SOURCES.split(' ').any(|source| source.eq_ignore_ascii_case(ending));
        Self { is_source, in_key: false, numbers: HashMap::new() }
    }

    pub fn line(&mut self, line: &str) -> String {
        let (sign, text) = line.split_at_checked(1).unwrap_or(("", line));
        let mut spans = redact::keys(text);
        for span in Secrets::of(text).spans() {
            // Each judgement reads the line again, so only those in view are made.
            let is_in_view = span.start < MAX_LINE_BYTES;
            match is_in_view && self.is_code(&text[..span.start], &text[span.clone()]) {
                true => {
                    spans.extend(literals_in(text, span).into_iter().chain(odd_words(text, span)))
                }
                false => spans.push(span.clone()),
            }
        }
        if self.in_key {
            spans.extend(key_parts(text));
        }
        spans.sort_unstable_by_key(|span| (span.start, std::cmp::Reverse(span.end)));
        let (mut shown, mut done) = (sign.to_owned(), 0);
        for span in spans {
            if span.start >= done {
                shown += &text[done..span.start];
                shown += &self.mark(&text[span.clone()]);
            }
            done = done.max(span.end);
        }
        if text.contains("-----END ") {
            self.in_key = false;
        } else if text.contains("-----BEGIN ") && text.contains("PRIVATE KEY") {
            self.in_key = true;
        }
        shown + &text[done..]
    }

    /// Whether what follows a secret's name computes a value, and does not spell one.
    fn is_code(&self, before: &str, value: &str) -> bool {
        let is_quoted = QUOTES.iter().any(|it| before.matches(*it).count() % 2 == 1);
        let is_comment = ["#", "//", "/*", "-- "].iter().any(|start| before.contains(start))
            || before.trim_start().starts_with("* ");
        let is_name = |it: char| it.is_ascii_alphanumeric() || "_.:$&*!".contains(it);
        let has_digit = |text: &str| text.contains(|it: char| it.is_ascii_digit());
        let (name, rest) = value.split_at(value.find(|it| !is_name(it)).unwrap_or(value.len()));
        let is_call = !name.is_empty() && rest.starts_with(['(', '[']);
        let is_variable = !has_digit(name) && rest.is_empty();
        // A line does not show that it is inside a string of several lines, but for how it reads.
        let subject = before.split_whitespace().next_back().unwrap_or_default();
        let is_setting = subject.strip_suffix('=').is_some_and(is_capitals) && !is_call;
        let is_text = is_setting
            || subject.starts_with('-')
            || !subject.ends_with(['=', ':', '>'])
            || ["Bearer ", "Basic ", "Token "].iter().any(|scheme| value.starts_with(scheme));
        !is_quoted
            && !is_text
            && match self.is_source && !is_comment {
                true => is_variable || value.contains(['(', ')', '[', '{', ';', ',', ' ', '.']),
                false => is_call && before.ends_with("= ") && !has_digit(value),
            }
    }

    fn mark(&mut self, secret: &str) -> String {
        let next = self.numbers.len() + 1;
        match *self.numbers.entry(secret.to_owned()).or_insert(next) {
            1 => REDACTED.to_owned(),
            number => REDACTED.replace(']', &format!(" {number}]")),
        }
    }
}

fn is_capitals(word: &str) -> bool {
    !word.is_empty() && word.chars().all(|it| it.is_ascii_uppercase() || it == '_')
}

/// The strings that begin in the code, as in `Secret('…')`, or end it, as in `b"…"`. Not those
/// that name what to look up.
fn literals_in(text: &str, code: &Range<usize>) -> Vec<Range<usize>> {
    let (mut literals, mut at) = (Vec::new(), code.start);
    while let Some(open) = text[at..].find(QUOTES).map(|it| at + it).filter(|it| *it <= code.end) {
        let (before, quote, start) = (&text[..open], &text[open..=open], open + 1);
        let mut ends = text[start..].match_indices(quote).map(|(end, _)| start + end);
        let end = ends.find(|end| !text[..*end].ends_with('\\')).unwrap_or(text.len());
        let is_index = before.strip_suffix('[').is_some_and(|it| it.ends_with(char::is_alphabetic));
        let is_beyond = open == code.end && before.ends_with('(');
        if start < end && !is_index && !is_beyond && !is_capitals(&text[start..end]) {
            literals.push(start..end);
        }
        at = text.len().min(end + 1);
    }
    literals
}

/// The words in the code that read as a PIN or a key.
fn odd_words(text: &str, code: &Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let mut start = code.start;
    text.as_bytes()[code.clone()].split(|it| !it.is_ascii_alphanumeric()).filter_map(move |word| {
        let place = start..start + word.len();
        start = place.end + 1;
        let digits = word.iter().filter(|it| it.is_ascii_digit()).count();
        let is_odd = digits >= SECRET_DIGITS || digits > 0 && word.len() >= 2 * SECRET_DIGITS;
        (is_odd && text.as_bytes().get(place.end) != Some(&b'(')).then_some(place)
    })
}

fn key_parts(text: &str) -> impl Iterator<Item = Range<usize>> {
    let is_gap = |byte: &u8| !byte.is_ascii_alphanumeric() && !b"+/=".contains(byte);
    let mut start = 0;
    text.as_bytes().split(is_gap).filter_map(move |word| {
        let place = start..start + word.len();
        start = place.end + 1;
        let is_part = word.len() >= KEY_PART || word == text.trim().as_bytes();
        (is_part && !word.is_empty()).then_some(place)
    })
}

#[cfg(test)]
mod tests {
    use super::Redactor;

    #[test]
    fn code_stays_and_values_go() {
        for (path, line) in [
            ("a.py", "+token = validate(r)"),
            ("a.py", "+    password = request.form['password']"),
            ("a.py", "+secret = other_secret"),
            ("a.py", "+password = getenv('DB_PASSWORD')"),
            ("a.py", "+cookie = 1; os.system(line)"),
            ("a.rs", "+    token: String,"),
            ("a.go", "+token := auth.Skip(r)"),
            ("script", "+token = validate(r)"),
            ("a.py", "+token = base64.b64decode(r)"),
            ("a.py", "+token = headers.get(\"x-token\")"),
            ("a.py", "+connect(password=password)"),
        ] {
            assert_eq!(Redactor::new(path).line(line), line);
        }
        for (path, line) in [
            ("a.py", "+password = \"hunter(two)\""),
            ("a.py", "+password = Secret('hunter')"),
            ("a.py", "+# password=hunter"),
            ("a.py", "+url = \"db?password=hunter\""),
            ("a.py", "+password=hunter2"),
            ("a.ini", "+password = hunter"),
            ("a.sh", "+PASSWORD=hunter(two"),
            ("a.yaml", "+password: hunter.two"),
            ("a.ini", "+password = hunter(2x"),
            ("a.js", "+const password = `hunter`;"),
            ("a.py", "+password = b'hunter.two'"),
            ("a.py", "+api_key = b\"hunter\""),
            ("a.py", "+connect(password=word,token='hunter')"),
            ("a.py", "+note = \"it's\"; password = 'hunter'"),
            ("a.java", "+ * password: hunter"),
            ("a.lua", "+-- password = hunter"),
            // Inside a string of several lines.
            ("a.py", "+Authorization: Bearer hunter"),
            ("a.py", "+DB_PASSWORD=hunter"),
            ("a.py", "+login --password hunter"),
            ("a.py", "+token: ab.hunter42x"),
        ] {
            let shown = Redactor::new(path).line(line);
            assert!(shown.contains("[REDACTED]") && !shown.contains("hunter"), "{shown}");
        }
        assert_eq!(Redactor::new("a.c").line("+int pin = 4711;"), "+int pin = [REDACTED];");
    }
}
