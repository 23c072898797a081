//! An ext4 disk of a test's own, whose power can be cut.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::{Finished, Fixture, binary, finish, is_root, not_in_this_pass, skip};

/// What of the file system's own journal arrives. No unsynced content does.
#[derive(Clone, Copy, Debug)]
pub enum Cut {
    /// Every removal, rename and truncation so far. The values are `EXT4_IOC_SHUTDOWN`'s.
    AfterCommit = 1,
    BeforeCommit = 2,
}

pub struct Disk<'a> {
    fx: &'a Fixture,
    image: PathBuf,
    place: PathBuf,
}

impl<'a> Disk<'a> {
    /// Mounts an empty one on `place`.
    pub fn on(fx: &'a Fixture, place: &Path) -> Option<Self> {
        if !is_root() {
            not_in_this_pass("only root can mount a disk");
            return None;
        } else if !Path::new("/dev/loop-control").exists() {
            skip("it needs a loop device");
            return None;
        }
        let disk = Self { fx, image: fx.outside.join("disk"), place: place.to_owned() };
        fs::create_dir_all(place).unwrap();
        File::create(&disk.image).unwrap().set_len(256 << 20).unwrap();
        finish(fx.command("/sbin/mkfs.ext4").args(["-qb", "4096"]).arg(&disk.image)).ok();
        disk.mount();
        fs::set_permissions(place, Permissions::from_mode(0o700)).unwrap();
        Some(disk)
    }

    /// From now on nothing reaches the disk.
    pub fn cut(&self, cut: Cut) {
        let shut_down = "import fcntl, os, struct, sys
fcntl.ioctl(os.open(sys.argv[1], os.O_RDONLY), 0x8004587D, struct.pack('I', int(sys.argv[2])))";
        let mut python = self.fx.command("/usr/bin/python3");
        python.current_dir("/").args(["-ISc", shut_down]).arg(&self.place);
        finish(python.arg((cut as u8).to_string())).ok();
    }

    /// Brings back what the disk holds, as a restart does.
    pub fn restart(&self) {
        super::wait_until("nothing uses the disk", || self.unmount());
        // Another test's mount namespace may hold on to the dead file system, and so to its image.
        let copy = self.image.with_extension("copy");
        let mut cp = self.fx.command("cp");
        finish(cp.current_dir("/").arg("--sparse=always").args([&self.image, &copy])).ok();
        fs::rename(copy, &self.image).unwrap();
        self.mount();
    }

    /// Runs the binary under another boot id, by which it knows of a restart.
    pub fn ari(&self, arguments: &[&str]) -> Finished {
        let boot = self.fx.outside.join("boot_id");
        fs::write(&boot, "00000000-0000-4000-8000-000000000000\n").unwrap();
        let script = r#"mount --bind "$0" /proc/sys/kernel/random/boot_id && exec "$@""#;
        let mut unshare = self.fx.command("unshare");
        finish(unshare.args(["-m", "sh", "-c", script]).args([boot, binary()]).args(arguments))
    }

    fn mount(&self) {
        let mut mount = self.fx.command("mount");
        finish(mount.current_dir("/").args(["-o", "loop"]).args([&self.image, &self.place])).ok();
    }

    fn unmount(&self) -> bool {
        finish(self.fx.command("umount").current_dir("/").arg(&self.place)).code == 0
    }
}

impl Drop for Disk<'_> {
    fn drop(&mut self) {
        finish(self.fx.command("umount").current_dir("/").arg("--lazy").arg(&self.place));
    }
}
