//! Every hook is a new process, whose time goes mostly into being loaded. These flags cut that.

use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed=link/hot.ld");
    if !variable("TARGET").ends_with("-linux-gnu") {
        return;
    }
    // A position-independent program must be relocated at each start.
    println!("cargo::rustc-link-arg-bins=-no-pie");
    if variable("PROFILE") != "release" {
        return;
    }
    // With the unwinder linked in, there is one library less to load.
    if links("-lstatic:-bundle=gcc_eh") {
        println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    }
    // The code that hooks run lies together, so few of the program's pages are mapped.
    let script = format!("-T{}/link/hot.ld", variable("CARGO_MANIFEST_DIR"));
    if links(&format!("-Clink-arg={script}")) {
        println!("cargo::rustc-link-arg-bins={script}");
    }
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_default()
}

/// Whether this build's linker makes an empty program with `flag`. mold, for one, takes no script.
fn links(flag: &str) -> bool {
    let (folder, flags) = (variable("OUT_DIR"), variable("CARGO_ENCODED_RUSTFLAGS"));
    let source = format!("{folder}/empty.rs");
    std::fs::write(&source, "fn main() {}").expect("cargo makes that folder for this");
    Command::new(variable("RUSTC"))
        .args([&source, flag, "--out-dir", &folder, "--target", &variable("TARGET")])
        .args(flags.split('\x1f').filter(|flag| !flag.is_empty()))
        .args(std::env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
        .output()
        .is_ok_and(|output| output.status.success())
}
