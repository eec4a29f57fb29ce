//! The machine turns on mflow. `tests/faults/run` provides the namespace that these need.

mod ceilings;
mod containers;
mod disks;
mod kills;

use mflow_testkit::Scratch;

const MFLOW: &str = env!("CARGO_BIN_EXE_mflow");
const FILES: [(&str, &str); 2] = [("a", "one\ntwo\nthree\n"), ("b", "b\n")];

fn repo() -> Scratch {
    Scratch::repository(MFLOW, &FILES).activated()
}
