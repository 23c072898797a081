//! What every page shows, with the calls that wait; and the charts and budgets.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::SystemTime;

use hyper::Method;
use serde_json::{Value, json};

use super::series::{HOUR, MINUTE, Series, Totals, point};
use super::{Ui, internal, shown, view};
use crate::agent::Standing;
use crate::base::redact;
use crate::base::text::{escape_json, with_causes};
use crate::gateway::route::{list_of, object, typed};
use crate::gateway::tokens::Tokens;
use crate::gateway::{Access, Answer, Call, Failure, Gateway, Pace, Route};

pub fn routes(ui: &Arc<Ui>) -> Vec<Route> {
    let status = {
        let ui = ui.clone();
        move |gateway, call| status(ui.clone(), gateway, call)
    };
    vec![
        Route::new(Method::GET, "/ui/status", "The switches, and the calls that wait", status)
            .access(Access::Viewer)
            .pace(Pace::Viewing)
            .gives(object(&[
                ("canAct", typed("boolean")),
                ("killSwitch", typed("boolean")),
                ("events", typed("integer")),
                ("approvals", list_of(typed("object"))),
            ])),
        view(ui, "/ui/approvals/{id}", "The exact arguments of a call that waits", arguments)
            .parameter("id", typed("string"))
            .gives(object(&[("lines", list_of(typed("string")))])),
        view(ui, "/ui/usage", "Tokens, cost, runs and blocks over time, and budgets", usage)
            .parameter("since", json!({"type": "integer", "minimum": 0}))
            .parameter("step", json!({"type": "integer", "enum": [MINUTE, HOUR]}))
            .parameter("tenant", typed("string"))
            .gives(object(&[
                ("points", list_of(typed("object"))),
                ("tenants", list_of(typed("object"))),
            ])),
    ]
}

/// Takes no reader's turn, so that an approval never waits behind a search.
async fn status(ui: Arc<Ui>, gateway: Arc<Gateway>, call: Call) -> Answer {
    let mut approvals = gateway.gate.approvals.list().await.map_err(internal)?;
    // They may fill megabytes, and this is asked for every second.
    approvals.iter_mut().for_each(|pending| pending.arguments = Value::Null);
    let read = move || {
        let summary = ui.summary();
        json!({
            "version": env!("CARGO_PKG_VERSION"),
            "now": crate::tools::timestamp(SystemTime::now()),
            "canAct": call.caller.is_operator(),
            "canClear": call.caller.is_operator() && ui.switches.allow_clear,
            "agent": call.caller.agent,
            "killSwitch": gateway.gate.kill_switch.is_on(),
            "events": summary.events(),
            "problem": summary.problem,
            "approvals": approvals,
        })
    };
    shown(tokio::task::spawn_blocking(read).await.map_err(internal)?)
}

/// As JSON, in which each text has one spelling. Only those who can approve see secrets in it.
fn arguments(_: &Ui, gateway: &Gateway, call: &Call) -> Answer {
    let waiting = tokio::runtime::Handle::current().block_on(gateway.gate.approvals.list());
    let pending = waiting.map_err(internal)?.into_iter().find(|each| each.id == call.parameter);
    let gone = || Failure::new(404, "unknown_approval", "that call no longer waits");
    let mut arguments = pending.ok_or_else(gone)?.arguments;
    if !call.caller.is_operator() {
        redact::json(&mut arguments);
    }
    shown(json!({"lines": escape_json(&format!("{arguments:#}")).lines().collect::<Value>()}))
}

fn usage(ui: &Ui, gateway: &Gateway, call: &Call) -> Answer {
    let step = if call.number("step")? == Some(MINUTE) { MINUTE } else { HOUR };
    let (since, rules) = (call.number("since")?.unwrap_or(0), gateway.gate.rules());
    let settings = &rules.config.agent;
    let tokens = Tokens::new(&ui.state).list().map_err(internal)?;
    let active = tokens.iter().filter(|token| token.status() == "active");
    let summary = ui.summary();
    let mut names: BTreeSet<_> = active.map(|token| &token.caller.tenant).collect();
    names.extend(settings.tenants.keys().chain(summary.tenants.keys()));

    let none = Series::default();
    let series_of = |name: &str| summary.tenants.get(name).unwrap_or(&none);
    let tenant = |name: &String| {
        let mut sum = Totals::default();
        series_of(name).since(since, step).for_each(|(_, totals)| sum.add(*totals));
        let mut tenant = point(since, sum);
        tenant["name"] = name.as_str().into();
        match Standing::of(&ui.state, name, settings.limits(name)) {
            Ok(standing) => tenant["budget"] = json!(standing),
            Err(error) => tenant["problem"] = with_causes(&error).into(),
        }
        tenant
    };
    let chosen = call.query("tenant").filter(|name| !name.is_empty());
    let points = chosen.map_or(&summary.total, |name| series_of(&name)).since(since, step);
    shown(json!({
        "points": points.map(|(second, totals)| point(*second, *totals)).collect::<Value>(),
        "tenants": names.into_iter().map(tenant).collect::<Value>(),
    }))
}
