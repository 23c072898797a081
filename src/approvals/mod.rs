//! What waits for a person: a gateway's tool calls, and the questions of live runs.

mod asker;
mod question;
pub mod store;

pub use asker::{Asker, Inbox};
pub use question::{Answer, Asked, Decided, Outcome, Question, Reply};
pub use store::{Store, StoreError};
