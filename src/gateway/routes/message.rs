//! `POST /message`: screen a text, and put the verdict on the record.

use std::sync::Arc;
use std::time::SystemTime;

use hyper::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::gateway::rate::Rate;
use crate::gateway::{Answer, Call, Failure, Gateway, Route, json_reply};
use crate::screen::Trust;
use crate::tools::{Refusal, Scope, timestamp};

#[derive(Deserialize, JsonSchema)]
struct Message {
    #[schemars(length(min = 1))]
    content: String,
    /// Where the text comes from. Default: untrusted.
    source: Option<Trust>,
}

#[derive(Serialize, JsonSchema)]
struct Accepted {
    accepted: bool,
    id: String,
    timestamp: String,
}

pub fn route() -> Route {
    Route::new(Method::POST, "/message", "Screen a message and record it", receive)
        .named("send_message")
        .scope(Scope::Messages)
        .large()
        .takes_type::<Message>()
        .gives_type::<Accepted>()
}

async fn receive(gateway: Arc<Gateway>, call: Call) -> Answer {
    let Message { content, source } = &call.parse()?;
    if content.is_empty() {
        return Err(Failure::invalid("content", "must be text, not empty"));
    }
    let caller = call.caller.lowered_to(source.unwrap_or(Trust::Untrusted));
    let rate = Rate::per_minute(gateway.gate.rules().config.gateway.messages_per_minute);
    gateway.take_turn(&caller, "messages_per_minute", rate)?;

    gateway.gate.screen(&caller, content).await.map_err(|refusal| match refusal {
        Refusal::Injection(_) | Refusal::Suspicious(_) => {
            let hint = refusal.to_string();
            Failure::from(refusal).with("error", "Message rejected").with("hint", hint)
        }
        _ => refusal.into(),
    })?;
    let id = crate::audit::random_uuid().map_err(|error| Failure::internal(&error))?;
    // As ARI counts.
    let length = if content.is_ascii() { content.len() } else { content.encode_utf16().count() };
    let details = json!({"messageId": id, "contentLength": length});
    gateway.gate.recorder.record(caller.event("message_received", details)).await?;
    Ok(json_reply(&Accepted { accepted: true, id, timestamp: timestamp(SystemTime::now()) }))
}
