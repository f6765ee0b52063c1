//! The limit on the memory of the server's own cgroup, as systemd and container runtimes set it.
//!
//! `sysinfo` reads the root cgroup alone, which is the server's own only inside a container.

use std::fs::read_to_string;
use std::path::Path;

pub fn memory_limit() -> Option<u64> {
    lowest_limit(&read_to_string("/proc/self/cgroup").ok()?, Path::new("/sys/fs/cgroup"))
}

/// `membership` has a line `id:controllers:path` for each hierarchy. The limit of any ancestor binds too.
fn lowest_limit(membership: &str, mount: &Path) -> Option<u64> {
    let of_hierarchy = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (mount.join("memory"), "memory.limit_in_bytes")
            }
            _ => return None,
        };
        let limit = |group: &Path| read_to_string(root.join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(path.trim_start_matches('/')).ancestors().filter_map(limit).min()
    };
    membership.lines().filter_map(of_hierarchy).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_from_the_own_cgroup_up_applies() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("system.slice/memory.max", "900\n"),
            ("system.slice/redis.service/memory.max", "500\n"),
            ("system.slice/other.service/memory.max", "max\n"),
            ("user.slice/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "700\n"),
        ] {
            let path = mount.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, limit).unwrap();
        }
        for (membership, limit) in [
            ("0::/system.slice/redis.service\n", Some(500)),
            ("0::/system.slice/other.service\n", Some(900)),
            ("0::/user.slice\n", None),
            // A container of version 1 has its own cgroup mounted as the root.
            ("5:cpu,cpuacct:/docker/1f\n4:memory:/docker/1f\n0::/\n", Some(700)),
        ] {
            assert_eq!(lowest_limit(membership, mount.path()), limit, "{membership}");
        }
    }
}
