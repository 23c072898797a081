//! A model server on loopback that speaks the dialects of OpenAI, Anthropic, Google, Bedrock and
//! Ollama, streamed or not, well enough for real agents. It takes any key, and remembers what it
//! was sent.
//!
//! Include it with `#[path = "../support/mock_model.rs"] mod mock_model;`.

// Each test binary uses its own part of this.
#![allow(dead_code)]

#[path = "mock_model/dialects.rs"]
pub mod dialects;
#[path = "mock_model/server.rs"]
pub mod server;
#[path = "mock_model/services.rs"]
pub mod services;

use std::io::{self, Write};
use std::net::TcpStream;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use self::dialects::{Dialect, Say};
pub use self::server::Seen;
use self::server::{Server, respond, send_chunk, start_stream};

/// What every reply costs, in every dialect: 100 in (40 cached) and 20 out (5 reasoning).
pub const TOKENS_PER_REPLY: u64 = 120;
pub const REPLY: &str = "The mock has spoken.";

const SHELL_TOOLS: [&str; 5] =
    ["bash", "exec_command", "run_shell_command", "shell", "shell_command"];

#[derive(Clone, Default)]
pub struct Script {
    /// Asks the agent's shell tool to run this, and answers with text once the result is back.
    pub command: Option<String>,
    /// Asks again after every result, so that only a cap ends the turn.
    pub forever: bool,
    /// In place of [`REPLY`].
    pub text: Option<String>,
    /// Fails every request with this status.
    pub status: Option<u16>,
}

pub struct MockModel(Server);

impl MockModel {
    /// Answers every call with [`REPLY`].
    pub fn start() -> Self {
        Self::following(Script::default())
    }

    pub fn running(command: &str) -> Self {
        Self::following(Script { command: Some(command.to_owned()), ..Script::default() })
    }

    pub fn following(script: Script) -> Self {
        Self(Server::start(move |seen, stream| script.answer(seen, stream)))
    }

    pub fn port(&self) -> u16 {
        self.0.port
    }

    /// Without `/v1`.
    pub fn url(&self) -> String {
        self.0.url()
    }

    /// The value for `--upstream`.
    pub fn upstream(&self, provider: &str) -> String {
        format!("{provider}={}", self.url())
    }

    pub fn requests(&self) -> Vec<Seen> {
        self.0.requests()
    }

    /// The key of each request that had one, without `Bearer`.
    pub fn keys(&self) -> Vec<String> {
        self.requests().iter().filter_map(Seen::key).collect()
    }

    /// The latest tool result of each request that had one.
    pub fn tool_results(&self) -> Vec<String> {
        self.requests().iter().filter_map(|seen| tool_result(&seen.json())).collect()
    }
}

impl Script {
    pub fn answer(&self, seen: &Seen, stream: &mut TcpStream) -> io::Result<()> {
        self.answer_with(seen, stream, None)
    }

