//! JSON with comments, or TOML, as a tree that knows where each part is written. Changes replace
//! those bytes alone, so comments, order and layout stay.

use std::ops::Range;

use jsonc_parser::ast;
use jsonc_parser::common::Ranged;
use serde_json::Value;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    Json,
    Toml,
}

pub struct Node {
    pub span: Range<usize>,
    pub content: Content,
}

pub enum Content {
    Text(String),
    List(Vec<Node>),
    Table(Vec<Field>),
    Other,
}

pub struct Field {
    pub key: String,
    pub key_span: Range<usize>,
    pub value: Node,
}

/// What to write in place of some bytes.
pub type Edit = (Range<usize>, String);

impl Syntax {
    /// An error gives the place and quotes nothing, as the file may hold tokens.
    pub fn parse(self, text: &str) -> Result<Node, String> {
        match self {
            Self::Json => {
                let parsed =
                    jsonc_parser::parse_to_ast(text, &Default::default(), &Default::default());
                let value = parsed.map_err(|error| error.to_string())?.value;
                value.as_ref().map(from_json).ok_or_else(|| "it is empty".into())
            }
            Self::Toml => {
                let table = DeTable::parse(text).map_err(|error| {
                    let before = &text[..error.span().map_or(0, |span| span.start)];
                    format!("{} on line {}", error.message(), before.split('\n').count())
                })?;
                Ok(from_toml(&Spanned::new(table.span(), DeValue::Table(table.into_inner()))))
            }
        }
    }

    pub fn text(self, text: &str) -> String {
        // TOML reads JSON's escapes, and wants one more.
        Value::from(text).to_string().replace('\u{7f}', "\\u007f")
    }

    pub fn texts<'a>(self, texts: impl IntoIterator<Item = &'a String>) -> String {
        texts.into_iter().map(|text| self.text(text)).collect::<Vec<_>>().join(", ")
    }

    pub fn key(self, key: &str) -> String {
        let is_bare = key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        if self == Self::Toml && is_bare { key.into() } else { self.text(key) }
    }

    pub fn field(self, key: &str, value: &str) -> String {
        format!("{}{} {value}", self.key(key), if self == Self::Json { ":" } else { " =" })
    }

    /// What goes between `field`'s value and a field that is added after it.
    pub fn separator(self, source: &str, table: &Node, field: &Field) -> String {
        let before = &source[..field.key_span.start];
        let indent = &before[before.rfind('\n').map_or(0, |at| at + 1)..];
        let newline = if source.contains("\r\n") { "\r\n" } else { "\n" };
        match self {
            Self::Toml if !source[table.span.start..].starts_with('{') => {
                format!("{newline}{indent}")
            }
            _ if indent.trim().is_empty() => format!(",{newline}{indent}"),
            _ => ", ".into(),
        }
    }
}

fn from_json(value: &ast::Value) -> Node {
    let field = |field: &ast::ObjectProp| Field {
        key: field.name.as_str().into(),
        key_span: field.name.start()..field.name.end(),
        value: from_json(&field.value),
    };
    let content = match value {
        ast::Value::StringLit(text) => Content::Text(text.value.to_string()),
        ast::Value::Array(list) => Content::List(list.elements.iter().map(from_json).collect()),
        ast::Value::Object(table) => Content::Table(table.properties.iter().map(field).collect()),
        _ => Content::Other,
    };
    Node { span: value.start()..value.end(), content }
}

fn from_toml(value: &Spanned<DeValue>) -> Node {
    let content = match value.get_ref() {
        DeValue::String(text) => Content::Text(text.to_string()),
        DeValue::Array(list) => Content::List(list.iter().map(from_toml).collect()),
        DeValue::Table(table) => {
            let fields = table.iter().map(|(key, value)| Field {
                key: key.get_ref().to_string(),
                key_span: key.span(),
                value: from_toml(value),
            });
            Content::Table(fields.collect())
        }
        _ => Content::Other,
    };
    Node { span: value.span(), content }
}

impl Node {
    pub fn fields(&self) -> &[Field] {
        if let Content::Table(fields) = &self.content { fields } else { &[] }
    }

    /// The last, as a client reads a key that is there twice.
    pub fn field(&self, key: &str) -> Option<&Field> {
        self.fields().iter().rfind(|field| field.key == key)
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.field(key).map(|field| &field.value)
    }

    pub fn items(&self) -> &[Self] {
        if let Content::List(items) = &self.content { items } else { &[] }
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Content::Text(text) = &self.content { Some(text) } else { None }
    }

    pub fn text_at(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_text()
    }

    /// Each key of the table at `key`, with its value if that is text.
    pub fn pairs_at(&self, key: &str) -> impl Iterator<Item = (&str, &str)> {
        let fields = self.get(key).map(Self::fields).unwrap_or_default().iter();
        fields.map(|field| (field.key.as_str(), field.value.as_text().unwrap_or_default()))
    }

    /// For comparing, whatever the layout.
    pub fn meaning(&self, source: &str) -> Value {
        match &self.content {
            Content::Text(text) => text.as_str().into(),
            Content::List(items) => items.iter().map(|item| item.meaning(source)).collect(),
            Content::Table(fields) => {
                fields.iter().map(|field| (&*field.key, field.value.meaning(source))).collect()
            }
            Content::Other => Value::Array(vec![Value::Null, source[self.span.clone()].into()]),
        }
    }
}

impl Field {
    pub fn span(&self) -> Range<usize> {
        self.key_span.start..self.value.span.end
    }

    /// Where a TOML table with a header or with dotted keys is written, less its comments. `None`
    /// for any other value, which [`Self::span`] covers.
    pub fn lines(&self, source: &str) -> Option<Vec<Range<usize>>> {
        let Content::Table(fields) = &self.value.content else { return None };
        let written = &source[self.value.span.clone()];
        if written.starts_with('{') {
            return None;
        }
        let whole_line = |Range { start, end }| {
            let ending = ["\n", "\r\n"].into_iter().find(|it| source[end..].starts_with(it));
            source[..start].rfind('\n').map_or(0, |at| at + 1)..end + ending.map_or(0, str::len)
        };
        let header = written.starts_with('[').then(|| self.value.span.clone());
        Some(header.into_iter().chain(fields.iter().map(Self::span)).map(whole_line).collect())
    }
}

/// `None` if two of them overlap.
pub fn apply(source: &str, mut edits: Vec<Edit>) -> Option<String> {
    edits.sort_by_key(|(span, _)| (span.start, span.end));
    let (mut changed, mut done) = (String::new(), 0);
    for (span, text) in edits {
        changed.extend([source.get(done..span.start)?, &text]);
        done = span.end;
    }
    Some(changed + source.get(done..)?)
}
