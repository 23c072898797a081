//! The reference memory server keeps its graph beside its code, unless a variable names a file.
//! That is in a package cache, of which each workspace has a disposable copy.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::start::{entries, own_folder, package_name};
use crate::base::state::make_private_folder;

pub const VARIABLE: &str = "MEMORY_FILE_PATH";
const PACKAGE: &str = "@modelcontextprotocol/server-memory";
const GRAPH: &str = "memory.jsonl";

pub fn is_package(word: &str) -> bool {
    package_name(word) == PACKAGE
}

/// Where the graph is kept instead.
pub fn graph(home: &Path, name: &str) -> PathBuf {
    own_folder(home, name).join(GRAPH)
}

/// Makes the graph's folder. A new one starts with the graph that the server last saved outside.
pub fn prepare(home: &Path, graph: &Path) -> io::Result<()> {
    make_private_folder(graph.parent().unwrap_or(graph))?;
    let in_cache = |tree: PathBuf| {
        // Its earlier releases used the second name.
        [GRAPH, "memory.json"]
            .map(|name| tree.join("node_modules").join(PACKAGE).join("dist").join(name))
    };
    let saved = entries(&home.join(".npm/_npx")).flat_map(in_cache);
    let newest =
        saved.filter_map(|path| Some((path.metadata().ok()?.modified().ok()?, path))).max();
    // The server may have left a link under that name.
    match newest.filter(|_| graph.symlink_metadata().is_err()) {
        Some((_, path)) => {
            io::copy(&mut fs::File::open(path)?, &mut fs::File::create_new(graph)?).map(drop)
        }
        None => Ok(()),
    }
}
