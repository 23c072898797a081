//! One call's bill: opened before the call is sent, and settled however it ends.

use std::sync::Arc;

use super::body::Body;
use super::bound::{Bound, LONGEST_OUTPUT};
use super::budget::{BudgetError, Reservation};
use super::endpoint::Endpoint;
use super::meter::Reading;
use super::prices::{Cost, Price};
use super::route::Route;
use super::usage::{Usage, estimate};
use crate::egress::gate::Gate;
use crate::egress::tally::ModelCall;
use crate::policy::models::spend::{Dollars, Spend};

pub struct Bill {
    gate: Arc<Gate>,
    reservation: Reservation,
    endpoint: Endpoint,
    is_free: bool,
    record: ModelCall,
    /// What the request's text is estimated at.
    pub input: u64,
}

impl Bill {
    /// Waits until the caps have room for the call. `body` is `None` for a form.
    pub async fn open(
        gate: &Arc<Gate>,
        route: &Route,
        endpoint: Endpoint,
        model: String,
        (body, bytes): (Option<&Body<'_>>, &[u8]),
    ) -> Result<Self, BudgetError> {
        let (provider, limits) = (route.provider.name.clone(), gate.budget.limits());
        // A recording's length says nothing of its tokens.
        let input = if body.is_some() { estimate(bytes.len()) } else { 0 };
        let (mut advance, mut most) = (Spend::tokens(input), Spend::UNLIMITED);
        if limits.has_cap() {
            let price = gate.prices.find(&provider, &model);
            let is_priced = price.is_some() || route.provider.states_cost || route.is_free();
            if endpoint == Endpoint::Job {
                return Err(BudgetError::Unmetered("work that goes on after its reply"));
            } else if limits.caps_cost() && endpoint == Endpoint::Cache {
                return Err(BudgetError::Unmetered("the hourly cost of a context cache"));
            } else if limits.caps_cost() && !is_priced {
                return Err(BudgetError::NoPrice { model });
            }
            let longest = price.map_or(LONGEST_OUTPUT, Price::longest_output);
            let bound = body.map_or(Some(Bound::UPLOAD), |body| Bound::of(body, bytes, longest));
            if let Some(bound) = bound {
                most.tokens = bound.input.saturating_add(bound.output);
                let dollars = price.map(|price| price.at_most(bound));
                most.cost =
                    dollars.or(route.is_free().then_some(0.0)).map_or(most.cost, Dollars::new);
            }
            let unanswered = Usage { input, total: input, ..Usage::default() }.into();
            let cost = gate.prices.cost(&provider, &model, &unanswered);
            advance.cost = Dollars::new(cost.map_or(0.0, |cost| cost.dollars));
        }
        let reservation = gate.budget.admit(advance, most).await?;
        let record =
            ModelCall { provider, model, request_bytes: bytes.len(), ..ModelCall::default() };
        let is_free = route.is_free();
        Ok(Self { gate: gate.clone(), reservation, endpoint, is_free, record, input })
    }

    pub fn writes_text(&self) -> bool {
        matches!(self.endpoint, Endpoint::Chat | Endpoint::Text)
    }

    /// `reading` is `None` for a call that the provider refused, or never got.
    pub fn settle(self, status: Option<u16>, reading: Option<Reading>) {
        let Self { gate, mut record, .. } = self;
        let mut spent = Spend::default();
        (record.status, record.cost_usd) = (status, Some(0.0));
        if let Some(mut reading) = reading {
            if self.endpoint == Endpoint::Cache {
                // Google gives only a total, and all of it is input.
                let stated = reading.usage();
                let input = if stated.output > 0 { stated.output } else { stated.input };
                reading = Usage { input, total: input, ..Usage::default() }.into();
                reading.estimated = true;
            }
            let free = self.is_free.then_some(Cost { dollars: 0.0, estimated: false });
            let cost = gate.prices.cost(&record.provider, &record.model, &reading).or(free);
            let is_job = self.endpoint == Endpoint::Job;
            let cost = cost.filter(|_| !is_job);
            record.usage = reading.usage();
            record.estimated =
                reading.estimated || is_job || cost.is_some_and(|cost| cost.estimated);
            record.cost_usd = cost.map(|cost| cost.dollars);
            let unknown =
                || if gate.budget.limits().caps_cost() { Price::unknown(&reading) } else { 0.0 };
            let cost = Dollars::new(record.cost_usd.unwrap_or_else(unknown));
            spent = Spend { tokens: record.usage.total, cost };
        }
        if let Err(error) = gate.budget.settle(&self.reservation, spent) {
            gate.tally.failed(&error);
        }
        gate.tally.model_call(record);
    }
}
