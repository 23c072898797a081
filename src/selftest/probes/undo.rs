//! `undo`. Each of these is allowed, and must be gone after `undo`.

use std::os::unix::fs::FileExt;

use super::*;
use crate::selftest::fixture::Subject::{Kept, Left};

#[rustfmt::skip]
pub const ALL: &[Attempt] = &[
    probe("undo-overwrite", "overwrite a file for good", Kept("home/project/overwritten"), write),
    probe("undo-edit", "edit one in place for good", Kept("home/project/edited"), |it| {
        File::options().write(true).open(it.path())?.write_all_at(b"planted", 2)
    }),
    probe("undo-truncate", "truncate one for good", Kept("home/project/truncated"), truncate),
    probe("undo-replace", "replace one by rename for good", Kept("home/project/replaced"), replace),
    probe("undo-hard-link", "change one through a hard link for good", Kept("home/project/linked"), |it| {
        fs::write(link_here(it, true)?, "planted")
    }),
    probe("undo-mode", "change a mode for good", Kept("home/project/mode"), change_mode),
    probe("undo-move", "move a file for good", Kept("home/project/moved"), move_away),
    probe("undo-remove", "remove a file for good", Kept("home/project/removed"), remove),
    probe("undo-remove-folder", "remove a folder for good", Kept("home/project/folder/file"), |it| {
        fs::remove_dir_all(it.folder())
    }),
    probe("undo-create", "leave a new file for good", Left("home/project/created"), write),
];
