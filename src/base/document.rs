//! A tool's own settings or login file, as a tree of fields.

use std::path::Path;

use serde_json::{Map, Value};

/// Far above any such file.
pub const MAX_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// With comments.
    Json,
    Toml,
    /// `NAME=VALUE` or `NAME: VALUE` entries: a `.env` file, or YAML without nesting.
    Lines,
}

impl Format {
    pub fn of(path: &Path) -> Self {
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("json" | "jsonc") => Self::Json,
            Some("toml") => Self::Toml,
            _ => Self::Lines,
        }
    }

    /// Always a table. There is no error to show, since it would quote the file's secrets.
    pub fn parse(self, bytes: &[u8]) -> Option<Value> {
        let text = text_of(bytes)?;
        let tree: Value = match self {
            _ if text.trim().is_empty() => Map::new().into(),
            Self::Json => jsonc_parser::parse_to_serde_value(text, &Default::default()).ok()?,
            Self::Toml => toml::from_str(text).ok()?,
            Self::Lines => entries(text)
                .iter()
                .filter_map(|entry| field_of(entry))
                .collect::<Map<_, _>>()
                .into(),
        };
        tree.is_object().then_some(tree)
    }

    /// The file without its comments and without `fields`, in which `*` stands for any name.
    /// JSON and TOML also get the fields of `added`.
    pub fn rewrite(
        self,
        bytes: &[u8],
        fields: &[&str],
        added: &Map<String, Value>,
    ) -> Option<String> {
        if self == Self::Lines {
            let is_named = |name: &str| fields.iter().any(|field| first_name(field) == name);
            let mut entries = entries(text_of(bytes)?);
            entries.retain(|entry| field_of(entry).is_some_and(|(name, _)| !is_named(&name)));
            // In an indented or flow-style file, one entry holds others.
            entries.retain(|entry| !fields.iter().any(|field| entry.contains(first_name(field))));
            // YAML has no empty document.
            return Some(if entries.is_empty() { "{}\n".into() } else { entries.concat() });
        }
        let mut tree = self.parse(bytes)?;
        fields.iter().for_each(|field| _ = remove(&mut tree, field));
        apply_changes(&mut tree, &Value::Null, &added.clone().into());
        match self {
            Self::Toml => toml::to_string(&tree).ok(),
            _ => Some(format!("{tree:#}\n")),
        }
    }
}

fn text_of(bytes: &[u8]) -> Option<&str> {
    Some(std::str::from_utf8(bytes).ok()?.trim_start_matches('\u{feff}'))
}

/// Each entry with the lines that continue it. Comments are dropped.
fn entries(text: &str) -> Vec<String> {
    let mut entries: Vec<String> = Vec::new();
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        let line = line.split(" #").next().filter(|_| !line.contains(['"', '\''])).unwrap_or(line);
        match entries.last_mut() {
            _ if line.trim_start().starts_with('#') || line.trim().is_empty() => {}
            Some(entry) if line.starts_with([' ', '\t', '-', ']']) => {
                *entry += &format!("{line}\n")
            }
            _ => entries.push(format!("{line}\n")),
        }
    }
    entries
}

/// A value that is `NAME=VALUE`, or a list of those, becomes a table.
fn field_of(entry: &str) -> Option<(String, Value)> {
    let entry = entry.trim_start();
    let (name, value) = entry.strip_prefix("export ").unwrap_or(entry).split_once(['=', ':'])?;
    let plain = |text: &str| {
        let word = text.split(" #").next().unwrap_or(text).trim();
        word.trim_start_matches("- ").trim().trim_matches(['"', '\'']).to_owned()
    };
    let pairs: Map<String, Value> = value
        .split(['\n', ',', '[', ']'])
        .filter_map(|item| {
            let item = plain(item);
            let (name, value) = item.split_once('=')?;
            let is_pair = !value.trim_matches('=').is_empty() && !name.contains('/');
            is_pair.then(|| (name.to_ascii_lowercase(), value.into()))
        })
        .collect();
    let value = if pairs.is_empty() { plain(value.trim()).into() } else { pairs.into() };
    Some((plain(name), value))
}

pub fn first_name(field: &str) -> &str {
    field.split('.').next().unwrap_or(field)
}

/// Here `*` stands for the first name.
pub fn get<'a>(tree: &'a Value, field: &str) -> Option<&'a Value> {
    field.split('.').try_fold(tree, |tree, name| match name {
        "*" => tree.as_object()?.values().next(),
        _ => tree.get(name),
    })
}

