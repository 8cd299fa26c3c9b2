//! Runs a test as root in an emulated machine, whose kernel has the modules that this one may lack.
//! The machine has no disk, and no network but what the test makes. `scripts/install-devices`
//! fetches its kernel.
//!
//! ```ignore
//! #[test]
//! #[ignore = "needs QEMU"]
//! fn two_nodes_read_each_other() {
//!     Guest::new().soft_roce().program(env!("CARGO_BIN_EXE_tenon")).program("etcd").run(|| { .. });
//! }
//! ```

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::net::Ipv4Addr;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, thread};

use tempfile::TempDir;

const PARTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/guest");
const LIBRARIES: &str = "/usr/lib/x86_64-linux-gnu";
/// The folder of the programs on the guest's `PATH`. That it exists tells a test where it runs.
const PROGRAMS: &str = "/tenon-guest";
const PASSED: &str = "guest: the test has exited with 0";

/// What a guest is made of. It always has busybox's programs, and loopback.
#[derive(Default)]
pub struct Guest {
    modules: Vec<String>,
    programs: Vec<PathBuf>,
    files: Vec<PathBuf>,
    /// Folders, each with how the names of the wanted libraries in it start.
    plugins: Vec<(String, String)>,
    commands: Vec<String>,
    cpus: u8,
    memory_mib: u32,
    limit_s: u32,
}

impl Guest {
    /// The address of the device that [`Self::soft_roce`] makes.
    pub const RDMA_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 78, 0, 1);

    pub fn new() -> Self {
        Self { cpus: 1, memory_mib: 2048, limit_s: 300, ..Self::default() }
    }

    /// Loads these kernel modules, which spaces part, and those that they need.
    pub fn modules(mut self, names: &str) -> Self {
        self.modules.extend(names.split_whitespace().map(Into::into));
        self
    }

    /// Puts a program on the guest's `PATH`, with its libraries. A name is looked for on this
    /// machine's `PATH`. A path is of something that Cargo built, and holds in the guest too.
    pub fn program(mut self, name_or_path: impl Into<PathBuf>) -> Self {
        self.programs.push(name_or_path.into());
        self
    }

    /// Copies a file to the same path in the guest, and the libraries that it needs, if any.
    pub fn file(mut self, path: impl Into<PathBuf>) -> Self {
        self.files.push(path.into());
        self
    }

    /// Runs a line of busybox's shell before the test. It prefers its own `ip` and `tc`.
    pub fn command(mut self, line: &str) -> Self {
        self.commands.push(line.into());
        self
    }

    pub fn cpus(self, cpus: u8) -> Self {
        Self { cpus, ..self }
    }

    /// Half of it is the most that files can take.
    pub fn memory_mib(self, memory_mib: u32) -> Self {
        Self { memory_mib, ..self }
    }

    pub fn limit_s(self, limit_s: u32) -> Self {
        Self { limit_s, ..self }
    }

    /// Makes the RDMA device `rxe0`, at [`Self::RDMA_ADDRESS`], and lifts the locked-memory limit.
    pub fn soft_roce(mut self) -> Self {
        self.plugins.push((format!("{LIBRARIES}/libibverbs"), "librxe-".into()));
        self.modules("crc32_generic dummy rdma_rxe rdma_ucm")
            .program("rdma")
            .file("/etc/libibverbs.d/rxe.driver")
            .command(&format!("ip address add {}/24 dev dummy0", Self::RDMA_ADDRESS))
            .command("ip link set dummy0 up")
            .command("rdma link add rxe0 type rxe netdev dummy0")
            .command("ulimit -l unlimited")
    }

    /// Gives DPDK its `net_tap` driver, and the kernel what that needs for `rte_flow`.
    pub fn dpdk_tap(mut self) -> Self {
        for driver in ["bus_vdev", "mempool_ring", "net_tap"] {
            self.plugins.push((format!("{LIBRARIES}/dpdk"), format!("librte_{driver}.so")));
        }
        self.modules("tun sch_multiq sch_ingress cls_flower act_skbedit act_gact")
    }

    /// Runs the test that calls this again in the guest, and `test` only there. It prints what the
    /// guest does, and fails unless the test passed there.
    pub fn run(self, test: impl FnOnce()) {
        if Path::new(PROGRAMS).exists() {
            return test();
        }
        let kernel = format!("{PARTS}/vmlinuz");
        assert!(Path::new(&kernel).exists(), "there is no {kernel}; run scripts/install-devices");
        let image = self.image(thread::current().name().expect("a test's thread has its name"));

        // `timeout` ends the guest even if this process is killed.
        let mut qemu = Command::new("timeout");
        qemu.args(["--foreground", "--signal=KILL", &self.limit_s.to_string()]);
        qemu.args("qemu-system-x86_64 -accel tcg -cpu max -nodefaults -no-reboot".split(' '));
        qemu.args("-nic none -display none -serial stdio".split(' '));
        qemu.args(["-smp", &self.cpus.to_string(), "-m", &self.memory_mib.to_string()]);
        qemu.args(["-kernel", &kernel, "-initrd"]).arg(image.0.path().join("initramfs"));
        qemu.args(["-append", "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests"]);
        let mut qemu = qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap();

        let (mut has_run, mut has_passed) = (false, false);
        for line in BufReader::new(qemu.stdout.take().unwrap()).split(b'\n') {
            let line = String::from_utf8_lossy(&line.unwrap()).into_owned();
            println!("| {}", line.trim_end());
            has_run |= line.contains("test result: ok. 1 passed");
            has_passed |= line.contains(PASSED);
        }
        let status = qemu.wait().unwrap();
        assert!(status.success(), "QEMU failed, or took over {} s: {status}", self.limit_s);
        assert!(has_passed, "the guest did not start, or the test failed there");
        assert!(has_run, "the test did not run to its end in the guest");
    }

    fn image(&self, test_name: &str) -> Image {
        let (image, test) = (Image(tempfile::tempdir().unwrap()), env::current_exe().unwrap());
        self.programs.iter().chain([&test]).for_each(|program| image.add_program(program));
        self.files.iter().for_each(|file| image.add_with_libraries(file));
        for (folder, start) in &self.plugins {
            let found = output("find", [folder, "-name", &format!("{start}*")]);
            assert!(!found.is_empty(), "{folder} has no {start}; run scripts/install-devices");
            found.lines().for_each(|plugin| image.add_with_libraries(plugin.as_ref()));
        }
        let load = |module: PathBuf| {
            image.add(&module);
            format!("insmod '{}'\n", module.display())
        };
        let modules: String = in_loading_order(&self.modules).into_iter().map(load).collect();
        let init = format!(
            "#!/bin/busybox sh
            set -e
            trap 'poweroff -f' EXIT
            /bin/busybox --install -s /bin
            export PATH={PROGRAMS}:/bin HOME=/tmp RUST_BACKTRACE=0
            mkdir -p /dev /etc /proc /run /sys /tmp /var/run
            echo 127.0.0.1 localhost >/etc/hosts
            mount -t devtmpfs none /dev
            mount -t proc none /proc
            mount -t sysfs none /sys
            ip link set lo up
            {modules}{commands}
            cd /tmp
            '{test}' --include-ignored --nocapture --color never --exact '{test_name}' </dev/null
            echo '{PASSED}'
            stty sane # Waits until the console has sent everything.
            ",
            commands = self.commands.join("\n"),
            test = test.display(),
        );
        fs::copy(format!("{PARTS}/busybox"), image.place("/bin/busybox")).unwrap();
        fs::write(image.place("/init"), init).unwrap();
        fs::set_permissions(image.place("/init"), Permissions::from_mode(0o755)).unwrap();
        let pack = "cd \"$0\" && find . | cpio --quiet -o -H newc -R 0:0 -C 65536 >../initramfs";
        output("sh", ["-c".as_ref(), pack.as_ref(), image.place("/").as_os_str()]);
        image
    }
}

