//! A stored event, parsed.

use std::borrow::Cow;
use std::fmt;

use serde::de::{IgnoredAny, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{Problem, line};

#[derive(Debug)]
pub struct Fields<'a> {
    pub id: Cow<'a, str>,
    pub timestamp: Cow<'a, str>,
    pub action: Cow<'a, str>,
    pub actor: Cow<'a, str>,
    pub trust_level: Cow<'a, str>,
    /// Left as text: ARI's may hold lone surrogates, which no `Value` can.
    pub(super) details: &'a str,
    pub previous_hash: &'a str,
    pub hash: &'a str,
}

/// A repeated or unknown field is an error.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Written<'a> {
    #[serde(borrow)]
    id: Option<Lossy<'a>>,
    timestamp: Lossy<'a>,
    action: Lossy<'a>,
    actor: Option<Lossy<'a>>,
    /// As ARI's security page spells the actor. Its events have no id and no trust level.
    agent: Option<Lossy<'a>>,
    trust_level: Option<Lossy<'a>>,
    #[serde(borrow)]
    details: Option<&'a RawValue>,
    previous_hash: &'a str,
    hash: &'a str,
}

#[derive(Deserialize)]
struct Lossy<'a>(#[serde(borrow, deserialize_with = "lossy")] Cow<'a, str>);

impl<'a> Fields<'a> {
    pub(super) fn parse(line: &'a [u8]) -> Result<Self, Problem> {
        let is_whole = |fields: &Self| {
            serde_json::from_str::<IgnoredAny>(fields.details).is_ok() && fields.details != "null"
        };
        line::usual_layout(line).filter(is_whole).map_or_else(|| Self::parse_any(line), Ok)
    }

    /// The same, but details that look like an object are taken for one.
    pub(super) fn parse_unchecked(line: &'a [u8]) -> Result<Self, Problem> {
        let is_object = |it: &Self| it.details.starts_with('{') && it.details.ends_with('}');
        line::usual_layout(line).filter(is_object).map_or_else(|| Self::parse_any(line), Ok)
    }

    fn parse_any(line: &'a [u8]) -> Result<Self, Problem> {
        let text = str::from_utf8(line).map_err(|error| Problem::Malformed(error.to_string()))?;
        let written: Written =
            serde_json::from_str(text).map_err(|error| Problem::Malformed(error.to_string()))?;
        let has_agent = written.agent.is_some();
        let required = |name, field: Option<Lossy<'a>>| match field {
            Some(Lossy(text)) => Ok(text),
            None if has_agent => Ok(Cow::Borrowed("")),
            None => Err(Problem::Malformed(format!("missing field `{name}`"))),
        };
        Ok(Self {
            id: required("id", written.id)?,
            timestamp: written.timestamp.0,
            action: written.action.0,
            actor: required("actor", written.actor.or(written.agent))?,
            trust_level: required("trustLevel", written.trust_level)?,
            details: written.details.map_or("", RawValue::get),
            previous_hash: written.previous_hash,
            hash: written.hash,
        })
    }

    /// Empty where there are none.
    pub fn details_text(&self) -> &'a str {
        self.details
    }

    /// The run that the event is about.
    pub fn run(&self) -> Option<Cow<'a, str>> {
        self.about()?.run
    }

    pub(super) fn about(&self) -> Option<About<'a>> {
        serde_json::from_str(Some(self.details_text()).filter(|text| text.starts_with('{'))?).ok()
    }
}

/// What an event belongs to.
#[derive(Deserialize)]
pub(super) struct About<'a> {
    pub run: Option<Cow<'a, str>>,
    /// An agent step.
    pub request: Option<Cow<'a, str>>,
    pub call: Option<Cow<'a, str>>,
    pub approval: Option<Cow<'a, str>>,
    pub tenant: Option<Cow<'a, str>>,
    /// The same of what the event serves: a sandbox's tool call, an operator's decision.
    #[serde(rename = "for")]
    origin: Option<Box<About<'a>>>,
}

impl About<'_> {
    pub fn and_origin(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(self.origin.as_deref())
    }
}

/// Read as bytes, a string may hold lone surrogates.
fn lossy<'a, D: Deserializer<'a>>(deserializer: D) -> Result<Cow<'a, str>, D::Error> {
    struct Text;
    impl<'a> Visitor<'a> for Text {
        type Value = Cow<'a, str>;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("a string")
        }

        fn visit_borrowed_bytes<E>(self, bytes: &'a [u8]) -> Result<Self::Value, E> {
            // `from_utf8` alone is several times faster on the usual, valid text.
            Ok(str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed))
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self::Value, E> {
            Ok(String::from_utf8_lossy(bytes).into_owned().into())
        }
    }
    deserializer.deserialize_bytes(Text)
}
