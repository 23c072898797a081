//! What must hold of the undo journal's log for any bytes, as a crash or a keeper may leave them.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use ari_supervise::journal::frame;
use ari_supervise::journal::history::History;
use ari_supervise::journal::log::{Log, Record};

/// The first byte says how the rest is cut into writes.
///
/// A reader that follows the writes sees the same records as one that comes last. Whatever was
/// read can be written and read again, and so can a record that follows a torn one.
pub fn journal_log(data: &[u8]) {
    let Some((&size, bytes)) = data.split_first() else { return };
    let (mut log, whole, is_sound) = read_in_pieces(bytes, bytes.len().max(1));
    let (_, followed, was_sound) = read_in_pieces(bytes, usize::from(size) + 1 + bytes.len() / 16);
    assert_eq!((&whole, is_sound), (&followed, was_sound));
    // One of format 1 gains a checksum.
    assert!(whole.len() <= 2 * bytes.len(), "a record grew as it was read");
    let (_, again, is_sound_again) = read_in_pieces(&whole, whole.len().max(1));
    assert!(is_sound_again && again == whole);

    log.drop_torn_tail().unwrap();
    log.append(&[Record::Sealing]).unwrap();
    let mut mended = vec![0; log.file.metadata().unwrap().len() as usize];
    log.file.read_exact_at(&mut mended, 0).unwrap();
    let mut expected = whole;
    frame::encode(&Record::Sealing, &mut expected).unwrap();
    assert_eq!(read_in_pieces(&mended, mended.len()).1, expected);
}

/// The log, its records as they would be written, and whether all of them could be decoded.
fn read_in_pieces(bytes: &[u8], piece: usize) -> (Log, Vec<u8>, bool) {
    let mut log = Log::new(scratch_file().unwrap());
    let (mut history, mut written, mut is_sound) = (History::default(), Vec::new(), true);
    for piece in bytes.chunks(piece) {
        (&log.file).write_all(piece).unwrap();
        let read = log.catch_up(|record: Record| {
            frame::encode(&record, &mut written).unwrap();
            history.apply(record);
        });
        is_sound &= read.is_ok();
    }
    // Code that keeps a file's bytes looks its inode up by this number.
    for (inode, &id) in history.unkept.iter().chain(&history.shared) {
        assert_eq!(history.inodes[id as usize], *inode);
    }
    (log, written, is_sound)
}

/// With no name, and open to append, as the store opens a log.
fn scratch_file() -> io::Result<File> {
    let name = format!("journal-log-{}-{:?}", std::process::id(), std::thread::current().id());
    let path = std::env::temp_dir().join(name);
    let file = File::options().read(true).append(true).create_new(true).open(&path)?;
    std::fs::remove_file(path).map(|()| file)
}
