//! One run of an agent: screen what it sees, ask a model, hold the answer to the decision schema,
//! and take the action through the gate.

mod adapter;
mod budget;
mod decision;
mod error;
mod prompt;
mod request;
mod results;
mod run;
mod steps;

pub use budget::{Standing, check_budget};
pub use error::RunError;
pub use request::Request;
pub use run::{Agent, Reply, Report};
