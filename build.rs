use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    link_the_unwinder_in();
    list_the_manual()
}

/// Loading libgcc_s would take 3% of a launch, and a release build never unwinds.
fn link_the_unwinder_in() {
    let [profile, host, target] =
        ["PROFILE", "HOST", "TARGET"].map(|name| env::var(name).unwrap_or_default());
    if profile == "release" && target == host && target.ends_with("-linux-gnu") {
        println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    }
}

/// The gateway's web page shows these pages with no checkout at hand.
fn list_the_manual() -> io::Result<()> {
    let folder = |name| PathBuf::from(env::var_os(name).unwrap_or_default());
    let mut pages = Vec::new();
    for part in ["docs", "docs/guides", "docs/concepts", "docs/reference"] {
        let start = pages.len();
        for entry in fs::read_dir(folder("CARGO_MANIFEST_DIR").join(part))? {
            pages.push(Path::new(part).join(entry?.file_name()));
        }
        pages[start..].sort();
    }
    pages.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
    let all = ["README.md", "SECURITY.md"].map(PathBuf::from).into_iter().chain(pages);
    // No absolute path, since another copy of the checkout may reuse this output.
    let row = |path: &Path| {
        let id = path.file_stem().unwrap_or_default();
        format!(r#"({id:?}, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/", {path:?}))),"#)
    };
    let rows: String = all.map(|path| row(&path)).collect();
    println!("cargo::rerun-if-changed=docs");
    fs::write(folder("OUT_DIR").join("manual.rs"), format!("&[{rows}]"))
}
