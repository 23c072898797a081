//! A server over streamable HTTP, made to look like one on a pair of pipes, so that the relay
//! treats both alike.

mod endpoint;
mod events;
mod headers;

use std::collections::HashMap;
use std::io::{self, BufReader, PipeReader, PipeWriter, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper::{Method, Response, StatusCode};
use serde_json::json;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

pub use self::endpoint::{Endpoint, RemoteError, holds_credential};
use self::events::Events;
use self::headers::Mirrored;
use super::message::{self, Kind, MAX_LINE_BYTES, Message, REFUSED};
use super::relay::{LINGER, lock};
use crate::base::redact;
use crate::base::text::{tell, with_causes};

const SESSION: &str = "mcp-session-id";
/// For a notification or a response, which later messages wait behind.
const NOTICE_PATIENCE: Duration = Duration::from_secs(30);
const RECONNECT_AFTER: Duration = Duration::from_secs(1);
/// Of a stream, in a row, that bring nothing.
const MAX_RECONNECTS: u32 = 5;

struct Bridge {
    endpoint: Endpoint,
    relay: Mutex<Option<PipeWriter>>,
    mirrored: Mutex<Mirrored>,
    session: Mutex<Session>,
    /// Held while a lost session is replaced.
    renewing: tokio::sync::Mutex<()>,
}

/// Before MCP 2026-07-28.
#[derive(Default)]
struct Session {
    id: Option<String>,
    version: Option<String>,
    /// The client's `initialize`.
    greeting: Option<Arc<Message>>,
    listener: Option<JoinHandle<()>>,
}

/// Returns when `input` has ended, and closes `output`.
pub fn bridge(endpoint: Endpoint, input: PipeReader, output: PipeWriter) -> io::Result<()> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let _inside = runtime.enter();
    let (mirrored, session, renewing) = Default::default();
    let relay = Mutex::new(Some(output));
    let bridge = Arc::new(Bridge { endpoint, relay, mirrored, session, renewing });
    let (mut input, mut open) = (BufReader::new(input), HashMap::<String, JoinHandle<()>>::new());
    while let Some(read) = Message::read(&mut input)? {
        let Ok(message) = read else { continue };
        open.retain(|_, task| !task.is_finished());
        if message.kind == Kind::Request {
            open.insert(message.id().to_string(), tokio::spawn(bridge.clone().ask(message)));
            continue;
        }
        // Without a session, closing the request's stream is all that cancels it.
        if message.method() == "notifications/cancelled" {
            open.remove(&message.params()["requestId"].to_string()).inspect(|task| task.abort());
            if lock(&bridge.session).version.is_none() {
                continue;
            }
        }
        if let Ok(Err(error)) = runtime.block_on(timeout(NOTICE_PATIENCE, bridge.notify(&message)))
        {
            tell(&redact::text(&with_causes(&error)));
        }
    }
    let answered = async {
        for task in open.into_values() {
            let _ = task.await;
        }
    };
    let _ = runtime.block_on(timeout(LINGER, answered));
    if lock(&bridge.session).id.is_some() {
        let headers = bridge.session_headers();
        let goodbye = bridge.endpoint.send(Method::DELETE, &headers, Default::default());
        let _ = runtime.block_on(timeout(LINGER, goodbye));
    }
    lock(&bridge.relay).take();
    Ok(())
}

impl Bridge {
    /// Every request gets an answer, if only our error.
    async fn ask(self: Arc<Self>, request: Message) {
        let request = Arc::new(request);
        let asked = async {
            let session = lock(&self.session).id.clone();
            let mut response = self.post(&request).await?;
            // The server has forgotten the session, and so has not acted on the request.
            if response.status() == StatusCode::NOT_FOUND && session.is_some() {
                self.renew(session).await?;
                response = self.post(&request).await?;
            }
            self.await_answer(&request, response).await
        };
        let answer = asked.await.map(|answer| answer.line).unwrap_or_else(|error| {
            message::error(request.id(), REFUSED, &redact::text(&with_causes(&error)))
        });
        self.pass_on(&answer);
    }

    async fn notify(self: &Arc<Self>, message: &Message) -> Result<(), RemoteError> {
        check(self.post(message).await?.status())?;
        if message.method() == "notifications/initialized" {
            let listener = tokio::spawn(self.clone().listen());
            lock(&self.session).listener.replace(listener).inspect(|earlier| earlier.abort());
        }
        Ok(())
    }

    async fn post(&self, message: &Message) -> Result<Response<Incoming>, RemoteError> {
        let mut headers = lock(&self.mirrored).headers(message);
        if headers.is_empty() && message.method() != "initialize" {
            headers = self.session_headers();
        }
        self.endpoint.send(Method::POST, &headers, message.line.clone().into()).await
    }

    fn session_headers(&self) -> Vec<(String, String)> {
        let session = lock(&self.session);
        let headers = [(SESSION, &session.id), ("mcp-protocol-version", &session.version)];
        headers
            .into_iter()
            .filter_map(|(name, value)| Some((name.into(), value.clone()?)))
            .collect()
    }

