//! The real harnesses against a scripted model, and what else needs a namespace, Node, tmux or a browser.
//! `tests/harnesses/run` installs them and runs this.

mod alone;
mod dashboard;
mod interactive;
mod limits;
mod losses;
mod mcp;
mod mixed;
mod network;
mod remote;
mod service;
mod sessions;
mod setup;
mod swarm;

const MFLOW: &str = env!("CARGO_BIN_EXE_mflow");

/// One test for each harness from a function that takes it.
macro_rules! for_each_harness {
    ($test:ident: $($harness:ident)+) => {
        mod $test {
            $(
                #[test]
                fn $harness() {
                    super::$test(stringify!($harness).parse().unwrap());
                }
            )+
        }
    };
}
use for_each_harness;
