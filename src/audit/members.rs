//! Splits JSON text into its members, for text that is known to be JSON. Any other gives pieces
//! that mean nothing.

use super::ascii::find_quote_or_backslash;

/// The items of an array, or the fields of an object with their names, each as it is spelled. A
/// name comes without its quotes. Any other JSON has no members.
#[inline]
pub fn members(json: &str) -> impl Iterator<Item = (Option<&str>, &str)> {
    let is_object = json.starts_with('{');
    let mut rest = json.strip_prefix(['{', '[']).unwrap_or_default();
    std::iter::from_fn(move || {
        let name = if is_object { Some(unquoted(take_value(&mut rest)?)?) } else { None };
        Some((name, take_value(&mut rest)?))
    })
}

/// `None` if it is no string.
#[inline]
pub fn unquoted(json: &str) -> Option<&str> {
    json.strip_prefix('"')?.strip_suffix('"')
}

#[inline(always)]
fn take_value<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let is_between = |byte: &u8| matches!(byte, b',' | b':' | ..=b' ');
    let text = &rest[rest.as_bytes().iter().position(|byte| !is_between(byte))?..];
    let bytes = text.as_bytes();
    let end = match bytes[0] {
        b'}' | b']' => return None,
        b'"' => end_of_string(bytes, 1)?,
        b'{' | b'[' => end_of_container(bytes)?,
        _ => bytes.iter().position(|byte| is_between(byte) || matches!(byte, b'}' | b']'))?,
    };
    let value;
    (value, *rest) = text.split_at(end);
    Some(value)
}

/// Past the closing quote of the string whose content starts at `at`.
#[inline(always)]
fn end_of_string(json: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += find_quote_or_backslash(json.get(at..)?)?;
        if json[at] == b'"' {
            return Some(at + 1);
        }
        at += 2;
    }
}

fn end_of_container(json: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (1, 1_usize);
    while depth > 0 {
        at += 1;
        match json.get(at - 1)? {
            b'"' => at = end_of_string(json, at)?,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
    }
    Some(at)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::members;

    fn rebuilt(json: &str) -> Value {
        let name = |name: Option<&str>| serde_json::from_str(&format!("\"{}\"", name.unwrap()));
        match json.as_bytes()[0] {
            b'{' => members(json)
                .map(|(key, value)| -> (String, _) { (name(key).unwrap(), rebuilt(value)) })
                .collect(),
            b'[' => members(json).map(|(_, item)| rebuilt(item)).collect(),
            _ => json.parse().unwrap(),
        }
    }

    #[test]
    fn members_are_those_that_a_parser_finds_and_a_cut_text_does_no_harm() {
        let texts =
            json!(["", "\\", "\"", "\\\"", "a,b:c ]}", "[{", "é\n\u{1}", "long enough \\\\"]);
        let value = json!({
            "": {}, "\"}": [], "é\\": texts, "n": [-1.5e30, 0, null, true, [[{"a": [false]}], 7]],
            "last": 1,
        });
        for text in [format!("{value}"), format!("{value:#}")] {
            assert_eq!(rebuilt(&text), value);
            for (end, _) in text.char_indices() {
                assert!(members(&text[..end]).count() <= 5);
                members(&format!("[{}", &text[end..])).for_each(drop);
            }
        }
        assert_eq!(members("\"[1]\"").chain(members("")).count(), 0);
    }
}
