//! `mflow hook` as a small program of its own. Every tool call starts one, and loading the whole of
//! mflow would be most of its time.

use std::process::ExitCode;

use mflow_client::Launcher;
use mflow_harness::program;
use mflow_platform::os;

const USAGE: &str =
    "Usage: mflow-hook HARNESS < PAYLOAD\n`mflow activate` has each harness run this.";

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args_os().skip(1).collect();
    let harness = match &words[..] {
        [] => program::implied_harness(),
        [name] => name.to_str().and_then(|name| name.parse().ok()),
        _ => None,
    };
    let Some(harness) = harness else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    let launcher = Launcher::of(|| os::own_program().with_file_name("mflow"));
    program::run(harness, None, launcher).into()
}
