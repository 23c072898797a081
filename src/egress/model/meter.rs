//! Reads what a reply says of its cost as it passes, in any dialect, streamed or not.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bstr::ByteSlice;
use serde_json::Value;

use super::body::Body;
use super::framing::Framing;
use super::usage::{Part, Usage, count, estimate, most, number};

/// A stream's event wraps the reply in one of these. What the model wrote is never searched.
const WRAPPERS: [&str; 4] = ["response", "message", "interaction", "file"];
const USAGE_FIELDS: [&str; 3] = ["usage", "usageMetadata", "amazon-bedrock-invocationMetrics"];
/// Ollama's counts stand in the reply itself.
const BARE_COUNTS: [&str; 2] = ["prompt_eval_count", "eval_count"];
const OTHER_FIELDS: [&str; 7] =
    ["tool_usage", "service_tier", "serviceTier", "model", "modelVersion", "id", "name"];
/// Items of a reply that are charged for apart, and that only `tool_usage` counts.
const COUNTED_TOOLS: [&str; 2] = [r#""web_search_call""#, r#""image_generation_call""#];
/// Billed tools whose uses no reply counts.
const UNCOUNTED_TOOLS: [&str; 3] =
    [r#""code_interpreter_call""#, r#""file_search_call""#, r#""webSearchQueries""#];
/// OpenAI's image tool uses this model unless the call names another.
const USUAL_IMAGE_MODEL: &str = "gpt-image-2.6-sunburst";
/// How many events may follow a stream's last count: its end, and a ping.
const CLOSING_EVENTS: u64 = 2;
const XAI_TICKS_PER_DOLLAR: f64 = 1e10;

/// What one call used.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    pub parts: Vec<Part>,
    /// The model that answered, which an alias or a deployment's name does not tell.
    pub model: Option<String>,
    /// In lower case: the service tier, and `fast` for Anthropic's fast mode.
    pub tiers: Vec<String>,
    /// The call was kept in one region.
    pub regional: bool,
    pub searches: u64,
    pub audio_seconds: f64,
    /// In dollars, where the provider says what it charged.
    pub stated_cost: Option<f64>,
    /// Something was used that the reply did not count.
    pub estimated: bool,
    /// The name under which the provider stored the reply or the upload.
    pub id: Option<String>,
}

impl Reading {
    pub fn usage(&self) -> Usage {
        let mut total = Usage::default();
        self.parts.iter().for_each(|part| total.add(part.usage));
        total
    }
}

impl From<Usage> for Reading {
    fn from(usage: Usage) -> Self {
        Self { parts: vec![Part { usage, ..Part::default() }], ..Self::default() }
    }
}

#[derive(Default)]
pub struct Meter {
    framing: Framing,
    stated: Stated,
    bytes: usize,
}

/// All that the reply's objects have said so far.
#[derive(Default)]
struct Stated {
    usage: Value,
    fields: Value,
    image_model: Option<String>,
    events: u64,
    events_since_usage: u64,
    incomplete: bool,
}

impl Meter {
    pub fn feed(&mut self, chunk: &[u8]) {
        self.bytes = self.bytes.saturating_add(chunk.len());
        self.framing.feed(chunk, &mut |object| self.stated.note(object));
    }

    /// `input` stands in for a count that the reply lacks. Without `writes_text`, as for embeddings
    /// and images, the reply's length says nothing of its tokens.
    pub fn finish(mut self, input: u64, writes_text: bool, complete: bool) -> Reading {
        let is_whole = self.framing.finish(&mut |object| self.stated.note(object));
        let Stated { events, events_since_usage, .. } = self.stated;
        let mut reading = self.stated.read();
        let counted = reading.usage();
        let is_final = complete && is_whole && events_since_usage <= CLOSING_EVENTS;
        if is_final && (counted.input > 0 || reading.audio_seconds > 0.0) {
            return reading;
        }
        let output = match events {
            _ if !writes_text || (is_final && counted.output > 0) => 0,
            // An event carries at least a token, in far more than four bytes.
            2.. => events,
            _ => estimate(self.bytes),
        };
        let input = if counted.input > 0 { 0 } else { input };
        let output = output.saturating_sub(counted.output);
        let usage = Usage { input, output, total: input + output, ..Usage::default() };
        reading.parts[0].usage.add(usage);
        Reading { estimated: true, ..reading }
    }
}

impl Stated {
    fn note(&mut self, object: &[u8]) {
        self.events += 1;
        self.events_since_usage += 1;
        let words = ["sage\"", "usageMetadata", "eval_count", "\"bytes\":\"", "webSearchQueries"];
        if self.events > 1 && !words.iter().any(|word| object.contains_str(word)) {
            return;
        }
        let Ok(outer) = Body::parse(object) else { return self.incomplete = true };
        // Bedrock wraps each of a model's own events.
        let inner = outer.get::<String>("bytes").and_then(|text| BASE64_STANDARD.decode(text).ok());
        let outer = inner.as_ref().and_then(|inner| Body::parse(inner).ok()).unwrap_or(outer);
        for reply in WRAPPERS.iter().filter_map(|field| outer.object(field)) {
            // Ollama's `message` is what the model wrote.
            if outer.get::<bool>("done").is_none() {
                self.note_reply(&reply);
            }
        }
        self.note_reply(&outer);
        let shows = |tools: &[&str]| tools.iter().any(|tool| object.contains_str(tool));
        let is_counted = self.events_since_usage > 0 || self.fields["tool_usage"].is_object();
        self.incomplete |= shows(&UNCOUNTED_TOOLS) || (!is_counted && shows(&COUNTED_TOOLS));
    }

    fn note_reply(&mut self, reply: &Body<'_>) {
        let found = |field: &'static str| Some((field, reply.get::<Value>(field)?));
        let bare = Value::from_iter(BARE_COUNTS.into_iter().filter_map(found));
        for usage in USAGE_FIELDS.iter().filter_map(|field| reply.get(field)).chain([bare]) {
            if usage.as_object().is_some_and(|fields| !fields.is_empty()) {
                merge(&mut self.usage, usage);
                self.events_since_usage = 0;
            }
        }
        let fields = Value::from_iter(OTHER_FIELDS.into_iter().filter_map(found));
        if most(&fields, "/tool_usage/image_gen/total_tokens") > 0 {
            let tools = reply.get::<Vec<Value>>("tools").unwrap_or_default();
            let tool = tools.iter().find(|tool| tool["type"] == "image_generation");
            self.image_model = tool.and_then(|tool| Some(tool["model"].as_str()?.to_owned()));
        }
        merge(&mut self.fields, fields);
    }

    /// The call's own part comes first.
    fn read(self) -> Reading {
        let Self { usage, fields, .. } = &self;
        let text = |value: &Value| value.as_str().map(str::to_owned);
        // Only Anthropic's list of steps counts a compaction, an advisor or a fallback model.
        let steps = usage["iterations"].as_array().into_iter().flatten().map(Part::read);
        let mut reading = Reading { parts: steps.collect(), ..Reading::default() };
        let whole = Part::read(usage);
        if reading.usage().total <= whole.usage.total {
            reading.parts = vec![whole];
        }
        reading.estimated = self.incomplete;
        for (tool, used) in fields["tool_usage"].as_object().into_iter().flatten() {
            let mut part = Part::read(used);
            match tool.as_str() {
                "web_search" => reading.searches = count(&used["num_requests"]),
                "image_gen" if part.usage.total > 0 => {
                    part.model = self.image_model.clone().or(Some(USUAL_IMAGE_MODEL.to_owned()));
                    reading.estimated |= self.image_model.is_none();
                }
                _ => reading.estimated |= is_above_zero(used),
            }
            reading.parts.extend((part.usage.total > 0).then_some(part));
        }
        for (tool, used) in usage["server_tool_use"].as_object().into_iter().flatten() {
            match tool.as_str() {
                "web_search_requests" => reading.searches = count(used),
                // A fetch costs only its tokens.
                "web_fetch_requests" => {}
                _ => reading.estimated |= is_above_zero(used),
            }
        }
        // What Google charges for grounding depends on the month's free allowance.
        reading.estimated |= is_above_zero(&usage["grounding_tool_count"]);
        let tiers = [usage, fields].into_iter().flat_map(|place| {
            let names = ["service_tier", "serviceTier", "trafficType", "speed"];
            names.map(|name| place[name].as_str().or(place[name]["type"].as_str()))
        });
        let short = |tier: &str| tier.to_lowercase().replace("on_demand_", "");
        reading.tiers = tiers.flatten().map(short).collect();
        reading.tiers.dedup();
        Reading {
            model: text(&fields["model"]).or(text(&fields["modelVersion"])),
            id: text(&fields["id"]).or(text(&fields["name"])),
            regional: usage["inference_geo"] == "us",
            audio_seconds: number(&usage["seconds"]).unwrap_or(0.0),
            stated_cost: stated_cost(usage),
            ..reading
        }
    }
}

/// With the user's own key at the provider behind it, OpenRouter's `cost` is only its fee.
fn stated_cost(usage: &Value) -> Option<f64> {
    let behind = &usage["cost_details"]["upstream_inference_cost"];
    let behind = number(behind).filter(|_| usage["is_byok"] == true).unwrap_or(0.0);
    let ticks = || Some(number(&usage["cost_in_usd_ticks"])? / XAI_TICKS_PER_DOLLAR);
    number(&usage["cost"]).map(|cost| cost + behind).or_else(ticks).filter(|cost| cost.is_finite())
}

/// Counts in a stream are running totals, and a later event may leave out what an earlier one said.
fn merge(known: &mut Value, later: Value) {
    match (known, later) {
        (_, Value::Null) => {}
        (Value::Object(known), Value::Object(later)) => {
            for (name, value) in later {
                merge(known.entry(name).or_insert(Value::Null), value);
            }
        }
        (Value::Number(known), Value::Number(later)) if known.as_f64() > later.as_f64() => {}
        (known, later) => *known = later,
    }
}

fn is_above_zero(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(is_above_zero),
        Value::Object(fields) => fields.values().any(is_above_zero),
        _ => count(value) > 0,
    }
}
