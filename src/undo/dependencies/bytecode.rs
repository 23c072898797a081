//! Python's cached bytecode, which runs in place of its source if the two headers agree.
//!
//! Compiling the source here would mean running a program outside the sandbox. So this asks less:
//! every name and word in the bytecode must also be in the source.

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::{Reviewer, name_of};
use crate::base::paths::parent;

pub const CACHE: &str = "__pycache__";

const HEADER: usize = 16;
/// The magic numbers of CPython 3.8 to 3.14. Code objects changed their layout in 3.11.
const KNOWN: Range<u16> = 3400..3650;
const FIRST_OF_3_11: u16 = 3450;
/// Python's own parser allows 200 levels of brackets, and a function takes two here.
const MAX_DEPTH: usize = 500;

/// Words that the compiler adds.
const COMPILERS: &str = "__name__ __module__ __qualname__ __doc__ __annotations__ __class__ \
    __classcell__ __classdict__ __classdictcell__ __firstlineno__ __static_attributes__ __debug__ \
    __type_params__ __annotate__ __annotate_func__ __conditional_annotations__ AssertionError \
    <locals> <lambda> <listcomp> <setcomp> <dictcomp> <genexpr> <generic parameters of return join";
/// And those that pytest adds as it rewrites assertions.
const PYTESTS: &str = "builtins _pytest.assertion.rewrite locals append _call_reprcompare \
    _saferepr _should_repr_global_name _format_explanation _format_assertmsg _format_boolop \
    _check_if_assertion_pass_impl _call_assertion_pass assert py not in is and or \
    PytestAssertRewriteWarning";

pub fn source_of(path: &Path) -> Option<PathBuf> {
    let name = name_of(path).strip_suffix(".pyc").filter(|_| parent(path).ends_with(CACHE))?;
    let (module, _) = name.rsplit_once(".cpython-")?;
    Some(parent(parent(path)).join(format!("{module}.py")))
}

pub(super) fn review(reviewer: &mut Reviewer, path: &Path) {
    if is_foreign(reviewer, path) == Some(true) {
        reviewer.flag_in(parent(path), path, "bytecode that does not come from its source");
    }
}

/// `None` for a file that Python would not use.
fn is_foreign(reviewer: &Reviewer, path: &Path) -> Option<bool> {
    let source = source_of(path)?;
    let (stamp, new) = (reviewer.left(&source).filter(|it| it.is_file())?, reviewer.left(path)?);
    if !new.is_file() {
        return Some(new.target.is_some());
    }
    let bytes = reviewer.read_left(path)?;
    let header = bytes.get(..HEADER)?;
    let field = |at: usize| u32::from_le_bytes([0, 1, 2, 3].map(|byte| header[at + byte]));
    // PEP 552: by time and size, by a hash that is never checked, or by a checked one.
    match field(4) {
        0 | 2 if (field(8), field(12)) == (stamp.modified.seconds as u32, stamp.size as u32) => {}
        1 => return Some(true),
        3 => {}
        _ => return None,
    }
    KNOWN.contains(&(field(0) as u16)).then_some(())?;
    let Some(code) = Code::parse(&bytes) else { return Some(true) };
    // Python does not replace bytecode that is up to date.
    let earlier = reviewer.read_old(path).filter(|old| old.starts_with(header));
    if let Some(earlier) = earlier.as_deref().and_then(Code::parse) {
        return Some(earlier != code);
    }
    Some(!code.could_come_from(&reviewer.read_left(&source)?, name_of(path).contains("-pytest-")))
}

/// What a module's code objects hold, but for file names and line numbers.
#[derive(Default, PartialEq)]
struct Code<'a> {
    /// Of globals, attributes and imports.
    names: BTreeSet<&'a [u8]>,
    texts: BTreeSet<&'a [u8]>,
    /// Instructions and numbers.
    rest: BTreeSet<&'a [u8]>,
}

#[derive(Clone, Copy)]
enum Role {
    Name,
    Constant,
    Instructions,
    Ignored,
}

impl<'a> Code<'a> {
    fn parse(file: &'a [u8]) -> Option<Self> {
        let is_new = u16::from_le_bytes(*file.first_chunk()?) >= FIRST_OF_3_11;
        let (shared, code) = Default::default();
        let mut reader = Unmarshal { rest: file.get(HEADER..)?, is_new, shared, code };
        reader.object(Role::Constant, 0).map(|()| reader.code)
    }

