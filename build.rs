//! Every hook is a new process, whose time goes mostly into being loaded. This cuts that.

use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if !std::env::var("TARGET").expect("cargo sets it").ends_with("-linux-gnu") {
        return;
    }
    // With the unwinder linked in, there is one library less to load.
    let compiler = std::env::var("RUSTC_LINKER").unwrap_or_else(|_| "cc".into());
    let found = Command::new(compiler).arg("-print-file-name=libgcc_eh.a").output();
    if found.is_ok_and(|found| found.stdout.starts_with(b"/")) {
        println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    }
}
