//! `node_modules`, as npm, yarn, pnpm and bun lay it out.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::commands::shadows_system_command;
use super::{EDITED, REDIRECTED, SHADOWS_COMMAND, SHADOWS_MODULE, STRAY, STRAY_ENTRY_POINT};
use super::{Fate, Reviewer, name_of};
use crate::base::paths::parent;
use crate::undo::selection::by_the_letter;

pub const MODULES: &str = "node_modules";
const MANIFEST: &str = "package.json";

/// Each holds a `node_modules` for every package, and links lead there.
const STORES: [&str; 4] = [".pnpm", ".bun", ".deno", ".store"];
/// Yarn 1 upgrades a package by copying only the files that differ.
const YARN_LIST: &str = ".yarn-integrity";
/// A package manager's own list of what it installed.
const LISTS: [&str; 4] = [".package-lock.json", ".modules.yaml", ".yarn-state.yml", YARN_LIST];
/// What builds and tests write on every run. No `require` of a package's name finds it.
const OUTPUT: [&str; 11] = [
    ".cache",
    ".tmp",
    ".vite",
    ".vite-temp",
    ".vitest",
    ".astro",
    ".nitro",
    ".mf",
    ".DS_Store",
    ".pnpm-workspace-state.json",
    ".pnpm-workspace-state-v1.json",
];

/// How pnpm's scripts in `.bin` begin a path in `node_modules`.
const ABOVE_SCRIPT: &str = "\"$basedir/../";

/// A package's place.
struct Slot<'a> {
    modules: &'a Path,
    root: &'a Path,
}

impl Slot<'_> {
    /// With its scope.
    fn name(&self) -> String {
        self.root.strip_prefix(self.modules).unwrap_or(self.root).to_string_lossy().into_owned()
    }
}

struct Modules<'r, 'a> {
    reviewer: &'r mut Reviewer<'a>,
    fates: HashMap<&'a Path, Fate>,
    /// The place of each command that a new package declares, and those packages.
    declared: HashMap<PathBuf, Vec<&'a Path>>,
    /// New packages that offer a whole folder of commands.
    open_ended: Vec<&'a Path>,
    entry_points: Vec<&'a Path>,
}

pub fn review<'a>(reviewer: &mut Reviewer<'a>, paths: &[&'a Path]) {
    let (fates, declared, open_ended, entry_points) = Default::default();
    let mut modules = Modules { reviewer, fates, declared, open_ended, entry_points };
    paths.iter().for_each(|path| modules.look_at(path));
    for path in std::mem::take(&mut modules.entry_points) {
        if let Some(reason) = modules.judge_entry_point(path) {
            modules.reviewer.flag(path, reason);
        }
    }
}

