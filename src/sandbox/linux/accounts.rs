//! System files that must look different inside for the user to be who they are outside.

use std::fs;
use std::path::{Path, PathBuf};

use nix::unistd::{Group, User, getegid, geteuid};

use crate::base::account;
use crate::base::pattern::{paths_matching, split_at_wildcard};
use crate::protect::secrets::Masks;

/// As deep as ssh itself follows `Include`.
const MAX_INCLUDES: usize = 16;

/// An account from SSSD, LDAP or systemd-homed is looked up through a socket or in files that the
/// command cannot reach. So it is added to the lists that the C library reads first.
pub fn show_account(masks: &mut Masks) {
    let (user, group) = (geteuid(), getegid());
    let is_added = add_entry(masks, account::USERS, user.as_raw(), || {
        let User { name, uid, gid, gecos, dir, shell, .. } = account::own()?;
        let gecos = gecos.to_string_lossy().replace(':', " ");
        Some(format!("{name}:x:{uid}:{gid}:{gecos}:{}:{}", dir.display(), shell.display()))
    });
    if is_added {
        add_entry(masks, "/etc/group", group.as_raw(), || {
            Some(format!("{}:x:{group}:", Group::from_gid(group).ok()??.name))
        });
    }
}

fn add_entry(masks: &mut Masks, list: &str, id: u32, entry: impl Fn() -> Option<String>) -> bool {
    let Ok(text) = fs::read(list) else { return false };
    if account::name_in(&text, id).is_some() {
        return false;
    }
    let Some((entry, real)) = entry().zip(fs::canonicalize(list).ok()) else { return false };
    masks.add(real, [entry.replace('\n', " ").as_bytes(), b"\n", &text].concat());
    true
}

/// In a user namespace root's files belong to `nobody`, and ssh refuses to start on an included
/// file that is neither root's nor the user's. So each is covered by a copy.
pub fn show_ssh_includes(masks: &mut Masks) {
    let mut pending = Vec::from_iter(fs::read("/etc/ssh/ssh_config").map(|text| (text, 0)));
    let mut seen = Vec::new();
    while let Some((text, depth)) = pending.pop() {
        for real in includes(&text).into_iter().flat_map(fs::canonicalize) {
            if depth < MAX_INCLUDES
                && !seen.contains(&real)
                && masks.shown(&real).is_none()
                && let Ok(content) = fs::read(&real)
            {
                seen.push(real.clone());
                masks.add(real, content.clone());
                pending.push((content, depth + 1));
            }
        }
    }
}

fn includes(config: &[u8]) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for line in String::from_utf8_lossy(config).lines() {
        let mut words = line.split([' ', '\t', '=']).filter(|word| !word.is_empty());
        if !words.next().is_some_and(|word| word.eq_ignore_ascii_case("include")) {
            continue;
        }
        for path in words.map(|word| Path::new("/etc/ssh").join(word.trim_matches('"'))) {
            match split_at_wildcard(&path) {
                Some((start, rest)) => {
                    found.extend(paths_matching(&start, &rest).iter().map(|it| start.join(it)))
                }
                None => found.push(path),
            }
        }
    }
    found
}
