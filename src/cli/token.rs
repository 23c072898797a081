//! `token`.

use std::io::{self, Write};
use std::process::ExitCode;

use serde_json::{Value, json};

use super::Outcome;
use crate::base::state::State;
use crate::base::text::{printable, tell};
use crate::base::units::Span;
use crate::config::gateway::DEFAULT_TENANT;
use crate::screen::Trust;
use crate::tools::tokens;
use crate::tools::tokens::Tokens;
use crate::tools::{Caller, Rules, Scope};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    /// Print the answer as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print a new token. It cannot be shown again
    Create {
        /// The name that tools' `allowed_agents` and the chain know it by
        #[arg(long, default_value = "agent")]
        agent: String,
        /// Whose budgets and workspace it uses
        #[arg(long, default_value = DEFAULT_TENANT)]
        tenant: String,
        /// With operator or system it can approve others' calls and read the chain
        #[arg(long, value_name = "LEVEL", default_value = "standard", ignore_case = true)]
        trust: Trust,
        /// Only for this: metrics, messages, agent, tools, tools:NAME, audit, approvals,
        /// kill-switch or ui. Repeat for more. Default: all that its trust allows
        #[arg(long, value_delimiter = ',')]
        scope: Vec<Scope>,
        /// How long it lasts, such as 30d. Default: until revoked
        #[arg(long, value_name = "TIME")]
        expires: Option<Span>,
    },
    /// List the tokens, without their secrets
    List,
    /// Refuse a token from the next request on
    Revoke { id: String },
}

pub fn execute(Arguments { action, json }: Arguments) -> Outcome {
    let state = State::open()?;
    let tokens = Tokens::new(&state);
    let (report, text) = match action {
        Action::Create { agent, tenant, trust, scope, expires } => {
            let tools = Rules::load(&state).map(|rules| rules.tools);
            for scope in &scope {
                if let (Scope::Tool(name), Ok(tools)) = (scope, &tools)
                    && !tools.contains_key(name)
                {
                    tell(&format!(
                        "there is no tool called {name} yet, so that scope allows nothing"
                    ));
                }
            }
            let (secret, token) =
                tokens.create(&tenant, &agent, trust, scope, expires.map(|span| span.0))?;
            let mut report = describe(&token);
            report["token"] = secret.as_str().into();
            (report, secret)
        }
        Action::List => {
            let tokens = tokens.list()?;
            let heading = format!(
                "{:12}  {:7}  {:9}  {:24}  TENANT: AGENT (SCOPES)",
                "ID", "STATE", "TRUST", "CREATED"
            );
            let lines: Vec<_> = [heading].into_iter().chain(tokens.iter().map(row)).collect();
            (tokens.iter().map(describe).collect(), lines.join("\n"))
        }
        Action::Revoke { id } => {
            let token = tokens.revoke(&id)?;
            if token.in_file {
                tell("the next start of `serve` makes a new token for the operator");
            }
            (describe(&token), format!("revoked {}", token.caller.token_id))
        }
    };
    writeln!(io::stdout(), "{}", if json { format!("{report:#}") } else { text })?;
    Ok(ExitCode::SUCCESS)
}

fn describe(token: &tokens::Token) -> Value {
    let Caller { token_id, tenant, agent, trust, scopes, .. } = &token.caller;
    json!({
        "id": token_id, "tenant": tenant, "agent": agent, "trust": trust, "scopes": scopes,
        "state": token.status(),
        "createdAt": token.created_at, "expiresAt": token.expires_at, "revokedAt": token.revoked_at,
    })
}

fn row(token: &tokens::Token) -> String {
    let Caller { token_id, tenant, agent, trust, scopes, .. } = &token.caller;
    let names = |all: &Vec<Scope>| all.iter().map(Scope::to_string).collect::<Vec<_>>().join(", ");
    let scopes = scopes.as_ref().map(|all| format!(" ({})", names(all))).unwrap_or_default();
    let (state, created) = (token.status(), &token.created_at);
    let end = token.expires_at.as_ref().map(|time| format!(", until {time}")).unwrap_or_default();
    printable(format!(
        "{token_id}  {state:7}  {trust:9}  {created}  {tenant}: {agent}{scopes}{end}"
    ))
}
