//! The interactive agent, in tmux.

use mflow_testkit::model::{Reply, Turn};
use mflow_testkit::{Scratch, Studio, Terminal};
use serde_json::json;

use crate::MFLOW;

/// Reads `a.rs`, and returns what the model is told of its edit to it.
pub fn edit(model: &mut Turn, new: &str) -> String {
    model.call("read", json!({ "file_path": "a.rs" }));
    model.call("edit", json!({ "file_path": "a.rs", "old_string": "one", "new_string": new }))
}

pub fn studio() -> Studio {
    Studio::new(MFLOW, &[("a.rs", "one\n")])
}

/// Waits for the prompt, since the editor drops what is typed while it starts.
#[track_caller]
fn ready(terminal: &Terminal) -> &Terminal {
    terminal.until("prompt", |screen| screen.trim_end().ends_with('❯'))
}

#[track_caller]
fn enter<'a>(terminal: &'a Terminal, line: &str) -> &'a Terminal {
    ready(terminal).write(line).shows(line).press("Enter")
}

#[test]
fn a_turn_asks_waits_for_a_lock_shows_its_diff_and_can_be_undone() {
    let studio = studio();
    let model = studio.model.script("main", |model| {
        edit(model, "two");
        model.end(Reply::Text("It is **done**.\x1b]0;owned\x07".to_owned()));
    });
    studio.mflow("lock a.rs --as ada --duration 10m").ok();
    let terminal = Terminal::open(&studio.repo, "mflow");
    for fact in ["scripted/m", "workspace-dev", "manual", "isolation", "room"] {
        terminal.shows(fact);
    }
    enter(&terminal, "SCRIPT:main").shows("Allow? write a.rs").shows("❯ 4. No");
    terminal.press("Up Up Up Enter").shows("waiting for a.rs, held by ada").shows("tokens");
    studio.mflow("unlock --as ada").ok();
    ready(terminal.shows("It is done.")).shows("+two");
    model.join().unwrap();
    assert_eq!(studio.repo.read("a.rs"), "two\n");
    assert!(!terminal.tmux(&["display", "-p", "#{pane_title}"]).contains("owned"));

    enter(&terminal, "/undo");
    studio.repo.await_event("edit.applied", 2);
    assert_eq!(studio.repo.read("a.rs"), "one\n");
    ready(&terminal).press("C-d").shows("resumes this session").shows("exit=0");
    ready(Terminal::open(&studio.repo, "mflow -c").shows("It is **done**."));
}

#[test]
fn enter_and_escape_are_no_and_a_no_can_carry_a_reason() {
    let studio = studio();
    let model = studio.model.script("main", |model| ["x1", "x2", "x3"].map(|new| edit(model, new)));
    let terminal = Terminal::open(&studio.repo, "mflow");
    enter(&terminal, "SCRIPT:main");
    terminal.shows("+x1").shows("❯ 4. No").press("Enter");
    terminal.shows("+x2").shows("❯ 4. No").press("Escape");
    terminal.shows("+x3").shows("❯ 4. No").press("Down Enter").shows("instead? ");
    terminal.write("use b.rs").press("Enter");
    assert!(model.join().unwrap()[2].contains("use b.rs"));
    assert_eq!(studio.repo.read("a.rs"), "one\n");
}

#[test]
fn ctrl_c_cancels_the_turn_and_keeps_the_session() {
    let studio = studio();
    let model =
        studio.model.script("main", |model| model.call("shell", json!({ "command": "sleep 600" })));
    let terminal = Terminal::open(&studio.repo, "mflow");
    ready(&terminal).press("BTab").shows("accept-edits ❯").press("BTab").shows("auto ❯");
    enter(&terminal, "SCRIPT:main").shows("shell sleep 600").press("C-c").shows("Cancelled.");
    ready(&terminal).paste("first line\nsecond line").shows("second line");
    terminal.write(" @a").press("Tab").shows("@a.rs").press("Enter");
    let told = model.join().unwrap();
    assert!(told.contains("second line @a.rs") && told.contains("first line"), "{told}");
    assert_eq!(studio.mflow("session list --json").items().len(), 1);
}

#[test]
fn the_commands_answer_and_a_wrong_one_keeps_the_conversation() {
    let studio = studio();
    let terminal = Terminal::open(&studio.repo, "mflow");
    ready(&terminal).write("/hel").press("Tab").shows("/help").press("Enter").shows("Ctrl-R");
    for (line, answer) in [
        ("/goal ship it", "Goal"),
        ("/effort HIGH", "It holds from the next message."),
        ("/status", "high effort"),
        ("/model nope/x", "nope"),
        ("/diff", "has changed no file"),
        ("/verbose", "Verbose is on."),
        ("/thinking off", "Thinking is off."),
        ("/compact", "no conversation"),
        ("/fork", "goes back to the original"),
        ("/what", "there is no command /what"),
    ] {
        enter(&terminal, line).shows(answer);
    }
    enter(&terminal, "/exit").shows("exit=0");
}

#[test]
fn the_picker_finds_a_running_session_and_attaches_to_it() {
    let studio = studio();
    let model = studio.model.script("main", |model| edit(model, "two"));
    studio.mflow("session create --title unrelated").ok();
    studio.start("rename the parser SCRIPT:main", "--mode manual");
    studio.repo.await_event("session.waiting_for_approval", 1);
    let terminal = Terminal::open(&studio.repo, "mflow -r");
    terminal.shows("2 of 2").write("parser").shows("1 of 2").press("Enter");
    terminal.shows("❯ 4. No").press("Up Up Up Enter");
    model.join().unwrap();
    ready(terminal.shows("done"));
    assert_eq!(studio.repo.read("a.rs"), "two\n");
}

#[test]
fn without_a_provider_it_offers_setup_and_without_a_terminal_it_names_run() {
    let repo = Scratch::repository(MFLOW, &[]);
    let terminal = Terminal::open(&repo, "mflow");
    terminal.shows("Coordination works without one").shows("Connect a model now");
    terminal.press("Enter").shows("exit=3");
    repo.sh("mflow").exits(2).says("mflow run");
    repo.sh("mflow --read-only run hello").exits(2).says("after the command");
}