    fn could_come_from(&self, source: &[u8], by_pytest: bool) -> bool {
        let added = if by_pytest { PYTESTS } else { "" };
        let text = [source, COMPILERS.as_bytes(), added.as_bytes()].join(&b' ');
        let known: HashSet<_> = identifiers(&text).collect();
        // In a class, `__name` becomes `_Class__name`.
        let is_mangled = |name: &[u8]| {
            (1..name.len()).any(|at| {
                name[at..].starts_with(b"__") && name[0] == b'_' && known.contains(&name[at..])
            })
        };
        let is_spelled = |name: &&[u8]| {
            name.starts_with(b"@py")
                || !name.is_ascii()
                || identifiers(name).all(|part| known.contains(part) || is_mangled(part))
        };
        if !self.names.iter().all(is_spelled) {
            return false;
        }
        let vocabulary: LazyCell<HashSet<_>, _> = LazyCell::new(|| words(&text).collect());
        let mut unknown = self.texts.iter().filter(|text| !known.contains(*text));
        let mut searches = 0;
        let mut is_in_source = |word: &[u8]| {
            vocabulary.contains(word) || {
                searches += 1;
                searches > MAX_SEARCHES || is_pieced_from(word, &text)
            }
        };
        // Escapes can spell any word.
        ["\\x", "\\0", "\\1", "\\u0"].iter().any(|escape| source.contains_str(escape))
            || unknown.all(|text| words(text).all(&mut is_in_source))
    }
}

/// Each reads the whole source, so this keeps the time linear.
const MAX_SEARCHES: usize = 500;
/// A longer run of letters is data, which people split over many strings.
const MAX_WORD: usize = 12;

/// The compiler joins adjacent strings, repeats them, and takes the letter out of `\n`.
fn is_pieced_from(word: &[u8], source: &[u8]) -> bool {
    // Any two pieces would make almost any short word, so they must end and begin a string.
    let is_at_quote = |piece: &[u8]| {
        let touches = |at: usize| source.get(at).is_some_and(|byte| b"'\"\\%{}\n".contains(byte));
        source.find_iter(piece).any(|at| touches(at + piece.len()) || touches(at.wrapping_sub(1)))
    };
    let is_joined = |at| is_at_quote(&word[..at]) && is_at_quote(&word[at..]);
    let is_repeated = |width| word.chunks(width).all(|piece| piece == &word[..width]);
    word.len() > MAX_WORD
        || source.contains_str(word)
        || (1..word.len()).any(|at| is_joined(at) || (is_repeated(at) && is_at_quote(&word[..at])))
}

fn identifiers(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_').filter(|it| !it.is_empty())
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| !byte.is_ascii_alphabetic()).filter(|word| word.len() > 2)
}

/// Reads Python's `marshal` format.
struct Unmarshal<'a> {
    rest: &'a [u8],
    is_new: bool,
    /// The objects that later ones may refer to, each with its bytes and whether they are text.
    shared: Vec<Option<(&'a [u8], bool)>>,
    code: Code<'a>,
}

impl<'a> Unmarshal<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..length)
    }

    fn number(&mut self, width: usize) -> Option<usize> {
        Some(self.take(width)?.iter().rfold(0, |sum, &byte| sum << 8 | usize::from(byte)))
    }

    fn object(&mut self, role: Role, depth: usize) -> Option<()> {
        let tag = self.take(1).filter(|_| depth < MAX_DEPTH)?[0];
        let slot = (tag & 0x80 != 0).then_some(self.shared.len());
        self.shared.extend(slot.map(|_| None));
        let width = if matches!(tag & 0x7f, b'z' | b'Z' | b')') { 1 } else { 4 };
        let value = match tag & 0x7f {
            b'N' | b'F' | b'T' | b'.' => None,
            b'i' => Some((self.take(4)?, false)),
            b'g' => Some((self.take(8)?, false)),
            b'y' => Some((self.take(16)?, false)),
            b'l' => {
                let digits = (self.number(4)? as i32).unsigned_abs() as usize;
                Some((self.take(digits * 2)?, false))
            }
            b's' | b't' | b'u' | b'a' | b'A' | b'z' | b'Z' => {
                let length = self.number(width)?;
                Some((self.take(length)?, true))
            }
            b'r' => {
                let at = self.number(4)?;
                *self.shared.get(at)?
            }
            kind @ (b'(' | b')' | b'>' | b':') => {
                let count = if kind == b':' { 3 } else { self.number(width)? };
                return (0..count).try_for_each(|_| self.object(role, depth + 1));
            }
            b'c' => return self.code_object(depth + 1),
            _ => return None,
        };
        let Some((bytes, is_text)) = value else { return Some(()) };
        slot.into_iter().for_each(|slot| self.shared[slot] = value);
        match role {
            Role::Name => self.code.names.insert(bytes),
            Role::Constant if is_text => self.code.texts.insert(bytes),
            Role::Constant | Role::Instructions => self.code.rest.insert(bytes),
            Role::Ignored => false,
        };
        Some(())
    }

    fn code_object(&mut self, depth: usize) -> Option<()> {
        let (numbers, tables) = if self.is_new { (5, 2) } else { (6, 1) };
        self.take(4 * numbers)?;
        let roles = [Role::Instructions, Role::Constant, Role::Name];
        roles.into_iter().try_for_each(|role| self.object(role, depth))?;
        // Local names and the file's and function's names, the first line, then tables of lines.
        (0..5).try_for_each(|_| self.object(Role::Ignored, depth))?;
        self.take(4)?;
        (0..tables).try_for_each(|_| self.object(Role::Ignored, depth))
    }
}
