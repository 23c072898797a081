//! The names that editors, tools and people give to a copy of a file.

use bstr::ByteSlice;

/// After a dot, a dash or an underscore. Digits may follow.
#[rustfmt::skip]
const BACKUP_WORDS: [&str; 19] = [
    "bak", "backup", "bkp", "bk", "old", "orig", "original", "save", "copy", "prev", "tmp", "rej",
    "new", "work", "off", "disabled", "rpmsave", "pacsave", "dpkg",
];
/// Vim's swap and undo files, and Kate's swap file.
const EDITOR_STATE: [&str; 6] = [".swp", ".swo", ".swn", ".swm", ".un~", ".kate-swp"];
/// What JetBrains' editors write while they save, and Emacs and Vim leave behind.
const SUFFIXES: [&str; 3] = ["___jb_tmp___", "___jb_old___", "~"];

/// For an editor's own binary file, the name of the file that it is about. Vim adds no second dot
/// to a name that starts with one, so there are two to try.
pub fn edited(name: &[u8]) -> Option<[&[u8]; 2]> {
    let dotted = EDITOR_STATE.iter().find_map(|ending| name.strip_suffix(ending.as_bytes()))?;
    Some([dotted.strip_prefix(b".").unwrap_or(dotted), dotted])
}

/// The name with one mark of a copy taken off.
pub fn original(name: &[u8]) -> Option<Vec<u8>> {
    let by_emacs = || name.strip_prefix(b"#")?.strip_suffix(b"#");
    let suffixed = || SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix.as_bytes()));
    let shorter = by_emacs().or_else(suffixed).or_else(|| without_backup_ending(name));
    let found = shorter.map(<[u8]>::to_vec).or_else(|| without_copy_mark(name));
    found.filter(|original| !original.is_empty())
}

/// `a.bak`, `a-old2`, `a.1`, `a.2026-01-31`, and Emacs's `a.~1`.
fn without_backup_ending(name: &[u8]) -> Option<&[u8]> {
    let is_separator = |byte: &u8| matches!(byte, b'.' | b'-' | b'_');
    let (rest, last) = name.split_at(name.iter().rposition(is_separator)?);
    let digits = last.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    let is_backup = match &last[1..last.len() - digits] {
        b"" | b"~" => digits > 0,
        word => BACKUP_WORDS.iter().any(|known| word.eq_ignore_ascii_case(known.as_bytes())),
    };
    is_backup.then_some(rest)
}

/// File managers' and browsers' `a copy.b`, `a - Copy (2).b`, `a (1).b`, `a 2.b` and `Copy of a.b`.
fn without_copy_mark(name: &[u8]) -> Option<Vec<u8>> {
    name.iter().find(|byte| matches!(byte, b' ' | b'('))?;
    if let Some(rest) = name.strip_prefix(b"Copy of ") {
        return Some(rest.to_vec());
    }
    let (stem, extension) = name.split_at(name.rfind_byte(b'.').unwrap_or(name.len()));
    let (stem, extension) =
        if stem.find_byteset(b" (").is_some() { (stem, extension) } else { (name, &b""[..]) };
    let (rest, mark) = stem.split_at(stem.rfind_byteset(b" (")?);
    let mark = mark[1..].strip_suffix(b")").unwrap_or(&mark[1..]);
    let is_mark = mark.eq_ignore_ascii_case(b"copy")
        || !mark.is_empty() && mark.iter().all(u8::is_ascii_digit);
    is_mark.then(|| [rest.trim_end_with(|c| c == ' ' || c == '-'), extension].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first(name: &str) -> String {
        let names = std::iter::successors(Some(name.as_bytes().to_vec()), |name| original(name));
        String::from_utf8(names.last().unwrap()).unwrap()
    }

    #[test]
    fn a_copy_leads_to_its_original() {
        for copy in "#a.env#|a.env~|a.env.~3~|a.env.BAK|a.env.bak2|a.env.save.1|a.env_old|\
            a.env.2026-01-31|a.env.bak.20260131|a copy.env|a copy 2.env|a - Copy (2).env|a (1).env|\
            a(1).env|a.env copy|Copy of a.env|a.env___jb_old___"
            .split('|')
        {
            assert_eq!(first(copy), "a.env", "{copy}");
        }
        for plain in ["a.env", "scaffold", "file1.txt", "my notes.txt", "#", "~", ".bak", "("] {
            assert_eq!(first(plain), plain);
        }
    }
}
