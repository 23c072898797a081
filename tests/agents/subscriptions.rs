//! Subscription logins that stay outside. One server on loopback plays every provider, behind the
//! proxy that the supervisor is told to use.

use std::io::{self, BufRead, BufReader};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use crate::mock_model::server::{Seen, Server, respond};
use crate::mock_model::{REPLY, Script};
use crate::support::{Finished, finish, finished, installed, read, wait_until, write};
use crate::{Desk, ERRAND, KEY, offline};

const CERTIFY: &str = "
    key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
    openssl req -x509 $key -subj /CN=authority -keyout ca.key -out ca.pem
    openssl req -x509 $key -subj /CN=site -keyout site.key -out site.pem -CA ca.pem -CAkey ca.key \
        -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:chatgpt.com,DNS:*.openai.com,\
DNS:*.anthropic.com,DNS:*.claude.com,DNS:*.googleapis.com,DNS:*.github.com,DNS:*.githubcopilot.com";

const LONG_AGO: u64 = 1000;
const FAR_OFF: u64 = 4_000_000_000;

/// The access token after so many renewals.
fn access(renewals: usize, expires: u64) -> String {
    let account = json!({"chatgpt_account_id": "acct", "chatgpt_plan_type": "plus"});
    let claims = json!({"exp": expires, "https://api.openai.com/auth": account});
    format!("e30.{}.{}-{renewals}", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()), *KEY)
}

fn refresh(renewals: usize) -> String {
    format!("{}-refresh-{renewals}", *KEY)
}

struct Providers<'a> {
    desk: &'a Desk,
    server: Server,
    front: Child,
    port: String,
    /// Each makes the earlier tokens invalid.
    renewals: Arc<Mutex<usize>>,
}

