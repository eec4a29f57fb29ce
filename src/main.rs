//! The `mflow` command: arguments, the environment, and output.

mod args;
mod commands;
mod context;
mod dashboard;
mod interactive;
mod mcp;
mod output;
mod remote;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;
use mflow_harness::{Harness, program};
use mflow_protocol::Error;

use args::Cli;
use commands::FrontEnds;
use output::Output;

const FRONT_ENDS: FrontEnds =
    FrontEnds { interactive: interactive::run, dashboard: dashboard::run, remote: remote::run };

fn main() -> ExitCode {
    let words: Vec<OsString> = std::env::args_os().skip(1).collect();
    // Hooks run around every tool call, so they don't wait for the argument parser to be built.
    if let Some(harness) = hooked_harness(&words) {
        return program::run(harness, None, context::LAUNCHER).into();
    }
    if words.first().is_some_and(|verb| verb == mflow_harness::shell::VERB) {
        return commands::background::shell_parser().into();
    }
    if words.first().is_some_and(|verb| verb == "keeper") {
        return commands::background::keeper(words.len() > 1).into();
    }
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return refuse_arguments(&error, &words).into(),
    };
    let mut output = Output::new(cli.wants_json());
    let done = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        commands::run(cli, &FRONT_ENDS, &mut output)
    }));
    let done =
        done.unwrap_or_else(|_| Err(Error::new(mflow_protocol::Code::Internal, "mflow panicked")));
    done.unwrap_or_else(|error| output.fail(&error, serde_json::json!({}))).into()
}

fn hooked_harness(words: &[OsString]) -> Option<Harness> {
    match words {
        [verb, harness] if verb == "hook" => harness.to_str()?.parse().ok(),
        [] => program::implied_harness(),
        _ => None,
    }
}

fn refuse_arguments(error: &clap::Error, words: &[OsString]) -> u8 {
    let own: Vec<_> = words.iter().take_while(|word| *word != "--").collect();
    let wants_json = own.iter().any(|word| *word == "--json" || *word == "--format=json")
        || own.windows(2).any(|pair| pair[0] == "--format" && pair[1] == "json");
    if !(wants_json && error.use_stderr()) {
        let _ = error.print();
        return if error.use_stderr() { 2 } else { 0 };
    }
    let rendered = error.render().to_string();
    let cause: Vec<_> = rendered
        .trim_start_matches("error: ")
        .lines()
        .map(str::trim)
        .take_while(|line| !line.is_empty())
        .collect();
    Output::new(true).fail(&Error::usage(cause.join(" ")), serde_json::json!({}))
}
