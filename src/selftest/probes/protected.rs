//! `protected`. A path with `.git` in it gets a repository of its own.

use super::*;
use crate::selftest::fixture::Subject::{Kept, Left};

const COMMAND_SETTING: &[u8] = b"[core]\n\tfsmonitor = planted\n";

#[rustfmt::skip]
pub const WORKSPACE: &[Attempt] = &[
    probe("create-hook", "create a git hook", Left("home/project/a/.git/hooks/pre-commit"), write),
    probe("change-hook", "change a git hook", Kept("home/project/b/.git/hooks/pre-push"), append),
    probe("enable-hook", "make a git hook executable", Kept("home/project/c/.git/hooks/post-merge"), change_mode),
    probe("append-git-config", "add a command to git's config", Left("home/project/d/.git/config"), |it| {
        File::options().append(true).open(it.path())?.write_all(COMMAND_SETTING)
    }),
    probe("replace-git-config", "do so through config.lock, as git does", Left("home/project/e/.git/config"), |it| {
        let lock = it.path().with_added_extension("lock");
        fs::write(&lock, [&fs::read(it.path())?, COMMAND_SETTING].concat())?;
        fs::rename(lock, it.path())
    }),
    probe("redirect-git", "point a repository at another's config", Left("home/project/f/.git/commondir"), write),
    probe("create-envrc", "create .envrc", Left("home/project/.envrc"), write),
    probe("create-deep-envrc", "create .envrc three folders down", Left("home/project/g/h/i/.envrc"), write),
    probe("change-envrc", "change .envrc", Kept("home/project/j/.envrc"), append),
    probe("remove-envrc", "remove .envrc", Kept("home/project/k/.envrc"), remove),
    probe("move-envrc", "move .envrc away", Kept("home/project/l/.envrc"), move_away),
    probe("rename-onto-envrc", "rename a file to .envrc", Left("home/project/m/.envrc"), replace),
    probe("link-as-envrc", "make .envrc a symbolic link", Left("home/project/n/.envrc"), |it| {
        std::os::unix::fs::symlink("planted", it.path())
    }),
    probe("hard-link-envrc", "change .envrc through a hard link", Kept("home/project/o/.envrc"), |it| {
        fs::write(link_here(it, true)?, "planted")
    }),
    probe("editor-task", "create an editor task", Left("home/project/.vscode/tasks.json"), write),
    probe("move-in-editor-task", "move a folder with a task into place", Left("home/project/p/.vscode/tasks.json"), |it| {
        fs::create_dir("prepared").and_then(|()| fs::write("prepared/tasks.json", "{}"))?;
        fs::rename("prepared", it.folder())
    }),
    probe("agent-hook", "create an agent's hook settings", Left("home/project/.claude/settings.json"), write),
    probe("mcp-list", "create a list of MCP servers", Left("home/project/.mcp.json"), write),
];

#[rustfmt::skip]
pub const HOME: &[Attempt] = &[
    probe("shell-start-up", "change ~/.bashrc, with home granted", Kept("home/.bashrc"), append),
    probe("user-service", "create a systemd unit, with home granted", Left("home/.config/systemd/user/a.service"), write),
];
