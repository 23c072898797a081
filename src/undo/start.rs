//! The workspace as it was when a run began: the journal where it has a record, and else the disk.

use std::io::{self, Read};
use std::path::Path;

use super::content::read_all;
use super::store::Store;
use crate::journal::node::Node;
use crate::journal::tree;
use crate::journal::tree::Folder;

#[derive(Clone, Copy)]
pub struct Start<'a>(pub &'a Store);

impl Start<'_> {
    pub fn node(self, path: &Path) -> io::Result<Option<Node>> {
        let history = &self.0.history;
        if history.knows(path) {
            return Ok(history.before(path).map(|before| before.node.clone()));
        }
        Folder::holding(path)?.map_or(Ok(None), |(folder, name)| folder.glance(name))
    }

    /// `None` where no regular file was. A file over `limit` bytes is an error.
    pub fn read(self, path: &Path, limit: u64) -> io::Result<Option<Vec<u8>>> {
        let Some(node) = self.node(path)?.filter(Node::is_file) else { return Ok(None) };
        let history = &self.0.history;
        let kept = history.before(path).and_then(|before| history.kept.get(&before.id));
        let file = match kept {
            _ if node.size > limit => return Err(io::ErrorKind::FileTooLarge.into()),
            Some(&content) => self.0.contents.read(content)?,
            None if tree::node(path)?.is_some_and(|now| now.inode == node.inode) => {
                tree::file(path)?.take(node.size)
            }
            None => return Err(io::Error::other("it has moved")),
        };
        read_all(file.take(limit)).map(Some)
    }
}
