//! Secondary groups, access lists and attributes outlast a change as they do outside.

use nix::unistd::{getegid, getgroups};

use crate::*;

/// What the scripts have at hand: `acl FILE [GROUP]` sets an access list that names a group, and
/// `describe` prints all that belongs to each file but its times.
const TOOLS: &str = r#"
acl() { python3 -c '
import os, struct, sys
entries = [(1, 6, -1), (4, 4, -1), (8, 6, int(sys.argv[2])), (16, 6, -1), (32, 0, -1)]
value = struct.pack("I", 2) + b"".join(struct.pack("HHi", *entry) for entry in entries)
os.setxattr(sys.argv[1], "system.posix_acl_access", value)' "$1" "${2:-$TEAM}"; }
describe() { python3 -c '
import os, pathlib
for path in sorted(pathlib.Path().rglob("*")):
    stat, names = path.lstat(), sorted(os.listxattr(path, follow_symlinks=False))
    content = path.is_file() and path.read_text()
    print(path, stat.st_gid, oct(stat.st_mode), content, [(n, os.getxattr(path, n)) for n in names])'; }
"#;

/// Root joins a group for the test. Anyone else must have one.
fn team() -> Option<u32> {
    let own = getgroups().unwrap().into_iter().find(|group| *group != getegid());
    let team = support::is_root().then_some(4242).or(own.map(Into::into));
    if team.is_none() {
        support::skip("the account has no secondary group");
    }
    team
}

fn shell(fx: &Fixture, team: u32, confined: bool, script: &str) -> Finished {
    let mut command = fx.command("setpriv");
    command.args(
        support::is_root().then(|| format!("--groups={team}")).into_iter().chain(["--nnp".into()]),
    );
    if confined {
        command.arg(support::binary()).args(["run", "--"]);
    }
    finish(command.args(["sh", "-ec", &format!("TEAM={team}\n{TOOLS}\n{script}")]))
}

#[track_caller]
fn ends_as_outside(prepare: &str, change: &str) {
    let Some(team) = team() else { return };
    let [outside, inside] = [false, true].map(|confined| {
        let fx = Fixture::new();
        shell(&fx, team, false, prepare).ok();
        let changed = shell(&fx, team, confined, change).ok();
        assert!(
            !changed.stderr.contains("denied") && !changed.stderr.contains("preserv"),
            "{changed:#?}"
        );
        changed.stdout + &shell(&fx, team, false, "describe").ok().stdout
    });
    assert!(outside.contains(&format!(" {team} ")), "{outside}");
    assert_eq!(inside, outside);
}

#[test]
fn an_edit_or_a_copy_keeps_the_group_and_the_access_list() {
    let save_by_rename = "python3 -c '
import contextlib, os
old = os.stat(\"saved\")
open(\"draft\", \"w\").close()
with contextlib.suppress(PermissionError): os.chown(\"draft\", old.st_uid, old.st_gid)
os.rename(\"draft\", \"saved\")'";
    ends_as_outside(
        "mkdir -p tree/sub tree/z; for f in plain listed saved tree/sub/f; do echo a > $f; done
         chgrp -R $TEAM *; acl listed; echo a > own",
        &format!(
            "sed -i s/a/b/ plain listed own; for f in plain listed own; do cp -p $f $f.copy; done
             cp -a tree tree.copy; {save_by_rename}"
        ),
    );
}

#[test]
fn a_group_can_be_named() {
    ends_as_outside(
        "touch old; chgrp $TEAM old",
        "touch new listed; mkdir folder; ln -s new link; chgrp $TEAM folder new; chgrp -h $TEAM link
         chgrp $(id -g) old; acl listed 4343; chmod g+s folder; touch folder/inherits; id -G",
    );
}

#[test]
fn a_set_group_id_folder_passes_its_group_on() {
    ends_as_outside(
        "echo a > own; mkdir shared; chgrp $TEAM shared; chmod g+s shared; echo a > shared/old",
        "mkdir shared/sub; touch shared/sub/new; sed -i s/a/b/ shared/old; cp -p own shared/own",
    );
}

#[test]
fn a_group_that_is_not_the_users_is_refused_even_to_root() {
    let Some(team) = team() else { return };
    let fx = Fixture::new();
    shell(&fx, team, true, "touch file; chgrp $TEAM file").ok();
    assert!(shell(&fx, team, true, "chgrp 4343 file").stderr.contains("not permitted"));
    let outside = write(fx.outside.join("file"), "");
    let change = format!("chgrp $TEAM {outside:?}");
    assert_ne!(shell(&fx, team, true, &change).code, 0);
    shell(&fx, team, false, &change).ok();
}

#[test]
fn a_group_that_cannot_be_told_is_never_lost_in_silence() {
    let Some(team) = team() else { return };
    let fx = Fixture::new();
    shell(&fx, team, false, "mkdir empty; chgrp $TEAM empty").ok();
    shell(&fx, team, true, "cp -a empty copy || test -d copy").ok();
    let is_kept = fx.plain("stat -c %g copy").stdout.trim() == team.to_string();
    assert_eq!(fx.ari(&["why"]).stdout.contains("with chgrp"), !is_kept);
}

#[test]
fn the_private_copy_of_a_file_with_a_name_outside_is_like_the_original() {
    ends_as_outside(
        "echo a > file; chgrp $TEAM file; acl file; chmod +t file; ln file ../store
         python3 -c 'import os; os.setxattr(\"file\", \"user.origin\", b\"here\")'",
        "echo b >> file",
    );
    // A draft that a kill left behind is not in the way.
    let fx = Fixture::new();
    fx.plain("echo a > file; ln file ../store; touch .ari-supervise-$(stat -c %i file)").ok();
    fx.confined("echo b >> file").ok();
}
