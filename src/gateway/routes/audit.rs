//! Reading the chain. It holds every tenant's events, so only an operator may.

use std::sync::Arc;

use hyper::Method;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::audit::{AuditError, Filter, Log, Verification};
use crate::gateway::blocking::Threads;
use crate::gateway::{Access, Answer, Call, Failure, Gateway, Route, json_reply};
use crate::tools::Scope;

const MAX_PAGE: u64 = 10_000;

pub fn routes() -> [Route; 2] {
    let count = |default: u64| json!({"type": "integer", "minimum": 0, "default": default});
    [
        Route::new(Method::GET, "/api/audit", "A page of the chain, oldest first", page)
            .access(Access::Operator)
            .parameter("limit", count(100))
            .parameter("offset", count(0))
            .named("list_events")
            .gives_type::<Page>(),
        Route::new(Method::GET, "/api/audit/verify", "Verify the whole chain", verify)
            .access(Access::Operator)
            .named("verify_chain")
            .gives_type::<Verification>(),
    ]
    .map(|route| route.scope(Scope::Audit))
}

/// Events go out byte for byte, so that a client can check their hashes.
#[derive(Serialize, JsonSchema)]
struct Page {
    total: u64,
    limit: u64,
    offset: u64,
    #[schemars(with = "Vec<Map<String, Value>>")]
    events: Vec<Box<RawValue>>,
}

async fn page(gateway: Arc<Gateway>, call: Call) -> Answer {
    let limit = call.number("limit")?.unwrap_or(100).min(MAX_PAGE);
    let offset = call.number("offset")?.unwrap_or(0);
    with_log(gateway, move |log| {
        let total = log.total()?;
        let events = log.page(&Filter::default(), offset.min(total), limit as usize)?;
        Ok(Page { total, limit, offset, events: events.into_iter().map(|(_, e)| e).collect() })
    })
    .await
}

async fn verify(gateway: Arc<Gateway>, _: Call) -> Answer {
    with_log(gateway, |log| log.verify(None)).await
}

async fn with_log<T: Serialize>(
    gateway: Arc<Gateway>,
    read: impl FnOnce(Log) -> Result<T, AuditError> + Send + 'static,
) -> Answer {
    static READERS: Threads = Threads::new(2);
    let reading = move || Log::open(&gateway.gate.state).and_then(read).map(|it| json_reply(&it));
    let read = READERS.run(reading).await?;
    read.map_err(|error| Failure::internal(&error))
}
