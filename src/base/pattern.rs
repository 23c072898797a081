//! The `protect` and `hide` patterns: `*`, `?`, `[…]` and `**` as in a gitignore file, without
//! regard to letter case. Nothing is compiled, since this is on the launch path.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use gix::glob::wildmatch;

use super::files::Files;
use super::paths::{self, Trail, fold, from_bytes};

/// Patterns are looked up by at most this many plain bytes at their end.
const ENDING_BYTES: usize = 8;

fn is_special(byte: &u8) -> bool {
    matches!(byte, b'*' | b'?' | b'[' | b']' | b'\\')
}

/// What one name of a path must look like.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Part {
    Literal(Vec<u8>),
    /// `head` and `tail` count the plain bytes at each end, which rule out most names at once.
    Glob {
        text: Vec<u8>,
        head: usize,
        tail: usize,
    },
    AnyDepth,
}

impl Part {
    fn new(text: &[u8]) -> Self {
        match (text.iter().position(is_special), text.iter().rev().position(is_special)) {
            _ if text == b"**" => Self::AnyDepth,
            (Some(head), Some(tail)) => Self::Glob { text: text.to_vec(), head, tail },
            _ => Self::Literal(text.to_vec()),
        }
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        match self {
            Self::Literal(text) => text == name,
            Self::Glob { text, head, tail } => {
                name.iter().take(*head).eq(&text[..*head])
                    && name.iter().rev().take(*tail).eq(text.iter().rev().take(*tail))
                    && wildmatch(text[..].into(), name.into(), wildmatch::Mode::empty())
            }
            Self::AnyDepth => true,
        }
    }
}

/// Splits a path in front of its first name with a wildcard.
pub fn split_at_wildcard(path: &Path) -> Option<(PathBuf, PathBuf)> {
    let plain = path.iter().position(|name| name.as_encoded_bytes().iter().any(is_special))?;
    Some((path.iter().take(plain).collect(), path.iter().skip(plain).collect()))
}

