//! Machines with a toolchain that is missing, old, unusual or unsound, or a kernel that cannot
//! confine it.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;
use std::{env, fs, thread};

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch};
use tenon_sandbox_compiler::{Compiler, Error, default_cache_dir};

use crate::{HEAD, shared_cache};

const REAL_SYSROOT: &str = "TENON_TEST_SYSROOT";
const REAL_LD: &str = "TENON_TEST_LD";

/// Runs `test` in a child process, in an empty folder that is also its `HOME`, with only that
/// folder's `bin` on its `PATH`.
fn on_a_bare_machine(test: impl FnOnce()) {
    if env::var_os(REAL_SYSROOT).is_some() {
        fs::create_dir("bin").unwrap();
        return test();
    }
    let sysroot = Command::new("rustc").args(["--print", "sysroot"]).output().unwrap().stdout;
    let home =
        tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o700)).tempdir().unwrap();
    let child = Command::new(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap()])
        .current_dir(&home)
        .env_clear()
        .envs([("HOME", home.path()), ("PATH", &home.path().join("bin"))])
        .env(REAL_SYSROOT, String::from_utf8(sysroot).unwrap().trim())
        .env(REAL_LD, which::which("ld").unwrap())
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&child.stdout);
    assert!(child.status.success() && said.contains("1 passed"), "{said}");
}

/// Installs a `rustc` with no bundled linker, which runs `script` and then the real one.
fn install_rustc(script: &str) {
    let (real, here) = (env::var(REAL_SYSROOT).unwrap(), env::current_dir().unwrap());
    for target in Path::new(&real).join("lib/rustlib").read_dir().unwrap().flatten() {
        let folder = Path::new("lib/rustlib").join(target.file_name());
        fs::create_dir_all(&folder).unwrap();
        _ = symlink(target.path().join("lib"), folder.join("lib"));
    }
    let here = here.display();
    let text = format!(
        "#!/bin/sh\n[ \"$1\" = --print ] && echo '{here}' && exit\n{script}\n\
         exec '{real}/bin/rustc' \"$@\"\n"
    );
    fs::write("bin/rustc", text).unwrap();
    fs::set_permissions("bin/rustc", PermissionsExt::from_mode(0o755)).unwrap();
}

fn install_linker() {
    symlink(env::var(REAL_LD).unwrap(), "bin/ld").unwrap();
}

#[track_caller]
fn assert_lacks(compiler: &Compiler, cause: &str, remedy: &str) {
    let Err(Error::Toolchain(text)) = compiler.build("a.rs", HEAD) else { panic!("{cause}") };
    assert!(text.contains(cause) && text.contains(remedy), "{text}");
    assert!(!text.contains(&env::var("HOME").unwrap()) && !text.contains("ada"), "{text}");
}

#[test]
fn each_missing_part_is_named_and_installing_it_needs_no_restart() {
    on_a_bare_machine(|| {
        let compiler = Compiler::new("relative/cache");
        assert_lacks(&compiler, "`rustc` was not found", "rustup.rs");

        install_rustc("echo \"error: no toolchain for ada in $HOME\" >&2; exit 1");
        assert_lacks(&compiler, "`rustc` does not run", "rustup default stable");

        install_rustc("echo 'release: 1.89.0'; exit");
        assert_lacks(&compiler, "rustc 1.89.0 is older than 1.90", "rustup update");

        install_rustc("");
        assert_lacks(&compiler, "no linker", "binutils");

        install_linker();
        assert_eq!(compiler.build("a.rs", HEAD).unwrap().functions[0].name, "run");
    });
}

#[test]
fn a_rustc_that_accepts_a_canary_builds_nothing() {
    on_a_bare_machine(|| {
        install_linker();
        install_rustc(r#"for a; do shift; [ "$a" = -Funsafe_code ] || set -- "$@" "$a"; done"#);
        let compiler = Compiler::new("cache");
        for _ in 0..2 {
            assert_lacks(&compiler, "accepts a file that uses unsafe code", "another stable Rust");
        }
    });
}

#[test]
fn a_toolchain_that_fails_on_the_sdk_is_not_quoted() {
    on_a_bare_machine(|| {
        install_linker();
        install_rustc(r#"case "$*" in *tenon_sdk*) echo "ada is in $PWD"; exit 1; esac"#);
        assert_lacks(&Compiler::new("cache"), "cannot build the SDK", "current stable Rust");
    });
}

#[test]
fn rustc_cannot_read_the_folder_that_holds_its_cache() {
    on_a_bare_machine(|| {
        install_linker();
        fs::write("admin.url", "a secret\n").unwrap();
        let secret = env::current_dir().unwrap().join("admin.url");
        install_rustc(&format!("read line < '{}' || exit 1", secret.display()));
        assert_lacks(&Compiler::new("cache"), "does not run when confined", "rustup.rs");
    });
}

#[test]
fn a_cache_that_every_build_could_read_is_refused() {
    on_a_bare_machine(|| {
        install_linker();
        install_rustc("");
        assert_lacks(&Compiler::new("lib/data/cache"), "every build may read", "move it");
    });
}

#[test]
fn a_kernel_that_cannot_confine_a_build_gets_none() {
    for (call, part) in [
        (libc::SYS_landlock_create_ruleset, "Landlock"),
        (libc::SYS_landlock_add_rule, "Landlock"),
        (libc::SYS_landlock_restrict_self, "Landlock"),
        (libc::SYS_seccomp, "seccomp"),
        (libc::SYS_close_range, "`close_range`"),
        (libc::SYS_capset, "`capset`"),
    ] {
        // A filter binds only the thread that takes it, and what that thread starts.
        let without_call = thread::spawn(move || {
            let (rules, absent) =
                ([(call, vec![])].into(), SeccompAction::Errno(libc::ENOSYS as u32));
            let filter =
                SeccompFilter::new(rules, SeccompAction::Allow, absent, TargetArch::x86_64);
            seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
            Compiler::new(shared_cache()).build("a.rs", HEAD)
        });
        let Err(Error::Toolchain(text)) = without_call.join().unwrap() else { panic!("{part}") };
        assert!(text.contains(&format!("cannot confine a build, since {part}")), "{text}");
    }
}

#[test]
fn the_default_cache_is_private_to_the_user() {
    on_a_bare_machine(|| {
        let folder = default_cache_dir().unwrap();
        assert_eq!(folder, env::current_dir().unwrap().join(".cache/tenon"));
        assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    });
}
