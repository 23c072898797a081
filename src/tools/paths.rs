//! Keeping a path inside the workspace.

use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use crate::base::paths::MAX_LINKS;

/// Where `path` leads, relative to the real folder `root`, with no link or `..` left in it. It
/// need not exist. Nothing outside `root` is looked at: a path that leaves gives `None`, even if
/// it would come back.
pub fn inside(root: &Path, path: &Path) -> io::Result<Option<PathBuf>> {
    let mut reached = PathBuf::new();
    Ok(follow(root, path, &mut reached, &mut 0)?.then_some(reached))
}

fn follow(root: &Path, path: &Path, reached: &mut PathBuf, links: &mut usize) -> io::Result<bool> {
    let path = path.strip_prefix(root).inspect(|_| reached.clear()).unwrap_or(path);
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if reached.pop() => {}
            Component::Normal(name) => match root.join(&reached).join(name).read_link() {
                Ok(_) if *links == MAX_LINKS => return Err(nix::Error::ELOOP.into()),
                Ok(target) => {
                    *links += 1;
                    if !follow(root, &target, reached, links)? {
                        return Ok(false);
                    }
                }
                Err(error) => {
                    let is_no_link = error.raw_os_error() == Some(libc::EINVAL);
                    if !is_no_link && error.kind() != ErrorKind::NotFound {
                        return Err(error);
                    }
                    reached.push(name);
                }
            },
            _ => return Ok(false),
        }
    }
    Ok(true)
}
