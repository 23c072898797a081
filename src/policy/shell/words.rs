//! Where a word of bash or zsh ends, and what it says without its quotes.

/// Stands for the end of `$'…'`, in which a backslash escapes. No text has this byte.
const ESCAPING_QUOTE: u8 = 0xff;

pub fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// How long the word is with which `text` starts.
pub fn word_length(text: &str) -> usize {
    length(text, false)
}

/// How long the `(…)`, `$(…)` or `${…}` is with which `text` starts.
pub fn group_length(text: &str) -> usize {
    length(text, true)
}

fn length(text: &str, of_group: bool) -> usize {
    let (bytes, mut open, mut at) = (text.as_bytes(), Vec::new(), 0);
    while let Some(&byte) = bytes.get(at) {
        let before = at.checked_sub(1).map_or(b' ', |before| bytes[before]);
        match (open.last().copied(), byte) {
            (Some(end), _) if end == byte || (end, byte) == (ESCAPING_QUOTE, b'\'') => {
                open.pop();
                if of_group && open.is_empty() {
                    return at + 1;
                }
            }
            (Some(b'\''), _) => {}
            (_, b'\\') => at += 1,
            (Some(ESCAPING_QUOTE), _) => {}
            (_, b'(') if before == b'$' => open.push(b')'),
            (_, b'{') if before == b'$' => open.push(b'}'),
            (_, b'`') => open.push(byte),
            (Some(b'"'), _) => {}
            (None, b'(') if before != b'=' && !of_group => break,
            (_, b'(') => open.push(b')'),
            (None, b' ' | b'\t' | b'\n' | b';' | b'&' | b'|' | b')' | b'<' | b'>') => break,
            (Some(b')'), b'#') if before.is_ascii_whitespace() => {
                at += line_length(&text[at..]);
            }
            (_, b'\'') if before == b'$' => open.push(ESCAPING_QUOTE),
            (_, b'"' | b'\'') => open.push(byte),
            _ => {}
        }
        at += 1;
    }
    at.min(text.len())
}

pub fn line_length(text: &str) -> usize {
    text.find('\n').unwrap_or(text.len())
}

/// Takes off one level of quotes. What a `$(…)`, a `${…}` or a list holds stays as it is.
pub fn unquoted(word: &str) -> String {
    let (mut plain, mut rest, mut quote) = (String::new(), word, None);
    while let Some(first) = rest.chars().next() {
        let mut length = first.len_utf8();
        let opens_group =
            rest.starts_with("$(") || rest.starts_with("${") || (quote, first) == (None, '(');
        match (quote, first) {
            (Some(end), _) if end == first => quote = None,
            (Some('\''), _) => plain.push(first),
            (None, '"' | '\'') => quote = Some(first),
            (_, '\\') => {
                let next = rest[1..].chars().next();
                let is_escape = quote.is_none() || next.is_some_and(|c| "\"\\$`\n".contains(c));
                plain.extend((!is_escape).then_some(first));
                plain.extend(next.filter(|next| *next != '\n'));
                length += next.map_or(0, char::len_utf8);
            }
            _ if opens_group => {
                length = group_length(rest);
                plain += &rest[..length];
            }
            _ => plain.push(first),
        }
        rest = &rest[length..];
    }
    plain
}

/// The name in `NAME=`, `NAME+=` or `NAME[KEY]=`, and how long all that is.
pub fn assignment(word: &str) -> Option<(&str, usize)> {
    let (name, rest) = word.split_at(word.find(|c| !is_in_name(c))?);
    let rest = if rest.starts_with('[') { rest.split_once(']')?.1 } else { rest };
    let value = rest.strip_prefix('+').unwrap_or(rest).strip_prefix('=')?;
    name.starts_with(|c: char| !c.is_ascii_digit()).then(|| (name, word.len() - value.len()))
}

/// How long the `${NAME:-` or `${NAME:=` is with which `text` starts, with or without the colon.
pub fn default_start(text: &str) -> Option<usize> {
    let rest = text.strip_prefix("${")?.trim_start_matches(is_in_name);
    let default = rest.strip_prefix(':').unwrap_or(rest).strip_prefix(['-', '='])?;
    Some(text.len() - default.len())
}
