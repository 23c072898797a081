//! How many jobs may run at once. Further ones wait their turn.

use std::fs;
use std::path::Path;

const MOST: u64 = 64;
/// Under a memory cap: a sandbox's own 2 MB, a small tool, and its share of the gateway.
const BYTES_PER_JOB: u64 = 16 << 20;

pub fn jobs() -> usize {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let cap = memory_cap(&groups, Path::new("/sys/fs/cgroup"));
    cap.map_or(MOST, |cap| (cap / BYTES_PER_JOB).clamp(2, MOST)) as usize
}

/// The lowest on this process's cgroup or any above it, in either version of cgroups.
fn memory_cap(groups: &str, root: &Path) -> Option<u64> {
    let caps = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (mount, file) = match controllers {
            "" => ("", "memory.max"),
            "memory" => ("memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        let read = |group: &Path| fs::read_to_string(root.join(mount).join(group).join(file)).ok();
        Path::new(group).ancestors().filter_map(|group| read(group)?.trim().parse().ok()).min()
    });
    caps.min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_cap_above_the_process_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, cap) in [
            ("a/memory.max", "300\n"),
            ("a/b/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "200\n"),
        ] {
            let file = root.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, cap).unwrap();
        }
        assert_eq!(memory_cap("0::/a/b\n", root.path()), Some(300));
        assert_eq!(memory_cap("4:memory:/gone\n3:cpu:/a\n0::/\n", root.path()), Some(200));
        assert_eq!(memory_cap("0::/\n", root.path()), None);
    }
}
