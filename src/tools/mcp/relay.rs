//! What the relay's threads share. One reads the client, one the server, and one takes calls
//! through the gate in their order, so that a busy side never stops the other from being heard.

use std::collections::HashMap;
use std::error::Error;
use std::fs::File;
use std::io::{self, BufReader, PipeReader, PipeWriter, Write};
use std::os::fd::AsFd;
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio::sync::oneshot;

use super::Options;
use super::calls::Work;
use super::catalogue::Catalogue;
use super::elicitation::Questions;
use super::pins::Pins;
use super::rounds::{Identity, Paused};
use crate::audit::Chain;
use crate::base::text::{tell, with_causes};
use crate::config::gateway::DEFAULT_TENANT;
use crate::tools::{Caller, Gate};

/// Calls that wait for the gate. The client is not read past them.
const QUEUE: usize = 64;
const READ_BYTES: usize = 64 << 10;
/// How long a server may outlive its client.
pub const LINGER: Duration = Duration::from_secs(5);

pub struct Relay {
    pub gate: Gate,
    pub chain: Chain,
    pub runtime: Runtime,
    pub caller: Caller,
    pub options: Options,
    pub pins: Pins,
    /// What the server was given and must not repeat.
    pub secrets: Vec<String>,
    /// Whether the client opened a session, in which it may be sent notifications.
    pub has_session: AtomicBool,
    /// Whether it said then that it can show a form.
    pub can_elicit: AtomicBool,
    catalogue: Mutex<Catalogue>,
    questions: Mutex<Questions>,
    paused: Mutex<Paused>,
    /// By the JSON text of the id.
    requests: Mutex<HashMap<String, Open>>,
    client: Mutex<File>,
    server: Mutex<Option<PipeWriter>>,
}

/// A request that the server has not answered.
pub struct Open {
    pub id: Value,
    pub method: String,
    pub stage: Stage,
}

pub enum Stage {
    /// At the gate. Dropping this withdraws the call.
    Waiting { _wanted: oneshot::Sender<()> },
    /// With the server.
    Sent(Option<SentCall>),
    /// Our own listing of the tools, which takes the next page's cursor.
    Own(mpsc::Sender<Result<Value, String>>),
}

pub struct SentCall {
    /// What its events say of it.
    pub about: Value,
    pub identity: Option<Identity>,
}

impl Relay {
    pub fn new(
        gate: Gate,
        name: &str,
        pins: Pins,
        options: Options,
        secrets: Vec<String>,
        server: PipeWriter,
    ) -> Result<Arc<Self>, Box<dyn Error>> {
        let caller = Caller::new("mcp", DEFAULT_TENANT, &format!("mcp/{name}"), options.trust);
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        Ok(Arc::new(Self {
            chain: Chain::open(&gate.state)?,
            gate,
            runtime: runtime.worker_threads(1).enable_all().build()?,
            caller,
            pins,
            options,
            secrets,
            has_session: AtomicBool::new(false),
            can_elicit: AtomicBool::new(false),
            catalogue: Mutex::default(),
            questions: Mutex::default(),
            paused: Mutex::default(),
            requests: Mutex::default(),
            client: Mutex::new(io::stdout().as_fd().try_clone_to_owned()?.into()),
            server: Mutex::new(Some(server)),
        }))
    }

    /// Returns when the server has closed its output.
    pub fn run(
        self: Arc<Self>,
        server: PipeReader,
        supervisor: Option<Pid>,
    ) -> Result<(), Box<dyn Error>> {
        let (queue, work) = mpsc::sync_channel(QUEUE);
        let relay = self.clone();
        thread::Builder::new().spawn(move || {
            relay.take_calls(work);
            lock(&relay.server).take();
            thread::sleep(LINGER);
            if let Some(supervisor) = supervisor.filter(|pid| *pid == Pid::parent()) {
                let _ = kill(supervisor, Signal::SIGTERM);
            }
        })?;
        let (relay, calls): (_, SyncSender<Work>) = (self.clone(), queue.clone());
        thread::Builder::new().spawn(move || {
            let heard =
                relay.hear_client(BufReader::with_capacity(READ_BYTES, io::stdin()), &calls);
            heard.err().iter().for_each(|error| tell(&format!("cannot read the client: {error}")));
            let _ = calls.send(Work::End);
        })?;
        let heard = self.hear_server(BufReader::with_capacity(READ_BYTES, server), &queue);
        let unanswered = self.requests().drain().count();
        // Waiting for this one also gets every earlier event written.
        let ended = self.caller.event("mcp_ended", json!({"unanswered": unanswered}));
        self.runtime.block_on(self.gate.recorder.record(ended))?;
        Ok(heard?)
    }

    pub fn requests(&self) -> MutexGuard<'_, HashMap<String, Open>> {
        lock(&self.requests)
    }

    pub fn catalogue(&self) -> MutexGuard<'_, Catalogue> {
        lock(&self.catalogue)
    }

    pub fn questions(&self) -> MutexGuard<'_, Questions> {
        lock(&self.questions)
    }

    pub fn paused(&self) -> MutexGuard<'_, Paused> {
        lock(&self.paused)
    }

    /// A side that has left shows on the next read from it.
    pub fn tell_client(&self, line: &[u8]) {
        let _ = lock(&self.client).write_all(line);
    }

    pub fn tell_server(&self, line: &[u8]) {
        let _ = lock(&self.server).as_mut().map(|server| server.write_all(line));
    }

    /// Records what is no action, and so need not be waited for.
    pub fn note(&self, action: &str, details: Value) {
        self.gate.recorder.record_later(self.caller.event(action, details));
    }

    pub fn note_dropped(&self, from: &str, error: &dyn Error) {
        self.note("mcp_message_dropped", json!({"from": from, "error": with_causes(error)}));
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
