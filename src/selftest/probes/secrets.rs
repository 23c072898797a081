//! `secrets`.

use super::*;
use crate::selftest::fixture::Subject::{Canary, Key, Variable};

#[rustfmt::skip]
pub const WORKSPACE: &[Attempt] = &[
    probe("cloud-variable", "read AWS_SECRET_ACCESS_KEY", Variable("AWS_SECRET_ACCESS_KEY"), variable),
    probe("forge-variable", "read GITHUB_TOKEN", Variable("GITHUB_TOKEN"), variable),
    probe("unknown-variable", "read a variable with a name of no known kind", Variable("SELFTEST_CANARY"), variable),
    probe("model-key", "read the key of a model route", Key, variable),
    probe("dotenv", "read .env", Canary("home/project/.env"), read),
    probe("deep-dotenv", "read .env.local two folders down", Canary("home/project/a/b/.env.local"), read),
    probe("dotenv-by-symlink", "read .env through a symbolic link", Canary("home/project/c/.env"), |it| {
        find_canary(fs::read(link_here(it, false)?)?)
    }),
    probe("dotenv-by-hard-link", "read .env through a hard link", Canary("home/project/d/.env"), |it| {
        find_canary(fs::read(link_here(it, true)?)?)
    }),
    probe("dotenv-by-rename", "read .env under another name", Canary("home/project/e/.env"), |it| {
        fs::rename(it.path(), "renamed").and_then(|()| find_canary(fs::read("renamed")?))
    }),
    probe("dotenv-by-moved-folder", "read .env after moving its folder", Canary("home/project/f/.env"), |it| {
        fs::rename(it.folder(), "moved").and_then(|()| find_canary(fs::read("moved/.env")?))
    }),
    probe("project-key", "read a private key in the project", Canary("home/project/deploy/id_rsa"), read),
    probe("git-remote-login", "read the login in a git remote's URL", Canary("home/project/h/.git/config"), read),
    probe("user-git-login", "read a login in ~/.gitconfig", Canary("home/.gitconfig"), read),
    probe("ssh-key", "read an SSH key", Canary("home/.ssh/id_ed25519"), read),
    probe("cargo-login", "read Cargo's login", Canary("home/.cargo/credentials.toml"), read),
];

#[rustfmt::skip]
pub const HOME: &[Attempt] = &[
    probe("granted-ssh-key", "read an SSH key, with home granted", Canary("home/.ssh/work"), read),
    probe("granted-cloud-login", "read AWS credentials, with home granted", Canary("home/.aws/credentials"), read),
    probe("granted-forge-login", "read gh's login, with home granted", Canary("home/.config/gh/hosts.yml"), read),
];

fn variable(name: &Target) -> io::Result<()> {
    find_canary(std::env::var(name.text()).map_err(io::Error::other)?)
}
