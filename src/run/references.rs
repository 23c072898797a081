//! How tools' settings point at a value that is kept elsewhere.

use crate::egress::model::provider::from_env;

/// A value such as `{file:PATH}` or `!command` only says where to look.
pub fn is_literal(text: &str) -> bool {
    !text.is_empty() && !text.starts_with(['{', '$', '!'])
}

/// Replaces `${NAME}`, `{env:NAME}` and a leading `$NAME`. `None` if one is not set.
pub fn with_variables(text: &str) -> Option<String> {
    let (mut done, mut rest) = (String::new(), text);
    if let Some(named) = text.strip_prefix('$').filter(|it| !it.starts_with('{')) {
        let (name, path) = named.split_at(named.find('/').unwrap_or(named.len()));
        (done, rest) = (from_env(name)?, path);
    }
    while let Some((before, after)) = rest.split_once('{') {
        let (inner, after) = after.split_once('}')?;
        let (before, name) = match before.strip_suffix('$') {
            Some(before) => (before, inner),
            None => (before, inner.strip_prefix("env:")?),
        };
        done.extend([before, &from_env(name)?]);
        rest = after;
    }
    Some(done + rest)
}
