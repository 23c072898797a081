//! The decision on a push, whatever carries it.

use serde_json::json;
use tokio::task::spawn_blocking;

use super::ancestry::Ancestry;
use super::push::{Head, Push, Update};
use super::{Git, Remote};
use crate::approvals::Question;
use crate::egress::gate::Gate;
use crate::protect::git::history::Objects;

const SHOWN_COMMITS: usize = 20;
/// Of the updates in the chain, and of those whose commits a question lists.
const MAX_LISTED: usize = 50;
/// One of these becomes the default branch of a remote that names none.
const USUAL_DEFAULTS: [&str; 3] = ["refs/heads/main", "refs/heads/master", "refs/heads/trunk"];
/// Others can merge, or skip a server's checks.
const PLAIN_OPTIONS: [&str; 7] = [
    "ci.skip",
    "merge_request.create",
    "merge_request.description",
    "merge_request.draft",
    "merge_request.label",
    "merge_request.target",
    "merge_request.title",
];

/// `head` is `None` if the remote did not say. An error is the report for the client.
pub async fn review(
    gate: &Gate,
    git: &Git,
    remote: &Remote,
    push: Push,
    head: Option<Head>,
) -> Result<(), Vec<u8>> {
    let (repository, asks, pushes) =
        (git.repository.clone(), gate.asker.get().is_some(), git.pushes());
    let unfinished = push.refusal("ari-supervise: the run is ending");
    let examine = move || {
        let mut ancestry = Ancestry::new(repository.as_ref().and_then(Objects::open));
        let objections = objections(&push, head.as_ref(), &mut ancestry);
        let is_asked = asks && !(pushes && objections.is_empty());
        let listing = is_asked.then(|| listing(&push, head.as_ref(), &mut ancestry));
        (push, objections, listing)
    };
    let (push, objections, listing) = spawn_blocking(examine).await.map_err(|_| unfinished)?;

    let names = Vec::from_iter(push.updates.iter().take(3).map(|update| short(&update.name)));
    let more = if push.updates.len() > names.len() { " and more" } else { "" };
    let subject = format!("{:.200}{more} to {}", names.join(", "), remote.address);
    let objection = objections.iter().take(5).cloned().collect::<Vec<_>>().join("; ");
    let question = listing.map(|listing| {
        let mut detail = String::from("It goes out with your login, which stays outside.");
        detail.extend((!objections.is_empty()).then(|| format!("\nTake care: {objection}.")));
        Question { diff: Some(listing), ..Question::new("push", &subject, detail) }
    });
    if !(pushes && objections.is_empty() || gate.ask(question).await) {
        let rejection = match (objections.is_empty(), asks) {
            (true, _) => remote.refuse(gate, "push"),
            (false, true) => gate.refuse(
                "push",
                &subject,
                format!("{objection}, and the user did not allow it"),
                vec![],
            ),
            (false, false) => {
                let reason = format!(
                    "{objection}, which takes a person's yes; push to a new branch, or run with --ask"
                );
                gate.refuse("push", &subject, reason, Vec::new())
            }
        };
        return Err(push.refusal(&format!("ari-supervise: {}", rejection.message)));
    }
    let update = |it: &Update| json!({"ref": it.name, "old": it.old, "new": it.new});
    let updates = Vec::from_iter(push.updates.iter().take(MAX_LISTED).map(update));
    let details = json!({"remote": remote.address.to_string(), "count": push.updates.len(), "updates": updates});
    gate.tally.event("git_push", details);
    Ok(())
}

fn objections(push: &Push, head: Option<&Head>, ancestry: &mut Ancestry) -> Vec<String> {
    let of_update = |Update { old, new, name }: &Update| {
        let is_kind = |kind: &str| name.starts_with(&format!("refs/{kind}/"));
        let is_default = match head {
            // A server may keep its refs where letter case does not count.
            Some(Head { branch: Some(branch), .. }) => branch.to_lowercase() == name.to_lowercase(),
            Some(Head { id, .. }) => USUAL_DEFAULTS.contains(&&**name) || id.is_some() && id == old,
            None => false,
        };
        let text = match (old, new) {
            (_, None) => "it deletes {}",
            (Some(_), _) if is_kind("tags") => "it moves the tag {}",
            (Some(old), Some(new)) if !ancestry.descends(new, old) => {
                "it is a forced update of {}, as far as the workspace's commits show"
            }
            _ if is_default => "{} is the default branch",
            _ if !["heads", "tags", "notes"].into_iter().any(is_kind) => "{} is no branch or tag",
            _ if head.is_none() => "the remote did not say whether {} is its default branch",
            _ => return None,
        };
        Some(text.replace("{}", &format!("{:.200}", short(name))))
    };
    let is_plain =
        |option: &&String| option.split('=').next().is_some_and(|it| PLAIN_OPTIONS.contains(&it));
    let options = push.options.iter().filter(|option| !is_plain(option));
    let options = options.map(|option| format!("it has the push option {option:.100}"));
    push.updates.iter().filter_map(of_update).chain(options).collect()
}

/// It holds every id in full, so that no other push shares its answer.
fn listing(push: &Push, head: Option<&Head>, ancestry: &mut Ancestry) -> String {
    let mut lines = Vec::from_iter(push.options.iter().map(|option| format!("option {option}")));
    for (index, Update { old, new, name }) in push.updates.iter().enumerate() {
        let [from, to] = [old, new].map(|id| id.as_deref().unwrap_or("nothing"));
        lines.push(format!("@@ {name}: {from} -> {to}"));
        let default = head.and_then(|head| head.id.as_ref());
        for (mark, tip, other) in [('+', new, old), ('-', old, new)] {
            let Some(tip) = tip.as_ref().filter(|_| index < MAX_LISTED) else { continue };
            let known = other.as_ref().or(default);
            let mut commits = ancestry.list(tip, known.into_iter(), SHOWN_COMMITS + 1);
            commits.iter_mut().skip(SHOWN_COMMITS).for_each(|last| *last = "and more".into());
            lines.extend(commits.iter().map(|commit| format!("{mark}{commit}")));
        }
    }
    lines.join("\n") + "\n"
}

fn short(name: &str) -> &str {
    name.strip_prefix("refs/heads/").or(name.strip_prefix("refs/tags/")).unwrap_or(name)
}