/// What `rest` matches below `start`, as paths from there. A name also matches itself.
pub fn paths_matching(start: &Path, rest: &Path) -> Vec<PathBuf> {
    let mut found = vec![PathBuf::new()];
    for wanted in rest {
        let part = Part::new(wanted.as_encoded_bytes());
        let matches = |name: &OsString| name == wanted || part.matches(name.as_encoded_bytes());
        let inside = |folder: &PathBuf| {
            let entries = std::fs::read_dir(start.join(folder)).into_iter().flatten().flatten();
            let names = entries.map(|entry| entry.file_name()).filter(matches);
            Vec::from_iter(names.map(|name| folder.join(name)))
        };
        found = found.iter().flat_map(inside).collect();
    }
    found.sort();
    found
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Pattern {
    pub parts: Vec<Part>,
    pub absolute: bool,
    pub exception: bool,
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        let (exception, text) = text.strip_prefix('!').map_or((false, text), |rest| (true, rest));
        let folded = fold(Path::new(text));
        let names = paths::names(&folded).into_iter().filter(|name| *name != b".");
        let mut parts: Vec<Part> = names.map(Part::new).collect();
        parts.dedup_by(|one, other| matches!((one, other), (Part::AnyDepth, Part::AnyDepth)));
        // A match covers all that lies in it.
        while parts.len() > 1 && matches!(parts.last(), Some(Part::AnyDepth)) {
            parts.pop();
        }
        Self { parts, absolute: text.starts_with('/'), exception }
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// Matches only `path`.
    pub fn exactly(path: &Path) -> Self {
        Self::new("/").under(path)
    }

    /// Whether it matches the path with these folded names, or a folder above it.
    pub fn covers(&self, names: &[&[u8]]) -> bool {
        (1..=names.len()).any(|end| self.start(&self.parts, &names[..end]).is_some())
    }

    /// This pattern, for one folder only.
    pub fn under(&self, folder: &Path) -> Self {
        let folder = fold(folder);
        let start = paths::names(&folder).into_iter().map(|name| Part::Literal(name.to_vec()));
        let parts = start.chain(self.parts.iter().cloned()).collect();
        Self { parts, absolute: true, exception: self.exception }
    }

    /// If `parts` match the end of `names`: how many names come before the match.
    fn start(&self, parts: &[Part], names: &[&[u8]]) -> Option<usize> {
        match parts.split_last() {
            None => (!self.absolute || names.is_empty()).then_some(names.len()),
            Some((Part::AnyDepth, rest)) => {
                (0..=names.len()).rev().find_map(|end| self.start(rest, &names[..end]))
            }
            Some((part, rest)) => {
                let (name, before) = names.split_last()?;
                part.matches(name).then(|| self.start(rest, before))?
            }
        }
    }
}

/// Most absolute patterns name something in the home folder or in `~/.config` that is not there,
/// and a few listings are cheaper than a look-up for each.
pub struct Home<'a> {
    path: &'a Path,
    /// The pattern that matches just `path`.
    escaped: String,
    /// Each folder as the start of a pattern below `path`, with its names.
    listings: Vec<(&'static str, HashSet<OsString>)>,
}

/// An absolute pattern, as the plain path that it starts with and the rest.
pub struct Absolute {
    pub start: PathBuf,
    pub rest: Pattern,
}

impl<'a> Home<'a> {
    /// A folder that the command can write is left out: what is missing there may yet come.
    pub fn list(path: &'a Path, writable: &[PathBuf]) -> Self {
        let list = |prefix: &'static str| {
            let folder = path.join(prefix.trim_end_matches('/'));
            let fixed = !paths::is_within(&folder, writable) && !folder.is_symlink();
            let items = fixed.then(|| std::fs::read_dir(folder))?.ok()?;
            Some((prefix, items.map(|item| Some(item.ok()?.file_name())).collect::<Option<_>>()?))
        };
        let mut home = Self { path, escaped: literal_pattern(path), listings: Vec::new() };
        for prefix in ["", ".config/", ".cache/", ".local/share/"] {
            if !home.lacks_path(&path.join(prefix)) {
                home.listings.extend(list(prefix));
            }
        }
        home
    }

    pub fn lacks_path(&self, path: &Path) -> bool {
        self.lacks(&literal_pattern(path))
    }

    fn below<'t>(&self, text: &'t str) -> Option<&'t str> {
        text.strip_prefix(&self.escaped)?.strip_prefix('/')
    }

    pub fn split(&self, text: &str) -> Absolute {
        let text = text.trim_end_matches("/**");
        let (base, text) =
            self.below(text).map_or((Path::new("/"), text), |rest| (self.path, rest));
        let special = text.bytes().position(|byte| is_special(&byte));
        let end =
            special.map_or(text.len(), |at| text[..at].rfind('/').map_or(0, |slash| slash + 1));
        let start = base.join(&text[..end]).components().collect();
        Absolute { start, rest: Pattern::new(&format!("./{}", &text[end..])) }
    }

    /// Whether an absolute pattern surely matches nothing.
    pub fn lacks(&self, text: &str) -> bool {
        let Some(below) = self.below(text) else { return false };
        self.listings.iter().any(|(prefix, names)| {
            below.strip_prefix(prefix).and_then(|rest| rest.split('/').next()).is_some_and(|name| {
                !name.bytes().any(|byte| is_special(&byte))
                    && !name.bytes().all(|byte| byte == b'.')
                    && !names.contains(OsStr::new(name))
            })
        })
    }

    pub fn follow(&self, path: &Path) -> Trail {
        let below = path.strip_prefix(self.path);
        below.map_or_else(|_| Trail::of(path), |rest| Trail::follow(self.path, rest))
    }
}

/// All names given to these methods are folded.
#[derive(Clone, Debug, Default)]
pub struct Patterns {
    all: Vec<Pattern>,
    /// For each length of ending, the endings with their patterns' indices, sorted. A pattern with
    /// no plain ending is found by its first two bytes instead, and one with neither under 0.
    endings: [Vec<(u64, usize)>; ENDING_BYTES + 1],
    /// Which pairs of bytes may end, and which start, a name that matches. Most names have neither.
    last_pairs: PairSet,
    first_pairs: PairSet,
    /// Whether a pattern has no such pair.
    has_wild: bool,
}

