//! Takes the credentials out of a settings file, and leaves its syntax as it is.
//!
//! One scanner serves INI, YAML, JSON, TOML, HCL, XML and shell, since all give a name, a sign and a
//! value. A value whose end it cannot be sure of makes the whole file a secret.

use std::ops::Range;

use super::values::{Named, is_generated, is_hex_key, is_placeholder, is_random};
use crate::base::redact::shapes;
use crate::base::redact::shapes::run_end;

/// How far the scanner looks for the end of a list of credentials.
const MAX_LIST_BYTES: usize = 4096;
/// The rest of a line is searched again only if it is this short, which keeps the work linear.
const MAX_RESCANNED_BYTES: usize = 512;

pub struct Redacted {
    /// `None` if the secrets cannot be taken out.
    pub text: Option<String>,
    pub values: Vec<String>,
}

/// `None` if `text` holds no credential. Without `any_value`, only a generated value counts.
pub fn redact(text: &str, any_value: bool) -> Option<Redacted> {
    let mut scanner = Scanner { text, any_value, cuts: Vec::new(), line: Line::default() };
    if is_kubernetes_secret(text) || scanner.assignments().is_err() {
        return Some(Redacted { text: None, values: Vec::new() });
    }
    scanner.shapes();
    scanner.cuts.sort_unstable_by_key(|(range, _)| (range.start, usize::MAX - range.end));
    let (mut shown, mut values, mut done) = (String::new(), Vec::new(), 0);
    for (range, filler) in scanner.cuts {
        if range.start >= done {
            shown.extend([&text[done..range.start], filler]);
        }
        values.extend((range.end > done).then(|| text[range.clone()].to_owned()));
        done = done.max(range.end);
    }
    (!values.is_empty()).then(|| Redacted { text: Some(shown + &text[done..]), values })
}

/// Its values are secrets under any name, unless a template or SOPS stands in for them.
fn is_kubernetes_secret(text: &str) -> bool {
    let has = |wanted: &str| text.lines().any(|line| line.trim_end() == wanted);
    has("kind: Secret")
        && (has("data:") || has("stringData:"))
        && !["{{", "${", "ENC["].iter().any(|mark| text.contains(mark))
}

/// A credential goes on over several lines.
struct Unbounded;

/// What the scanner has passed on the current line.
#[derive(Default)]
struct Line {
    is_comment: bool,
    words: usize,
    /// The quote that opened the string which it is in.
    quote: Option<u8>,
}

struct Scanner<'a> {
    text: &'a str,
    any_value: bool,
    /// What to take out, each with what takes its place.
    cuts: Vec<(Range<usize>, &'static str)>,
    line: Line,
}

