//! `--device` and `--gpu`.

use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::PolicyError;
use super::files::Grants;
use super::profile::{Library, Profile};
use crate::base::pattern::paths_matching;

pub fn gpu_profile(library: &Library) -> Result<Profile, PolicyError> {
    if cfg!(target_os = "macos") {
        return Err(PolicyError::DevicesOnMacos);
    }
    let (_, profile) = library.layers("toolchains/gpu")?.pop().ok_or(PolicyError::NoGpu)?;
    let is_present = |rule: &String| {
        let below = Path::new(rule).strip_prefix("/dev");
        below.is_ok_and(|rest| !paths_matching("/dev".as_ref(), rest).is_empty())
    };
    if profile.files.devices.iter().any(is_present) { Ok(profile) } else { Err(PolicyError::NoGpu) }
}

impl Grants<'_> {
    /// Adds `named` and the write grants that are devices to the profile's, and checks them all.
    pub fn add_devices(&mut self, named: &[PathBuf]) -> Result<(), PolicyError> {
        let mut wanted = std::mem::take(&mut self.files.devices);
        for path in named {
            wanted.push(self.real(path)?);
        }
        let workspace = self.files.workspace.clone();
        let is_granted = |grant: &mut PathBuf| *grant != workspace && is_device(grant);
        wanted.extend(self.files.write.extract_if(.., is_granted));
        if cfg!(target_os = "macos") && !wanted.is_empty() {
            return Err(PolicyError::DevicesOnMacos);
        }
        for path in wanted {
            let inside = path.read_dir().into_iter().flatten().flatten().map(|it| it.path());
            let inside = Vec::from_iter(inside.filter(|it| !it.is_symlink() && is_device(it)));
            for path in if inside.is_empty() { vec![path] } else { inside } {
                let found = path
                    .metadata()
                    .map_err(|source| PolicyError::Path { path: path.clone(), source })?;
                if let Some(reason) = objection(&found) {
                    return Err(PolicyError::Device { path, reason });
                }
                self.files.devices.push(path);
            }
        }
        Ok(())
    }
}

fn is_device(path: &Path) -> bool {
    let kind = path.metadata().map(|found| found.file_type());
    kind.is_ok_and(|kind| kind.is_char_device() || kind.is_block_device())
}

fn objection(found: &Metadata) -> Option<&'static str> {
    let device = found.rdev() as libc::dev_t;
    match found.file_type() {
        kind if kind.is_block_device() => Some(DISK),
        kind if kind.is_char_device() => {
            let (major, minor) = (libc::major(device) as u64, libc::minor(device) as u64);
            let class = std::fs::read_link(format!("/sys/dev/char/{major}:{minor}/subsystem"));
            let is_disk =
                class.is_ok_and(|class| DISK_CLASSES.iter().any(|it| class.ends_with(it)));
            objection_to(major, minor).or(is_disk.then_some(DISK))
        }
        _ => Some("it is no character device; for a file or folder, use --read or --write"),
    }
}

const DISK: &str = "it is a disk, which holds files outside the grants; use an image file";
/// These pass commands to a disk, and have no fixed numbers.
const DISK_CLASSES: [&str; 4] = ["nvme", "nvme-generic", "bsg", "ubi"];

/// Devices that would undo a guarantee, by the numbers in the kernel's `devices.txt`.
fn objection_to(major: u64, minor: u64) -> Option<&'static str> {
    match (major, minor) {
        // mem, kmem, port, the hibernation image and the processors' registers.
        (1, 1 | 2 | 4) | (10, 231) | (202, _) => {
            Some("it reads and writes the whole machine's memory")
        }
        // Consoles, their screens, and pseudo-terminals.
        (4, ..64) | (5, 1) | (2 | 3 | 7 | 136..=143 | 229, _) => {
            Some("it is a terminal of the host; the command has its own, at /dev/tty")
        }
        // Keyboards and mice, uinput and uhid.
        (13, _) | (10, 223 | 239) => Some("it reads or types the host's keys"),
        // SCSI's generic devices, flash memory and raw disks.
        (21 | 90 | 162, _) => Some(DISK),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::objection_to;

    #[test]
    fn memory_terminals_and_keys_are_refused_and_work_devices_are_not() {
        for (major, minor) in [(1, 1), (4, 1), (5, 1), (7, 0), (136, 3), (13, 64), (10, 223)] {
            assert!(objection_to(major, minor).is_some(), "{major}:{minor}");
        }
        // null, ttyS0, kvm, ttyUSB0, nvidia0 and renderD128.
        for (major, minor) in [(1, 3), (4, 64), (10, 232), (188, 0), (195, 0), (226, 128)] {
            assert_eq!(objection_to(major, minor), None, "{major}:{minor}");
        }
    }
}
