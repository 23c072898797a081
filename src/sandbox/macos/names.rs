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

/// What a volume that ignores case takes for these letters, besides their capitals.
const LOOKALIKES: [(&str, &str); 9] = [
    ("k", "\u{212a}"),
    ("s", "\u{17f}"),
    ("ss", "\u{df}|\u{1e9e}"),
    ("st", "\u{fb05}|\u{fb06}"),
    ("ff", "\u{fb00}"),
    ("fi", "\u{fb01}"),
    ("fl", "\u{fb02}"),
    ("ffi", "\u{fb03}"),
    ("ffl", "\u{fb04}"),
];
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
pub fn relative(parts: &[Part], floor: usize, ending: &str) -> Option<Filter> {
    let fixed = parts.iter().filter(|part| **part != Part::AnyDepth).count();
    let start = match (floor + 1).saturating_sub(fixed.max(1)) {
        0 => String::new(),
        above => any_names(above) + "(/.*)?",
    };
    Some(Filter::regex(start + &spell(parts)? + ending))
}

/// An absolute pattern, as far as it lies in `folder`. The folder is named as it is spelled on
/// the disk, and the expression only counts its names. `None` if nothing there can match.
pub fn within(folder: &Path, parts: &[Part], ending: &str) -> Option<Filter> {
    let folded = fold(folder);
    let fixed = parts.iter().take_while(|part| **part != Part::AnyDepth);
    let mut shared = 0;
    for (part, name) in fixed.zip(folded.iter().skip(1)) {
        part.matches(name.as_encoded_bytes()).then(|| shared += 1)?;
    }
    let regex = any_names(shared) + &spell(&parts[shared..])? + ending;
    Some(Filter::Subpath(folder.into()).and(Filter::regex(regex)))
}

/// The name of `path` in any case, at its depth.
pub fn name_of(path: &Path) -> Option<String> {
    let parts = Pattern::exactly(path).parts;
    Some(any_names(depth(path).checked_sub(1)?) + &spell(&parts[parts.len() - 1..])? + TREE)
}

/// `None` for a pattern that matches nothing, as one with an unclosed bracket does.
fn spell(parts: &[Part]) -> Option<String> {
    let spell_part = |part: &Part| {
        Some(match part {
            Part::AnyDepth => "(/.*)?".to_owned(),
            Part::Literal(name) => format!("/{}", letters(&String::from_utf8_lossy(name))),
            Part::Glob { text, .. } => format!("/{}", glob(&String::from_utf8_lossy(text))?),
        })
    };
    parts.iter().map(spell_part).collect()
}

fn glob(mut rest: &str) -> Option<String> {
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
        regex += &(letters(&std::mem::take(&mut plain)) + &wild);
        rest = &rest[length..];
    }
    Some(regex + &letters(&plain))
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
fn letters(folded: &str) -> String {
    let characters: Vec<char> = folded.nfc().collect();
    let is_joined = |one: &char, next: &char| {
        LOOKALIKES.iter().any(|(plain, _)| plain.chars().eq([*one, *next]))
    };
    characters.chunk_by(is_joined).flat_map(|run| run.chunks(LONGEST_RUN)).map(spellings).collect()
}

fn spellings(run: &[char]) -> String {
    let Some((&first, rest)) = run.split_first() else { return String::new() };
    let mut options = vec![both_cases(first) + &spellings(rest)];
    for (plain, others) in LOOKALIKES {
        if run.iter().copied().take(plain.len()).eq(plain.chars()) {
            let others = either(others.split('|').map(str::to_owned).collect());
            options.push(others + &spellings(&run[plain.len()..]));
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
