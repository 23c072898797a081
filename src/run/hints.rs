//! What may explain a run's outcome where nothing was denied, for `why`.

use std::collections::BTreeSet;
use std::path::Path;

use crate::base::paths::is_within;
use crate::base::text::{printable, shell_word};
use crate::policy::Policy;
use crate::policy::environment::is_named_by;
use crate::protect::secrets::is_copied_notice;
use crate::records::activity::{ChangedPaths, Programs};

/// Programs that fail in any sandbox of ours, with an error that blames something else.
const CANNOT_WORK: [(&[&str], &str); 4] = [
    (
        &["bwrap", "unshare", "firejail", "nsjail", "flatpak"],
        "needs new namespaces, which this sandbox refuses, whatever the kernel allows. The command \
         is confined already, so turn that inner sandbox off",
    ),
    (
        &["docker", "docker-compose", "podman", "nerdctl"],
        "needs a daemon or namespaces that would act outside the sandbox. Start the containers on \
         the host, and reach them with --allow-port PORT",
    ),
    (
        &["ping", "ping6", "traceroute", "tracepath", "mtr"],
        "sends ICMP or UDP, and only TCP leaves the sandbox. Test a host with `curl -I https://HOST`",
    ),
    (&["sudo", "doas", "su"], "cannot gain privileges in the sandbox. Do that step on the host"),
];

/// They describe the user's session, and no build or test reads them.
const OF_THE_SESSION: &str = "_ ARI_* BASH* COLUMNS DBUS_* DESKTOP_* GDM* GNOME_* GTK* HIST* HOME \
    HOSTNAME KDE_* LESS* LINES LS_COLORS MAIL MOTD_* OLDPWD PROMPT* PS1 PS2 PWD QT_* SESSION_* SHLVL \
    SSH_C* SSH_TTY TERM* TMPDIR TMUX* VTE_* WINDOW* XDG_* __CF*";
/// People link these between the worktrees of a project.
const LINKED_FOLDERS: [&str; 4] = [".git", "node_modules", ".venv", "vendor"];
const MAX_VARIABLES: usize = 40;
const MAX_COPIES: usize = 20;

/// Without their folders.
pub fn program_names(policy: &Policy, executed: &Programs) -> BTreeSet<String> {
    // On macOS no keeper sees what is executed, so the command's own words must do.
    let words = policy.command.iter().filter(|_| cfg!(target_os = "macos"));
    let words =
        words.filter_map(|word| word.to_str()).flat_map(|it| it.split([' ', ';', '&', '|', '\n']));
    let programs = executed.listed.iter().map(|count| &*count.program).chain(words);
    programs.filter_map(|it| Some(Path::new(it).file_name()?.to_str()?.to_owned())).collect()
}

pub fn after_failure(policy: &Policy, names: &BTreeSet<String>) -> Vec<String> {
    let explained = CANNOT_WORK.iter().filter_map(|(programs, why)| {
        Some(format!("{} {why}.", programs.iter().find(|name| names.contains(**name))?))
    });
    explained.chain(LINKED_FOLDERS.iter().filter_map(|name| link_outside(policy, name))).collect()
}

fn link_outside(policy: &Policy, name: &str) -> Option<String> {
    let (files, link) = (&policy.files, policy.files.workspace.join(name));
    let (flag, grants) = match name {
        ".git" => ("--write", vec![&files.write]),
        _ => ("--read", vec![&files.write, &files.read, &files.tools, &files.caches]),
    };
    let real = link.is_symlink().then(|| link.canonicalize().ok())??;
    (!grants.iter().any(|grants| is_within(&real, grants))).then(|| {
        format!(
            "{name} is a link to {}, outside the grants, so nothing is found there. An agent may \
             have left such a link; if it is yours, add {flag} {}.",
            printable(&real),
            shell_word(&real)
        )
    })
}

/// `cp -r` of a folder copies what the command sees of a hidden `.env`.
pub fn copied_stand_ins(policy: &Policy, changed: &ChangedPaths) -> impl Iterator<Item = String> {
    let paths = changed.listed.iter().map(|it| policy.files.workspace.join(&it.path));
    paths.filter(|path| is_copied_notice(path)).take(MAX_COPIES).map(|path| {
        format!(
            "{} has no values: the run copied a hidden file's stand-in. Copy the real one yourself",
            printable(&path)
        )
    })
}

/// Also for a run that succeeded, since a program may have fallen back on a default.
pub fn dropped_variables(policy: &Policy) -> Option<String> {
    let noise = Vec::from_iter(OF_THE_SESSION.split(' ').map(String::from));
    let dropped = policy.dropped_variables.iter().filter(|name| {
        // These the run gets with other values.
        let is_replaced = name.to_ascii_uppercase().ends_with("_PROXY");
        !is_replaced && !is_named_by(&noise, name)
    });
    let mut names = Vec::from_iter(dropped.map(printable));
    if names.len() > MAX_VARIABLES {
        let more = names.split_off(MAX_VARIABLES).len();
        names.push(format!("and {more} more"));
    }
    (!names.is_empty()).then(|| {
        format!(
            "These variables of yours were not passed on, or not whole; add --env NAME for one \
             that it needs: {}.",
            names.join(", ")
        )
    })
}
