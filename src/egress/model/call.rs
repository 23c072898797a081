//! One call on its way out and back.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::{Frame, Incoming};
use hyper::header::{CONTENT_ENCODING, HeaderMap};
use hyper::{Request, Response, StatusCode};
use tokio::sync::{mpsc, oneshot};

use super::Refusal;
use super::bill::Bill;
use super::client::ClientError;
use super::meter::Meter;
use super::route::Route;
use super::scrub::Scrubber;
use crate::base::text::with_causes;
use crate::egress::LINGER;
use crate::egress::gate::Gate;

/// These headers describe the provider's connection, or lead away from the route.
const DROPPED_HEADERS: [&str; 8] = [
    "alt-svc",
    "connection",
    "content-length",
    "keep-alive",
    "location",
    "set-cookie",
    "trailer",
    "transfer-encoding",
];

/// A provider goes on with an unstreamed call that was hung up on, and charges for it. So under a
/// cap its reply is awaited for this long.
const UNSTREAMED_PATIENCE: Duration = Duration::from_secs(120);

type Chunks = mpsc::Sender<io::Result<Bytes>>;
type Head = Result<Response<()>, Refusal>;

pub struct Streamed(mpsc::Receiver<io::Result<Bytes>>);

impl hyper::body::Body for Streamed {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        self.0.poll_recv(context).map(|chunk| chunk.map(|chunk| chunk.map(Frame::data)))
    }
}

/// Where Google takes the rest of an upload.
const UPLOAD_URL: &str = "x-goog-upload-url";

/// What is learnt from a reply. Settles when dropped, so a call counts however it ends.
pub struct Outcome {
    route: Arc<Route>,
    bill: Option<Bill>,
    /// The call may store something, which then is the run's own.
    creates: bool,
    meter: Meter,
    status: Option<u16>,
    chargeable: bool,
    complete: bool,
}

impl Outcome {
    pub fn new(route: Arc<Route>, bill: Option<Bill>, creates: bool) -> Self {
        let meter = Meter::default();
        Self { route, bill, creates, meter, status: None, chargeable: true, complete: false }
    }
}

impl Drop for Outcome {
    fn drop(&mut self) {
        let bill = self.bill.take();
        let (input, writes_text) = bill.as_ref().map_or((0, false), |b| (b.input, b.writes_text()));
        let meter = std::mem::take(&mut self.meter);
        let reading = self.chargeable.then(|| meter.finish(input, writes_text, self.complete));
        if let Some(id) = reading.as_ref().and_then(|reading| reading.id.as_ref())
            && self.creates
        {
            self.route.remember(id);
        }
        if let Some(bill) = bill {
            bill.settle(self.status, reading);
        }
    }
}

/// The exchange is a task of its own, and outlasts a client that hangs up by a moment: the true
/// count is in a stream's last event.
pub async fn forward(
    gate: Arc<Gate>,
    request: Request<Full<Bytes>>,
    mut outcome: Outcome,
    streams: bool,
) -> Result<Response<Streamed>, Refusal> {
    let (head_sender, head) = oneshot::channel();
    let (chunks, body) = mpsc::channel(8);
    tokio::spawn(async move {
        let _busy = gate.busy();
        let is_capped = outcome.bill.is_some() && gate.budget.limits().has_cap();
        let patience = if is_capped && !streams { UNSTREAMED_PATIENCE } else { LINGER };
        let abandoned = async {
            chunks.closed().await;
            tokio::time::sleep(patience).await;
        };
        tokio::select! {
            () = exchange(&gate, request, &mut outcome, head_sender, &chunks) => {}
            () = abandoned => {}
        }
        // Before the client sees the end, so that its next call meets the new balance.
        drop(outcome);
    });
    let head = head.await.map_err(|_| Refusal::upstream("the run is ending".to_owned()))??;
    Ok(head.map(|()| Streamed(body)))
}

/// Sending to a client that has left fails, and is no reason to stop counting.
async fn exchange(
    gate: &Gate,
    request: Request<Full<Bytes>>,
    outcome: &mut Outcome,
    head: oneshot::Sender<Head>,
    chunks: &Chunks,
) {
    let route = outcome.route.clone();
    let reply = route.pool.send(&gate.dialer, &route.origin, request).await;
    outcome.status = reply.as_ref().ok().map(|reply| reply.status().as_u16());
    outcome.chargeable = match &reply {
        Ok(reply) => reply.status().is_success(),
        Err(error) => matches!(error, ClientError::Unanswered(_)),
    };
    let (parts, body) = match reply {
        Ok(reply) => reply.into_parts(),
        Err(error) => {
            let problem = format!("cannot call {}: {}", route.origin, with_causes(&error));
            return drop(head.send(Err(Refusal::upstream(problem))));
        }
    };
    let scrubber = route.scrubber();
    let mut passed = pass_head(&route, &scrubber, parts.status, &parts.headers);
    if let Some(url) = passed.as_mut().ok().and_then(|head| head.headers_mut().get_mut(UPLOAD_URL))
        && let Some(inside) = url.to_str().ok().and_then(|url| route.upload_url(gate.address, url))
    {
        *url = inside;
    }
    let refused = passed.is_err();
    let _ = head.send(passed);
    if !refused && let Err(error) = pass_body(body, scrubber, outcome, chunks).await {
        let _ = chunks.send(Err(io::Error::other(error))).await;
    }
}

fn pass_head(route: &Route, scrubber: &Scrubber, status: StatusCode, headers: &HeaderMap) -> Head {
    let origin = &route.origin;
    if status.is_redirection() || status.is_informational() {
        return Err(Refusal::upstream(format!(
            "{origin} answered {status}, and a route follows no redirect; give --upstream the final URL"
        )));
    }
    if headers.get_all(CONTENT_ENCODING).iter().any(|coding| coding != "identity") {
        return Err(Refusal::upstream(format!(
            "{origin} compressed its reply though asked not to"
        )));
    }
    let mut head = Response::new(());
    *head.status_mut() = status;
    for (name, value) in headers {
        let shows_key = scrubber.finds(name.as_ref()) || scrubber.finds(value.as_bytes());
        if !shows_key && !DROPPED_HEADERS.contains(&name.as_str()) {
            head.headers_mut().append(name, value.clone());
        }
    }
    Ok(head)
}

async fn pass_body(
    mut body: Incoming,
    mut scrubber: Scrubber<'_>,
    outcome: &mut Outcome,
    chunks: &Chunks,
) -> hyper::Result<()> {
    while let Some(frame) = body.frame().await {
        let Ok(chunk) = frame?.into_data() else { continue };
        if outcome.bill.is_some() || outcome.creates {
            outcome.meter.feed(&chunk);
        }
        let _ = chunks.send(Ok(scrubber.feed(chunk))).await;
    }
    outcome.complete = true;
    let _ = chunks.send(Ok(scrubber.finish())).await;
    Ok(())
}