    async fn renew(self: &Arc<Self>, lost: Option<String>) -> Result<(), RemoteError> {
        let _alone = self.renewing.lock().await;
        let greeting = {
            let session = lock(&self.session);
            session.greeting.clone().filter(|_| session.id == lost)
        };
        let Some(greeting) = greeting else { return Ok(()) };
        self.await_answer(&greeting, self.post(&greeting).await?).await?;
        let ready = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
        self.notify(&Message::new(Kind::Notification, ready)).await
    }

    /// Passes on whatever else the reply holds.
    async fn await_answer(
        &self,
        request: &Arc<Message>,
        response: Response<Incoming>,
    ) -> Result<Message, RemoteError> {
        let is_greeting = request.method() == "initialize";
        if is_greeting && response.status().is_success() {
            let id = response.headers().get(SESSION).and_then(|id| id.to_str().ok());
            let mut session = lock(&self.session);
            (session.id, session.greeting) = (id.map(str::to_owned), Some(request.clone()));
        }
        let answer = match is_stream(&response) {
            true => self.follow(response, Some(request)).await?,
            false => self.read_whole(response, request).await?,
        };
        let result = &answer.body["result"];
        if is_greeting {
            lock(&self.session).version = result["protocolVersion"].as_str().map(str::to_owned);
        } else if request.method() == "tools/list" {
            lock(&self.mirrored).learn(result);
        }
        Ok(answer)
    }

    async fn read_whole(
        &self,
        response: Response<Incoming>,
        request: &Message,
    ) -> Result<Message, RemoteError> {
        let (status, mut body, mut bytes) = (response.status(), response.into_body(), Vec::new());
        while let Some(frame) = body.frame().await {
            bytes.extend(frame?.data_ref().map_or(&[][..], |data| data));
            if bytes.len() as u64 >= MAX_LINE_BYTES {
                return Err(RemoteError::TooLarge);
            }
        }
        match Message::parse(self.endpoint.without_secrets(bytes)) {
            Ok(answer) if answer.answers(request) => Ok(answer),
            // A server that refuses a request unread does not know its id. A proxy's own kind of
            // error is no JSON-RPC, so a client would drop it and go on waiting.
            Ok(Message { body, .. })
                if body["error"]["code"].is_i64() && body["error"]["message"].is_string() =>
            {
                let body = json!({"jsonrpc": "2.0", "id": request.id(), "error": body["error"]});
                Ok(Message::new(Kind::Response, body))
            }
            _ => check(status).and(Err(RemoteError::Unanswered)),
        }
    }

    /// What the server says unasked. It need not offer such a stream.
    async fn listen(self: Arc<Self>) {
        if let Ok(Some(stream)) = self.open_stream(None).await {
            let _ = self.follow(stream, None).await;
        }
    }

    async fn open_stream(
        &self,
        after: Option<String>,
    ) -> Result<Option<Response<Incoming>>, RemoteError> {
        let mut headers = self.session_headers();
        headers.extend(after.map(|id| ("last-event-id".into(), id)));
        let response = self.endpoint.send(Method::GET, &headers, Default::default()).await?;
        Ok(Some(response).filter(is_stream))
    }

    /// Passes on a stream's messages up to the answer to `request`, and resumes it if it breaks.
    async fn follow(
        &self,
        stream: Response<Incoming>,
        request: Option<&Arc<Message>>,
    ) -> Result<Message, RemoteError> {
        let (mut body, mut events, mut reconnects) = (stream.into_body(), Events::default(), 0);
        loop {
            while let Some(Ok(frame)) = body.frame().await {
                reconnects = 0;
                for data in events.feed(&frame.into_data().unwrap_or_default()) {
                    match Message::parse(self.endpoint.without_secrets(data)) {
                        Ok(message) if request.is_some_and(|it| message.answers(it)) => {
                            return Ok(message);
                        }
                        Ok(message) => self.pass_on(&message.line),
                        Err(malformed) => tell(&with_causes(&malformed.error)),
                    }
                }
                if events.held_bytes() as u64 >= MAX_LINE_BYTES {
                    return Err(RemoteError::TooLarge);
                }
            }
            reconnects += 1;
            if reconnects > MAX_RECONNECTS || (request.is_some() && events.last_id.is_none()) {
                return Err(RemoteError::Unanswered);
            }
            events.restart();
            sleep(events.retry.unwrap_or(RECONNECT_AFTER)).await;
            let resumed = self.open_stream(events.last_id.clone()).await?;
            body = resumed.ok_or(RemoteError::Unanswered)?.into_body();
        }
    }

    fn pass_on(&self, line: &[u8]) {
        let _ = lock(&self.relay).as_mut().map(|relay| relay.write_all(line));
    }
}

fn is_stream(response: &Response<Incoming>) -> bool {
    let kind =
        response.headers().get(CONTENT_TYPE).map(|kind| kind.as_bytes().to_ascii_lowercase());
    response.status().is_success()
        && kind.is_some_and(|kind| kind.starts_with(b"text/event-stream"))
}

fn check(status: StatusCode) -> Result<(), RemoteError> {
    match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(RemoteError::Unauthorized(status)),
        _ if status.is_success() => Ok(()),
        _ => Err(RemoteError::Status(status)),
    }
}
