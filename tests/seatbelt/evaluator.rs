//! Reads a profile's text and judges one operation, sharing no code with the product. It panics at
//! any word that it does not know.

use std::cell::RefCell;
use std::collections::HashMap;
use std::iter::Peekable;
use std::path::Path;
use std::str::Chars;

use regex::bytes::Regex;

#[derive(Clone, Debug, PartialEq)]
pub enum Form {
    Word(String),
    Text(String),
    List(Vec<Form>),
}

/// `None` at the end of a list or of the text.
fn next_form(text: &mut Peekable<Chars>, depth: usize) -> Option<Form> {
    match text.next() {
        None => assert_eq!(depth, 0, "a list is left open"),
        Some(')') => assert_ne!(depth, 0, "a list is closed twice"),
        Some(' ' | '\n') => return next_form(text, depth),
        Some(';') => return text.find(|c| *c == '\n').and_then(|_| next_form(text, depth)),
        Some('(') => {
            return Some(Form::List(std::iter::from_fn(|| next_form(text, depth + 1)).collect()));
        }
        Some('"') => {
            let characters =
                std::iter::from_fn(|| match text.next().expect("a string is left open") {
                    '"' => None,
                    '\\' => text.next().inspect(|escaped| assert!("\\\"".contains(*escaped))),
                    plain => Some(plain),
                });
            let string: String = characters.collect();
            assert!(string.len() < 1000, "Seatbelt's reader takes no string this long");
            return Some(Form::Text(string));
        }
        Some(first) => {
            let rest = std::iter::from_fn(|| text.next_if(|c| !" \n()\";".contains(*c)));
            return Some(Form::Word([first].into_iter().chain(rest).collect()));
        }
    }
    None
}

impl Form {
    fn split(&self) -> (&str, &[Form]) {
        match self {
            Form::List(items) => match &items[..] {
                [Form::Word(head), rest @ ..] => (head, rest),
                _ => panic!("{self:?} is not a call"),
            },
            _ => panic!("{self:?} is not a list"),
        }
    }

    fn text(&self) -> String {
        match self {
            Form::Text(text) => text.clone(),
            _ => match self.split() {
                ("string-append", pieces) => pieces.iter().map(Form::text).collect(),
                ("param", _) => "/dev/ttys900".into(),
                (other, _) => panic!("{other} does not give a string"),
            },
        }
    }

    pub fn words(&self) -> Vec<&str> {
        match self {
            Form::Word(word) => vec![word],
            Form::Text(_) => Vec::new(),
            Form::List(items) => items.iter().flat_map(Form::words).collect(),
        }
    }
}

pub struct Profile {
    pub forms: Vec<Form>,
    compiled: RefCell<HashMap<String, Regex>>,
}

impl Profile {
    pub fn parse(text: &str) -> Self {
        let mut text = text.chars().peekable();
        let forms: Vec<_> = std::iter::from_fn(|| next_form(&mut text, 0)).collect();
        assert_eq!(forms[0].words(), ["version", "1"]);
        assert_eq!(forms[1].words(), ["deny", "default", "with", "message"]);
        Self { forms, compiled: RefCell::default() }
    }

    /// `target` is a path, a service's name, or an end such as `remote:80`.
    ///
    /// Seatbelt is said to let the last rule win, and also to prefer a rule for the very operation
    /// to one for its family. A profile must not depend on which is true.
    pub fn allows(&self, operation: &str, target: &str, is_folder: bool) -> bool {
        let mut matching = Vec::new();
        for form in &self.forms[2..] {
            let (verdict, items) = form.split();
            assert!(["allow", "deny"].contains(&verdict), "{verdict}");
            let (names, rest): (Vec<_>, Vec<_>) =
                items.iter().partition(|item| matches!(item, Form::Word(_)));
            let names: Vec<&str> = names.into_iter().flat_map(Form::words).collect();
            let in_family = |name: &&str| {
                name.strip_suffix('*').is_some_and(|start| operation.starts_with(start))
            };
            let filters: Vec<_> =
                rest.into_iter().filter(|item| item.split().0 != "with").collect();
            if (names.contains(&operation) || names.iter().any(in_family))
                && (filters.is_empty()
                    || filters.iter().any(|filter| self.holds(filter, target, is_folder)))
            {
                matching.push((names.contains(&operation), verdict == "allow"));
            }
        }
        let last = matching.last().map(|rule| rule.1);
        let most_specific = matching.iter().rfind(|rule| rule.0).map(|rule| rule.1).or(last);
        assert_eq!(last, most_specific, "{operation} {target}");
        last == Some(true)
    }

    fn holds(&self, filter: &Form, target: &str, is_folder: bool) -> bool {
        let holds = |inner| self.holds(inner, target, is_folder);
        let word = |word: &str| [Form::Word(word.into())];
        match filter.split() {
            ("require-all", inner @ [_, ..]) => inner.iter().all(holds),
            ("require-any", inner @ [_, ..]) => inner.iter().any(holds),
            ("require-not", [inner]) => !holds(inner),
            ("literal" | "global-name", [name]) => name.text() == target,
            ("subpath", [path]) => Path::new(target).starts_with(path.text()),
            ("regex", [source]) => self.is_found(source.text(), target),
            ("vnode-type", kind) if kind == word("DIRECTORY") => is_folder,
            ("vnode-type", kind) if kind == word("REGULAR-FILE") => {
                !is_folder && !Path::new(target).is_symlink()
            }
            ("vnode-type", kind) if kind == word("SYMLINK") => Path::new(target).is_symlink(),
            ("file-mode", mode) if mode == word("#o0004") => std::fs::metadata(target)
                .map_or(true, |found| std::os::unix::fs::MetadataExt::mode(&found) & 4 != 0),
            (end @ ("local" | "remote"), [_, address]) => {
                let port = address.text().strip_prefix("localhost:").unwrap().to_owned();
                target
                    .split_once(':')
                    .is_some_and(|(side, number)| side == end && [number, "*"].contains(&&*port))
            }
            ("extension" | "xpc-service-name-prefix", [_]) => false,
            _ => panic!("{filter:?} is not a filter"),
        }
    }

    fn is_found(&self, source: String, target: &str) -> bool {
        let compile = |source: &String| {
            // Seatbelt has no flags, special groups, counts or named classes.
            let bare = Regex::new(r"\\[^A-Za-z0-9]").unwrap().replace_all(source.as_bytes(), b"x");
            let bare = String::from_utf8_lossy(&bare);
            assert!(
                !["(?", "{", "\\", "[:", "()", "(|", "||"].iter().any(|it| bare.contains(it)),
                "{source}"
            );
            Regex::new(&format!("(?s-u){source}")).unwrap()
        };
        self.compiled
            .borrow_mut()
            .entry(source)
            .or_insert_with_key(compile)
            .is_match(target.as_bytes())
    }

    pub fn may_read(&self, path: &Path) -> bool {
        self.allows("file-read-data", path.to_str().unwrap(), path.is_dir())
    }

    /// With making the file and its folders, where they are missing.
    pub fn may_write(&self, path: &Path) -> bool {
        let mut missing = path.ancestors().take_while(|step| !step.exists());
        self.allows("file-write-data", path.to_str().unwrap(), path.is_dir())
            && missing
                .all(|step| self.allows("file-write-create", step.to_str().unwrap(), step != path))
    }

    /// Or to rename it.
    pub fn may_remove(&self, path: &Path) -> bool {
        self.allows("file-write-unlink", path.to_str().unwrap(), path.is_dir())
    }
}
