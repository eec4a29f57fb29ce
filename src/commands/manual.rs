//! `mflow completions` and `mflow man`.

use std::path::Path;

use clap::CommandFactory;
use mflow_platform::files::{failed, shown};
use mflow_protocol::{Code, Result};
use serde_json::json;

use crate::args::Cli;
use crate::output::Output;

pub fn completions(shell: clap_complete::Shell, out: &mut Output) -> Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "mflow", &mut script);
    out.raw(&script);
    Ok(0)
}

pub fn pages(folder: &Path, out: &mut Output) -> Result<u8> {
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), folder))
        .map_err(|error| failed(Code::Usage, "write in", folder, &error))?;
    let folder = shown(folder);
    Ok(out.result("manual.written", &json!({ "folder": folder }), || {
        format!("Wrote mflow.1, and a page for each command, to {folder}.")
    }))
}
