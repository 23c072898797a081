//! What a model may answer. Nothing is dug out of prose, repaired or ignored.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::base::{redact, strict_json};

/// Ends the run.
pub const COMPLETE_RUN: &str = "complete_run";
/// Does nothing.
pub const PURSUE_GOAL: &str = "pursue_goal";

const MAX_CHARACTERS: usize = 1 << 20;
const MAX_DEPTH: usize = 49;
/// A JavaScript client that merges a decision into an object would be taken over by these.
const FORBIDDEN_KEYS: [&str; 3] = ["__proto__", "prototype", "constructor"];

/// None of these quotes the reply, so they are safe to record and to send back to the model.
#[derive(Debug, thiserror::Error)]
pub enum DecisionError {
    #[error("it is longer than {MAX_CHARACTERS} characters")]
    TooLong,
    #[error("it is not one JSON object with nothing around it")]
    Json(#[source] Option<serde_json::Error>),
    #[error("`{0}` must be {1}")]
    Field(&'static str, &'static str),
    #[error("it has a key other than actionType, confidence, actionPayload and reasoning")]
    UnknownKey,
    #[error("no key may be called `{0}`")]
    ForbiddenKey(&'static str),
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Decision {
    pub action_type: String,
    pub confidence: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action_payload: Option<Map<String, Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning: Option<String>,
}

impl Decision {
    pub fn parse(reply: &str) -> Result<Self, DecisionError> {
        if reply.chars().nth(MAX_CHARACTERS).is_some() {
            return Err(DecisionError::TooLong);
        }
        let value = strict_json::parse(reply.as_bytes(), MAX_DEPTH)
            .map_err(|error| DecisionError::Json(Some(error)))?;
        if let Some(key) = forbidden_key(&value) {
            return Err(DecisionError::ForbiddenKey(key));
        }
        let Value::Object(mut fields) = value else { return Err(DecisionError::Json(None)) };
        let action_type = match fields.remove("actionType") {
            Some(Value::String(name)) if !name.is_empty() => name,
            _ => return Err(DecisionError::Field("actionType", "a string that is not empty")),
        };
        let confidence = fields.remove("confidence").and_then(|number| number.as_f64());
        let confidence = confidence
            .filter(|number| (0.0..=1.0).contains(number))
            .ok_or(DecisionError::Field("confidence", "a number from 0 to 1"))?;
        let action_payload = match fields.remove("actionPayload") {
            None => None,
            Some(Value::Object(payload)) => Some(payload),
            Some(_) => return Err(DecisionError::Field("actionPayload", "an object, or left out")),
        };
        let reasoning = match fields.remove("reasoning") {
            None => None,
            Some(Value::String(text)) => Some(redact::text(&text).into_owned()),
            Some(_) => return Err(DecisionError::Field("reasoning", "a string, or left out")),
        };
        if !fields.is_empty() {
            return Err(DecisionError::UnknownKey);
        }
        Ok(Self { action_type, confidence, action_payload, reasoning })
    }

    pub fn arguments(&self) -> Value {
        self.action_payload.clone().unwrap_or_default().into()
    }
}

fn forbidden_key(value: &Value) -> Option<&'static str> {
    match value {
        Value::Array(items) => items.iter().find_map(forbidden_key),
        Value::Object(fields) => {
            let here = FORBIDDEN_KEYS.into_iter().find(|key| fields.contains_key(*key));
            here.or_else(|| fields.values().find_map(forbidden_key))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::text::with_causes;

    fn with(fields: &str) -> String {
        format!(r#"{{"actionType":"a","confidence":1,{fields}}}"#)
    }

    #[test]
    fn each_way_to_miss_the_schema_is_named() {
        let good = with(r#""reasoning":"why""#);
        assert!(Decision::parse(&format!("\r\n {good}\n")).is_ok());
        for (reply, cause) in [
            (format!("Sure! {good}"), "nothing around it"),
            (format!("```json\n{good}\n```"), "nothing around it"),
            (format!("{good}{good}"), "trailing"),
            (r#"["a",1]"#.into(), "one JSON object"),
            (String::new(), "one JSON object"),
            (r#"{"actionType":"","confidence":1}"#.into(), "`actionType`"),
            (r#"{"actionType":"a"}"#.into(), "`confidence`"),
            (r#"{"actionType":"a","confidence":"1"}"#.into(), "`confidence`"),
            (r#"{"actionType":"a","confidence":1.01}"#.into(), "`confidence`"),
            (with(r#""actionPayload":[]"#), "`actionPayload`"),
            (with(r#""reasoning":null"#), "`reasoning`"),
            (with(r#""extra":1"#), "a key other than"),
            (with(r#""actionType":"b""#), "same key twice"),
            (with(r#""actionPayload":{"path":"a","p\u0061th":"b"}"#), "same key twice"),
            (with(r#""actionPayload":{"a":[{"\u005f_proto__":1}]}"#), "`__proto__`"),
        ] {
            let error = with_causes(&Decision::parse(&reply).unwrap_err());
            assert!(error.contains(cause), "{reply}: {error}");
        }
    }

    #[test]
    fn the_limits_are_exact() {
        let nested = |lists| {
            with(&format!(r#""actionPayload":{{"a":{}{}}}"#, "[".repeat(lists), "]".repeat(lists)))
        };
        assert!(Decision::parse(&nested(MAX_DEPTH - 2)).is_ok());
        assert!(Decision::parse(&nested(MAX_DEPTH - 1)).is_err());

        let room = MAX_CHARACTERS - with(r#""reasoning":"""#).len();
        let long = |length| with(&format!(r#""reasoning":"{}""#, "é".repeat(length)));
        assert!(Decision::parse(&long(room)).is_ok());
        assert!(matches!(Decision::parse(&long(room + 1)), Err(DecisionError::TooLong)));
    }
}