fn as_number(ending: &[u8]) -> u64 {
    ending.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// Holds its members, and a few others. Letter case is lost.
#[derive(Clone, Debug, Default)]
struct PairSet([u32; 32]);

impl PairSet {
    fn insert(&mut self, [one, other]: [u8; 2]) {
        self.0[usize::from(one & 31)] |= 1 << (other & 31);
    }

    fn contains(&self, &[one, other]: &[u8; 2]) -> bool {
        self.0[usize::from(one & 31)] >> (other & 31) & 1 == 1
    }
}

impl Patterns {
    pub fn push(&mut self, pattern: Pattern) {
        let (head, tail) = match pattern.parts.last() {
            Some(Part::Literal(name)) => (&name[..], &name[..]),
            Some(Part::Glob { text, head, tail }) => (&text[..*head], &text[text.len() - tail..]),
            Some(Part::AnyDepth) => (&[][..], &[][..]),
            None => return,
        };
        let ending = &tail[tail.len().saturating_sub(ENDING_BYTES)..];
        let mut key = as_number(ending);
        match (head.first_chunk(), tail.last_chunk()) {
            (_, Some(last)) => self.last_pairs.insert(*last),
            (Some(first), None) => {
                self.first_pairs.insert(*first);
                key = if ending.is_empty() { as_number(first) } else { key };
            }
            (None, None) => self.has_wild = true,
        }
        let (sorted, entry) = (&mut self.endings[ending.len()], (key, self.all.len()));
        sorted.insert(sorted.partition_point(|other| *other < entry), entry);
        self.all.push(pattern);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Pattern> {
        self.all.iter()
    }

    /// Rules out most names, folded or not.
    fn may_match(&self, name: &[u8]) -> bool {
        self.has_wild
            || name.last_chunk().is_some_and(|pair| self.last_pairs.contains(pair))
            || name.first_chunk().is_some_and(|pair| self.first_pairs.contains(pair))
            || !name.is_ascii()
    }

    fn ending_in(&self, name: &[u8]) -> impl Iterator<Item = usize> {
        let lengths = self
            .endings
            .iter()
            .enumerate()
            .take(name.len() + 1)
            .filter(|(_, sorted)| !sorted.is_empty());
        let keys =
            lengths.map(|(length, sorted)| (sorted, as_number(&name[name.len() - length..])));
        let by_start = name.get(..2).map(|first| (&self.endings[0], as_number(first)));
        let indices = keys.chain(by_start).flat_map(|(sorted, key)| {
            let from = &sorted[sorted.partition_point(|(other, _)| *other < key)..];
            from.iter().take_while(move |(other, _)| *other == key).map(|(_, index)| *index)
        });
        indices.filter(move |&index| self.all[index].parts.last().is_some_and(|p| p.matches(name)))
    }

    /// The last pattern that matches the whole path, and how many names come before its match.
    pub fn matching(&self, names: &[&[u8]]) -> Option<(&Pattern, usize)> {
        self.position(names).map(|(index, start)| (&self.all[index], start))
    }

    fn position(&self, names: &[&[u8]]) -> Option<(usize, usize)> {
        let name = names.last().filter(|name| self.may_match(name))?;
        let matches = self.ending_in(name).filter_map(|index| {
            let pattern = &self.all[index];
            Some((index, pattern.start(&pattern.parts, names)?))
        });
        matches.max()
    }

    /// The pattern that matches a name in a folder, neither folded. Cheap for a name that matches nothing.
    pub fn matching_in(&self, folder: &Path, name: &Path) -> Option<&Pattern> {
        self.position_in(folder, name).map(|index| &self.all[index])
    }

    /// How many patterns were pushed before that one.
    pub fn position_in(&self, folder: &Path, name: &Path) -> Option<usize> {
        self.may_match(paths::bytes(name))
            .then(|| self.ending_in(paths::bytes(&fold(name))).next())??;
        self.position(&paths::names(&fold(&folder.join(name)))).map(|(index, _)| index)
    }

    /// For each pattern that could match something inside this path: how many names come before
    /// its match, and what is left of it.
    pub fn leading_through(&self, names: &[&[u8]]) -> Vec<(usize, Pattern)> {
        let mut found = Vec::new();
        for pattern in self.all.iter().filter(|pattern| !pattern.exception) {
            for used in 1..pattern.parts.len() {
                let (before, rest) = pattern.parts.split_at(used);
                if before.iter().any(|part| !matches!(part, Part::AnyDepth))
                    && let Some(start) = pattern.start(before, names)
                {
                    let open = before.last().filter(|part| matches!(part, Part::AnyDepth));
                    let parts = open.into_iter().chain(rest).cloned().collect();
                    found.push((start, Pattern { parts, absolute: false, exception: false }));
                }
            }
        }
        found
    }
}

impl FromIterator<Pattern> for Patterns {
    fn from_iter<I: IntoIterator<Item = Pattern>>(patterns: I) -> Self {
        let mut all = Self::default();
        patterns.into_iter().for_each(|pattern| all.push(pattern));
        all
    }
}

/// Whether the path is or lies in a secret or protected name, or a git folder, whatever is granted.
pub fn is_guarded_name(files: &Files, path: &Path) -> bool {
    let folded = fold(path);
    let names = paths::names(&folded);
    let matches = |texts: &Vec<String>| {
        let patterns: Patterns = texts.iter().map(|text| Pattern::new(text)).collect();
        let deepest = (1..=names.len()).rev().find_map(|end| patterns.matching(&names[..end]));
        deepest.is_some_and(|(pattern, _)| !pattern.exception)
            // As `.vscode` is, such a folder is there to hold the name.
            || patterns.leading_through(&names).iter().any(|(start, _)| start + 1 == names.len())
    };
    names.contains(&&b".git"[..]) || [&files.protect, &files.hide].into_iter().any(matches)
}

/// The one of `patterns` that covers this real path, unless an exception has the last word.
pub fn covering<'a>(patterns: &'a [String], path: &Path) -> Option<&'a String> {
    let matches = |text: &String, above: &Path| {
        let pattern = Patterns::from_iter([Pattern::new(text)]);
        let parts = above.parent().zip(above.file_name());
        parts.is_some_and(|(folder, name)| pattern.matching_in(folder, name.as_ref()).is_some())
    };
    let last = |above| patterns.iter().rfind(|text| matches(text, above));
    path.ancestors().find_map(last).filter(|text| !text.starts_with('!'))
}

