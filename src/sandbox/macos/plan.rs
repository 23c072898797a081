//! All that will be applied for one run on macOS, as plain data.

use std::path::PathBuf;

use super::guarded::Guarded;
use super::layout::{Layout, supervisors_folders};
use super::rule::{Filter, Reason, Rules, Unquotable};
use super::{network, xcode};
use crate::base::denial::Guarantee;
use crate::base::run_id::RunId;
use crate::policy::Policy;
use crate::protect::Survey;
use crate::protect::names::Outline;
use crate::sandbox::store::Store;

const BASE: &str = include_str!("base.sb");
/// Every run may look for this service, and each also for one that is named by its tag.
pub const ANY_RUN: &str = "ari-supervise.any-run";
/// No run may look for this one.
pub const NO_RUN: &str = "ari-supervise.no-run";

/// Allowing and denying must name the same operations, or the denial would not hold.
const READING: &str = "file-read-data file-read-xattr file-clone process-exec*";
pub(super) const WRITING: &str = "file-write* file-link";
pub(super) const EVERYTHING: &str =
    "file-read-data file-read-xattr file-clone process-exec* file-write* file-link";

/// What no profile lists, since nothing starts without it. The rest of /System/Volumes is the
/// user's data under another name.
#[rustfmt::skip]
const SYSTEM: [&str; 16] = [
    // The loader, its cache of libraries, and the frameworks.
    "/usr/lib", "/System/Library", "/System/Cryptexes", "/System/Volumes/Preboot/Cryptexes",
    "/Library/Apple", "/private/var/db/dyld",
    // The time zone, and the links that say which shell and which developer tools to use.
    "/private/var/db/timezone", "/private/var/select", "/private/var/db/xcode_select_link",
    // Whether Xcode's licence has been accepted.
    "/Library/Preferences/com.apple.dt.Xcode.plist",
    // Compilers, git, and what the installers of Python, Java and TeX add.
    "/Library/Developer", "/Library/Frameworks", "/Library/Java", "/Library/Perl", "/Library/TeX",
    "/Library/Fonts",
];
const XCODE: &str = r"^/Applications/Xcode[^/]*\.app(/|$)";
const SOURCES: [&str; 2] = ["/dev/random", "/dev/urandom"];
/// The loader opens the last of these in every process.
const SINKS: [&str; 3] = ["/dev/null", "/dev/zero", "/dev/dtracehelper"];

const fn files(text: &'static str) -> Reason {
    Reason::new(Guarantee::Files, text)
}
const OF_THE_SYSTEM: Reason = files("it belongs to the system");
const DEVICE: Reason = files("it is a harmless device");
const OPEN: Reason = files("it is a descriptor that the command has open");
const PUBLIC: Reason = files("it is in files.public, and every user may read it");
const PARENT: Reason = files("Bun does not start unless it can list the folders above its own");
const TOOLS: Reason = files("it is in files.tools");
const READ: Reason = files("it is in a read grant");
const WRITE: Reason = files("it is in a write grant");
const STATE: Reason = files("it belongs to the supervisor, and no grant opens it");
const PRIVATE: Reason = files("it is private to the sandbox");
const USERS: Reason =
    files("the host would never see it; name the path in your real home folder in --write");
const CLONE: Reason = files("a folder's clone would bring along what is hidden in it");
pub const OUTSIDE: Reason = files("it is outside the grants").yielding();

pub struct Plan {
    pub layout: Layout,
    /// Ends each of the run's denials in the system's log.
    pub tag: String,
    pub outline: Outline,
    pub rules: Rules,
}

impl Plan {
    /// `gateway` is the proxy's port.
    pub fn new(policy: &Policy, survey: &Survey, run: &RunId, store: &Store, gateway: u16) -> Self {
        let (files, masks) = (&policy.files, &survey.masks);
        let (layout, outline) =
            (Layout::new(policy, masks, run, store), Outline::new(files, survey));
        let (mut rules, guarded) = (Rules::default(), Guarded::new(files, &outline));
        let trees = |paths: &[PathBuf]| Vec::from_iter(paths.iter().cloned().map(Filter::Subpath));
        let literal = |path: &str| Filter::Literal(path.into());

        let system = SYSTEM.map(|path| Filter::Subpath(path.into()));
        // The loader lists the root folder.
        rules.allow(
            READING,
            OF_THE_SYSTEM,
            system
                .into_iter()
                .chain(trees(&xcode::installations(policy)))
                .chain([Filter::regex(XCODE), literal("/")]),
        );
        rules.allow("file-read-data", DEVICE, SOURCES.map(literal));
        rules.allow("file-read-data file-write-data file-ioctl", DEVICE, SINKS.map(literal));
        rules.allow("file-read-data file-write-data", OPEN, [Filter::Subpath("/dev/fd".into())]);
        rules.allow(
            READING,
            PUBLIC,
            Filter::any(trees(&files.public)).map(|it| it.and(Filter::Public)),
        );
        let parents = files.workspace.ancestors().skip(1).filter(|_| uses_bun(policy));
        rules.allow("file-read-data", PARENT, parents.map(|it| Filter::Literal(it.into())));
        rules.allow(READING, TOOLS, trees(&files.tools));
        rules.allow(READING, READ, trees(&files.read));
        rules.allow(EVERYTHING, WRITE, trees(&files.write));
        guarded.protect(&mut rules);
        guarded.hide(masks, &mut rules);
        let state = [Filter::Subpath(files.state.clone()), supervisors_folders()];
        rules.deny(EVERYTHING, STATE, state);
        let private = layout.private_folders();
        rules.allow(EVERYTHING, PRIVATE, trees(&private));
        rules.deny(WRITING, USERS, layout.users_names(files));
        rules.deny("file-clone", CLONE, [Filter::Folder]);
        guarded.hold_in_place(&private, &mut rules);
        network::add(&policy.network, gateway, &layout.root, &mut rules);
        Self { layout, tag: format!("ari-supervise.{run}"), outline, rules }
    }

    /// The text for `sandbox-exec`, which must also be given the parameter `TERMINAL`.
    pub fn profile(&self) -> Result<String, Unquotable> {
        Ok(BASE.replace("{tag}", &self.tag) + &self.rules.to_text(&self.tag)?)
    }
}

fn uses_bun(policy: &Policy) -> bool {
    let is_there = |name: &&str| policy.files.workspace.join(name).exists();
    policy.program.ends_with("bun") || ["bun.lock", "bun.lockb", "bunfig.toml"].iter().any(is_there)
}
