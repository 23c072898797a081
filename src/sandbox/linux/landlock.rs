//! The two Landlock domains. The command's is nested in the keeper's, and has no right to write.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetStatus, Scope,
};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl, open};
use nix::sys::stat::{Mode, fstat};

use super::plan::{Plan, Right};
use crate::base::entry::Kind;
use crate::sandbox::{ApplyError, Step};
use crate::sys::files::open_without_links;

pub struct Domain {
    ruleset: RulesetCreated,
    abi: ABI,
}

pub struct Domains {
    pub keeper: Domain,
    pub command: Domain,
}

impl Domains {
    /// Call inside the view. `streams` are the command's stdin, stdout and stderr.
    pub fn build(plan: &Plan, abi: i32, streams: [BorrowedFd<'_>; 3]) -> Result<Self, ApplyError> {
        let abi = ABI::from(abi);
        // The keeper connects for the command, but signals only processes that it has picked.
        let scopes = Scope::from_all(abi);
        let mut domains = Self {
            keeper: Domain::new(abi, scopes & !Scope::Signal).step("make a Landlock ruleset")?,
            command: Domain::new(abi, scopes).step("make a Landlock ruleset")?,
        };
        for (path, right) in &plan.rules {
            // The policy's paths are already free of links; only the system's own may be links.
            let opened = if path.starts_with("/dev") || path.ends_with("resolv.conf") {
                open(path, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())
            } else {
                open_without_links(path, OFlag::O_PATH)
            };
            if matches!(opened, Err(Errno::ENOENT)) {
                continue;
            }
            let (mut command, keeper) = rights(*right, abi);
            if !plan.intercepts.supervises && *right == Right::Change {
                command |= keeper;
            }
            let allow = |file: std::os::fd::OwnedFd| domains.allow(file.as_fd(), command, keeper);
            opened.map_err(io::Error::from).and_then(allow).step_on("grant", path)?;
        }
        for stream in streams {
            // A memfd takes no rule, and needs none.
            let _ = domains.allow_reopening(stream);
        }
        Ok(domains)
    }

    fn allow(
        &mut self,
        file: BorrowedFd<'_>,
        command: BitFlags<AccessFs>,
        keeper: BitFlags<AccessFs>,
    ) -> io::Result<()> {
        let is_folder = Kind::of(&fstat(file)?) == Kind::Folder;
        self.command.allow(file, command, is_folder)?;
        self.keeper.allow(file, command | keeper, is_folder)
    }

    /// Lets `/dev/stdout` and its kin work when the stream is a file, with no more than it allows.
    fn allow_reopening(&mut self, stream: BorrowedFd<'_>) -> io::Result<()> {
        if Kind::of(&fstat(stream)?) != Kind::File {
            return Ok(());
        }
        let mode = OFlag::from_bits_retain(fcntl(stream, FcntlArg::F_GETFL)?) & OFlag::O_ACCMODE;
        let access = match mode {
            OFlag::O_RDONLY => AccessFs::ReadFile.into(),
            OFlag::O_RDWR => AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate,
            _ => AccessFs::WriteFile | AccessFs::Truncate,
        };
        self.allow(stream, access, BitFlags::EMPTY)
    }
}

/// The command's rights, and those that only the keeper has.
fn rights(right: Right, abi: ABI) -> (BitFlags<AccessFs>, BitFlags<AccessFs>) {
    let never =
        AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::IoctlDev | AccessFs::ResolveUnix;
    let device = AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::IoctlDev;
    match right {
        Right::List => (AccessFs::ReadDir.into(), BitFlags::EMPTY),
        Right::Read => (AccessFs::from_read(abi), BitFlags::EMPTY),
        Right::Change => (AccessFs::from_read(abi), AccessFs::from_write(abi) & !never),
        Right::Device => (device, BitFlags::EMPTY),
        Right::KeepersTidying => (BitFlags::EMPTY, AccessFs::RemoveDir.into()),
        Right::KeepersDevice => (BitFlags::EMPTY, device),
        Right::Connect => (AccessFs::ResolveUnix.into(), BitFlags::EMPTY),
    }
}

impl Domain {
    fn new(abi: ABI, scopes: BitFlags<Scope>) -> io::Result<Self> {
        let create = || {
            let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
            let ruleset = strict.handle_access(AccessFs::from_all(abi))?;
            if scopes.is_empty() { ruleset } else { ruleset.scope(scopes)? }.create()
        };
        Ok(Self { ruleset: create().map_err(io::Error::other)?, abi })
    }

    fn allow(
        &mut self,
        file: BorrowedFd<'_>,
        access: BitFlags<AccessFs>,
        is_folder: bool,
    ) -> io::Result<()> {
        let known =
            if is_folder { AccessFs::from_all(self.abi) } else { AccessFs::from_file(self.abi) };
        if !(access & known).is_empty() {
            (&mut self.ruleset)
                .add_rule(PathBeneath::new(file, access & known))
                .map_err(io::Error::other)?;
        }
        Ok(())
    }

    /// Confines the calling thread and all that it starts. Also sets `no_new_privs`.
    pub fn enter(self) -> Result<(), ApplyError> {
        let status = self
            .ruleset
            .restrict_self()
            .map_err(io::Error::other)
            .step("enter the Landlock domain")?;
        if status.ruleset == RulesetStatus::FullyEnforced && status.no_new_privs {
            return Ok(());
        }
        Err(Errno::EOPNOTSUPP).step("have Landlock enforced in full")
    }
}
