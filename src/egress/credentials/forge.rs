//! `gh` and `glab`: the user's login as a secret, and what each level of `--forge` lets it do.

use std::env;

use bytes::Bytes;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::graphql::Operation;
use super::programs::Programs;
use super::secret::{Secret, overrides, sensitive};
use super::{CredentialError, Credentials};
use crate::egress::gate::Rejection;
use crate::egress::git::Git;
use crate::egress::intercept::{Body, Session, full, read_json};
use crate::egress::model::vault;
use crate::policy::credentials::{ForgeAccess, SecretRule};
use crate::policy::models::Origin;
use crate::policy::requests::{RequestRule, decoded, is_plain};

/// What `repo` may change, below a repository's path. Merging and approving are not here.
const GITHUB_CHANGES: [&str; 9] = [
    "POST /pulls",
    "PATCH /pulls/*",
    "POST /pulls/*/comments/**",
    "POST,DELETE /pulls/*/requested_reviewers",
    "POST /issues",
    "PATCH /issues/*",
    "POST /issues/*/comments",
    "POST,DELETE /issues/*/labels/**",
    "POST,DELETE /issues/*/assignees",
];
const GITLAB_CHANGES: [&str; 8] = [
    "POST /merge_requests",
    "PUT /merge_requests/*",
    "POST /merge_requests/*/notes",
    "POST /merge_requests/*/discussions/**",
    "POST /issues",
    "PUT /issues/*",
    "POST /issues/*/notes",
    "POST /issues/*/discussions/**",
];

/// The same in GitHub's GraphQL, each with the field of its input that names what is changed.
const MUTATIONS: [(&str, &str); 17] = [
    ("createPullRequest", "repositoryId"),
    ("updatePullRequest", "pullRequestId"),
    ("closePullRequest", "pullRequestId"),
    ("reopenPullRequest", "pullRequestId"),
    ("markPullRequestReadyForReview", "pullRequestId"),
    ("convertPullRequestToDraft", "pullRequestId"),
    ("requestReviews", "pullRequestId"),
    ("requestReviewsByLogin", "pullRequestId"),
    ("createIssue", "repositoryId"),
    ("updateIssue", "id"),
    ("closeIssue", "issueId"),
    ("reopenIssue", "issueId"),
    ("addComment", "subjectId"),
    ("updateIssueComment", "id"),
    ("addLabelsToLabelable", "labelableId"),
    ("removeLabelsFromLabelable", "labelableId"),
    ("replaceActorsForAssignable", "assignableId"),
];

const OWNER_QUERY: &str = "query($id: ID!) { node(id: $id) { ... on Repository { nameWithOwner } \
                           ... on RepositoryNode { repository { nameWithOwner } } } }";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tool {
    Gh,
    Glab,
}

pub struct Forge {
    tool: Tool,
    access: ForgeAccess,
    /// Where the REST API starts.
    rest: &'static str,
    graphql: &'static str,
    /// The workspace's, as `owner/name` in lower case.
    repositories: Vec<String>,
}

