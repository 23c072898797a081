//! The account that this process runs as.

use std::sync::OnceLock;

use bstr::ByteSlice;
use nix::unistd::{User, geteuid};

pub const USERS: &str = "/etc/passwd";

/// Asks the name service, which may have to ask a server, and so does it only once.
pub fn own() -> Option<&'static User> {
    static USER: OnceLock<Option<User>> = OnceLock::new();
    USER.get_or_init(|| User::from_uid(geteuid()).ok().flatten()).as_ref()
}

/// A local account's name costs one small read, and no name service.
pub fn own_name() -> Option<String> {
    let users = std::fs::read(USERS).unwrap_or_default();
    let local = name_in(&users, geteuid().as_raw()).map(|name| name.to_str_lossy().into_owned());
    local.or_else(|| Some(own()?.name.clone()))
}

/// macOS keeps the other groups in a service, and gives only the first here.
pub fn is_member_of(group: u32) -> bool {
    #[cfg(target_os = "linux")]
    if nix::unistd::getgroups().is_ok_and(|others| others.contains(&group.into())) {
        return true;
    }
    nix::unistd::getegid().as_raw() == group
}

/// `list` is the text of /etc/passwd or /etc/group.
pub fn name_in(list: &[u8], id: u32) -> Option<&[u8]> {
    let id = id.to_string();
    list.lines().filter(|line| !line.starts_with(b"#")).find_map(|line| {
        let mut fields = line.split(|byte| *byte == b':');
        fields.next().filter(|_| fields.nth(1) == Some(id.as_bytes()))
    })
}

#[cfg(test)]
mod tests {
    use super::name_in;

    #[test]
    fn a_name_is_the_first_with_that_id_outside_comments() {
        let list = b"#old:x:7:7\n\nbin:x:70:7\ndev:x:7:100\nalias:x:7:100";
        assert_eq!(name_in(list, 7), Some(&b"dev"[..]));
        assert_eq!(name_in(list, 100), None);
    }
}
