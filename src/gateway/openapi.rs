//! `/openapi.json`, from the routes and the types that they take and give.

use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::Gateway;
use super::http::Problem;
use super::route::Route;
use super::routes::CALL_TOOL;
use crate::tools::Caller;

/// Each tool that `caller` may call has an operation of its own, with the tool's schema.
pub fn describe(gateway: &Gateway, caller: &Caller) -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.definitions_path = "/components/schemas".into();
    });
    let mut taken = settings.clone().for_deserialize().into_generator();
    let mut given = settings.for_serialize().into_generator();
    let mut paths = json!({});
    for route in &gateway.routes {
        let method = route.method.as_str().to_ascii_lowercase();
        paths[route.path][method] = operation(route, &mut taken, &mut given);
    }
    let mut schemas = taken.take_definitions(true);
    schemas.extend(given.take_definitions(true));

    // No one schema is true of every tool, so the route itself is only the pattern for theirs.
    let pattern = paths.as_object_mut().and_then(|paths| paths.shift_remove(CALL_TOOL));
    let pattern = pattern.unwrap_or_default();
    for tool in gateway.gate.rules().tools_for(caller) {
        let (about, mut operation) = (tool.describe(), pattern["post"].clone());
        let mut body = schemas["ToolCall"].clone();
        let is_required = about.schema["required"].as_array().is_some_and(|all| !all.is_empty());
        if is_required {
            body["required"] = json!(["arguments"]);
        }
        body["properties"]["arguments"] = about.schema;
        operation["operationId"] = format!("call_{}", about.name).into();
        operation["summary"] = about.description.into();
        operation["requestBody"] = request_body(body, is_required);
        paths[CALL_TOOL.replace("{name}", &about.name)]["post"] = operation;
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": "ari-supervise gateway", "version": env!("CARGO_PKG_VERSION")},
        "servers": [{"url": format!("http://127.0.0.1:{}", gateway.port)}],
        "security": [{"bearer": []}, {"ariKey": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer"},
                "ariKey": {"type": "apiKey", "in": "header", "name": "X-ARI-Key"},
            },
        },
    })
}

fn operation(route: &Route, taken: &mut SchemaGenerator, given: &mut SchemaGenerator) -> Value {
    let mut operation = route.operation.clone();
    let content = |schema| json!({"application/json": {"schema": schema}});
    if let Some(schema) = route.body_type {
        let reference = schema(taken).to_value();
        let pointer = reference["$ref"].as_str().and_then(|path| path.rsplit('/').next());
        let definition = pointer.and_then(|name| taken.definitions().get(name));
        let is_required = definition.is_some_and(|schema| schema.get("required").is_some());
        operation["requestBody"] = request_body(reference, is_required);
    }
    let responses = &mut operation["responses"];
    if let Some(schema) = route.reply_type {
        responses["200"] = json!({"description": "Done", "content": content(schema(given))});
    }
    let problem = content(given.subschema_for::<Problem>());
    responses["4XX"] = json!({"description": "Refused", "content": problem});
    responses["5XX"] = json!({"description": "Failed", "content": problem});
    operation
}

pub(super) fn request_body(schema: Value, is_required: bool) -> Value {
    json!({"required": is_required, "content": {"application/json": {"schema": schema}}})
}