/// Asks each tool for its login at the hosts of the workspace's remotes, or else at its usual host.
pub fn add_logins(
    all: &mut Credentials,
    access: ForgeAccess,
    git: &Git,
) -> Result<(), CredentialError> {
    let (mut places, before) = (git.repositories(), all.secrets.len());
    if places.is_empty() {
        places.extend([Tool::Gh, Tool::Glab].map(|tool| (tool.usual_host(), String::new())));
    }
    let mut hosts = Vec::from_iter(places.iter().map(|(host, _)| host.as_str()));
    hosts.dedup();
    for tool in [Tool::Gh, Tool::Glab] {
        let login = |host| Some((host, tool.token(host, &all.programs)?));
        let Some((host, token)) = hosts.iter().copied().find_map(login) else { continue };
        let is_cloud = tool == Tool::Gh && (host == "github.com" || host.ends_with(".ghe.com"));
        let (variable, rest, graphql) = match tool {
            Tool::Gh if is_cloud => ("GH_TOKEN", "", "/graphql"),
            Tool::Gh => ("GH_ENTERPRISE_TOKEN", "/api/v3", "/api/graphql"),
            Tool::Glab => ("GITLAB_TOKEN", "/api/v4", "/api/graphql"),
        };
        let prefixes = if is_cloud { &["api.", "uploads."][..] } else { &[""] };
        let hosts = prefixes.iter().flat_map(|prefix| format!("{prefix}{host}").parse()).collect();
        // Never git's own paths, where the token would get past the rules for a push.
        let requests = if is_cloud { Vec::new() } else { Vec::from_iter("* /api/**".parse()) };
        let headers = vec!["authorization".into(), "private-token".into()];
        let rule = SecretRule { hosts, key: None, requests, headers };
        let own = places.iter().filter(|(at, path)| at == host && !path.is_empty());
        let repositories = own.map(|(_, path)| path.to_lowercase()).collect();
        all.secrets.push(Secret {
            variable: Some(variable.into()),
            forge: Some(Forge { tool, access, rest, graphql, repositories }),
            ..Secret::new(variable, token, rule, &all.spellings)?
        });
        all.settings.push((tool.host_variable().into(), host.into()));
    }
    all.settings.extend(Programs::quiet_settings());
    let is_found = all.secrets.len() > before;
    if is_found { Ok(()) } else { Err(CredentialError::NoForgeLogin(hosts.join(" or "))) }
}

impl Tool {
    fn host_variable(self) -> &'static str {
        if self == Self::Gh { "GH_HOST" } else { "GITLAB_HOST" }
    }

    fn usual_host(self) -> String {
        let usual = if self == Self::Gh { "github.com" } else { "gitlab.com" };
        let named = env::var(self.host_variable()).ok().filter(|host| !host.is_empty());
        named
            .as_deref()
            .unwrap_or(usual)
            .trim_start_matches("https://")
            .trim_end_matches('/')
            .into()
    }

    fn token(self, host: &str, programs: &Programs) -> Option<secrecy::SecretString> {
        let (line, variables) = match (self, host) {
            (Self::Gh, "gitlab.com") | (Self::Glab, "github.com") => return None,
            (Self::Gh, _) => (
                "gh auth token --hostname",
                &["GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"][..],
            ),
            (Self::Glab, _) => (
                "glab config get token --host",
                &["GITLAB_TOKEN", "GITLAB_ACCESS_TOKEN", "OAUTH_TOKEN"][..],
            ),
        };
        let mut command = programs.shell(line);
        // The tools give a variable's token for any host.
        if host != self.usual_host() {
            variables.iter().for_each(|name| _ = command.env_remove(name));
        }
        let output = command.arg(host).output().ok().filter(|it| it.status.success())?;
        vault::admit(&String::from_utf8_lossy(&output.stdout)).ok()
    }
}

/// One request that carries a forge's token.
pub struct Call<'a> {
    pub session: &'a Session,
    pub origin: &'a Origin,
    pub secret: &'a Secret,
    pub forge: &'a Forge,
}

