//! The `mflow` binary, end to end, in scratch repositories.

mod agents;
mod authors;
mod commits;
mod coordinator;
mod formats;
mod git;
mod guard;
mod history;
mod journal;
mod late_writes;
mod locks;
mod losses;
mod output;
mod patches;
mod rooms;
mod setup;
mod shell;
mod slow_writes;
mod stalls;
mod stress;
mod sync;
mod watcher;

use mflow_testkit::Scratch;

const MFLOW: &str = env!("CARGO_BIN_EXE_mflow");
const ABC: &str = "one\ntwo\nthree\nfour\nfive\nsix\nseven\neight\nnine\n";

/// A repository with mflow on, in which `a.txt` and `src/app.rs` are committed.
fn repo() -> Scratch {
    Scratch::repository(MFLOW, &[("a.txt", ABC), ("src/app.rs", "fn main() {}\n")]).activated()
}

/// `ABC` with these words in capitals.
fn abc_with(words: &[&str]) -> String {
    words.iter().fold(ABC.to_owned(), |text, word| text.replace(word, &word.to_uppercase()))
}
