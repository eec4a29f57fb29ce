//! `mflow status --watch` and `mflow tree`, in tmux.

use mflow_testkit::Terminal;
use serde_json::json;

use crate::interactive::{edit, studio};

#[test]
fn its_keys_approve_unlock_undo_and_cancel() {
    let studio = studio();
    let terminal = Terminal::open(&studio.repo, "mflow status --watch");
    terminal.shows("No agent is at work");
    let model = studio.model.script("main", |model| {
        edit(model, "two");
        model.end_with("shell", json!({ "command": "touch b" }));
    });
    studio.mflow("lock a.rs --as ada --duration 10m").ok();
    let id = studio.start("SCRIPT:main", "--mode manual");
    terminal.shows("1 to approve").press("7").shows("a approve").press("a").shows("Approved");

    terminal.press("3").shows("held by ada").press("g x").shows("Take a.rs from ada").press("n");
    terminal.shows("x unlock");
    assert_eq!(studio.repo.read("a.rs"), "one\n");
    terminal.press("x y").shows("Unlocked.");
    model.join().unwrap();

    terminal.press("4").shows("applied").press("g Enter").shows("+two").press("Escape");
    terminal.shows("u undo").press("u y").shows("Took back");
    assert_eq!(studio.repo.read("a.rs"), "one\n");

    terminal.press("2").shows("awaits approval").press("g c y").shows("It is cancelled.");
    assert_eq!(studio.session(&id)["state"], "cancelled");
    terminal.press("q").shows("exit=0");
}

#[test]
fn the_tree_has_hooked_subagents_no_colour_and_outlives_its_coordinator() {
    let studio = studio();
    let terminal = Terminal::open(&studio.repo, "NO_COLOR=1 mflow tree");
    terminal.shows("No agent is at work");
    studio.repo.kill_coordinator();
    let parent = studio.repo.agent("lead");
    parent.read("a.rs");
    parent.subagent("helper").read("a.rs");
    terminal.shows("claude:lead").shows("└ helper");
    studio.mflow("lock 'b\x1b]0;owned\x07' --as ada --reason '\x1b]0;owned\x07'");
    studio.mflow("lock a.rs --as bo --reason 'why\x1b]0;owned\x07'").ok();
    terminal.press("3").shows("why");
    assert!(!terminal.tmux(&["display", "-p", "#{pane_title}"]).contains("owned"));
    let drawn = terminal.tmux(&["capture-pane", "-p", "-e"]);
    assert!((31..=33).all(|colour| !drawn.contains(&format!("\x1b[{colour}m"))), "{drawn}");
    studio.mflow("tree").ok().says("claude:lead");
}

#[test]
fn its_keys_pause_a_loop_and_revoke_a_grant() {
    let studio = studio();
    studio.mflow("permissions grant 'write a.rs'").ok();
    let id =
        studio.mflow("loops draft --name nightly --objective look --every 1h --json").ok().id();
    studio.mflow(&format!("loops activate {id}")).ok();
    let terminal = Terminal::open(&studio.repo, "mflow status --watch");
    terminal.shows("nightly").press("6").shows("p pause").press("p").shows("nightly is paused.");
    terminal.press("7").shows("r revoke").press("r").shows("Nothing is granted");
}
