//! One reply in each wire format: whole, and as the events of a stream.

use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};

pub enum Say {
    Text(String),
    Call {
        name: String,
        arguments: Value,
    },
    /// JavaScript for Codex's `exec` tool, which only Responses has.
    Code(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Responses,
    Chat,
    Anthropic,
    Gemini,
    Interactions,
    Ollama,
}

type Reply = (Value, Vec<Value>);

impl Dialect {
    pub fn of(path: &str) -> Option<Self> {
        match path.rsplit(['/', ':']).next()? {
            "responses" | "compact" => Some(Self::Responses),
            "completions" => Some(Self::Chat),
            "messages" | "rawPredict" | "streamRawPredict" => Some(Self::Anthropic),
            "invoke" | "invoke-with-response-stream" => Some(Self::Anthropic),
            "interactions" => Some(Self::Interactions),
            "chat" | "generate" => Some(Self::Ollama),
            "generateContent" | "streamGenerateContent" => Some(Self::Gemini),
            _ => None,
        }
    }

    pub fn reply(self, say: &Say, request: &Value) -> Reply {
        match self {
            Self::Responses => responses(say, request),
            Self::Chat => chat(say, request),
            Self::Anthropic => anthropic(say, request),
            Self::Gemini => gemini(say),
            Self::Interactions => interaction(say, request),
            Self::Ollama => ollama(say, request),
        }
    }
}

pub fn id(kind: &str) -> String {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    format!("{kind}_{:08}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// `base` with the fields of `changes`.
fn with(base: &Value, changes: Value) -> Value {
    let mut fields = base.as_object().unwrap().clone();
    fields.extend(changes.as_object().unwrap().clone());
    fields.into()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive(' ')
}

fn responses(say: &Say, request: &Value) -> Reply {
    let item_id = id("item");
    let mut steps = Vec::new();
    let mut step = |kind: &str, fields: Value| {
        let place = json!({"item_id": item_id, "output_index": 0, "content_index": 0});
        steps.push(with(&with(&place, fields), json!({"type": format!("response.{kind}")})));
    };
    let mut call = |kind: &str, name: &str, field: &str, text: String| {
        step(&format!("{kind}_{field}.delta"), json!({"delta": text}));
        step(&format!("{kind}_{field}.done"), json!({"name": name, field: text}));
        (
            json!({"type": kind, "call_id": id("call"), "name": name, field: text}),
            json!({field: ""}),
        )
    };
    let (item, emptied) = match say {
        Say::Call { name, arguments } => {
            call("function_call", name, "arguments", arguments.to_string())
        }
        Say::Code(code) => call("custom_tool_call", "exec", "input", code.clone()),
        Say::Text(text) => {
            let part = |text: &str| json!({"type": "output_text", "text": text, "annotations": []});
            step("content_part.added", json!({"part": part("")}));
            for word in words(text) {
                step("output_text.delta", json!({"delta": word, "logprobs": []}));
            }
            step("output_text.done", json!({"text": text, "logprobs": []}));
            step("content_part.done", json!({"part": part(text)}));
            let message = json!({"type": "message", "role": "assistant", "content": [part(text)]});
            (message, json!({"content": []}))
        }
    };
    let item = with(&item, json!({"id": item_id, "status": "completed"}));
    let opening = with(&with(&item, emptied), json!({"status": "in_progress"}));
    let started = json!({
        "id": id("resp"), "object": "response", "created_at": 1, "model": request["model"],
        "status": "in_progress", "output": [], "usage": null,
    });
    let usage = json!({
        "input_tokens": 100, "input_tokens_details": {"cached_tokens": 40},
        "output_tokens": 20, "output_tokens_details": {"reasoning_tokens": 5}, "total_tokens": 120,
    });
    let whole = with(&started, json!({"status": "completed", "output": [item], "usage": usage}));
    let mut events = vec![
        json!({"type": "response.created", "response": started}),
        json!({"type": "response.output_item.added", "output_index": 0, "item": opening}),
    ];
    events.extend(steps);
    events.push(json!({"type": "response.output_item.done", "output_index": 0, "item": item}));
    events.push(json!({"type": "response.completed", "response": whole}));
    for (number, event) in events.iter_mut().enumerate() {
        event["sequence_number"] = number.into();
    }
    (whole, events)
}

fn chat(say: &Say, request: &Value) -> Reply {
    let assistant = |fields| with(&json!({"role": "assistant", "content": null}), fields);
    let (message, deltas, reason) = match say {
        Say::Call { name, arguments } => {
            let function = json!({"name": name, "arguments": arguments.to_string()});
            let call =
                json!({"index": 0, "id": id("call"), "type": "function", "function": function});
            let message = assistant(json!({"tool_calls": [call]}));
            (message.clone(), vec![message], "tool_calls")
        }
        Say::Text(text) | Say::Code(text) => {
            let piece = |text| assistant(json!({"content": text}));
            (piece(text.as_str()), words(text).map(piece).collect(), "stop")
        }
    };
    let usage = json!({
        "prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 40},
        "completion_tokens": 20, "completion_tokens_details": {"reasoning_tokens": 5},
        "total_tokens": 120,
    });
    let head = json!({
        "id": id("chatcmpl"), "object": "chat.completion.chunk", "created": 1,
        "model": request["model"],
    });
    let chunk = |delta, reason: Option<&str>| {
        with(&head, json!({"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}))
    };
    let mut events: Vec<_> = deltas.into_iter().map(|delta| chunk(delta, None)).collect();
    events.push(chunk(json!({}), Some(reason)));
    if request["stream_options"]["include_usage"] == true {
        events.push(with(&head, json!({"choices": [], "usage": usage})));
    }
    let choice = json!({"index": 0, "message": message, "finish_reason": reason});
    (with(&head, json!({"object": "chat.completion", "choices": [choice], "usage": usage})), events)
}

fn anthropic(say: &Say, request: &Value) -> Reply {
    let (block, emptied, deltas, reason) = match say {
        Say::Call { name, arguments } => (
            json!({"type": "tool_use", "id": id("toolu"), "name": name, "input": arguments}),
            json!({"input": {}}),
            vec![json!({"type": "input_json_delta", "partial_json": arguments.to_string()})],
            "tool_use",
        ),
        Say::Text(text) | Say::Code(text) => (
            json!({"type": "text", "text": text}),
            json!({"text": ""}),
            words(text).map(|word| json!({"type": "text_delta", "text": word})).collect(),
            "end_turn",
        ),
    };
    let usage = |output: u64| {
        json!({
            "input_tokens": 60, "cache_read_input_tokens": 40, "cache_creation_input_tokens": 0,
            "output_tokens": output, "output_tokens_details": {"thinking_tokens": output / 4},
        })
    };
    let started = json!({
        "id": id("msg"), "type": "message", "role": "assistant", "model": request["model"],
        "content": [], "stop_reason": null, "stop_sequence": null, "usage": usage(1),
    });
    let stop = json!({"stop_reason": reason, "stop_sequence": null});
    let mut events = vec![
        json!({"type": "message_start", "message": started}),
        json!({"type": "content_block_start", "index": 0, "content_block": with(&block, emptied)}),
    ];
    events.extend(
        deltas.iter().map(|d| json!({"type": "content_block_delta", "index": 0, "delta": d})),
    );
    events.extend([
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": stop, "usage": {
            "output_tokens": 20, "output_tokens_details": {"thinking_tokens": 5},
        }}),
        json!({"type": "message_stop"}),
    ]);
    (with(&with(&started, stop), json!({"content": [block], "usage": usage(20)})), events)
}

fn gemini(say: &Say) -> Reply {
    let response_id = id("reply");
    let chunk = |part: Value, last: bool| {
        let mut candidate = json!({"index": 0, "content": {"role": "model", "parts": [part]}});
        let mut usage = json!({"promptTokenCount": 100, "totalTokenCount": 100});
        if last {
            candidate["finishReason"] = "STOP".into();
            usage = json!({
                "promptTokenCount": 100, "cachedContentTokenCount": 40, "candidatesTokenCount": 15,
                "thoughtsTokenCount": 5, "totalTokenCount": 120,
            });
        }
        json!({
            "candidates": [candidate], "usageMetadata": usage, "modelVersion": "mock",
            "responseId": response_id,
        })
    };
    match say {
        Say::Call { name, arguments } => {
            let whole = chunk(json!({"functionCall": {"name": name, "args": arguments}}), true);
            (whole.clone(), vec![whole])
        }
        Say::Text(text) | Say::Code(text) => {
            let count = words(text).count();
            let piece = |(index, word)| chunk(json!({"text": word}), index + 1 == count);
            (chunk(json!({"text": text}), true), words(text).enumerate().map(piece).collect())
        }
    }
}

/// The dialects below only ever answer in text.
fn text_of(say: &Say) -> &str {
    match say {
        Say::Text(text) | Say::Code(text) | Say::Call { name: text, .. } => text,
    }
}

fn interaction(say: &Say, request: &Value) -> Reply {
    let started = json!({"id": id("v1"), "model": request["model"], "status": "in_progress"});
    let usage = json!({
        "total_input_tokens": 100, "total_cached_tokens": 40, "total_output_tokens": 15,
        "total_thought_tokens": 5, "total_tokens": 120,
    });
    let ended = with(&started, json!({"status": "completed", "usage": usage}));
    let text = |text| json!({"type": "text", "text": text});
    let mut events = vec![
        json!({"event_type": "interaction.created", "interaction": started}),
        json!({"event_type": "step.start", "index": 0, "step": {"type": "model_output"}}),
    ];
    let delta = |word| json!({"event_type": "step.delta", "index": 0, "delta": text(word)});
    events.extend(words(text_of(say)).map(delta));
    events.push(json!({"event_type": "step.stop", "index": 0}));
    events.push(json!({"event_type": "interaction.completed", "interaction": ended}));
    let step = json!({"type": "model_output", "content": [text(text_of(say))]});
    (with(&ended, json!({"steps": [step]})), events)
}

fn ollama(say: &Say, request: &Value) -> Reply {
    let piece = |text: &str| {
        let message = json!({"role": "assistant", "content": text});
        json!({"model": request["model"], "message": message, "response": text, "done": false})
    };
    let counts = json!({"done": true, "prompt_eval_count": 100, "eval_count": 20});
    let events = words(text_of(say)).map(piece).chain([with(&piece(""), counts.clone())]);
    (with(&piece(text_of(say)), counts), events.collect())
}
