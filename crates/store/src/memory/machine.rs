//! How much memory this process may have.

use std::fs;
use std::path::Path;

/// The memory of the machine, or of this process's cgroup if that is less.
pub fn machine_memory_bytes() -> u64 {
    least_limit(|path| fs::read_to_string(path).ok())
}

fn least_limit(read: impl Fn(&Path) -> Option<String>) -> u64 {
    let line = |file: &str, prefix| {
        Some(read(file.as_ref())?.lines().find_map(|line| line.strip_prefix(prefix))?.to_owned())
    };
    let machine_kib = line("/proc/meminfo", "MemTotal:")
        .and_then(|total| total.trim_end_matches("kB").trim().parse().ok());
    // Every cgroup above the process's own limits it too. The last file is version 1's.
    let own =
        Path::new("/sys/fs/cgroup").join(line("/proc/self/cgroup", "0::/").unwrap_or_default());
    let files = own.ancestors().map(|group| group.join("memory.max"));
    files
        .chain(["/sys/fs/cgroup/memory/memory.limit_in_bytes".into()])
        .filter_map(|file| read(&file)?.trim().parse().ok())
        .fold(machine_kib.unwrap_or(0) << 10, u64::min)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_with(files: &[(&str, &str)]) -> u64 {
        let machine = [("/proc/meminfo", "MemTotal:       8 kB\nMemFree:        1 kB\n")];
        least_limit(|path| {
            let found = machine.iter().chain(files).find(|(name, _)| Path::new(name) == path);
            found.map(|(_, text)| (*text).to_owned())
        })
    }

    #[test]
    fn the_least_of_the_machine_and_its_cgroups_counts() {
        assert_eq!(limit_with(&[]), 8192);
        assert_eq!(limit_with(&[("/sys/fs/cgroup/memory.max", "9000\n")]), 8192);
        assert_eq!(limit_with(&[("/sys/fs/cgroup/memory.max", "4000\n")]), 4000);
        assert_eq!(limit_with(&[("/sys/fs/cgroup/memory/memory.limit_in_bytes", "3000\n")]), 3000);
        let service = [
            ("/proc/self/cgroup", "0::/system.slice/tenon.service\n"),
            ("/sys/fs/cgroup/system.slice/tenon.service/memory.max", "max\n"),
            ("/sys/fs/cgroup/system.slice/memory.max", "2000\n"),
        ];
        assert_eq!(limit_with(&service), 2000);
    }
}