/// The guest's files under `root`, and then their archive, `initramfs`.
struct Image(TempDir);

impl Image {
    /// Where the guest's `path` is on this machine. Its folder exists.
    fn place(&self, path: impl AsRef<Path>) -> PathBuf {
        let place = self.0.path().join("root").join(path.as_ref().strip_prefix("/").unwrap());
        fs::create_dir_all(place.parent().unwrap()).unwrap();
        place
    }

    /// Links stay links, since a library that is there twice is loaded twice.
    fn add(&self, path: &Path) {
        let real = path.canonicalize().unwrap_or_else(|cause| panic!("{path:?}: {cause}"));
        if !self.place(&real).exists() {
            fs::copy(&real, self.place(&real)).unwrap();
        }
        if self.place(path).symlink_metadata().is_err() {
            symlink(&real, self.place(path)).unwrap();
        }
    }

    fn add_with_libraries(&self, path: &Path) {
        self.add(path);
        // It fails for what is not linked dynamically, which needs nothing.
        let needs = String::from_utf8(Command::new("ldd").arg(path).output().unwrap().stdout);
        for library in needs.unwrap().split_whitespace().filter(|word| word.starts_with('/')) {
            self.add(library.as_ref());
        }
    }

    fn add_program(&self, program: &Path) {
        let path = if program.is_absolute() {
            let stripped = self.place(program.canonicalize().unwrap());
            output("strip", [Path::new("--strip-debug"), program, "-o".as_ref(), &stripped]);
            program.into()
        } else {
            let folders = env::var("PATH").unwrap() + ":/usr/sbin:/sbin";
            let mut paths = env::split_paths(&folders).map(|folder| folder.join(program));
            paths.find(|path| path.is_file()).unwrap_or_else(|| panic!("no {program:?} on PATH"))
        };
        self.add_with_libraries(&path);
        // It is there already if it was asked for twice.
        _ = symlink(&path, self.place(Path::new(PROGRAMS).join(path.file_name().unwrap())));
    }
}

/// The modules' files, each after those that it needs.
fn in_loading_order(names: &[String]) -> Vec<PathBuf> {
    let folder = Path::new(PARTS).join("modules");
    let [needs, built_in] = ["modules.dep", "modules.builtin"]
        .map(|list| fs::read_to_string(folder.join(list)).unwrap());
    let mut files = Vec::new();
    for name in names {
        let file = format!("/{name}.ko");
        let line = needs.lines().find(|line| line.split(':').next().unwrap().contains(&file));
        assert!(line.is_some() || built_in.contains(&file), "the kernel has no module {name}");
        for file in line.unwrap_or_default().rsplit([':', ' ']).filter(|file| !file.is_empty()) {
            if !files.contains(&folder.join(file)) {
                files.push(folder.join(file));
            }
        }
    }
    files
}

fn output(program: &str, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> String {
    let mut command = Command::new(program);
    let done = command.args(arguments).output();
    let done =
        done.unwrap_or_else(|cause| panic!("{program}: {cause}; run scripts/install-devices"));
    assert!(done.status.success(), "{command:?}: {}", String::from_utf8_lossy(&done.stderr));
    String::from_utf8(done.stdout).unwrap()
}
