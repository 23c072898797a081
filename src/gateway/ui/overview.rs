//! What every page shows, with the calls that wait; and the charts and budgets.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::SystemTime;

use hyper::Method;
use serde_json::{Value, json};

use super::series::Series;
use super::{Ui, internal, shown, view, waiting};
use crate::agent::Standing;
use crate::base::text::with_causes;
use crate::gateway::blocking::Threads;
use crate::gateway::route::{list_of, object, typed};
use crate::gateway::{Access, Answer, Call, Failure, Gateway, Pace, Route};
use crate::tools::timestamp;
use crate::tools::tokens::Tokens;

const EDGES: &str = "^([0-9]{1,12}(,[0-9]{1,12})*)?$";
const MAX_BARS: usize = 100;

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
        view(ui, "/ui/usage", "Tokens, cost, runs and blocks over time, and budgets", usage)
            .parameter(
                "edges",
                json!({"type": "string", "pattern": EDGES, "examples": ["0,900,1800"]}),
            )
            .parameter("tenant", typed("string"))
            .gives(object(&[
                ("points", list_of(typed("object"))),
                ("tenants", list_of(typed("object"))),
            ])),
    ]
}

/// Takes no reader's turn, so that an approval never waits behind a search.
async fn status(ui: Arc<Ui>, gateway: Arc<Gateway>, call: Call) -> Answer {
    let approvals = waiting::list(&gateway, &call.caller).await?;
    let read = move || {
        let (summary, switch) = (ui.summary(), gateway.gate.kill_switch.position());
        let health = gateway.chain_health.follow(&ui.state, summary.stamp);
        let replaced = summary.replaced.map(|(at, had)| json!({"at": timestamp(at), "had": had}));
        json!({
            "version": env!("CARGO_PKG_VERSION"),
            "now": timestamp(SystemTime::now()),
            "canAct": call.caller.is_operator(),
            "canClear": call.caller.is_operator() && ui.switches.allow_clear,
            "agent": call.caller.agent,
            "killSwitch": switch.on,
            "stopsRuns": switch.runs,
            "events": summary.events(),
            "problem": summary.problem,
            "replaced": replaced,
            "verdict": {
                "valid": health.valid,
                "details": health.details,
                "at": timestamp(health.verified_at),
                // Events that came since are no reason for doubt. Any other change is.
                "isDoubted": health.stamp != summary.stamp && health.end >= summary.events(),
            },
            "approvals": approvals,
        })
    };
    static READERS: Threads = Threads::new(2);
    shown(READERS.run(read).await?)
}

/// Each bar lies between two `edges`, in seconds. The browser knows where its days begin.
fn usage(ui: &Ui, gateway: &Gateway, call: &Call) -> Answer {
    let (edges, rules) = (call.query("edges").unwrap_or_default(), gateway.gate.rules());
    let edges = edges.split_terminator(',').take(MAX_BARS + 1).map(str::parse::<u64>);
    let invalid = |_| Failure::new(400, "invalid_query", "edges must be seconds, with commas");
    let edges = edges.collect::<Result<Vec<_>, _>>().map_err(invalid)?;
    let period = *edges.first().unwrap_or(&0)..*edges.last().unwrap_or(&0);
    let settings = &rules.config.agent;
    let tokens = Tokens::new(&ui.state).list().map_err(internal)?;
    let active = tokens.iter().filter(|token| token.status() == "active");
    let summary = ui.summary();
    let mut names: BTreeSet<_> = active.map(|token| &token.caller.tenant).collect();
    names.extend(settings.tenants.keys().chain(summary.series.keys()));

    let none = Series::default();
    let series_of = |name: &str| summary.series.get(name).unwrap_or(&none);
    let tenant = |name: &String| {
        let mut tenant = json!(series_of(name).sum(period.clone()));
        tenant["name"] = name.as_str().into();
        match Standing::of(&ui.state, name, settings.limits(name)) {
            Ok(standing) => tenant["budget"] = json!(standing),
            Err(error) => tenant["problem"] = with_causes(&error).into(),
        }
        tenant
    };
    let chosen = call.query("tenant").filter(|name| !name.is_empty());
    let series = chosen.map_or(&summary.total, |name| series_of(&name));
    shown(json!({
        "points": Vec::from_iter(edges.windows(2).map(|bar| series.sum(bar[0]..bar[1]))),
        "tenants": names.into_iter().map(tenant).collect::<Value>(),
    }))
}