impl Call<'_> {
    pub async fn check(&self, request: &mut Parts, body: &mut Body) -> Result<(), Rejection> {
        // GitLab takes a personal token either way, and an OAuth token only as a bearer's.
        if request.headers.remove("private-token").is_some() {
            let bearer = sensitive(format!("Bearer {}", self.secret.placeholder));
            request.headers.extend(bearer.map(|value| (AUTHORIZATION, value)));
        }
        let Forge { access, graphql, .. } = *self.forge;
        let (method, path) = (request.method.clone(), request.uri.path().to_owned());
        let is_allowed = if access == ForgeAccess::All {
            true
        } else if overrides(request) || !is_plain(&path) {
            false
        } else if decoded(&path).to_lowercase().starts_with(graphql) {
            let is_usual = method == Method::POST && request.uri.query().is_none();
            is_usual && path == graphql && self.allows_graphql(request, body).await?
        } else {
            matches!(method, Method::GET | Method::HEAD)
                || access == ForgeAccess::Repo && self.allows_change(&method, &path).await
        };
        if is_allowed {
            return Ok(());
        }
        let (reason, wider) = match access {
            ForgeAccess::Read => ("--forge read changes nothing", "repo"),
            _ => ("--forge repo changes only this repository's pull requests and issues", "all"),
        };
        let target = format!("{:.20} {}{path:.255}", method.as_str(), self.origin);
        Err(self.session.gate.refuse(
            "call",
            &target,
            reason.into(),
            vec!["--forge".into(), wider.into()],
        ))
    }

    async fn allows_graphql(
        &self,
        request: &mut Parts,
        body: &mut Body,
    ) -> Result<bool, Rejection> {
        let sent = read_json(std::mem::take(body)).await?;
        // Written afresh, so that a field given twice means the same upstream as it did here.
        let (query, variables) = (&sent["query"], &sent["variables"]);
        let mut passed = json!({"query": query, "variables": variables});
        if let Some(name) = sent.get("operationName") {
            passed["operationName"] = name.clone();
        }
        *body = full(passed.to_string());
        request.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let may_change = (self.forge.access, self.forge.tool) == (ForgeAccess::Repo, Tool::Gh);
        let subject = match query.as_str().map(Operation::of) {
            Some(Operation::Query) => return Ok(true),
            Some(Operation::Mutation { field, variable }) if may_change => {
                let known = MUTATIONS.iter().find(|(name, _)| *name == field);
                known.and_then(|(_, subject)| variables[variable][subject].as_str())
            }
            _ => None,
        };
        let Some(id) = subject else { return Ok(false) };
        let lookup = json!({"query": OWNER_QUERY, "variables": {"id": id}}).to_string();
        let found = self.ask(Method::POST, self.forge.graphql, lookup.into()).await;
        let node = &found.unwrap_or_default()["data"]["node"];
        let name = node["nameWithOwner"].as_str().or(node["repository"]["nameWithOwner"].as_str());
        Ok(name.is_some_and(|name| self.is_own(name)))
    }

    async fn allows_change(&self, method: &Method, path: &str) -> bool {
        let (start, segments, changes) = match self.forge.tool {
            Tool::Gh => ("/repos/", 2, &GITHUB_CHANGES[..]),
            Tool::Glab => ("/projects/", 1, &GITLAB_CHANGES[..]),
        };
        let below = path.strip_prefix(self.forge.rest).and_then(|rest| rest.strip_prefix(start));
        let split = |below: &'_ str| Some(below.match_indices('/').nth(segments - 1)?.0);
        let Some((name, rest)) = below.and_then(|it| Some(it.split_at(split(it)?))) else {
            return false;
        };
        let mut rules = changes.iter().flat_map(|rule| rule.parse::<RequestRule>());
        if !rules.any(|rule| rule.allows(method.as_str(), rest)) {
            return false;
        }
        if name.parse::<u64>().is_err() {
            return self.is_own(&decoded(name));
        }
        let project = format!("{}{start}{name}", self.forge.rest);
        let found = self.ask(Method::GET, &project, Bytes::new()).await.unwrap_or_default();
        found["path_with_namespace"].as_str().is_some_and(|name| self.is_own(name))
    }

    fn is_own(&self, repository: &str) -> bool {
        self.forge.repositories.contains(&repository.to_lowercase())
    }

    /// A request of the supervisor's own, whose answer the command does not see.
    async fn ask(&self, method: Method, path: &str, body: Bytes) -> Option<Value> {
        let login = sensitive(format!("Bearer {}", self.secret.value.expose_secret()))?;
        let request = Request::builder().method(method).uri(path).header(AUTHORIZATION, login);
        let request = request.header(CONTENT_TYPE, "application/json").body(full(body)).ok()?;
        read_json(self.session.send(self.origin, true, request).await.ok()?.into_body()).await.ok()
    }
}
