//! The most that a call can use, told from its request. A cap holds that much back for it.

use std::sync::LazyLock;

use regex::bytes::Regex;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::body::Body;
use super::usage::count;

/// The longest reply of a model whose price gives no `max_output`.
pub const LONGEST_OUTPUT: u64 = 128 << 10;
/// The largest context of today's models.
const LARGEST_CONTEXT: u64 = 2 << 20;
/// Room for the instructions that a provider adds.
const OWN_PROMPT: u64 = 4 << 10;

/// Top-level fields that bring in what the provider has stored.
const STORED_INPUT: &str = "previous_response_id conversation thread resumption container \
    cachedContent cached_content previous_interaction_id continuation_token promptVariables";
/// Top-level fields with which the provider samples more than once, or runs tools of its own.
const OPEN_ENDED: &str = "agent mcp_servers fallbacks models plugins web_search_options \
    search_parameters data_sources compaction";

/// Fields, at any depth, whose tokens can outnumber their bytes: references, media and sealed
/// state. No encoder escapes a letter, so a name may be hiding behind such an escape.
static INDIRECT_INPUT: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?ix-u)
        "(file_?(id|ur[il]|data)|image_?url|ur[il]|data|bytes|encrypted_content|(thought_?)?signature)"
            \s*:\s*"
        | "(images|input_audio|audio)"\s*:
        | \\u00[4-7]"#;
    Regex::new(pattern).expect("a test uses the pattern")
});

#[derive(Clone, Copy, Debug)]
pub struct Bound {
    pub input: u64,
    pub output: u64,
}

impl Bound {
    /// For a request that is not JSON.
    pub const UPLOAD: Self = Self { input: LARGEST_CONTEXT, output: LONGEST_OUTPUT };

    /// `None` if nothing bounds the call. `longest` is the model's longest reply; it is taken over a
    /// lower limit in the request, as servers ignore fields that they do not know.
    pub fn of(body: &Body<'_>, bytes: &[u8], longest: u64) -> Option<Self> {
        let has_any = |fields: &str| fields.split_whitespace().any(|field| body.is_on(field));
        if has_any(OPEN_ENDED) || has_providers_tools(body) || compacts(body) {
            return None;
        }
        let settings = ["generationConfig", "generation_config", "inferenceConfig", "options"];
        let settings: Vec<Value> = settings.iter().filter_map(|field| body.get(field)).collect();
        let most = |fields: &str, least| {
            let own = fields.split(' ').filter_map(|field| body.get(field)).map(|n| count(&n));
            let nested = settings.iter().flat_map(|all| fields.split(' ').map(|f| count(&all[f])));
            own.chain(nested).fold(least, u64::max)
        };
        let lengths = "max_output_tokens max_completion_tokens max_tokens maxOutputTokens \
            maxTokens num_predict";
        let prompts = body.get::<Vec<IgnoredAny>>("prompt").map_or(1, |all| all.len().max(1));
        let replies = most("n best_of candidateCount candidate_count", 1);
        // An item with an id, or a prompt that is an object, may stand for a stored one.
        let has_id = |item: &&str| Body::parse(item.as_bytes()).is_ok_and(|item| item.is_on("id"));
        let is_indirect = has_any(STORED_INPUT)
            || body.object("prompt").is_some()
            || body.conversation().iter().any(has_id)
            || INDIRECT_INPUT.is_match(bytes);
        // No token of text is shorter than a byte.
        let input = bytes.len() as u64 + if is_indirect { LARGEST_CONTEXT } else { OWN_PROMPT };
        let output = most(lengths, longest).saturating_mul(replies).saturating_mul(prompts as u64);
        Some(Self { input, output })
    }
}

/// Any tool but those that the agent itself runs. The provider loops over these as long as it likes.
fn has_providers_tools(body: &Body<'_>) -> bool {
    const AGENTS_OWN: [&str; 8] = [
        "function",
        "custom",
        "namespace",
        "local_shell",
        "apply_patch",
        "bash_",
        "text_editor_",
        "memory_",
    ];
    let is_agents = |tool: &Value| match tool["type"].as_str() {
        Some(kind) => AGENTS_OWN.iter().any(|own| kind.starts_with(own)),
        // Google and Bedrock name the kind by a field; Anthropic's own tools need no type.
        None => {
            let kinds = ["functionDeclarations", "function_declarations", "toolSpec", "cachePoint"];
            let mut fields = tool.as_object().into_iter().flatten();
            tool["name"].is_string() || fields.all(|(field, _)| kinds.contains(&field.as_str()))
        }
    };
    let bedrock = body.object("toolConfig");
    [Some(body), bedrock.as_ref()].into_iter().flatten().any(|place| {
        place.is_on("tools")
            && !place.get::<Vec<Value>>("tools").is_some_and(|tools| tools.iter().all(is_agents))
    })
}

fn compacts(body: &Body<'_>) -> bool {
    body.get::<Value>("context_management").is_some_and(|all| all.to_string().contains("compact"))
}
