//! The checks, in order: kill switch, sanitizer, guardian, permissions, approval.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError, RwLock, mpsc};
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use tokio::sync::{Semaphore, oneshot, watch};

use super::approvals::{Approvals, Decision, Pending};
use super::registry::{self, Registry, Tool};
use super::timestamp;
use super::tokens::Tokens;
use super::{Caller, KillSwitch, Permissions, RecordError, Recorder, Refusal, Totals};
use crate::audit::{self, AuditError, Chain, Event};
use crate::base::redact;
use crate::base::state::State;
use crate::base::text::with_causes;
use crate::base::toml_file::TomlError;
use crate::base::units::Span;
use crate::config::Config;
use crate::config::tools::Tier;
use crate::screen::{Guardian, RuleError, Sanitizer, Severity, Trust, Verdict};

/// For each credential. A person has to read them all.
const MAX_WAITING: usize = 32;
/// A longer text is screened off the runtime's threads.
const QUICK_TEXT_BYTES: usize = 16 << 10;
/// Longer arguments are recorded as one fingerprint.
const MAX_RECORDED_BYTES: usize = 16 << 10;

#[derive(Debug, thiserror::Error)]
pub enum GateError {
    #[error(transparent)]
    Config(#[from] TomlError),
    #[error(transparent)]
    Rules(#[from] RuleError),
    #[error("the tool `{name}` in config.toml is not valid: {problem}")]
    Tool { name: String, problem: String },
    #[error("{0}")]
    Variable(String),
    #[error(transparent)]
    Audit(#[from] AuditError),
    #[error(transparent)]
    Record(#[from] RecordError),
    #[error("cannot start a thread")]
    Thread(#[source] io::Error),
    #[error("cannot set the kill switch {path}")]
    KillSwitch { path: PathBuf, source: io::Error },
    #[error("the kill switch is on, but not every run has ended")]
    Runs(#[from] crate::records::RunError),
}

/// What one reading of config.toml gave.
pub struct Rules {
    pub config: Config,
    pub tools: Registry,
    pub sanitizer: Sanitizer,
}

impl Rules {
    pub fn load(state: &State) -> Result<Self, GateError> {
        let mut config = Config::load(state)?;
        config.gateway.complete(state).map_err(GateError::Variable)?;
        Ok(Self {
            tools: registry::load(&config.tools, config.gateway.tool_timeout(), state)?,
            sanitizer: Sanitizer::new(&config.screen)?,
            config,
        })
    }

    pub fn tools_for(&self, caller: &Caller) -> impl Iterator<Item = &Tool> {
        self.tools.values().filter(|tool| tool.permissions.check(caller, &tool.name).is_ok())
    }
}

/// Another way for a person to decide, beside the approval store. `None` withdraws the call.
pub type Elsewhere<'a> = Pin<Box<dyn Future<Output = Option<Decision>> + Send + 'a>>;

type Scan = Box<dyn FnOnce() + Send>;

pub struct Gate {
    pub state: State,
    pub recorder: Recorder,
    pub approvals: Approvals,
    pub kill_switch: KillSwitch,
    pub totals: Totals,
    /// The default tenant's.
    pub workspace: PathBuf,
    rules: RwLock<Arc<Rules>>,
    guardian: Guardian,
    /// One thread screens all long texts. That takes many times their size in memory, and the
    /// allocator would keep as much for each thread that has done it.
    long_scans: Arc<tokio::sync::Mutex<mpsc::Sender<Scan>>>,
    waiting: Mutex<HashMap<String, Arc<Semaphore>>>,
    closing: watch::Sender<bool>,
}

/// Records its event unless the work that it guards runs to its end.
pub struct IfDropped<'a>(pub &'a Recorder, pub Option<Event>);

impl Drop for IfDropped<'_> {
    fn drop(&mut self) {
        self.1.take().into_iter().for_each(|event| self.0.record_later(event));
    }
}

impl Gate {
    /// Starts threads. `workspace` is a real path.
    pub fn open(state: &State, rules: Rules, workspace: &Path) -> Result<Self, GateError> {
        let (long_scans, scans) = mpsc::channel::<Scan>();
        let screen = move || scans.into_iter().for_each(|scan| scan());
        std::thread::Builder::new()
            .name("screen".into())
            .spawn(screen)
            .map_err(GateError::Thread)?;
        Ok(Self {
            long_scans: Arc::new(long_scans.into()),
            state: state.clone(),
            recorder: Recorder::start(Chain::open(state)?).map_err(GateError::Thread)?,
            approvals: Approvals::new(state),
            kill_switch: KillSwitch::new(state),
            totals: Totals::default(),
            workspace: workspace.to_owned(),
            rules: RwLock::new(Arc::new(rules)),
            guardian: Guardian::without_rate_limit(),
            waiting: Mutex::default(),
            closing: watch::Sender::default(),
        })
    }

    pub fn rules(&self) -> Arc<Rules> {
        self.rules.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Calls that have been launched keep the rules that they began with.
    pub fn replace_rules(&self, rules: Rules) {
        *self.rules.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(rules);
    }

    /// Refuses the calls that wait for approval, now and from now on.
    pub fn close(&self) {
        self.closing.send_replace(true);
    }

    pub fn is_closing(&self) -> bool {
        *self.closing.borrow()
    }

    /// The sanitizer, then the guardian, at the caller's trust.
    pub async fn screen(&self, caller: &Caller, text: &str) -> Result<Verdict, Refusal> {
        let verdict = self.scan(text, caller.trust).await?;
        let assessment = self.guardian.assess(&caller.token_id, text, caller.trust);
        let event = |kind: &str, severity: Option<Severity>, details: Value, mitigated: bool| {
            let details = json!({
                "eventType": kind, "severity": severity, "source": caller.trust,
                "details": details, "mitigated": mitigated,
            });
            caller.event("security_event", details)
        };
        if verdict.blocked {
            let severity = verdict.findings.iter().map(|finding| finding.severity).max();
            let details = findings(&verdict, text);
            self.recorder.record(event("injection_detected", severity, details, true)).await?;
            return Err(Refusal::Injection(verdict));
        }
        if assessment.escalate {
            let (level, blocked) = (assessment.level, assessment.blocked);
            let event = event("suspicious_behavior", level, json!(assessment), blocked);
            self.recorder.record(event).await?;
        }
        if assessment.blocked { Err(Refusal::Suspicious(assessment)) } else { Ok(verdict) }
    }

    /// Screens what `tool` gave back, and records it if that is blocked.
    pub async fn screen_output(
        &self,
        caller: &Caller,
        tool: &str,
        text: &str,
        trust: Trust,
    ) -> Result<Verdict, Refusal> {
        let verdict = self.scan(text, trust).await?;
        if verdict.blocked {
            let mut details = findings(&verdict, text);
            details["tool"] = tool.into();
            self.recorder.record(caller.event("tool_output_withheld", details)).await?;
        }
        Ok(verdict)
    }

    async fn scan(&self, text: &str, trust: Trust) -> Result<Verdict, Refusal> {
        let rules = self.rules();
        if text.len() <= QUICK_TEXT_BYTES {
            return Ok(rules.sanitizer.scan(text, trust)?);
        }
        // The text is copied only when its turn comes.
        let turn = self.long_scans.clone().lock_owned().await;
        let (text, (sender, scanned)) = (text.to_owned(), oneshot::channel());
        let queue = turn.clone();
        let _ = queue.send(Box::new(move || {
            let _turn = turn;
            let _ = sender.send(rules.sanitizer.scan(&text, trust));
        }));
        Ok(scanned.await.map_err(|_| Refusal::Closing)??)
    }

    /// Every check, for a call that the gate does not launch itself. Gives the approval's id, if
    /// one was needed. Record the call before making it.
    pub async fn admit(
        &self,
        caller: &Caller,
        tool: &str,
        permissions: &Permissions,
        arguments: &Value,
        elsewhere: Option<Elsewhere<'_>>,
    ) -> Result<Option<String>, Refusal> {
        let admitted = async {
            self.permit(caller, tool, permissions, arguments).await?;
            if !permissions.tier.needs_approval() {
                return Ok(None);
            }
            self.await_approval(caller, tool, permissions.tier, arguments, None, elsewhere)
                .await
                .map(Some)
        };
        self.on_the_record(caller, tool, arguments, admitted.await).await
    }

    pub(super) async fn permit(
        &self,
        caller: &Caller,
        tool: &str,
        permissions: &Permissions,
        arguments: &Value,
    ) -> Result<(), Refusal> {
        self.check_kill_switch()?;
        let mut text = String::new();
        gather_text(arguments, &mut text);
        self.screen(caller, &text).await?;
        permissions.check(caller, tool)
    }

    /// Records nothing.
    pub fn check_kill_switch(&self) -> Result<(), Refusal> {
        if self.kill_switch.is_on() { Err(Refusal::KillSwitch) } else { Ok(()) }
    }

    fn check_token(&self, caller: &Caller) -> Result<(), Refusal> {
        let has_ended = Tokens::new(&self.state).has_ended(&caller.token_id)?;
        if has_ended { Err(Refusal::TokenEnded) } else { Ok(()) }
    }

    /// Waits for a person, by default for `approval_timeout`. Gives the approval's id.
    pub async fn await_approval(
        &self,
        caller: &Caller,
        tool: &str,
        tier: Tier,
        arguments: &Value,
        patience: Option<Span>,
        elsewhere: Option<Elsewhere<'_>>,
    ) -> Result<String, Refusal> {
        let _place = self.places(caller).try_acquire_owned().or(Err(Refusal::TooManyWaiting))?;
        let patience = patience.unwrap_or(self.rules().config.gateway.approval_timeout);
        let id = self.approvals.store.new_id()?;
        let about = json!({"approval": id, "tool": tool, "arguments": for_the_chain(arguments)});
        self.recorder.record(caller.event("approval_requested", about.clone())).await?;
        let mut unanswered =
            IfDropped(&self.recorder, Some(caller.event("approval_withdrawn", about.clone())));

        let from_now = |span| timestamp(SystemTime::now() + span);
        let pending = Pending {
            id: id.clone(),
            tool: tool.to_owned(),
            tier,
            arguments: arguments.clone(),
            caller: caller.clone(),
            requested_at: from_now(Duration::ZERO),
            expires_at: from_now(patience.0),
        };
        let mut closing = self.closing.subscribe();
        let elsewhere = elsewhere.unwrap_or_else(|| Box::pin(std::future::pending()));
        let (decision, decider) = tokio::select! {
            decided = self.approvals.store.post(&id)?.decision::<Decision>(&pending) => {
                let (decision, decider) = decided.map_err(|error| self.approvals.store.failed(error))?;
                (decision, Some(decider))
            }
            decided = elsewhere => (decided.ok_or(Refusal::Withdrawn)?, None),
            () = tokio::time::sleep(patience.0) => {
                unanswered.1 = Some(caller.event("approval_lapsed", about));
                return Err(Refusal::Lapsed(patience));
            }
            _ = closing.wait_for(|closing| *closing) => return Err(Refusal::Closing),
        };
        let action = if decision.approved { "approval_granted" } else { "approval_denied" };
        let mut details = json!({"approval": id, "tool": tool, "reason": decision.reason});
        details["for"] = caller.origin();
        let stopped = self.check_kill_switch().and_then(|()| self.check_token(caller));
        if let (Err(refusal), true) = (&stopped, decision.approved) {
            details["error"] = refusal.to_string().into();
        }
        self.recorder.record(decision.by.event(action, details)).await?;
        unanswered.1 = None;
        if let Some(mut decider) = decider {
            let _ = decider.send(&true).await;
        }
        if !decision.approved {
            return Err(Refusal::Denied(decision.reason));
        }
        stopped.map(|()| id)
    }

    fn places(&self, caller: &Caller) -> Arc<Semaphore> {
        let mut waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        let places = waiting.entry(caller.token_id.clone());
        places.or_insert_with(|| Arc::new(Semaphore::new(MAX_WAITING))).clone()
    }

    /// Records `result` if it is a refusal.
    pub(super) async fn on_the_record<T>(
        &self,
        caller: &Caller,
        tool: &str,
        arguments: &Value,
        result: Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        if let Err(refusal) = &result {
            let details = json!({
                "tool": for_the_chain(&tool.into()),
                "arguments": for_the_chain(arguments),
                "code": refusal.code().0,
                "error": with_causes(refusal),
            });
            self.recorder.record(caller.event("tool_refused", details)).await?;
        }
        result
    }
}

fn findings(verdict: &Verdict, text: &str) -> Value {
    let findings = &verdict.findings[..verdict.findings.len().min(20)];
    let text = audit::fingerprint(text.as_bytes());
    json!({"riskScore": verdict.risk_score, "threats": findings, "text": text})
}

/// Every key and string, a line each.
pub fn gather_text(value: &Value, text: &mut String) {
    match value {
        Value::String(string) => text.extend([string, "\n"]),
        Value::Array(items) => items.iter().for_each(|item| gather_text(item, text)),
        Value::Object(fields) => fields.iter().for_each(|(key, field)| {
            text.extend([key, "\n"]);
            gather_text(field, text);
        }),
        _ => {}
    }
}

/// Arguments as the chain may hold them: redacted, with prose as its length and hash.
pub fn for_the_chain(arguments: &Value) -> Value {
    fn hide_prose(value: &mut Value) {
        match value {
            Value::String(text) => {
                *value = audit::arguments(&[text.as_str().into()], false)[0].take()
            }
            Value::Array(items) => items.iter_mut().for_each(hide_prose),
            Value::Object(fields) => fields.values_mut().for_each(hide_prose),
            _ => {}
        }
    }
    let mut kept = arguments.clone();
    redact::json(&mut kept);
    hide_prose(&mut kept);
    if kept.to_string().len() <= MAX_RECORDED_BYTES {
        kept
    } else {
        audit::fingerprint(arguments.to_string().as_bytes())
    }
}
