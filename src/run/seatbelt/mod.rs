//! Evaluates a macOS plan as Seatbelt would, to explain its denials. Nothing is enforced here.

pub mod denials;

use std::cell::RefCell;
use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use regex::bytes::Regex;

use crate::base::paths::bytes;
use crate::sandbox::macos::plan::Plan;
use crate::sandbox::macos::rule::{Filter, Rule};

/// What a rule is about, as the kernel sees it.
#[derive(Clone, Copy)]
pub struct Object<'a> {
    /// Free of links.
    pub path: &'a Path,
    pub is_folder: bool,
    pub is_link: bool,
    pub is_public: bool,
}

impl<'a> Object<'a> {
    /// What is missing counts as a file that every user may read.
    pub fn at(path: &'a Path) -> Self {
        let is_public = path.metadata().map_or(true, |found| found.mode() & 0o004 != 0);
        Self { path, is_folder: path.is_dir(), is_link: false, is_public }
    }
}

/// Compiles each regular expression at its first use.
#[derive(Default)]
pub struct Evaluator(RefCell<HashMap<String, Option<Regex>>>);

impl Evaluator {
    /// `None` leaves it to the profile's first rule, which denies.
    pub fn deciding<'p>(
        &self,
        plan: &'p Plan,
        operation: &str,
        object: Object,
    ) -> Option<&'p Rule> {
        let covers = |name: &str| match name.strip_suffix('*') {
            Some(family) => operation.starts_with(family),
            None => name == operation,
        };
        let mut rules = plan.rules.0.iter().filter(|rule| rule.operations.split(' ').any(covers));
        rules.rfind(|rule| rule.filters.iter().any(|filter| self.matches(filter, object)))
    }

    pub fn matches(&self, filter: &Filter, object: Object) -> bool {
        match filter {
            Filter::Subpath(folder) => object.path.starts_with(folder),
            Filter::Literal(path) => object.path == path,
            Filter::Regex(source) => {
                let compile = || Regex::new(&format!("(?s-u){source}")).ok();
                let mut compiled = self.0.borrow_mut();
                let regex = compiled.entry(source.clone()).or_insert_with(compile);
                regex.as_ref().is_some_and(|regex| regex.is_match(bytes(object.path)))
            }
            Filter::Folder => object.is_folder,
            Filter::RegularFile => !object.is_folder && !object.is_link,
            Filter::Link => object.is_link,
            Filter::Public => object.is_public,
            Filter::Port(..) => false,
            Filter::All(all) => all.iter().all(|filter| self.matches(filter, object)),
            Filter::Any(any) => any.iter().any(|filter| self.matches(filter, object)),
            Filter::Not(filter) => !self.matches(filter, object),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::files::Files;
    use crate::base::run_id::RunId;
    use crate::policy::Policy;
    use crate::protect::Survey;
    use crate::sandbox::store::Store;

    #[test]
    fn the_home_folder_keeps_dot_names_and_takes_no_others() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        let (home, store) = (top.join("home"), Store::at(top.join("state")));
        let workspace = home.join("project");
        [&workspace, &store.caches()].iter().for_each(|it| std::fs::create_dir_all(it).unwrap());
        let files = Files {
            write: vec![workspace.clone()],
            protect: vec![format!("{}/.zshrc", crate::base::pattern::literal_pattern(&home))],
            state: top.join("state"),
            home,
            workspace,
            ..Files::default()
        };
        let survey = Survey::take(&files).unwrap();
        let policy = Policy { files, ..Policy::default() };
        let mut plan = Plan::new(&policy, &survey, &RunId::example(), &store, 1);
        for (name, expected) in [
            (".tool/state", true),
            ("Library/Caches/a", true),
            ("report.md", false),
            (".zshrc", false),
        ] {
            let rule = Evaluator::default().deciding(
                &plan,
                "file-write-create",
                Object::at(&store.home().join(name)),
            );
            assert_eq!(rule.unwrap().allows, expected, "{name}");
        }
        plan.layout.temporary = top.clone();
        drop(plan.layout.build().unwrap());
        std::fs::write(plan.layout.home.join(".state"), "kept").unwrap();
        drop(plan.layout.build().unwrap());
        assert_eq!(store.kept_in(&store.home()), [store.home().join(".state")]);
        assert_eq!(store.home().join("project").read_link().unwrap(), policy.files.workspace);
    }

    #[test]
    fn a_grant_of_tmp_opens_no_other_runs_private_folder() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        let mut files = Files {
            write: vec![top.clone()],
            home: top.join("home"),
            state: top.join("state"),
            workspace: top.clone(),
            ..Files::default()
        };
        // Taken first, so that the machine's own /tmp is not searched.
        let survey = Survey::take(&files).unwrap();
        files.write.push("/private/tmp".into());
        let policy = Policy { files, ..Policy::default() };
        let plan = Plan::new(&policy, &survey, &RunId::example(), &Store::at(top), 1);
        for (path, expected) in [
            (&*plan.layout.prompt_file, true),
            (Path::new("/private/tmp/ari-notes/a"), true),
            (Path::new("/private/tmp/ari-0123456789abcdef/prompt"), false),
            (Path::new("/private/tmp/ari-socket.Xy12Xy12/to"), false),
        ] {
            for operation in ["file-read-data", "file-write-create"] {
                let rule =
                    Evaluator::default().deciding(&plan, operation, Object::at(path)).unwrap();
                assert_eq!(rule.allows, expected, "{operation} {path:?}");
            }
        }
    }
}
