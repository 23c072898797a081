//! Which program is making a call. A program can claim any name, so this only decides how a write is
//! judged and how a refusal reaches it, never what content is accepted.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use bstr::ByteSlice;
use nix::fcntl::{OFlag, openat, readlinkat};
use nix::sys::stat::Mode;
use nix::unistd::{AccessFlags, Pid, faccessat};

use crate::base::paths::{Trail, from_bytes};

const SHELLS: [&str; 9] = ["sh", "ash", "dash", "bash", "zsh", "ksh", "mksh", "fish", "tcsh"];

/// A thread's folder in /proc, which stays that thread's even if its id is used again.
pub struct Process(File);

impl Process {
    pub fn of(thread: Pid) -> Option<Self> {
        File::open(format!("/proc/{thread}")).ok().map(Self)
    }

    pub fn is_alive(&self) -> bool {
        faccessat(&self.0, "comm", AccessFlags::F_OK, nix::fcntl::AtFlags::empty()).is_ok()
    }

    fn read(&self, name: &str) -> Vec<u8> {
        let mut text = Vec::with_capacity(256);
        if let Ok(file) = openat(&self.0, name, OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty()) {
            // The thread may have ended, and then it is no program at all.
            let _ = File::from(file).take(4096).read_to_end(&mut text);
        }
        text
    }

    pub fn is_git(&self) -> bool {
        self.read("comm") == b"git\n"
    }

    /// A shell moves a descriptor to another number and never looks whether closing it failed.
    pub fn is_shell(&self) -> bool {
        let name = self.read("comm");
        SHELLS.iter().any(|shell| name.trim_ascii() == shell.as_bytes())
    }

    pub fn has_argument(&self, wanted: &str) -> bool {
        self.read("cmdline").split_str("\0").any(|word| word == wanted.as_bytes())
    }

    /// Whether this is git's first argument after its own options.
    pub fn is_git_command(&self, wanted: &str) -> bool {
        let line = self.read("cmdline");
        let mut words = line.split_str("\0").skip(1);
        while let Some(word) = words.next() {
            match word {
                b"-C" | b"-c" | b"--git-dir" | b"--work-tree" | b"--namespace" => _ = words.next(),
                [b'-', ..] => {}
                command => return command == wanted.as_bytes(),
            }
        }
        false
    }

    pub fn is_submodule_deinit(&self) -> bool {
        self.is_git_command("submodule--helper") && self.has_argument("deinit")
    }

    /// Whether this is an `rm` that was given `folder`, or a folder above it.
    pub fn is_removing_all_of(&self, folder: &Path) -> bool {
        if self.read("comm") != b"rm\n" {
            return false;
        }
        let Ok(start) = readlinkat(&self.0, "cwd") else { return false };
        let names_it = |word: &[u8]| {
            !word.is_empty()
                && folder.starts_with(Trail::follow(start.as_ref(), from_bytes(word)).end)
        };
        // The last word is empty, or cut short.
        let line = self.read("cmdline");
        let words = Vec::from_iter(line.split_str("\0").skip(1));
        words.into_iter().rev().skip(1).any(names_it)
    }

    /// Whether the interpreter was started on husky's own script.
    pub fn is_husky(&self) -> bool {
        let words = self.read("cmdline");
        let script = words.split_str("\0").nth(1).unwrap_or_default();
        script.split_str("/").any(|name| name == b"husky") || script.starts_with(b".husky/install.")
    }

    pub fn parent(&self) -> Option<Pid> {
        let status = self.read("status");
        let id = status.lines().find_map(|line| line.strip_prefix(b"PPid:"))?;
        Some(Pid::from_raw(id.trim_ascii().to_str().ok()?.parse().ok()?))
    }
}