impl<'a> Providers<'a> {
    fn start(desk: &'a Desk) -> Self {
        let (fx, renewals) = (&desk.fx, Arc::<Mutex<usize>>::default());
        finish(fx.command("sh").args(["-ec", CERTIFY]).current_dir(&fx.outside)).ok();
        let count = renewals.clone();
        let server = Server::start(move |seen, stream| answer(seen, stream, &count));
        let mut front = fx.command("python3");
        front.args(["-c", include_str!("tls_front.py"), &server.port.to_string()]);
        front.current_dir(&fx.outside).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut front = front.spawn().unwrap();
        let port = BufReader::new(front.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { desk, server, front, port, renewals }
    }

    fn join(&self, mut command: Command) -> Command {
        command.env("HTTPS_PROXY", format!("http://127.0.0.1:{}", self.port));
        command.env("SSL_CERT_FILE", self.desk.fx.outside.join("ca.pem"));
        command
    }

    /// A shell under Codex's profile, with `call METHOD PATH` for a request with the token it finds.
    fn shell(&self, flags: &[&str], script: &str) -> Command {
        let script = format!(
            r#"token=$(sed -n 's/.*"access_token": "\(.*\)".*/\1/p' ~/.codex/auth.json)
            call() {{ curl -s -X$1 -H "Authorization: Bearer $token" -d '{{"model": "m"}}' https://chatgpt.com/backend-api/$2; }}
            {script}"#
        );
        self.join(self.desk.fx.confined_command(&[&["--profile=codex"], flags].concat(), &script))
    }

    fn renewals(&self) -> usize {
        *self.renewals.lock().unwrap()
    }

    fn store(&self, file: &str, login: Value) -> PathBuf {
        write(self.desk.fx.home.join(file), format!("{login:#}"))
    }

    fn store_for_codex(&self, expires: u64) -> PathBuf {
        let token = access(0, expires);
        let tokens = json!({
            "id_token": token, "access_token": token, "refresh_token": refresh(0), "account_id": "acct",
        });
        let login = json!({"auth_mode": "chatgpt", "OPENAI_API_KEY": *KEY, "tokens": tokens});
        self.store(".codex/auth.json", login)
    }

    /// One turn under a cap, in which the agent's shell looks for the tokens.
    #[track_caller]
    fn turn(&self, line: &str) -> Finished {
        let metered = || {
            let calls = self.desk.fx.plain("grep -hs model_call ~/.ari/audit/*.jsonl").stdout;
            calls.lines().filter(|call| call.contains(r#""total":120"#)).count()
        };
        let before = metered();
        let done = finish(&mut self.join(self.desk.run(&["--max-tokens=10M"], line)));
        assert!(done.stdout.contains(REPLY), "{done:#?}\n{:#?}", self.targets());
        assert!(
            done.stderr.contains(" model calls") && !done.stderr.contains("denied: call"),
            "{done:#?}"
        );
        assert!(!done.stderr.contains("inside the sandbox"), "{done:#?}");
        let found = self.desk.fx.plain(&format!("grep -rl {} . ~/.ari", *KEY));
        assert_eq!(
            (&*found.stdout, &*read(self.desk.fx.workspace.join("made.txt"))),
            ("", "done\n")
        );
        self.desk.fx.plain("rm made.txt").ok();
        // The command and the reply. The agent's exit may cut off a later call, as for a title.
        assert!(metered() >= before + 2, "{done:#?}");
        done.ok()
    }

    #[track_caller]
    fn assert_renewed_once(&self, file: PathBuf) {
        let saved = read(file);
        assert_eq!(self.renewals(), 1);
        assert!(saved.contains(&refresh(1)) && saved.contains(&access(1, FAR_OFF)), "{saved}");
    }

    fn targets(&self) -> Vec<String> {
        self.server.requests().into_iter().map(|seen| seen.target).collect()
    }
}

impl Drop for Providers<'_> {
    fn drop(&mut self) {
        let _ = self.front.kill().and_then(|()| self.front.wait());
    }
}

fn answer(seen: &Seen, stream: &mut TcpStream, renewals: &Mutex<usize>) -> io::Result<()> {
    let mut reply = |status, body: Value| {
        respond(stream, status, "Content-Type: application/json\r\n", body.to_string())
    };
    let (path, mut count) = (seen.target.split('?').next().unwrap(), renewals.lock().unwrap());
    if path.ends_with("/token") {
        let body = String::from_utf8_lossy(&seen.body);
        let has_client = body.contains("client_id")
            && (seen.header("host") != Some("oauth2.googleapis.com")
                || body.contains("client_secret"));
        if !has_client || !body.contains(&refresh(*count)) {
            return reply(400, json!({"error": "invalid_grant"}));
        }
        *count += 1;
        let (token, next) = (access(*count, FAR_OFF), refresh(*count));
        return reply(
            200,
            json!({"access_token": token, "refresh_token": next, "expires_in": 3600}),
        );
    }
    if !seen.key().is_some_and(|key| key.ends_with(&format!("{}-{count}", *KEY))) {
        return reply(401, json!({"error": {"message": "the token has expired"}}));
    }
    drop(count);
    let body = match path {
        "/backend-api/wham/accounts/check" => json!({"accounts": [{
            "id": "acct", "plan_type": "plus", "structure": "personal",
            "workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT",
        }]}),
        "/backend-api/wham/usage" => json!({"echo": seen.key()}),
        "/tokeninfo" => json!({"expires_in": 3000, "scope": "all"}),
        "/v1internal:loadCodeAssist" => {
            json!({"currentTier": {"id": "free-tier"}, "cloudaicompanionProject": "p"})
        }
        "/v1internal:streamGenerateContent" => return answer_as_google(seen, stream),
        "/copilot_internal/user" => json!({
            "login": "me", "copilot_plan": "individual", "chat_enabled": true,
            "endpoints": {"api": "https://api.githubcopilot.com"},
        }),
        "/models" => json!({"data": [{
            "id": "gpt-5.4", "name": "GPT", "version": "1", "vendor": "OpenAI", "model_picker_enabled": true,
            "policy": {"state": "enabled"}, "supported_endpoints": ["/responses"],
            "capabilities": {
                "family": "gpt-5.4", "type": "chat", "supports": {"tool_calls": true, "streaming": true},
                "limits": {"max_prompt_tokens": 200_000, "max_output_tokens": 4000, "max_context_window_tokens": 256_000},
            },
        }]}),
        _ => return errand().answer(seen, stream),
    };
    reply(200, body)
}

fn errand() -> Script {
    Script { command: Some(ERRAND.into()), ..Script::default() }
}

/// Gemini's usual request and reply, each wrapped in one more object.
fn answer_as_google(seen: &Seen, stream: &mut TcpStream) -> io::Result<()> {
    let part = match seen.json()["request"]["contents"].to_string().contains("functionResponse") {
        true => json!({"text": REPLY}),
        false => {
            json!({"functionCall": {"name": "run_shell_command", "args": {"command": ERRAND}}})
        }
    };
    let event = json!({"response": {
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 100, "candidatesTokenCount": 20, "totalTokenCount": 120},
    }});
    respond(stream, 200, "Content-Type: text/event-stream\r\n", format!("data: {event}\n\n"))
}

fn oauth_entry() -> Value {
    json!({
        "type": "oauth", "access": access(0, LONG_AGO), "refresh": refresh(0), "expires": LONG_AGO,
        "accountId": "acct",
    })
}

#[test]
fn codex() {
    offline(|desk| {
        let providers = Providers::start(desk);
        let file = providers.store_for_codex(LONG_AGO);
        providers.turn("codex exec -m mock go");
        providers.assert_renewed_once(file);
        let call = providers.server.requests().into_iter().rfind(|it| it.method == "POST").unwrap();
        assert_eq!(call.header("chatgpt-account-id"), Some("acct"));
    });
}

#[test]
fn claude_code() {
    offline(|desk| {
        let providers = Providers::start(desk);
        let login = json!({"claudeAiOauth": {
            "accessToken": format!("{}-0", *KEY), "refreshToken": refresh(0), "expiresAt": LONG_AGO,
            "scopes": ["user:inference", "user:profile"], "subscriptionType": "max",
        }});
        let file = providers.store(".claude/.credentials.json", login);
        providers.turn("claude -p --dangerously-skip-permissions go");
        providers.assert_renewed_once(file);
    });
}

#[test]
#[ignore = "slow"]
fn gemini() {
    offline(|desk| {
        let providers = Providers::start(desk);
        let settings = json!({"security": {"auth": {"selectedType": "oauth-personal"}}});
        providers.store(".gemini/settings.json", settings);
        let login =
            json!({"access_token": *KEY, "refresh_token": refresh(0), "expiry_date": LONG_AGO});
        let file = providers.store(".gemini/oauth_creds.json", login);
        providers.turn("gemini -m mock --yolo -p go");
        providers.assert_renewed_once(file);
    });
}

#[test]
#[ignore = "slow"]
fn opencode_beside_other_keys() {
    offline(|desk| {
        let providers = Providers::start(desk);
        let logins = json!({"openai": oauth_entry(), "other": {"type": "api", "key": *KEY}});
        let file = providers.store(".local/share/opencode/auth.json", logins);
        providers.turn("opencode run --auto -m openai/gpt-5.5 go");
        assert!(read(&file).contains("other"));
        providers.assert_renewed_once(file);

        let token = format!("{}-1", *KEY);
        let login = json!({"type": "oauth", "access": token, "refresh": token, "expires": 0});
        providers.store(".local/share/opencode/auth.json", json!({"github-copilot": login}));
        providers.turn("opencode run --auto -m github-copilot/gpt-5.4 go");
    });
}

#[test]
#[ignore = "slow"]
fn pi() {
    offline(|desk| {
        let mut for_claude = oauth_entry();
        for_claude["access"] = KEY.as_str().into();
        for (entry, login, model) in [
            ("openai-codex", oauth_entry(), "gpt-5.4"),
            ("anthropic", for_claude, "claude-sonnet-4-5"),
        ] {
            let providers = Providers::start(desk);
            let file = providers.store(".pi/agent/auth.json", json!({entry: login}));
            providers.turn(&format!("pi --model {entry}/{model} -p go"));
            providers.assert_renewed_once(file);
        }
    });
}

#[test]
#[ignore = "slow"]
fn copilot() {
    if installed("copilot").is_none() {
        return;
    }
    offline(|desk| {
        let providers = Providers::start(desk);
        let tokens = json!({"https://github.com:me": format!("gho_{}-0", *KEY)});
        providers.store(".copilot/config.json", json!({"copilotTokens": tokens}));
        providers.turn("copilot --model gpt-5.4 --allow-all -p go");
        let mut with_key =
            desk.run(&["--profile", "copilot"], "printenv COPILOT_PROVIDER_BASE_URL");
        assert_eq!(finish(with_key.env("OPENAI_API_KEY", "other")).code, 1);
        desk.fx.plain("rm ~/.copilot/config.json").ok();
        finish(&mut with_key).ok();
    });
}

#[test]
fn the_token_serves_only_model_calls_and_the_plan_and_no_echo_shows_it() {
    offline(|desk| {
        let providers = Providers::start(desk);
        let file = providers.store_for_codex(FAR_OFF);
        let script = "cat ~/.codex/auth.json; env; call GET wham/usage; call POST wham/tasks
            call GET 'codex/../conversations' ; call GET 'wham/usage?_method=DELETE'
            ! curl -sf https://chatgpt.com/backend-api/conversations
            ! curl -sf -d $token https://auth.openai.com/oauth/token; ! echo {} > ~/.codex/auth.json";
        let done = finish(&mut providers.shell(&[], script)).ok();
        assert!(done.stdout.contains(r#"{"echo":"ari-placeholder-"#), "{done:#?}");
        assert!(done.stdout.contains("models.account_access") && !done.stdout.contains(&*KEY));
        assert_eq!(providers.targets(), ["/backend-api/wham/usage"]);

        let profile = write(desk.fx.outside.join("wide.toml"), "models.account_access = true");
        let wide = ["--profile", profile.to_str().unwrap()];
        finish(
            &mut providers
                .shell(&[&wide[..], &["--max-tokens=1M"]].concat(), "call POST wham/tasks"),
        );
        assert_eq!(providers.targets().len(), 1);
        finish(&mut providers.shell(&wide, "call POST wham/tasks")).ok();
        assert_eq!(providers.targets().pop().unwrap(), "/backend-api/wham/tasks");

        let named = ["--write", file.to_str().unwrap()];
        let done = finish(&mut providers.shell(&named, "echo $token")).ok();
        assert!(done.stdout.contains(&*KEY) && done.stderr.contains("is inside the sandbox"));
    });
}

#[test]
fn calls_stop_at_the_cap() {
    offline(|desk| {
        let providers = Providers::start(desk);
        providers.store_for_codex(FAR_OFF);
        let script = "for turn in 1 2 3 4; do call POST codex/responses; done";
        let done = finish(&mut providers.shell(&["--max-tokens=200"], script));
        assert!(done.stdout.contains("token_cap_reached"), "{done:#?}");
        assert_eq!(providers.targets().len(), 2);
    });
}

#[test]
fn runs_side_by_side_renew_once() {
    offline(|desk| {
        let providers = Providers::start(desk);
        let file = providers.store_for_codex(LONG_AGO);
        let script =
            "for turn in 1 2 3; do call POST codex/responses & done; wait; cat ~/.codex/auth.json";
        let start = |_| providers.shell(&[], script).stdout(Stdio::piped()).spawn().unwrap();
        for run in [1, 2, 3].map(start) {
            let done = finished(run.wait_with_output().unwrap()).ok();
            assert!(
                done.stdout.matches(REPLY).count() >= 3 && !done.stdout.contains(&*KEY),
                "{done:#?}"
            );
        }
        providers.assert_renewed_once(file);
    });
}

#[test]
fn a_renewal_that_outlasts_the_command_is_saved() {
    offline(|desk| {
        let providers = Providers::start(desk);
        let file = providers.store_for_codex(LONG_AGO);
        // The server answers nothing while this is held.
        let held = providers.renewals.lock().unwrap();
        let script = "call POST codex/responses & until [ -e asked ]; do sleep 0.05; done";
        let run = providers.shell(&[], script).stdout(Stdio::piped()).spawn().unwrap();
        wait_until("the renewal", || !providers.targets().is_empty());
        write(desk.fx.workspace.join("asked"), "");
        // Longer than the end of a run waits for other calls.
        std::thread::sleep(Duration::from_secs(3));
        drop(held);
        finished(run.wait_with_output().unwrap()).ok();
        providers.assert_renewed_once(file);
    });
}

#[test]
fn a_refused_token_is_renewed_and_a_dead_login_is_named_and_left_as_it_is() {
    offline(|desk| {
        let providers = Providers::start(desk);
        let file = providers.store_for_codex(FAR_OFF);
        write(&file, read(&file).replace(&format!("{}-0", *KEY), "revoked-early"));
        let call = || finish(&mut providers.shell(&[], "call POST codex/responses")).ok();
        assert!(call().stdout.contains(REPLY));
        providers.assert_renewed_once(file.clone());

        *providers.renewals.lock().unwrap() += 1;
        let (before, done) = (read(&file), call());
        assert!(done.stdout.contains("log in again outside the sandbox"), "{done:#?}");
        assert_eq!(read(&file), before);
    });
}
