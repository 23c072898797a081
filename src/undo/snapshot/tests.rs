use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::base::files::Files;
use crate::base::run_id::RunId;
use crate::base::state::State;
use crate::base::units::Bytes;
use crate::screen::Trust;
use crate::undo;
use crate::undo::{Selection, Settings, UndoOptions, store};

const START: &str = "mkdir -p a/b c empty; echo 1 > one; echo 2 > a/two; echo 3 > a/b/three; \
    echo 4 > c/four; ln one c/twin; ln -s one link; seq 30000 > large; touch -t 200101010000 one a/two a";

/// Each may fail, as when an earlier one took its file away.
const CHANGES: [&str; 20] = [
    "echo 9 > one",
    "cp -p a/two stamp; echo 9 > a/two; touch -r stamp a/two; rm stamp",
    "echo more >> large",
    "rm one",
    "rm -r a",
    "mv a moved",
    "mv a/two c/two",
    "mv c/four one",
    "mv a swap; mv c a; mv swap c",
    "chmod 600 c/four",
    "chmod 700 a",
    "touch large",
    "ln -sf large link",
    "ln large a/alias",
    "mkdir -p new/deep; echo new > new/deep/file",
    "rm -r c; echo file > c",
    "rm large; mkdir large; echo x > large/x",
    "rmdir empty",
    "echo x > moved/b/three",
    "rm c/twin; cp one c/twin",
];

struct Scene {
    _scratch: tempfile::TempDir,
    state: State,
    files: Files,
    run: RunId,
}

impl Scene {
    fn new(script: &str) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        let (state, workspace) = (State::open_at(&top.join("state")).unwrap(), top.join("project"));
        fs::create_dir(&workspace).unwrap();
        let (write, home) = (vec![workspace.clone()], top.join("home"));
        let files =
            Files { workspace, write, home, state: state.root().into(), ..Files::default() };
        let scene = Self { _scratch: scratch, state, files, run: RunId::new().unwrap() };
        assert!(scene.shell(script));
        scene
    }

    fn shell(&self, script: &str) -> bool {
        let mut command = Command::new("sh");
        command
            .args(["-ec", script])
            .current_dir(&self.files.workspace)
            .output()
            .unwrap()
            .status
            .success()
    }

    /// Plays the keeper.
    fn during(&self, settings: &Settings, command: impl FnOnce()) -> std::io::Result<()> {
        let (journal, mut recorder) =
            undo::open(&self.state, settings, &self.run, &self.files).unwrap();
        let supervisor = std::thread::spawn(|| journal.serve());
        let kept = recorder.keep_everything().map(|()| command());
        drop(recorder);
        supervisor.join().unwrap().unwrap();
        kept
    }

    fn selection(&self) -> Selection {
        let (flagged, paths, note, turn) = Default::default();
        Selection { id: self.run.clone(), live: false, flagged, paths, note, turn }
    }

    fn undo(&self) {
        let options = UndoOptions {
            force: false,
            dry_run: false,
            actor: "test".into(),
            trust: Trust::Operator,
        };
        let undone = undo::undo(&self.state, &self.selection(), &options).unwrap();
        assert!(undone.left.is_empty(), "{undone:?}");
    }

    fn listed(&self) -> Vec<String> {
        let report = undo::diff(&self.state, &self.selection(), &|_| false).unwrap();
        report.changes.iter().map(|item| format!("{} {}", item.change.word(), item.path)).collect()
    }

    fn journal(&self) -> PathBuf {
        store::root(&self.state).join(self.run.as_str())
    }
}

fn picture(path: &Path) -> Vec<String> {
    let found = path.symlink_metadata().unwrap();
    let mut lines = vec![format!(
        "{} {:o} {} {:?}",
        path.display(),
        found.mode(),
        found.mtime(),
        path.read_link().ok()
    )];
    if found.is_file() {
        lines.push(format!(
            "{} names, {}",
            found.nlink(),
            crate::audit::fingerprint(&fs::read(path).unwrap())
        ));
    } else if found.is_dir() {
        let mut inner: Vec<_> =
            fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()).collect();
        inner.sort();
        lines.extend(inner.iter().flat_map(|path| picture(path)));
    }
    lines
}

#[test]
fn undo_restores_the_start_after_any_few_changes() {
    use proptest::test_runner::{Config, RngSeed};
    let config = Config {
        cases: 60,
        rng_seed: RngSeed::Fixed(9),
        failure_persistence: None,
        ..Config::default()
    };
    let scripts = proptest::collection::vec(proptest::sample::select(&CHANGES[..]), 1..6);
    proptest::proptest!(config, |(scripts in scripts)| {
        let scene = Scene::new(START);
        let start = picture(&scene.files.workspace);
        scene.during(&Settings::default(), || scripts.iter().for_each(|script| _ = scene.shell(script))).unwrap();
        scene.undo();
        assert_eq!(picture(&scene.files.workspace), start);
    });
}

#[test]
fn only_what_changed_is_listed_and_kept() {
    let scene = Scene::new(START);
    let script = "echo 9 > c/four; mv a/two two; rm link; echo new > new";
    scene.during(&Settings::default(), || assert!(scene.shell(script))).unwrap();
    assert_eq!(scene.listed(), ["changed c/four", "removed link", "created new", "moved two"]);
    let mut kept: Vec<_> =
        fs::read_dir(scene.journal()).unwrap().map(|it| it.unwrap().file_name()).collect();
    kept.retain(|name| !["header", "log", "pack", "outcome.json"].iter().any(|own| name == own));
    assert_eq!(kept.len(), 1, "{kept:?}");
}

#[test]
fn a_run_that_changes_nothing_leaves_no_journal() {
    let scene = Scene::new(START);
    scene.during(&Settings::default(), || assert!(scene.journal().exists())).unwrap();
    assert!(!scene.journal().exists());
}

#[test]
fn a_live_run_shows_its_changes_and_a_killed_supervisors_can_be_undone() {
    let (scene, spare) = (Scene::new(START), tempfile::tempdir().unwrap());
    let (start, copy) = (picture(&scene.files.workspace), spare.path().join("journal"));
    let crash = || {
        assert!(scene.shell("echo 9 > c/four; rm -r a"));
        assert_eq!(scene.listed().len(), 5);
        assert!(scene.shell(&format!(
            "cp -R '{}' '{}'",
            scene.journal().display(),
            copy.display()
        )));
    };
    scene.during(&Settings::default(), crash).unwrap();
    fs::remove_dir_all(scene.journal()).unwrap();
    fs::rename(copy, scene.journal()).unwrap();
    scene.undo();
    assert_eq!(picture(&scene.files.workspace), start);
    assert!(!scene.journal().join("snapshot").exists());
}

#[test]
fn a_rebuildable_folder_is_not_copied_and_no_room_is_a_refusal() {
    let script = "mkdir -p .git target; echo target > .gitignore; seq 200000 > target/large; \
        echo 'Signature: 8a477f597d28d172789f06886806bc55' > target/CACHEDIR.TAG";
    let settings = Settings { max_size: Bytes(256 << 10), ..Settings::default() };
    let scene = Scene::new(script);
    scene.during(&settings, || assert!(scene.shell("rm target/large; echo x > new"))).unwrap();
    assert_eq!(scene.listed(), ["created new"]);

    // Clones need no room.
    let refused = Scene::new("seq 200000 > large").during(&settings, || {});
    assert_eq!(
        refused.is_err_and(|error| error.to_string().contains("max_size")),
        cfg!(target_os = "linux")
    );
}
