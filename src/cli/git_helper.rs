//! `git-helper`, which git runs inside the sandbox in place of ssh and gpg.

use std::ffi::OsString;
use std::net::SocketAddr;

use super::Outcome;
use crate::egress::git::helper::{Role, stand_in};

#[derive(clap::Args)]
pub struct Arguments {
    role: Role,
    gateway: SocketAddr,
    #[arg(last = true)]
    arguments: Vec<OsString>,
}

pub fn execute(Arguments { role, gateway, arguments }: Arguments) -> Outcome {
    Ok(stand_in(role, gateway, &arguments)?.into())
}