impl<'a> Modules<'_, 'a> {
    /// Goes down through the packages that hold `path`, until one accounts for it.
    fn look_at(&mut self, path: &'a Path) {
        let depth = self.reviewer.differences.store.header.scope.shorten(path).iter().count();
        let mut steps: Vec<_> = path.ancestors().take(depth).collect();
        steps.reverse();
        let Some(first) = steps.iter().position(|step| step.ends_with(MODULES)) else { return };
        let top = steps[first];
        if !self.reviewer.folders.contains_key(top) {
            self.reviewer.cover(top, top);
        }
        let mut finding = Some((path, STRAY));
        for (at, &modules) in steps.iter().enumerate().filter(|(_, step)| step.ends_with(MODULES)) {
            let Some(&next) = steps.get(at + 1) else { break };
            let root = match name_of(next) {
                ".bin" if steps.len() == at + 3 => return self.entry_points.push(path),
                name if LISTS.contains(&name) || OUTPUT.contains(&name) => return,
                name if STORES.contains(&name) => {
                    finding = None;
                    continue;
                }
                name if name.starts_with('.') => {
                    finding = self.reviewer.left(path).map(|_| (next, STRAY));
                    break;
                }
                name if name.starts_with('@') => steps.get(at + 2).unwrap_or(&next),
                _ => &next,
            };
            if self.fate(top, &Slot { modules, root }) != Fate::Stayed {
                return;
            }
            let reason = match self.reviewer.old(root) {
                None => STRAY,
                Some(_) if *root == path => "a package's name that now leads elsewhere",
                Some(_) => EDITED,
            };
            finding = Some((root, reason));
        }
        if let Some((package, reason)) = finding.filter(|_| self.reviewer.has_other_content(path)) {
            self.reviewer.flag_in(package, path, reason);
        }
    }

    fn fate(&mut self, top: &Path, slot: &Slot<'a>) -> Fate {
        if let Some(&fate) = self.fates.get(slot.root) {
            return fate;
        }
        let fate = self.find_fate(top, slot);
        self.fates.insert(slot.root, fate);
        self.reviewer.tell(top, &slot.name(), fate);
        if fate == Fate::Added && self.shadows(slot) {
            self.reviewer.flag(slot.root, SHADOWS_MODULE);
        }
        if matches!(fate, Fate::Added | Fate::Replaced) {
            self.note_commands(slot);
        }
        fate
    }

    fn find_fate(&self, top: &Path, slot: &Slot) -> Fate {
        let (reviewer, root) = (&*self.reviewer, slot.root);
        let (old, new) = match (reviewer.old(root), reviewer.left(root)) {
            _ if name_of(root).starts_with('@') => return Fate::Stayed,
            (Some(_), None) => return Fate::Removed,
            (None, Some(_)) if self.manifest(root).is_some() || self.is_in_store(slot) => {
                return Fate::Added;
            }
            (Some(old), Some(new)) => (old, new),
            _ => return Fate::Stayed,
        };
        let is_replaced = if new.is_folder() {
            let earlier = reviewer.read_old(&root.join(MANIFEST)).and_then(parse);
            let has_other_version = |now: Value| {
                !old.is_folder() || earlier.is_some_and(|it| it["version"] != now["version"])
            };
            self.manifest(root).is_some_and(has_other_version)
                && (reviewer.is_recorded(&top.join(YARN_LIST)) || reviewer.is_rewritten(root))
        } else {
            old.target != new.target && self.is_in_store(slot)
        };
        if is_replaced { Fate::Replaced } else { Fate::Stayed }
    }

    /// Where the link at `path` leads.
    fn target(&self, path: &Path) -> Option<PathBuf> {
        Some(by_the_letter(&parent(path).join(self.reviewer.left(path)?.target?)))
    }

    /// A link to a store's copy of a package, which is judged there.
    fn is_in_store(&self, slot: &Slot) -> bool {
        self.target(slot.root).is_some_and(|target| {
            let scope = &self.reviewer.differences.store.header.scope;
            let is_store =
                |up: &Path| STORES.contains(&name_of(up)) && parent(up).ends_with(MODULES);
            let is_package = target.ancestors().skip(1).take(2).any(|up| up.ends_with(MODULES));
            scope.covers(&target) && is_package && target.ancestors().any(is_store)
        })
    }

    fn manifest(&self, root: &Path) -> Option<Value> {
        let folder = self.target(root).unwrap_or_else(|| root.to_owned());
        self.reviewer.read_left(&folder.join(MANIFEST)).and_then(parse)
    }

    /// Code that was there used to find this name further up, and now finds the new package.
    fn shadows(&self, slot: &Slot) -> bool {
        let (reviewer, holder) = (&*self.reviewer, parent(slot.modules));
        let scope = &reviewer.differences.store.header.scope;
        let mut above = holder.ancestors().skip(1).take_while(|up| scope.covers(up));
        let is_unchanged = |package: PathBuf| {
            let manifest = package.join(MANIFEST);
            reviewer.left(&package).is_some()
                && !reviewer.has_other_content(&package)
                && !reviewer.has_other_content(&manifest)
        };
        // A member of a monorepo gets its own version of a package from an install at the top.
        let was_installed =
            |up: &Path| LISTS.iter().any(|list| reviewer.is_recorded(&up.join(MODULES).join(list)));
        let is_member = || {
            !scope.shorten(holder).iter().any(|name| name == MODULES)
                && reviewer.left(&holder.join(MANIFEST)).is_some()
                && holder.ancestors().take_while(|up| scope.covers(up)).any(was_installed)
        };
        reviewer.old(holder).is_some()
            && !self.is_in_store(slot)
            && above.any(|up| is_unchanged(up.join(MODULES).join(slot.name())))
            && !is_member()
    }

    fn note_commands(&mut self, slot: &Slot<'a>) {
        let Some(manifest) = self.manifest(slot.root) else { return };
        let names: Vec<&str> = match &manifest["bin"] {
            Value::String(_) => manifest["name"].as_str().into_iter().collect(),
            Value::Object(commands) => commands.keys().map(String::as_str).collect(),
            _ => Vec::new(),
        };
        for name in names {
            let place = slot.modules.join(".bin").join(name_of(name.as_ref()));
            self.declared.entry(place).or_default().push(slot.root);
        }
        self.open_ended.extend(manifest["directories"]["bin"].is_string().then_some(slot.root));
    }

    fn judge_entry_point(&self, path: &Path) -> Option<&'static str> {
        let reviewer = &*self.reviewer;
        if reviewer.left(path).is_none() || !reviewer.has_other_content(path) {
            return None;
        }
        // npm makes a link into the package, and pnpm a script.
        let target = self.target(path);
        let open_ended = self.open_ended.iter().filter(|_| target.is_some());
        let mut packages = self.declared.get(path).into_iter().flatten().chain(open_ended);
        let package = packages.find(|root| target.as_ref().is_none_or(|to| to.starts_with(root)));
        let Some(old) = reviewer.old(path) else {
            let shadows = shadows_system_command(name_of(path), package.map_or("", |p| name_of(p)));
            return if shadows {
                Some(SHADOWS_COMMAND)
            } else {
                package.is_none().then_some(STRAY_ENTRY_POINT)
            };
        };
        let has_lost_its_package = |package: &&Path| match &old.target {
            Some(earlier) => by_the_letter(&parent(path).join(earlier))
                .ancestors()
                .any(|up| up == *package || self.fates.get(up) == Some(&Fate::Removed)),
            None => self.fates[package] == Fate::Replaced,
        };
        let is_explained = package.is_some_and(has_lost_its_package) || self.is_respelled(path);
        (!is_explained).then_some(REDIRECTED)
    }

    /// pnpm's script names its program through one link or another, by which command wrote it.
    fn is_respelled(&self, script: &Path) -> bool {
        let through_link = |rest: &str| {
            let (path, after) =
                rest.split_once('"').filter(|it| !it.0.contains(['$', '`', '\\']))?;
            let real = parent(parent(script)).join(path).canonicalize().ok()?;
            Some(format!("{}\"{after}", real.to_str()?))
        };
        let parts = |bytes: Option<Vec<u8>>| {
            let text = String::from_utf8(bytes?).ok()?;
            let mut parts = text.split(ABOVE_SCRIPT);
            let first = parts.next().map(str::to_owned);
            let rest = parts.map(|rest| through_link(rest).unwrap_or_else(|| rest.to_owned()));
            Some(Vec::from_iter(first.into_iter().chain(rest)))
        };
        parts(self.reviewer.read_old(script))
            .is_some_and(|old| Some(old) == parts(self.reviewer.read_left(script)))
    }
}

fn parse(bytes: Vec<u8>) -> Option<Value> {
    serde_json::from_str(&crate::base::text::decode(&bytes).ok()?).ok()
}
