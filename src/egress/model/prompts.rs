//! Tells a call that brings a new message of the user's from an agent's other calls: those that
//! return a tool's result, retries, side questions and subagents.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use serde::Deserialize;
use serde_json::value::RawValue;

use super::body::Body;
use super::screening::tool_results;

const MAX_REMEMBERED: usize = 100_000;
/// After Escape or a "No", Claude Code sends this, the next message and the tool's result as one.
const INTERRUPTED: &str = r#""text":"[Request interrupted by user"#;

#[derive(Default)]
pub struct Prompts {
    seen: HashSet<u64>,
    /// Of the tools that the main conversation offers, once a call has offered any.
    tools: Option<u64>,
    hasher: RandomState,
}

#[derive(Default, Deserialize)]
struct Item {
    role: Option<String>,
    #[serde(rename = "type")]
    kind: Option<String>,
}

impl Prompts {
    pub fn is_new(&mut self, body: &Body<'_>) -> bool {
        let items = body.conversation();
        let read = |text: &str| serde_json::from_str::<Item>(text).unwrap_or_default();
        let is_note =
            |text: &str| matches!(read(text).role.as_deref(), Some("system" | "developer"));
        let Some(last) = items.iter().rposition(|text| !is_note(text)) else { return false };
        let is_users =
            items[last].starts_with('"') || read(items[last]).role.as_deref() == Some("user");
        if !is_users || !(items[last].contains(INTERRUPTED) || tool_results(items[last]).is_empty())
        {
            // No retry comes after this, and a fresh conversation may start with the same words.
            self.seen.clear();
            return false;
        }
        let earlier: Vec<_> = items[..last].iter().map(|text| read(text)).collect();
        let inline = earlier.iter().position(|it| it.kind.as_deref() == Some("additional_tools"));
        let listed = body.get::<Box<RawValue>>("tools").filter(|it| it.get().len() > "null".len());
        let tools = listed.as_deref().map(RawValue::get).or(inline.map(|place| items[place]));
        let tools = tools.map(|text| self.hasher.hash_one(text));
        let previous = body.get::<String>("previous_response_id");
        let goes_on = previous.is_some()
            || earlier.iter().any(|it| matches!(it.role.as_deref(), Some("assistant" | "model")));
        // A side question offers no tools, and a subagent starts afresh with other ones.
        let is_main = self.tools.is_none() || self.tools == tools || (goes_on && tools.is_some());
        if self.seen.len() == MAX_REMEMBERED {
            self.seen.clear();
        }
        self.tools = if is_main { tools } else { self.tools };
        is_main && self.seen.insert(self.hasher.hash_one((last, items[last], previous)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_main_conversations_new_messages_count() {
        let user = |text| json!({"role": "user", "content": text});
        let (reply, all, few) =
            (json!({"role": "assistant"}), json!(["Bash", "Task"]), json!(["Bash"]));
        let result = json!({"role": "user", "content": [{"type": "tool_result", "content": "x"}]});
        let mut refused = result.clone();
        let note = json!({"type": "text", "text": "[Request interrupted by user for tool use]"});
        refused["content"].as_array_mut().unwrap().push(note);
        let mut prompts = Prompts::default();
        for (call, is_new) in [
            (json!({"input": "a plain question"}), true),
            (json!({"tools": all, "messages": [user("go")]}), true),
            (json!({"tools": all, "messages": [user("go")]}), false),
            (json!({"tools": all, "messages": [user("go"), reply, result]}), false),
            (json!({"tools": all, "messages": [user("go")]}), true),
            (json!({"tools": all, "messages": [user("go"), reply, refused]}), true),
            (json!({"tools": [], "messages": [user("a title, please")]}), false),
            (json!({"tools": few, "messages": [user("a subagent's task")]}), false),
            (
                json!({"tools": all, "messages": [user("go"), reply, user("go"), {"role": "system"}]}),
                true,
            ),
            (json!({"tools": all, "messages": [user("after /clear")]}), true),
        ] {
            let text = call.to_string();
            assert_eq!(prompts.is_new(&Body::parse(text.as_bytes()).unwrap()), is_new, "{text}");
        }
    }
}
