//! Every hook is a new process, whose time goes mostly into being loaded. Linked statically, it starts a third sooner.
//!
//! Rust's own switch for that would apply to `mflow` too, which must resolve names as the system is set up to.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

/// The shared libraries that Rust's standard library asks for.
const SHARED: [&str; 7] = ["c", "dl", "gcc_s", "m", "pthread", "rt", "util"];
const ARCHIVES: [&str; 8] = [
    "libpthread.a",
    "libdl.a",
    "librt.a",
    "libutil.a",
    "libm.a",
    "libc.a",
    "libgcc_eh.a",
    "libgcc.a",
];

fn compiler_has(file: &str) -> bool {
    let compiler = env::var("RUSTC_LINKER").unwrap_or_else(|_| "cc".into());
    let found = Command::new(compiler).arg(format!("-print-file-name={file}")).output();
    found.is_ok_and(|found| found.stdout.starts_with(b"/"))
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let is_glibc = env::var("TARGET").expect("cargo sets it").ends_with("-linux-gnu");
    // Some systems keep these in a package of their own. The hook works without them, too.
    if !is_glibc || !ARCHIVES.into_iter().chain(["rcrt1.o"]).all(compiler_has) {
        return;
    }
    // The linker finds a script in place of each shared library, which sends it to the archives.
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    for name in SHARED {
        fs::write(folder.join(format!("lib{name}.so")), format!("GROUP({})", ARCHIVES.join(" ")))
            .expect("cargo's folder is writable");
    }
    println!("cargo::rustc-link-arg-bin=mflow-hook=-L{}", folder.display());
    println!("cargo::rustc-link-arg-bin=mflow-hook=-static-pie");
}
