//! Approvals and the kill switch.

use std::sync::Arc;

use hyper::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::approvals::{self, Asked, StoreError};
use crate::gateway::route::typed;
use crate::gateway::{Access, Answer, Call, Failure, Gateway, Pace, Route, json_reply};
use crate::tools::approvals::{Decision, Pending};
use crate::tools::{Position, Scope};

const MAX_REASON: usize = 1000;

#[derive(Serialize, JsonSchema)]
struct Waiting {
    approvals: Vec<Pending>,
    /// From live runs.
    questions: Vec<Asked>,
}

#[derive(Deserialize, JsonSchema)]
struct Answering {
    /// One of those that the question offers.
    answer: approvals::Answer,
}

#[derive(Deserialize, JsonSchema)]
struct Reason {
    /// For the chain. The caller is told why it was denied.
    #[schemars(length(max = MAX_REASON))]
    reason: Option<String>,
}

pub fn routes() -> impl Iterator<Item = Route> {
    let deciding = |route: Route| {
        let route = route.access(Access::Person).scope(Scope::Approvals);
        route.parameter("id", typed("string")).takes_type::<Reason>().gives_type::<Pending>()
    };
    let switching = |route: Route| route.scope(Scope::KillSwitch).gives_type::<Position>();
    let routes = [
        Route::new(Method::GET, "/api/approvals", "The calls that wait for a person", list)
            .named("list_approvals")
            .access(Access::Operator)
            .scope(Scope::Approvals)
            .gives_type::<Waiting>(),
        deciding(Route::new(
            Method::POST,
            "/api/approvals/{id}/approve",
            "Let a call run",
            approve,
        ))
        .named("approve_call"),
        deciding(Route::new(Method::POST, "/api/approvals/{id}/deny", "Refuse a call", deny))
            .named("deny_call"),
        Route::new(Method::POST, "/api/questions/{id}/answer", "Answer a run's question", answer)
            .named("answer_question")
            .access(Access::Person)
            .scope(Scope::Approvals)
            .parameter("id", typed("string"))
            .takes_type::<Answering>()
            .gives_type::<Asked>(),
        switching(Route::new(Method::GET, "/api/kill-switch", "What is stopped", show_switch))
            .named("get_kill_switch")
            .access(Access::Operator),
        switching(Route::new(Method::PUT, "/api/kill-switch", "Stop or allow work", set_switch))
            .named("set_kill_switch")
            .access(Access::Person)
            .takes_type::<Position>(),
    ];
    routes.into_iter().map(|route| route.pace(Pace::Unlimited))
}

async fn list(gateway: Arc<Gateway>, _: Call) -> Answer {
    let approvals = gateway.gate.approvals.list().await.map_err(failure)?;
    let questions = gateway.gate.approvals.store.questions().await.map_err(failure)?;
    Ok(json_reply(&Waiting { approvals, questions }))
}

async fn answer(gateway: Arc<Gateway>, call: Call) -> Answer {
    let (Answering { answer }, store) = (call.parse()?, &gateway.gate.approvals.store);
    let answered = store.answer(&call.parameter, Some(answer), &call.caller.agent, None).await;
    Ok(json_reply(&answered.map_err(failure)?.0))
}

async fn approve(gateway: Arc<Gateway>, call: Call) -> Answer {
    decide(&gateway, call, true).await
}

async fn deny(gateway: Arc<Gateway>, call: Call) -> Answer {
    decide(&gateway, call, false).await
}

async fn decide(gateway: &Gateway, call: Call, approved: bool) -> Answer {
    let Reason { reason } = call.parse()?;
    if reason.as_ref().is_some_and(|reason| reason.chars().count() > MAX_REASON) {
        return Err(Failure::invalid("reason", "must be text, up to 1000 characters"));
    }
    let decision = Decision { approved, by: call.caller, reason };
    Ok(json_reply(
        &gateway.gate.approvals.decide(&call.parameter, &decision).await.map_err(failure)?,
    ))
}

fn failure(error: StoreError) -> Failure {
    match error {
        StoreError::Unknown(_) => Failure::new(404, "unknown_approval", error.to_string()),
        StoreError::OwnCall => Failure::new(403, "own_call", error.to_string()),
        StoreError::NotOffered(_) => Failure::invalid("answer", "is not one that is on offer"),
        StoreError::Failed(_) => Failure::new(409, "grant_failed", error.to_string()),
        StoreError::Io { .. } => Failure::internal(&error),
    }
}

async fn show_switch(gateway: Arc<Gateway>, _: Call) -> Answer {
    Ok(json_reply(&gateway.gate.kill_switch.position()))
}

async fn set_switch(gateway: Arc<Gateway>, call: Call) -> Answer {
    let set =
        gateway.gate.kill_switch.set(call.parse()?, &call.caller, &gateway.gate.recorder).await;
    set.map_err(|error| Failure::internal(&error))?;
    show_switch(gateway, call).await
}
