//! From our patterns to Seatbelt's regular expressions, which have no flag for letter case, no
//! counted repetition and only plain groups.

use std::collections::BTreeSet;
use std::path::Path;

use gix::glob::wildmatch;
use unicode_normalization::UnicodeNormalization;

use super::rule::Filter;
use crate::base::paths::fold;
use crate::base::pattern::{Part, Pattern};

/// One name of a path.
const NAME: &str = "/[^/]+";
/// Endings: the path itself, all below it, and both.
pub const ITSELF: &str = "$";
pub const BELOW: &str = "/";
pub const TREE: &str = "(/|$)";

/// A volume that ignores case takes some other character for each of these, such as a long s or a
/// ligature. No profile that is known to work spells those out, so any text beyond ASCII stands in.
const LOOKALIKES: [&str; 9] = ["k", "s", "ss", "st", "ff", "fi", "fl", "ffi", "ffl"];
const BEYOND_ASCII: &str = "[^ -~]+";
/// The ways to spell a run of such letters multiply, so a longer run is taken in pieces.
const LONGEST_RUN: usize = 4;

pub fn depth(path: &Path) -> usize {
    path.iter().count() - 1
}

/// The first `count` names of a path, whatever they are.
pub fn any_names(count: usize) -> String {
    format!("^{}", NAME.repeat(count))
}

/// A pattern that holds at any depth, where its match ends below the first `floor` names.
pub fn relative(pattern: &Pattern, floor: usize, ending: &str) -> Option<Filter> {
    let parts = &pattern.parts;
    let fixed = parts.iter().filter(|part| **part != Part::AnyDepth).count();
    let start = match (floor + 1).saturating_sub(fixed.max(1)) {
        0 => String::new(),
        above => any_names(above) + "(/.*)?",
    };
    Some(Filter::regex(start + &spell(parts, lookalikes(pattern))? + ending))
}

/// An absolute pattern, as far as it lies in `folder`. The folder is named as it is spelled on
/// the disk, and the expression only counts its names. `None` if nothing there can match.
pub fn within(folder: &Path, pattern: &Pattern, ending: &str) -> Option<Filter> {
    let (folded, parts) = (fold(folder), &pattern.parts);
    let fixed = parts.iter().take_while(|part| **part != Part::AnyDepth);
    let mut shared = 0;
    for (part, name) in fixed.zip(folded.iter().skip(1)) {
        part.matches(name.as_encoded_bytes()).then(|| shared += 1)?;
    }
    let regex = any_names(shared) + &spell(&parts[shared..], lookalikes(pattern))? + ending;
    Some(Filter::Subpath(folder.into()).and(Filter::regex(regex)))
}

/// The name of `path` in any case, at its depth.
pub fn name_of(path: &Path) -> Option<String> {
    let parts = Pattern::exactly(path).parts;
    Some(
        any_names(depth(path).checked_sub(1)?)
            + &spell(&parts[parts.len() - 1..], &LOOKALIKES)?
            + TREE,
    )
}

/// The stand-in matches too much, which only a denial may.
fn lookalikes(pattern: &Pattern) -> &'static [&'static str] {
    if pattern.exception { &[] } else { &LOOKALIKES }
}

/// `None` for a pattern that matches nothing, as one with an unclosed bracket does.
fn spell(parts: &[Part], alike: &[&str]) -> Option<String> {
    let spell_part = |part: &Part| {
        Some(match part {
            Part::AnyDepth => "(/.*)?".to_owned(),
            Part::Literal(name) => format!("/{}", letters(&String::from_utf8_lossy(name), alike)),
            Part::Glob { text, .. } => format!("/{}", glob(&String::from_utf8_lossy(text), alike)?),
        })
    };
    parts.iter().map(spell_part).collect()
}

fn glob(mut rest: &str, alike: &[&str]) -> Option<String> {
    let (mut regex, mut plain) = (String::new(), String::new());
    while let Some(next) = rest.chars().next() {
        let (wild, length) = match next {
            '*' => ("[^/]*".to_owned(), rest.len() - rest.trim_start_matches('*').len()),
            '?' => ("[^/]".to_owned(), 1),
            '[' => {
                rest.match_indices(']').find_map(|(at, _)| Some((class(&rest[..=at])?, at + 1)))?
            }
            _ => {
                let mut characters = rest.chars();
                plain.push(characters.nth(usize::from(next == '\\'))?);
                rest = characters.as_str();
                continue;
            }
        };
        regex += &(letters(&std::mem::take(&mut plain), alike) + &wild);
        rest = &rest[length..];
    }
    Some(regex + &letters(&plain, alike))
}

/// Our matcher is asked about each character, so that its syntax need not be read twice.
fn class(text: &str) -> Option<String> {
    let accepts = |byte: u8| {
        wildmatch(text.into(), [byte.to_ascii_lowercase()][..].into(), wildmatch::Mode::empty())
    };
    // Seatbelt has no way to escape a character between brackets.
    let is_tame = |c: &char| c.is_ascii_alphanumeric() || " _.,+@#%!".contains(*c);
    let printing = (b' '..=b'~').filter(|byte| *byte != b'/').map(char::from);
    let (members, others): (Vec<char>, Vec<char>) = printing.partition(|c| accepts(*c as u8));
    if (0x80..=0xff).any(accepts) {
        return Some(format!("[^/{}]", String::from_iter(others.into_iter().filter(is_tame))));
    }
    let (tame, wild): (Vec<char>, Vec<char>) = members.into_iter().partition(is_tame);
    let bracket = (!tame.is_empty()).then(|| format!("[{}]", String::from_iter(tame)));
    let options: Vec<_> = bracket.into_iter().chain(wild.into_iter().map(escape)).collect();
    (!options.is_empty()).then(|| either(options))
}

/// Folded text, in every spelling.
fn letters(folded: &str, alike: &[&str]) -> String {
    let characters: Vec<char> = folded.nfc().collect();
    let is_joined =
        |one: &char, next: &char| alike.iter().any(|plain| plain.chars().eq([*one, *next]));
    let runs = characters.chunk_by(is_joined).flat_map(|run| run.chunks(LONGEST_RUN));
    runs.map(|run| spellings(run, alike)).collect()
}

fn spellings(run: &[char], alike: &[&str]) -> String {
    let Some((&first, rest)) = run.split_first() else { return String::new() };
    let mut options = vec![both_cases(first) + &spellings(rest, alike)];
    for plain in alike {
        if run.iter().copied().take(plain.len()).eq(plain.chars()) {
            options.push(BEYOND_ASCII.to_owned() + &spellings(&run[plain.len()..], alike));
        }
    }
    either(options)
}

fn both_cases(letter: char) -> String {
    if letter.is_ascii_lowercase() {
        return format!("[{letter}{}]", letter.to_ascii_uppercase());
    }
    let cases = [letter.to_string(), letter.to_uppercase().collect()];
    let forms = cases.iter().flat_map(|case| [case.nfc().collect(), case.nfd().collect()]);
    let forms: BTreeSet<String> = forms.collect();
    either(forms.iter().map(|form| form.chars().map(escape).collect()).collect())
}

fn escape(character: char) -> String {
    let backslash = r"\.[]^$()|*+?{}".contains(character).then_some('\\');
    backslash.into_iter().chain([character]).collect()
}

fn either(options: Vec<String>) -> String {
    if let [only] = &options[..] { only.clone() } else { format!("({})", options.join("|")) }
}
