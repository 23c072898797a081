//! One route: who may call it, how often, what answers, and its OpenAPI operation.

use std::pin::Pin;
use std::sync::Arc;

use hyper::Method;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::body::Size;
use super::openapi::request_body;
use super::{Answer, Call, Gateway};
use crate::tools::Scope;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Public,
    /// Any good token.
    Token,
    /// Any good token, and an operator's session. With `OBS_UI_SKIP_AUTH`, anyone outside a sandbox.
    TenantViewer,
    /// Like `TenantViewer`, but a token must be an operator's.
    Viewer,
    /// An operator's token or session.
    Operator,
    /// An operator, and not from inside a sandbox.
    Person,
}

/// Which of the token's rate limits a request counts against.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    General,
    /// Ernest Agent's bucket and reply.
    Agent,
    /// General for tenants. An operator's open page must not use up the token's rate.
    Viewing,
    /// For probes, and for what an operator needs in an emergency.
    Unlimited,
}

type Pending = Pin<Box<dyn Future<Output = Answer> + Send>>;
type Handler = Box<dyn Fn(Arc<Gateway>, Call) -> Pending + Send + Sync>;
type Describe = fn(&mut SchemaGenerator) -> Schema;

pub struct Route {
    pub(super) method: Method,
    /// One segment may be a `{parameter}`.
    pub(super) path: &'static str,
    pub(super) access: Access,
    pub(super) pace: Pace,
    /// `None` where any token will do, or the handler checks.
    pub(super) scope: Option<Scope>,
    pub(super) size: Size,
    pub(super) handler: Handler,
    pub(super) operation: Value,
    pub(super) body_type: Option<Describe>,
    pub(super) reply_type: Option<Describe>,
}

impl Route {
    /// For a token with the web page's scope, at the general rate, with a small body.
    pub fn new<F: Future<Output = Answer> + Send + 'static>(
        method: Method,
        path: &'static str,
        summary: &str,
        handler: impl Fn(Arc<Gateway>, Call) -> F + Send + Sync + 'static,
    ) -> Self {
        let handler = move |gateway, call| -> Pending { Box::pin(handler(gateway, call)) };
        Self::boxed(method, path, summary, Box::new(handler))
    }

    /// Not generic, so that it is in the binary once.
    fn boxed(method: Method, path: &'static str, summary: &str, handler: Handler) -> Self {
        let words = path.split(|it: char| !it.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
        let name = words.fold(method.as_str().to_ascii_lowercase(), |name, word| name + "_" + word);
        let name = if path.ends_with('/') { name + "_index" } else { name };
        Self {
            method,
            path,
            access: Access::Token,
            pace: Pace::General,
            scope: Some(Scope::Ui),
            size: Size::Small,
            handler,
            operation: json!({
                "operationId": name, "summary": summary, "parameters": [], "responses": {},
            }),
            body_type: None,
            reply_type: None,
        }
    }

    /// Its method's name in a generated client. Default: from the method and the path.
    pub fn named(mut self, name: &str) -> Self {
        self.operation["operationId"] = name.into();
        self
    }

    pub fn scope(self, scope: impl Into<Option<Scope>>) -> Self {
        Self { scope: scope.into(), ..self }
    }

    /// Accepts a body of up to `max_body`.
    pub fn large(self) -> Self {
        Self { size: Size::Large, ..self }
    }

    pub fn takes_type<T: JsonSchema>(self) -> Self {
        Self { body_type: Some(SchemaGenerator::subschema_for::<T>), ..self }
    }

    pub fn gives_type<T: JsonSchema>(self) -> Self {
        Self { reply_type: Some(SchemaGenerator::subschema_for::<T>), ..self }
    }

    pub fn access(mut self, access: Access) -> Self {
        if access == Access::Public {
            self.operation["security"] = json!([]);
        }
        Self { access, ..self }
    }

    pub fn pace(self, pace: Pace) -> Self {
        Self { pace, ..self }
    }

    /// The JSON Schema of the request's body.
    pub fn takes(mut self, schema: Value) -> Self {
        let required = schema["required"].as_array().is_some_and(|names| !names.is_empty());
        self.operation["requestBody"] = request_body(schema, required);
        self
    }

    /// The JSON Schema of a 200 reply.
    pub fn gives(self, schema: Value) -> Self {
        self.gives_as("application/json", schema)
    }

    pub fn gives_as(mut self, content_type: &str, schema: Value) -> Self {
        self.operation["responses"]["200"] =
            json!({"description": "Done", "content": {content_type: {"schema": schema}}});
        self
    }

    /// The path's parameter if it has that name, else one of the query.
    pub fn parameter(mut self, name: &str, schema: Value) -> Self {
        let in_path = self.path.contains(&format!("{{{name}}}"));
        let place = if in_path { "path" } else { "query" };
        let parameter = json!({"name": name, "in": place, "required": in_path, "schema": schema});
        if let Value::Array(parameters) = &mut self.operation["parameters"] {
            parameters.push(parameter);
        }
        self
    }

    /// The parameter, or an empty text, if `path` is this route's.
    pub(super) fn matches<'a>(&self, path: &'a str) -> Option<&'a str> {
        let Some((before, rest)) = self.path.split_once('{') else {
            return (path == self.path).then_some("");
        };
        let parameter = path.strip_prefix(before)?.strip_suffix(rest.split_once('}')?.1)?;
        Some(parameter).filter(|parameter| !parameter.is_empty() && !parameter.contains('/'))
    }
}

/// The schema of an object with these fields, all required but those whose name ends in `?`.
pub fn object(fields: &[(&str, Value)]) -> Value {
    let mut schema = json!({"type": "object", "properties": {}});
    for (name, field) in fields {
        schema["properties"][name.trim_end_matches('?')] = field.clone();
    }
    let names = fields.iter().map(|(name, _)| *name);
    schema["required"] = names.filter(|name| !name.ends_with('?')).collect();
    schema
}

pub fn typed(name: &str) -> Value {
    json!({"type": name})
}

pub fn list_of(items: Value) -> Value {
    json!({"type": "array", "items": items})
}