/// The start of `path` that has `count` names.
pub fn first_names(path: &Path, count: usize) -> &Path {
    let raw = paths::bytes(path);
    let end = memchr::memchr_iter(b'/', raw).nth(count).unwrap_or(raw.len());
    from_bytes(&raw[..end.max(1)])
}

/// A pattern that matches only `path`, except that a byte which is not UTF-8 stands for any.
pub fn literal_pattern(path: &Path) -> String {
    let escape = |c| r"*?[]\".contains(c).then_some('\\').into_iter().chain([c]);
    let chunks = path.as_os_str().as_encoded_bytes().utf8_chunks();
    let spelled = chunks.flat_map(|chunk| {
        chunk.valid().chars().flat_map(escape).chain(chunk.invalid().iter().map(|_| '?'))
    });
    spelled.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(patterns: &[&str], path: &str) -> bool {
        let patterns: Patterns = patterns.iter().map(|text| Pattern::new(text)).collect();
        let (folder, name) = path.rsplit_once('/').unwrap();
        patterns.matching_in(Path::new(folder), Path::new(name)).is_some_and(|p| !p.exception)
    }

    #[test]
    fn patterns_match_as_documented() {
        for (pattern, hit, miss) in [
            (".env", "/a/b/.ENV", "/a/x.env"),
            (".env.*", "/a/.env.local", "/a/.envrc"),
            ("*.p[e]m", "/a/key.pem", "/a/key.pam"),
            (".vscode/tasks.json", "/a/.vscode/tasks.json", "/a/tasks.json"),
            ("/a/b", "/a/b", "/x/a/b"),
            ("a/**/c", "/x/a/1/2/c", "/x/b/c"),
            ("./secrets/**", "/x/secrets", "/x/secret"),
            ("/h[[]1[]]/key", "/h[1]/key", "/h1/key"),
        ] {
            assert!(matches(&[pattern], hit), "{pattern} {hit}");
            assert!(!matches(&[pattern], miss), "{pattern} {miss}");
        }
    }

    #[test]
    fn the_last_match_decides() {
        assert!(!matches(&[".env.*", "!*.example"], "/a/.env.example"));
        assert!(matches(&[".env.*", "!*.example", ".env.example"], "/a/.env.example"));
    }
}
