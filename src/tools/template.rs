//! A tool's command line. No shell reads it, and no value can become the program or an option.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

use crate::config::schema::{Kind, Schema};

/// Half of what Linux allows for one argument.
const MAX_WORD_BYTES: usize = 64 << 10;

/// `{name}` is replaced, and `{{name}}` stands for the text `{name}`.
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\{(\{[A-Za-z_][A-Za-z0-9_-]*\})\}|\{([A-Za-z_][A-Za-z0-9_-]*)\}")
        .expect("the pattern is fixed and tested")
});

#[derive(Clone, Debug)]
pub struct Template(Vec<String>);

impl Template {
    pub fn new(words: Vec<String>, schema: &Schema) -> Result<Self, String> {
        if words.first().is_none_or(String::is_empty) {
            return Err("`command` must start with a program".into());
        }
        for (index, word) in words.iter().enumerate() {
            for (start, name) in placeholders(word) {
                let Some(argument) = schema.properties.get(name) else {
                    return Err(format!(
                        "`command` uses {{{name}}}, which is not in the schema; for that text \
                         itself, write {{{{{name}}}}}"
                    ));
                };
                let is_option = word.starts_with('-');
                let is_scalar =
                    |schema: &Schema| !matches!(schema.kind, Kind::Array | Kind::Object);
                let is_list =
                    whole(word).is_some() && argument.items.as_deref().is_some_and(is_scalar);
                let is_optional = argument.default.is_none()
                    && !schema.required.iter().any(|required| required == name);
                let problem = if index == 0 {
                    "cannot choose the program"
                } else if is_option && !word[..start].contains('=') {
                    "could name an option; write --option={value}, or two words"
                } else if !is_scalar(argument) && !is_list {
                    "must be a string, number or boolean, or a list of them that is a whole word"
                } else if is_optional && !is_option && index + 1 < words.len() {
                    "would shift later words when left out; require it, or give it a default"
                } else {
                    continue;
                };
                return Err(format!("{{{name}}} in `command` {problem}"));
            }
        }
        Ok(Self(words))
    }

    /// A word that needs an absent argument is left out.
    pub fn fill(&self, arguments: &Value) -> Result<Vec<String>, String> {
        let mut command = Vec::new();
        for word in &self.0 {
            if let Some(name) = whole(word)
                && let Value::Array(items) = &arguments[name]
            {
                for item in items {
                    command.push(checked(word, name, text_of(item))?);
                }
            } else if placeholders(word).all(|(_, name)| !arguments[name].is_null()) {
                let filled = PLACEHOLDER.replace_all(word, |found: &Captures| match found.get(2) {
                    Some(name) => text_of(&arguments[name.as_str()]),
                    None => found[1].to_owned(),
                });
                command.push(match placeholders(word).next() {
                    Some((_, name)) => checked(word, name, filled.into_owned())?,
                    None => filled.into_owned(),
                });
            }
        }
        Ok(command)
    }
}

/// Where each starts, and its name.
fn placeholders(word: &str) -> impl Iterator<Item = (usize, &str)> {
    let names = PLACEHOLDER.captures_iter(word).filter_map(|found| found.get(2));
    names.map(|name| (name.start() - 1, name.as_str()))
}

fn whole(word: &str) -> Option<&str> {
    placeholders(word).next().map(|(_, name)| name).filter(|name| name.len() + 2 == word.len())
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Also after `--`, which many programs hand on to another.
fn checked(word: &str, name: &str, filled: String) -> Result<String, String> {
    let problem = if filled.starts_with('-') && !word.starts_with('-') {
        "start with `-`, which would make it an option (for a file, put ./ before it)"
    } else if filled.contains('\0') {
        "hold a NUL"
    } else if filled.contains(crate::run::prompt::PLACEHOLDER) {
        "hold {prompt_file}"
    } else if filled.len() > MAX_WORD_BYTES {
        "be longer than 64 KiB"
    } else {
        return Ok(filled);
    };
    Err(format!("`{name}` cannot {problem}"))
}
