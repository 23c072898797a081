//! `POST /agent/run-once`.

use std::sync::Arc;

use hyper::Method;
use serde_json::json;

use super::http::typed;
use super::{Answer, Call, Failure, Gateway, Pace, Route, json_reply};
use crate::agent::{Reply, Request, RunError};
use crate::base::redact;
use crate::base::text::with_causes;
use crate::tools::Scope;

pub fn route() -> Route {
    Route::new(Method::POST, "/agent/run-once", "Let a model choose and take actions", run_once)
        .named("run_agent")
        .scope(Scope::Agent)
        .pace(Pace::Agent)
        .large()
        .takes_type::<Request>()
        .gives_type::<Reply>()
}

async fn run_once(gateway: Arc<Gateway>, call: Call) -> Answer {
    let body = call.object()?;
    if body.keys().any(|key| Request::is_misspelled_dry_run(key)) {
        return Err(Failure::invalid("dryRun", "must be spelled exactly so"));
    }
    let request: Request = typed(body)?;
    if !request.has_valid_tenant() {
        return Err(Failure::invalid("tenantId", "must have 1 to 256 characters, and no colon"));
    }
    let Gateway { agent, gate, launcher, .. } = &*gateway;
    let report = agent.run_once(gate, launcher, &call.caller, &request).await;
    let Some(error) = &report.error else { return Ok(json_reply(&report.reply())) };
    let mut failure = Failure::of_run(error).recorded();
    *failure.body = json!(report.reply());
    Err(failure)
}

impl Failure {
    pub(super) fn of_run(error: &RunError) -> Self {
        let (code, status) = error.code();
        let failure = Self::new(status, code, redact::text(&with_causes(error)));
        error.retry_after().into_iter().fold(failure, Self::retry_after)
    }
}
