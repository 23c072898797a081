//! A new kind of denial is always recorded.

use crate::harness::{denials, prepared};

#[test]
fn whatever_its_path_is_called() {
    let fx = prepared("mkdir -p ~/other/fontconfig ~/other/__pycache__");
    let files = ["fontconfig/fonts.conf", "__pycache__/notes", "__pycache__/a.cpython-311.pyc"];
    let other = fx.home.join("other");
    let script = files.map(|file| format!("touch {}/{file} || true", other.display())).join("\n");
    let run = fx.confined_with(&["--read", other.to_str().unwrap()], &script).ok();
    let recorded: Vec<_> = denials(&fx).into_iter().map(|(_, target)| target).collect();
    assert_eq!(recorded, files.map(|file| other.join(file).display().to_string()));
    // Python tries to cache bytecode by itself, so the summary leaves that out.
    assert_eq!(run.stderr.matches("denied: ").count(), 2, "{run:#?}");
    assert_eq!(fx.plain(&script).ok().stderr, "");
}

#[test]
fn after_thousands_of_another_kind() {
    let fx = prepared("mkdir ~/noisy ~/other");
    let script = format!(
        "perl -e 'mkdir qq({0}/noisy/$_) for 1..2500'; ! mkdir {0}/other/a; ! touch .envrc",
        fx.home.display()
    );
    fx.confined_with(&["--read", "../noisy", "--read", "../other"], &script).ok();
    let recorded = denials(&fx);
    assert_eq!(recorded.len(), 1002);
    assert!(recorded[1000].1.ends_with("other/a") && recorded[1001].1.ends_with(".envrc"));
}