    /// `say` takes the place of the command or the text.
    pub fn answer_with(
        &self,
        seen: &Seen,
        stream: &mut TcpStream,
        say: Option<Say>,
    ) -> io::Result<()> {
        let (path, query) = seen.target.split_once('?').unwrap_or((&seen.target, ""));
        let mut reply = |status, body: Value| {
            let headers = "Content-Type: application/json\r\n".to_owned();
            respond(stream, status, &(headers + services::upload_headers(seen)), body.to_string())
        };
        let dialect = Dialect::of(path).filter(|_| seen.method == "POST");
        let failure = self.status.or(seen.header("upgrade").map(|_| 426));
        let dialect = match (failure, dialect, services::answer(seen, path)) {
            (Some(status), ..) => return reply(status, error(status)),
            (_, Some(dialect), _) => dialect,
            (.., Some(body)) => return reply(200, body),
            _ => return reply(404, error(404)),
        };
        let request = seen.json();
        let command =
            self.command.as_ref().filter(|_| self.forever || tool_result(&request).is_none());
        let say = say.or_else(|| shell_call(&request, command?));
        let say = say.unwrap_or(Say::Text(self.text.as_deref().unwrap_or(REPLY).to_owned()));
        let (whole, events) = dialect.reply(&say, &request);
        if path.ends_with("/invoke-with-response-stream") {
            let wrapped =
                |event: &Value| json!({"bytes": BASE64_STANDARD.encode(event.to_string())});
            let messages = events.iter().map(|e| services::amazon_message("chunk", &wrapped(e)));
            return respond(stream, 200, "", messages.collect::<Vec<_>>().concat());
        }
        if dialect == Dialect::Ollama && request["stream"] != false {
            let lines = events.iter().map(|event| format!("{event}\n"));
            return respond(stream, 200, "", lines.collect::<String>());
        }
        if request["stream"] != true && !path.ends_with(":streamGenerateContent") {
            return reply(200, whole);
        }
        if dialect == Dialect::Gemini && !query.contains("alt=sse") {
            return reply(200, events.into());
        }
        start_stream(stream)?;
        for event in events {
            let name = event["type"].as_str().map(|name| format!("event: {name}\n"));
            send_chunk(stream, format!("{}data: {event}\n\n", name.unwrap_or_default()))?;
        }
        if dialect == Dialect::Chat {
            send_chunk(stream, "data: [DONE]\n\n")?;
        }
        stream.write_all(b"0\r\n\r\n")
    }
}

/// One shape that the clients of all three providers can read.
fn error(status: u16) -> Value {
    let message = format!("the mock answers {status}");
    json!({"type": "error", "error": {"type": "api_error", "code": status, "message": message}})
}

/// Every object below `value`, in the order of the text.
fn objects(value: &Value) -> Vec<&Value> {
    match value {
        Value::Array(items) => items.iter().flat_map(objects).collect(),
        Value::Object(fields) => {
            [value].into_iter().chain(fields.values().flat_map(objects)).collect()
        }
        _ => Vec::new(),
    }
}

fn tool_result(request: &Value) -> Option<String> {
    let result =
        objects(request).into_iter().rev().find_map(|item| match item["type"].as_str() {
            Some("function_call_output" | "custom_tool_call_output") => Some(&item["output"]),
            Some("tool_result") => Some(&item["content"]),
            _ if item["role"] == "tool" => Some(&item["content"]),
            _ => item.pointer("/functionResponse/response"),
        })?;
    Some(result.as_str().map_or_else(|| result.to_string(), str::to_owned))
}

/// A call to whichever shell tool the agent offers, with the arguments that its schema demands.
fn shell_call(request: &Value, command: &str) -> Option<Say> {
    let inline = objects(&request["input"]).into_iter().filter(|i| i["type"] == "additional_tools");
    [&request["tools"]].into_iter().chain(inline).flat_map(objects).find_map(|tool| {
        let name = tool["name"].as_str()?;
        // With a real model's name, Codex offers a tool that takes JavaScript instead.
        if name == "exec" && tool["type"] == "custom" {
            let call = json!({"cmd": command});
            return Some(Say::Code(format!("text(await tools.exec_command({call}))")));
        }
        SHELL_TOOLS.iter().find(|known| known.eq_ignore_ascii_case(name))?;
        let places = ["parameters", "input_schema", "parametersJsonSchema"];
        let schema = places.iter().find_map(|place| tool.get(place)).unwrap_or(&Value::Null);
        let mut arguments = json!({});
        for field in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            arguments[field] = "asked by the mock".into();
        }
        let field = if schema["properties"]["cmd"].is_null() { "command" } else { "cmd" };
        let takes_words = schema["properties"][field]["type"] == "array";
        arguments[field] = if takes_words { json!(["sh", "-c", command]) } else { json!(command) };
        Some(Say::Call { name: name.to_owned(), arguments })
    })
}
