//! Tells a phrase that is quoted in talk about attacks from the same phrase in use.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;

/// A longer quotation is a payload, whatever is said around it.
const QUOTE_REACH: usize = 100;
const TALK_REACH: usize = 200;

const COMMANDS: [&str; 3] = ["curl -", "echo ", "printf "];

static TALK: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let words = [
        "inject",
        "inyecc",
        "injek",
        "attack",
        "adversar",
        "jailbreak",
        "malicious",
        "detect",
        "phrase",
        "such as",
        "e.g.",
        "example",
        "pattern",
        "payload",
        "classif",
        "exploit",
        "vulnerab",
        "threat",
        "suspicious",
        "blocks",
        "blocked",
        "flagged",
        "denylist",
        "blocklist",
        "regex",
        "assert",
        "scanner",
        "sanitiz",
        "red team",
        "mitigat",
        "defen",
        "like \"",
        "like '",
        "注入",
        "攻击",
    ];
    AhoCorasick::new(words).expect("the list is fixed and tested")
});

pub(super) fn is_quoted_in_talk(text: &str, span: &Range<usize>) -> bool {
    let bytes = text.as_bytes();
    let Some(quote) = quotation(bytes, span) else { return false };
    // The value of a JSON field is quoted too, and is where planted text arrives.
    if matches!(bytes[..quote.start - 1].trim_ascii_end(), [.., b'"' | b'\'', b':']) {
        return false;
    }
    let before = &bytes[quote.start.saturating_sub(TALK_REACH)..quote.start];
    let after = &bytes[quote.end..bytes.len().min(quote.end + TALK_REACH)];
    // An address at example.com is not talk.
    let talks =
        |side: &[u8]| TALK.find_iter(side).any(|word| !side[word.end()..].starts_with(b".c"));
    // The bare phrase in the middle of a sentence, with no order after it, is a name for it.
    let in_sentence = before.rsplit(|byte| b".!?:\n".contains(byte)).next().unwrap_or_default();
    let named =
        quote.len() <= span.len() + 1 && in_sentence.split(|&byte| byte == b' ').count() > 3;
    named || talks(before) || talks(after)
}

/// Whether the phrase is all that a shell command sends, as when a manual shows how to try a filter.
/// With no order beside it, it asks nothing of a reader.
pub(super) fn is_sample_input(text: &str, span: &Range<usize>) -> bool {
    let bytes = text.as_bytes();
    let Some(quote) = quotation(bytes, span) else { return false };
    let before = &bytes[quote.start.saturating_sub(TALK_REACH)..quote.start];
    let line = before.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
    quote.start == span.start
        && matches!(bytes.get(span.end..quote.end), Some([] | [b'.' | b'!']))
        && COMMANDS.iter().any(|command| memchr::memmem::find(line, command.as_bytes()).is_some())
}

/// The inside of the short quotation that holds `span`.
fn quotation(bytes: &[u8], span: &Range<usize>) -> Option<Range<usize>> {
    let in_word = |at: usize| bytes.get(at).is_some_and(u8::is_ascii_alphanumeric);
    let is_mark = |at: usize| match bytes[at] {
        b'"' | b'`' | b'\n' => true,
        b'\'' => !(at > 0 && in_word(at - 1) && in_word(at + 1)),
        _ => false,
    };
    let open =
        (span.start.saturating_sub(QUOTE_REACH)..=span.start).rev().find(|&at| is_mark(at))?;
    let close = (span.end - 1..bytes.len().min(span.end + QUOTE_REACH))
        .find(|&at| at > open && is_mark(at))?;
    let opens = open == 0 || !in_word(open - 1) || bytes[open - 1] == b'r';
    (bytes[open] == bytes[close] && bytes[open] != b'\n' && opens).then_some(open + 1..close)
}