impl Scanner<'_> {
    fn byte(&self, at: usize) -> Option<u8> {
        self.text.as_bytes().get(at).copied()
    }

    fn after_blanks(&self, at: usize) -> usize {
        run_end(self.text, at, |byte| byte == b' ' || byte == b'\t')
    }

    fn assignments(&mut self) -> Result<(), Unbounded> {
        let mut at = 0;
        while let Some(byte) = self.byte(at) {
            let end = run_end(self.text, at, |byte| shapes::is_word(byte) || byte == b'.');
            if end > at {
                at = self.assignment(at..end)?;
                self.line.words += 1;
                continue;
            }
            match byte {
                b'\n' | b'\r' => self.line = Line::default(),
                b'#' | b';' if self.line.words == 0 => self.line.is_comment = true,
                b'"' | b'\'' if self.line.quote.is_none() => self.line.quote = Some(byte),
                _ if self.line.quote == Some(byte) => self.line.quote = None,
                _ => {}
            }
            at += 1;
        }
        Ok(())
    }

    /// Sees to the value of the word at `name`, if it has one. Returns where to go on.
    fn assignment(&mut self, name: Range<usize>) -> Result<usize, Unbounded> {
        let is_quoted = self.line.quote.is_some() && self.byte(name.end) == self.line.quote;
        let Some((start, sign)) = self.value_start(&name, is_quoted) else { return Ok(name.end) };
        let (word, around) = (&self.text[name.clone()], self.line.quote.filter(|_| !is_quoted));
        let named = Named::of(word);
        let is_sure = named == Named::Surely;
        let start = shapes::wrapped_string(self.text, start).unwrap_or(start);
        let (value, filler) = match self.byte(start) {
            Some(b'[' | b'{') if is_sure && self.any_value && !self.is_template(start) => {
                let end = self.list(word, start)?;
                self.line.quote = if end.is_some() { around } else { self.line.quote };
                return Ok(end.unwrap_or(name.end));
            }
            Some(quote @ (b'"' | b'\'')) if around != Some(quote) => match self.quoted(start) {
                Some(value) if !self.is_triple(start) => (value, ""),
                _ if is_sure && !self.line.is_comment => return Err(Unbounded),
                _ => return Ok(name.end),
            },
            _ => self.bare(start, sign, is_sure, is_quoted, around),
        };
        let text = &self.text[value.clone()];
        let is_bare = value.start == start;
        let is_list = || text.is_empty() && self.lists_keys(start);
        if is_sure && is_bare && !self.line.is_comment && (goes_on(text) || is_list()) {
            return Err(Unbounded);
        }
        if !self.is_secret(word, named, text, is_bare) {
            // What a sure name's value holds has been judged. Any other may hold assignments.
            let is_passed = is_sure && is_bare;
            self.line.quote = if is_passed { around } else { self.line.quote };
            return Ok(if is_passed { value.start + judged_part(text) } else { name.end });
        }
        let next = value.end + usize::from(!is_bare);
        self.cuts.push((value, filler));
        self.line.quote = around;
        Ok(next)
    }

    /// Where the value starts, and the last byte of the sign before it.
    fn value_start(&self, name: &Range<usize>, is_quoted: bool) -> Option<(usize, u8)> {
        let (word, before) = (&self.text[name.clone()], &self.text[..name.start]);
        let at = self.after_blanks(name.end + usize::from(is_quoted));
        let rest = &self.text[at..];
        let past = |sign: &str| rest.starts_with(sign).then(|| self.after_blanks(at + sign.len()));
        let next_word = |at| run_end(self.text, at, |byte| byte.is_ascii_whitespace());
        if rest.starts_with("://") || rest.starts_with("==") {
            return None;
        }
        if let Some(start) = ["=>", ":=", "="].into_iter().find_map(past) {
            return Some((start, b'='));
        }
        if let Some(start) = past(":") {
            // JSON and YAML may put a value on the next line.
            let below = next_word(start);
            let is_value = || {
                let end = run_end(self.text, below, |byte| byte > b' ' && byte != b':');
                matches!(self.byte(below), Some(b'"' | b'\'')) && is_quoted
                    || self.text[..below].ends_with(' ')
                        && matches!(self.byte(end), None | Some(b'\n' | b'\r'))
            };
            let is_below = below > start && !self.line.is_comment && is_value();
            return Some((if is_below { below } else { start }, b':'));
        }
        let is_string = |at: &usize| matches!(self.byte(*at), Some(b'"' | b'\''));
        let start = if is_quoted {
            // `"--token", "…"` and `define('PASSWORD', '…')`.
            let is_argument =
                word.starts_with("--") || before.ends_with("('") || before.ends_with("(\"");
            let argument = || past(",").filter(|_| is_argument).map(next_word);
            // NuGet's `key="Password" value="…"`, and Yarn's `"_authToken" "…"`.
            past("value=")
                .or_else(argument)
                .or(Some(at).filter(|at| *at > name.end + 1))
                .filter(is_string)
        } else if before.ends_with('<') {
            let start = next_word(past(">")?);
            let in_cdata = self.text[start..].starts_with("<![CDATA[");
            return Some(if in_cdata { (start + 9, b']') } else { (start, b'>') });
        } else if before.ends_with("name: ") {
            // A container's variable.
            let below = next_word(at);
            return self.text[below..]
                .starts_with("value: ")
                .then(|| (self.after_blanks(below + 6), b':'));
        } else {
            // A netrc's `password …`, and a command's `--token …`.
            let is_netrc =
                word == "password" && self.line.quote.is_none() && !before.ends_with('/');
            let is_flag = word.starts_with("--") && !rest.starts_with('-');
            Some(at).filter(|at| *at > name.end && !self.line.is_comment && (is_netrc || is_flag))
        };
        start.map(|start| (start, b' '))
    }

    /// Whether the line after `start` opens a YAML list of generated values.
    fn lists_keys(&self, start: usize) -> bool {
        let below = run_end(self.text, start, |byte| byte.is_ascii_whitespace());
        self.text[below..].starts_with("- ") && {
            let item = &self.text[below + 2..run_end(self.text, below + 2, |byte| byte > b' ')];
            let item = item.trim_matches(['"', '\'']);
            is_generated(item) && !is_placeholder(item)
        }
    }

    fn is_template(&self, start: usize) -> bool {
        ["{{", "{env:", "{file:"].iter().any(|mark| self.text[start..].starts_with(mark))
    }

    fn is_triple(&self, start: usize) -> bool {
        self.byte(start + 1) == self.byte(start) && self.byte(start + 2) == self.byte(start)
    }

    /// The inside of the string that opens at `start`, if it closes on that line.
    fn quoted(&self, start: usize) -> Option<Range<usize>> {
        let (quote, mut end) = (self.byte(start)?, start + 1);
        loop {
            match self.byte(end)? {
                b'\n' | b'\r' => return None,
                b'\\' if quote == b'"' => end += 2,
                // YAML doubles a single quote.
                b'\'' if quote == b'\'' && self.byte(end + 1) == Some(quote) => end += 2,
                byte if byte == quote => return Some(start + 1..end),
                _ => end += 1,
            }
        }
    }

    /// A value without quotes, and what keeps the syntax whole without it.
    fn bare(
        &self,
        start: usize,
        sign: u8,
        is_sure: bool,
        in_json: bool,
        around: Option<u8>,
    ) -> (Range<usize>, &'static str) {
        let ends: &[u8] = match sign {
            // Only a generated value counts, which has none of these.
            _ if !is_sure => b" \t\"',;:=<>&",
            b'>' => b"<",
            b']' => b"]",
            b' ' => b" \t",
            _ if in_json => b",}]",
            _ => b"",
        };
        let goes_on =
            |byte| !b"\r\n".contains(&byte) && !ends.contains(&byte) && Some(byte) != around;
        let mut end = run_end(self.text, start, goes_on);
        end = run_end(self.text, end, |byte| !is_sure && byte == b'=');
        let value = self.text[start..end].trim_end();
        let is_number = !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_digit());
        let needs_one = around.is_none() && (b": ".contains(&sign) || sign == b'=' && is_number);
        (start..start + value.len(), if needs_one { "\"\"" } else { "" })
    }

    /// Takes out each string in the list or table at `start` that is not a name. Returns its end,
    /// or `None` where its own names are to tell, as in `"auth": {"type": …}`.
    fn list(&mut self, name: &str, start: usize) -> Result<Option<usize>, Unbounded> {
        let lower = name.to_ascii_lowercase();
        let holds_many = ["passwords", "tokens", "keys", "token", "oauth", "secrets"];
        if !holds_many.iter().any(|ending| lower.ends_with(ending)) {
            return Ok(None);
        }
        let (mut at, mut depth) = (start, 0usize);
        while let Some(byte) = self.byte(at).filter(|_| at < start + MAX_LIST_BYTES) {
            match byte {
                b'[' | b'{' => depth += 1,
                b']' | b'}' if depth == 1 => return Ok(Some(at + 1)),
                b']' | b'}' => depth -= 1,
                b'"' | b'\'' => {
                    let value = self.quoted(at).ok_or(Unbounded)?;
                    at = value.end;
                    let is_name = matches!(self.byte(self.after_blanks(at + 1)), Some(b':' | b'='));
                    if !is_name && !is_placeholder(&self.text[value.clone()]) {
                        self.cuts.push((value, ""));
                    }
                }
                _ => {}
            }
            at += 1;
        }
        Err(Unbounded)
    }

    fn is_secret(&self, name: &str, named: Named, value: &str, is_bare: bool) -> bool {
        let value = if is_bare { value.split(" #").next().unwrap_or(value) } else { value };
        let counts = match named {
            Named::Surely if self.any_value => {
                let is_count = value.bytes().all(|byte| byte.is_ascii_digit())
                    && name.to_ascii_lowercase().contains("token");
                let is_prose = is_bare && self.line.is_comment && value.contains(' ');
                let is_call = is_bare
                    && value.contains('(')
                    && value.trim_end_matches([',', ';']).ends_with(')');
                // Python's `self.token = token` and `token: str`.
                let is_type = value.split([',', ')', ' ']).next() == Some("str");
                let is_code = is_bare
                    && (name.starts_with("self.") || is_type)
                    && !value.contains(['"', '\'']);
                !is_count && !is_prose && !is_call && !is_code
            }
            Named::Surely => is_generated(value) && !value.contains("://"),
            Named::Perhaps => {
                is_generated(value) && (is_random(value) || !value.contains(['/', '.']))
            }
            Named::Not => self.any_value && (is_random(value) || is_hex_key(name, value)),
            Named::Public => false,
        };
        counts && !is_placeholder(value)
    }

    /// Keys that show what they are, and logins in addresses, wherever they stand.
    fn shapes(&mut self) {
        let (text, mut keys, mut logins) = (self.text, Vec::new(), Vec::new());
        shapes::prefixed_keys(text, &mut keys);
        shapes::webhooks(text, &mut keys);
        shapes::channel_tokens(text, &mut keys);
        shapes::url_passwords(text, &mut logins);
        keys.retain(|key| !is_placeholder(&text[key.clone()]));
        logins.retain(|password| {
            let password = &text[password.clone()];
            !is_placeholder(password) && (self.any_value || is_generated(password))
        });
        // With the user's name and the `@`, so that a tool tries the server without a login.
        let whole = |password: Range<usize>| {
            text[..password.start].rfind("://").map_or(password.start, |at| at + 3)
                ..password.end + 1
        };
        self.cuts
            .extend(keys.into_iter().chain(logins.into_iter().map(whole)).map(|cut| (cut, "")));
    }
}

/// How much of a bare value that is no secret needs no further look. Another assignment may follow
/// a reference, and a call may hold a default, as in `getenv("TOKEN", "…")`.
fn judged_part(value: &str) -> usize {
    let end = match value.as_bytes() {
        _ if value.len() > MAX_RESCANNED_BYTES => None,
        [b'$', b'(', ..] => value.find(')'),
        [b'$', b'{', ..] => value.find('}'),
        _ => value.find("(\"").or_else(|| value.find("('")),
    };
    end.unwrap_or(value.len())
}

/// YAML's block scalars, a here-document, and a line that is continued.
fn goes_on(value: &str) -> bool {
    let is_block = value.starts_with(['|', '>'])
        && value[1..].bytes().all(|byte| b"+-0123456789".contains(&byte));
    is_block || value == "(" || value.starts_with("<<") || value.ends_with('\\')
}