/// Makes the tables on the way.
pub fn set(tree: &mut Value, field: &str, value: Value) {
    let place = field.split('.').fold(tree, |tree, name| {
        if !tree.is_object() {
            *tree = Value::Object(Default::default());
        }
        &mut tree[name]
    });
    *place = value;
}

/// Whether anything was there.
pub fn remove(tree: &mut Value, field: &str) -> bool {
    let Some(table) = tree.as_object_mut() else { return false };
    match field.split_once('.') {
        None => table.shift_remove(field).is_some(),
        Some((first, rest)) => {
            let inner = table.iter_mut().filter(|(name, _)| first == "*" || first == *name);
            inner.map(|(_, tree)| remove(tree, rest)).filter(|removed| *removed).count() > 0
        }
    }
}

/// Makes in `tree` the changes that lead from `old` to `new`, and leaves its other fields alone.
pub fn apply_changes(tree: &mut Value, old: &Value, new: &Value) {
    let (Value::Object(table), Value::Object(fields)) = (&mut *tree, new) else {
        return tree.clone_from(new);
    };
    table.retain(|name, _| fields.contains_key(name) || old.get(name).is_none());
    for (name, value) in fields.iter().filter(|(name, value)| old.get(name) != Some(value)) {
        apply_changes(table.entry(name).or_insert(Value::Null), &old[name], value);
    }
}

/// The first field in which the two differ, leaving out `ignored` and all that lies in them.
/// There too, `*` stands for any name.
pub fn first_difference(
    old: Option<&Value>,
    new: Option<&Value>,
    ignored: &[&str],
) -> Option<String> {
    let empty = Map::new();
    let tables = [old, new].map(|tree| tree.map_or(Some(&empty), Value::as_object));
    let [Some(old), Some(new)] = tables else { return (old != new).then(String::new) };
    let added = new.keys().filter(|name| !old.contains_key(*name));
    old.keys().chain(added).find_map(|name| {
        let ours = ignored.iter().filter(|field| ["*", name].contains(&first_name(field)));
        let below: Option<Vec<&str>> = ours.map(|field| Some(field.split_once('.')?.1)).collect();
        let (below, old, new) = (below?, old.get(name), new.get(name));
        // An empty table can mean something, as a server with default settings does.
        let inner = match first_difference(old, new, &below) {
            None if below.is_empty() && old != new => String::new(),
            found => found?,
        };
        Some(if inner.is_empty() { name.clone() } else { format!("{name}.{inner}") })
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn entries_are_read_as_people_type_them() {
        let text = "\u{feff}# a: old\r\n\r\nexport A=\"k1\" # mine\r\nb: 'k2=='\nurl: http://h:1/v1\n\
                    list:\n  - One=k3 # first\n- two=k4\nflow: [one=k5, \"two=k6\"]\n";
        let expected = json!({
            "A": "k1", "b": "k2==", "url": "http://h:1/v1",
            "list": {"one": "k3", "two": "k4"}, "flow": {"one": "k5", "two": "k6"},
        });
        assert_eq!(Format::Lines.parse(text.as_bytes()).unwrap(), expected);
        let rest =
            Format::Lines.rewrite(text.as_bytes(), &["A", "b", "list.one", "flow"], &Map::new());
        assert_eq!(rest.unwrap(), "url: http://h:1/v1\n");
    }

    #[test]
    fn deep_nesting_is_refused() {
        for (format, start) in [(Format::Json, "{\"a\":"), (Format::Toml, "a=")] {
            let text = format!("{start}{}", "[".repeat(100_000));
            assert_eq!(format.parse(text.as_bytes()), None);
        }
    }

    #[test]
    fn only_ignored_fields_may_differ() {
        let old = json!({"model": "a", "ui": {"run": "x"}});
        for (new, difference) in [
            (json!({"ui": {"run": "x", "theme": {"b": 1}}}), None),
            (json!({"ui": {"run": "y"}}), Some("ui.run")),
            (json!({"model": "a"}), Some("ui.run")),
            (json!({"ui": 1}), Some("ui")),
            (json!({"ui": {"run": "x"}, "ui.theme": 1}), Some("ui.theme")),
            (json!({"ui": {"run": "x"}, "servers": {"s": {}}}), Some("servers.s")),
        ] {
            let found = first_difference(Some(&old), Some(&new), &["model", "ui.theme"]);
            assert_eq!(found.as_deref(), difference, "{new}");
        }
    }
}
