//! Reading a request's body within a fixed amount of memory, however many clients send one.
//!
//! A body first waits for room for its bytes. Its shape then tells what it will cost once parsed,
//! and it waits for that much room, which it keeps until it is answered.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::Failure;
use crate::base::units;
use crate::config::gateway::Settings;

const MAX_NESTING: usize = 64;
/// For each of the two stages. One tenant gets at most half.
const UNREAD_BYTES: usize = 16 << 20;
const PARSED_BYTES: usize = 48 << 20;
/// A request that needs no more than this never waits. `max_connections` bounds their sum.
const FREE_BYTES: usize = 48 << 10;
/// What the copies of a request take, for each of its bytes, values, and lists or objects.
const COST: Shape = Shape { bytes: 8, values: 400, containers: 1200, depth: 0 };

/// How much a route accepts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Size {
    /// A few short fields. It waits for no room, so an operator's request never does.
    Small,
    /// Up to `max_body`.
    Large,
}

#[derive(Debug, Default, PartialEq)]
struct Shape {
    bytes: usize,
    values: usize,
    containers: usize,
    depth: usize,
}

impl Shape {
    /// Allocates nothing. A parser gives up on text that is not JSON before it has built more.
    fn of(json: &[u8]) -> Self {
        let mut shape = Self { bytes: json.len(), values: 1, ..Self::default() };
        let (mut depth, mut rest) = (0usize, json);
        while let [byte, after @ ..] = rest {
            rest = after;
            match byte {
                b'"' => rest = after_string(rest),
                b',' => shape.values += 1,
                b'[' | b'{' => {
                    depth += 1;
                    shape.values += 1;
                    shape.containers += 1;
                    shape.depth = shape.depth.max(depth);
                }
                b']' | b'}' => depth = depth.saturating_sub(1),
                _ => {}
            }
        }
        shape
    }

    fn cost(&self) -> usize {
        self.bytes * COST.bytes + self.values * COST.values + self.containers * COST.containers
    }
}

fn after_string(mut text: &[u8]) -> &[u8] {
    while let Some(at) = memchr::memchr2(b'"', b'\\', text) {
        if text[at] == b'"' {
            return &text[at + 1..];
        }
        text = text.get(at + 2..).unwrap_or_default();
    }
    &[]
}

/// Memory that all tenants share.
struct Pool {
    bytes: usize,
    all: Arc<Semaphore>,
    shares: Mutex<HashMap<String, Arc<Semaphore>>>,
}

/// Given back when it is dropped.
pub struct Room {
    _permits: Vec<OwnedSemaphorePermit>,
}

impl Pool {
    fn new(bytes: usize) -> Self {
        Self { bytes, all: Arc::new(Semaphore::new(bytes)), shares: Mutex::default() }
    }

    /// A request that needs more than its tenant's share takes all of that share.
    async fn take(&self, tenant: &str, bytes: usize) -> Room {
        let mut permits = Vec::new();
        if bytes > FREE_BYTES {
            let half = self.bytes / 2;
            let share = {
                let mut shares = self.shares.lock().unwrap_or_else(PoisonError::into_inner);
                shares.entry(tenant.into()).or_insert_with(|| Semaphore::new(half).into()).clone()
            };
            for pool in [share, self.all.clone()] {
                permits.extend(pool.acquire_many_owned(bytes.min(half) as u32).await);
            }
        }
        Room { _permits: permits }
    }
}

pub struct Bodies {
    unread: Pool,
    parsed: Pool,
}

impl Default for Bodies {
    fn default() -> Self {
        Self { unread: Pool::new(UNREAD_BYTES), parsed: Pool::new(PARSED_BYTES) }
    }
}

impl Bodies {
    pub async fn read(
        &self,
        body: Incoming,
        size: Size,
        tenant: &str,
        settings: &Settings,
    ) -> Result<(Bytes, Option<Room>), Failure> {
        if body.is_end_stream() {
            return Ok((Bytes::new(), None));
        }
        let (limit, most_values, remedy) = match size {
            Size::Small => (units::Bytes(settings.max_body.0.min(16 << 10)), 1 << 10, ""),
            // Parsed, a value takes far more than the two bytes that can write it.
            Size::Large => {
                let limit = settings.max_body;
                (limit, (limit.0 / 32).max(1 << 10), ", or raise `max_body`")
            }
        };
        let too_large = |what: String| {
            Failure::new(413, "too_large", format!("the body {what}; send less{remedy}"))
        };
        let too_long = || too_large(format!("is larger than {limit}"));
        let expected = body.size_hint().exact().unwrap_or(limit.0);
        if expected > limit.0 {
            return Err(too_long());
        }
        let patience = settings.client_timeout;
        let busy = |_| {
            let error = "large requests fill the gateway's memory; send this one again later";
            Failure::new(503, "busy", error).retry_after(1)
        };

        let room = self.unread.take(tenant, expected as usize);
        let _unread = timeout(patience.0, room).await.map_err(busy)?;
        let too_slow = |_| Failure::new(408, "too_slow", format!("the body took over {patience}"));
        let bytes =
            timeout(patience.0, collect(body, expected as usize)).await.map_err(too_slow)?;
        let bytes = bytes?.ok_or_else(too_long)?;

        let shape = Shape::of(&bytes);
        if shape.depth > MAX_NESTING {
            return Err(Failure::invalid("", "the body is nested deeper than 64 levels"));
        }
        if (shape.values + shape.containers) as u64 > most_values {
            return Err(too_large(format!("holds more than {most_values} JSON values")));
        }
        if size == Size::Small {
            return Ok((bytes.into(), None));
        }
        let room = timeout(patience.0, self.parsed.take(tenant, shape.cost())).await;
        Ok((bytes.into(), Some(room.map_err(busy)?)))
    }
}

/// `None` past `limit`. Each chunk is copied, as a list of one-byte chunks would dwarf its content.
async fn collect(mut body: Incoming, limit: usize) -> Result<Option<Vec<u8>>, Failure> {
    let mut bytes = Vec::with_capacity(body.size_hint().lower() as usize);
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|_| Failure::invalid("", "the body was cut short"))?;
        let chunk = frame.into_data().unwrap_or_default();
        if bytes.len() + chunk.len() > limit {
            return Ok(None);
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(Some(bytes))
}

#[cfg(test)]
mod tests {
    use super::Shape;

    #[test]
    fn punctuation_in_strings_is_no_structure() {
        let json = br#"{"a,[":"\"{,\\","b":[1,{"c":2}]}"#;
        assert_eq!(Shape::of(json), Shape { bytes: 32, values: 6, containers: 3, depth: 3 });
        assert_eq!(Shape::of(br#"["\"#).values, 2);
    }
}
