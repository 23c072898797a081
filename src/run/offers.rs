//! Which denials become questions, in which words, and which advice is better not given.

use std::fs::File;
use std::io;
use std::path::Path;

use nix::fcntl::OFlag;

use super::grants::Grants;
use super::risks;
use crate::approvals::{Answer, Question};
use crate::base::denial::{Denial, Guarantee};
use crate::base::paths::{is_within, read_open};
use crate::base::pattern::is_guarded_name;
use crate::base::text::printable;
use crate::keeper::channel::MAX_PROPOSED;
use crate::policy::Policy;
use crate::policy::grant::Grant;
use crate::protect::secrets::{is_checked_for_secrets, is_masked};
use crate::sys::files::open_without_links;

/// Drops a flag that `profile check` would report, or that the machine's policy would take away.
pub fn advise(mut denial: Denial, policy: &Policy) -> Denial {
    let grant = Grant::from_flag(&denial.flag);
    let risk = match (&grant, &denial.flag[..]) {
        (Some(grant), _) if policy.machine.as_ref().is_some_and(|it| !it.allows(grant)) => {
            Some("the machine's policy does not allow it".into())
        }
        // Git needs the rest of the workspace's own work tree.
        (Some(Grant::Write(top)), _)
            if denial.guarantee == Guarantee::Files
                && policy.files.workspace.starts_with(top)
                && top.join(".git").exists() =>
        {
            risks::of_any_write(top, policy).filter(|_| *top != policy.files.workspace)
        }
        (Some(Grant::Write(path)), _) if denial.guarantee == Guarantee::Files => {
            risks::of_write(path, policy).filter(|_| !path.starts_with(&policy.files.workspace))
        }
        (Some(Grant::Read(path)), _) if denial.guarantee == Guarantee::Files => {
            risks::of_read(path, policy)
        }
        (_, [flag, socket]) if flag == "--allow-socket" => risks::of_socket(socket.as_ref()),
        _ => None,
    };
    // Its installer takes two steps, and npm passes over a failure of the first.
    let is_husky =
        denial.reason.contains("core.hookspath") && policy.files.workspace.join(".husky").is_dir();
    if is_husky || denial.action == "create" && denial.target.ends_with("/.husky/_") {
        denial.reason +=
            "; husky's hooks are not installed until you run `npx husky` outside the sandbox";
    }
    if let Some(risk) = risk {
        if !denial.is_routine() {
            let cause = denial.reason.split("; to grant it").next().unwrap_or_default();
            denial.reason = format!("{cause}, and no grant is advised: {risk}");
        }
        denial.flag.clear();
    }
    denial
}

/// For a denial that [`advise`] has seen. `proposed` is what a call that waits would write.
pub(super) fn about_file(
    denial: &Denial,
    is_waiting: bool,
    proposed: Option<&[u8]>,
    grants: &Grants,
) -> Option<Question> {
    let (files, mut grant) = (&*grants.files.borrow(), Grant::from_flag(&denial.flag)?);
    let target = Path::new(&denial.target);
    let question = |detail: String| Question::new(&denial.action, &denial.target, detail);
    // The command chose the name, and a link on the host could make it mean another.
    let is_real = |path: &Path| path.canonicalize().is_ok_and(|real| real == path);
    let overlaps_workspace =
        |path: &Path| path.starts_with(&files.workspace) || files.workspace.starts_with(path);
    if let (Guarantee::Files, Grant::Write(path)) = (denial.guarantee, &grant)
        && is_real(path)
        && !is_within(path, &files.write)
    {
        grant = folder_to_change(path, grants).unwrap_or(grant);
    }
    let question = match (denial.guarantee, &grant) {
        _ if is_masked(files, target) => return None,
        (Guarantee::Protected, Grant::Write(path)) if is_within(path, &files.write) => {
            let diff = proposed.and_then(|new| diff(path, new));
            let unseen = match (&diff, &*denial.action) {
                (None, "write" | "create" | "rename") => {
                    "\nWhat it will write is not known yet; `ari-supervise diff` shows that later."
                }
                _ => "",
            };
            let detail = format!(
                "It is protected: {}.{unseen}\nAny yes but `once` allows every change to it.",
                denial.reason
            );
            // A rename that has a diff is how programs save a file.
            let kind = if diff.is_some() { "write".into() } else { denial.action.clone() };
            let question = Question { kind, diff, ..question(detail).granting(grant.clone()) };
            let is_local = path.starts_with(&files.workspace);
            question.without(if is_local { &[Answer::Always] } else { &[] })
        }
        (Guarantee::Files, Grant::Read(path))
            if is_real(path) && !is_checked_for_secrets(files, path) =>
        {
            let detail = format!(
                "It is outside the grants. A yes lets the command read {}.\nSecret files in it stay hidden.",
                printable(path)
            );
            question(detail).granting(grant.clone()).without(&[Answer::Once])
        }
        (Guarantee::Files, Grant::Write(path))
            if is_real(path)
                && !overlaps_workspace(path)
                && !(path.is_dir() && is_checked_for_secrets(files, path)) =>
        {
            // Naming a protected path lifts its protection.
            let caveat = if is_guarded_name(files, path) {
                "That is a protected name: a program on the host may run what is written there."
            } else {
                "Secret files in it stay hidden, protected names protected, and `undo` covers it."
            };
            let detail = format!(
                "It is outside the write grants. A yes lets the command change {}.\n{caveat}",
                printable(path)
            );
            question(detail).granting(grant.clone()).without(&[Answer::Once])
        }
        _ => return None,
    };
    Some(match grants.obstacle(&grant) {
        Some(obstacle) => Question {
            detail: format!("{}\nThat counts from the next run: {obstacle}.", question.detail),
            ..question.without(&[Answer::Once, Answer::Run])
        },
        None if is_waiting => question,
        None => Question {
            detail: format!("{}\nThe call has failed, so it must be tried again.", question.detail),
            ..question.without(&[Answer::Once])
        },
    })
}

/// So that one answer serves for the work there: the repository that holds `path`, else its nearest
/// folder. `None` if this run can get neither, or should not.
fn folder_to_change(path: &Path, grants: &Grants) -> Option<Grant> {
    let nearest = path.ancestors().find(|above| above.is_dir())?;
    let repository = nearest.ancestors().find(|above| above.join(".git").exists());
    let is_safe = |folder: &&Path| risks::of_write(folder, grants.context.policy).is_none();
    let safe = repository.into_iter().chain([nearest]).filter(is_safe);
    safe.map(|folder| Grant::Write(folder.into()))
        .find(|grant| grants.check(grant).is_ok() && grants.obstacle(grant).is_none())
}

pub(super) fn about_server(port: u16) -> Question {
    let detail = format!(
        "A server in the sandbox has taken port {port}. A yes lets programs on this machine, such \
         as your browser, reach it at localhost:{port}."
    );
    let question = Question::new("publish", format!("port {port}"), detail);
    question.granting(Grant::Publish(port)).without(&[Answer::Once])
}

fn diff(path: &Path, new: &[u8]) -> Option<String> {
    let opened = open_without_links(path, OFlag::O_RDONLY | OFlag::O_NONBLOCK);
    let old = match opened.map_err(io::Error::from) {
        Ok(file) => read_open(&File::from(file), MAX_PROPOSED).ok()?,
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        Err(_) => return None,
    };
    let (old, new) = (String::from_utf8_lossy(&old), String::from_utf8_lossy(new));
    let mut settings = similar::TextDiff::configure();
    let lines = settings.timeout(std::time::Duration::from_millis(200)).diff_lines(&*old, &*new);
    Some(lines.unified_diff().to_string())
}
