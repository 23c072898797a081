//! Token counts, and their names in each dialect.

use serde::{Deserialize, Serialize};
use serde_json::Value;

const BYTES_PER_TOKEN: u64 = 4;

/// `cached` and `cache_written` are parts of `input`; `reasoning` is a part of `output`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    pub input: u64,
    pub cached: u64,
    pub cache_written: u64,
    pub output: u64,
    pub reasoning: u64,
    pub total: u64,
}

/// What one model did for a call, with the shares that have prices of their own.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Part {
    /// If it is not the call's own.
    pub model: Option<String>,
    pub usage: Usage,
    /// Of `cache_written`: kept for an hour (Anthropic) or twelve (OpenAI).
    pub cache_written_long: u64,
    pub audio_input: u64,
    pub audio_output: u64,
    pub image_input: u64,
    pub image_output: u64,
}

impl Usage {
    pub fn add(&mut self, other: Self) {
        *self = Self {
            input: self.input.saturating_add(other.input),
            cached: self.cached.saturating_add(other.cached),
            cache_written: self.cache_written.saturating_add(other.cache_written),
            output: self.output.saturating_add(other.output),
            reasoning: self.reasoning.saturating_add(other.reasoning),
            total: self.total.saturating_add(other.total),
        };
    }

    /// The dialects' field names do not clash, so one reading serves all.
    pub fn read(usage: &Value) -> Self {
        let (sum, most) = (|paths| sum(usage, paths), |paths| most(usage, paths));
        // Anthropic and Bedrock count their cache beside the input; the others count it within.
        let input = sum("/input_tokens /cache_read_input_tokens /cache_creation_input_tokens")
            .max(sum("/inputTokens /cacheReadInputTokens /cacheWriteInputTokens"))
            .max(sum("/promptTokenCount /toolUsePromptTokenCount"))
            .max(sum("/total_input_tokens /total_tool_use_tokens"))
            .max(most("/prompt_tokens /prompt_eval_count /inputTokenCount"));
        // Some compatible servers show reasoning in the total alone.
        let output = most("/output_tokens /completion_tokens /outputTokens /outputTokenCount")
            .max(sum("/eval_count"))
            .max(sum("/candidatesTokenCount /thoughtsTokenCount"))
            .max(sum("/total_output_tokens /total_thought_tokens"))
            .max(most("/total_tokens /totalTokenCount").saturating_sub(input));
        Self {
            input,
            cached: most(
                "/input_tokens_details/cached_tokens /prompt_tokens_details/cached_tokens \
                 /cached_tokens /prompt_cache_hit_tokens /cache_read_input_tokens \
                 /cacheReadInputTokens /cachedContentTokenCount /total_cached_tokens",
            ),
            cache_written: most(
                "/input_tokens_details/cache_write_tokens /prompt_tokens_details/cache_write_tokens \
                 /cache_creation_input_tokens /cacheWriteInputTokens",
            ),
            output,
            reasoning: most(
                "/output_tokens_details/reasoning_tokens /output_tokens_details/thinking_tokens \
                 /completion_tokens_details/reasoning_tokens /thoughtsTokenCount \
                 /total_thought_tokens",
            ),
            total: input.saturating_add(output),
        }
    }
}

impl Part {
    pub fn read(usage: &Value) -> Self {
        // A list of `{label: value, count: N}`, as Google and Bedrock break counts down.
        let listed = |lists: &str, label: &str, value: &str| {
            let entries = lists.split(' ').filter_map(|list| usage[list].as_array()).flatten();
            let is_wanted = |name: &str| name.eq_ignore_ascii_case(value);
            let wanted = entries.filter(|entry| entry[label].as_str().is_some_and(is_wanted));
            wanted.map(|entry| most(entry, "/tokenCount /tokens /inputTokens")).max().unwrap_or(0)
        };
        let modality = |kind: &str, details: &str, lists: &str| {
            let named = details.split(' ').map(|all| count(&usage[all][format!("{kind}_tokens")]));
            named.fold(listed(lists, "modality", kind), u64::max)
        };
        let input = |kind| {
            let details = "input_tokens_details input_token_details prompt_tokens_details";
            modality(kind, details, "promptTokensDetails input_tokens_by_modality")
        };
        let output = |kind| {
            let details = "output_tokens_details completion_tokens_details";
            modality(kind, details, "candidatesTokensDetails output_tokens_by_modality")
        };
        let long = "/cache_creation/ephemeral_1h_input_tokens \
            /input_tokens_details/cache_write_tokens_details/ttl_12h_tokens";
        Self {
            model: usage["model"].as_str().map(str::to_owned),
            usage: Usage::read(usage),
            cache_written_long: most(usage, long).max(listed("cacheDetails", "ttl", "1h")),
            audio_input: input("audio"),
            audio_output: output("audio"),
            image_input: input("image"),
            image_output: output("image"),
        }
    }
}

/// Lenient servers write and take `2.0` and `"2"`.
pub fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).filter(|n: &f64| *n >= 0.0)
}

pub fn count(value: &Value) -> u64 {
    number(value).map_or(0, |count| count.ceil() as u64)
}

/// `paths` are JSON pointers, with spaces between them.
fn counts<'a>(usage: &'a Value, paths: &'a str) -> impl Iterator<Item = u64> {
    paths.split(' ').filter_map(|path| usage.pointer(path)).map(count)
}

fn sum(usage: &Value, paths: &str) -> u64 {
    counts(usage, paths).fold(0, u64::saturating_add)
}

pub fn most(usage: &Value, paths: &str) -> u64 {
    counts(usage, paths).max().unwrap_or(0)
}

pub fn estimate(bytes: usize) -> u64 {
    (bytes as u64).div_ceil(BYTES_PER_TOKEN)
}
