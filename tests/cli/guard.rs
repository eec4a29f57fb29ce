//! The guard's table, row by row, through Claude Code's hook.

use std::os::unix::fs::MetadataExt;

use mflow_testkit::{Agent, Running, Scratch};
use serde_json::json;

use crate::{ABC, MFLOW, abc_with, repo};

/// `a` has read `a.txt`, and `b` has since changed "two".
fn stale() -> (Scratch, Agent, Agent) {
    let repo = repo();
    let (a, b) = (repo.agent("a"), repo.agent("b"));
    a.read("a.txt").silent();
    b.edit("a.txt", "two", "TWO").silent();
    (repo, a, b)
}

#[test]
fn an_agent_that_works_alone_never_notices_mflow() {
    let repo = repo();
    let a = repo.agent("a");
    a.event("SessionStart").event("UserPromptSubmit");
    a.write("src/app.rs", "fn main() { }\n").silent();
    a.read("a.txt").silent();
    a.edit("a.txt", "two", "TWO").silent();
    a.bash("tr a-z A-Z < a.txt > b && mv b a.txt").silent();
    a.write("a.txt", "new\n").silent();
    a.event("PostToolBatch").event("Stop");
    a.bash("git checkout a.txt; sh ./missing-script; awk 'BEGIN { print 1 > \"made.txt\" }'")
        .silent();
    a.edit("a.txt", "one", "ONE").silent();
    a.read("made.txt").silent();
    a.write("made.txt", "2\n").silent();
    a.bash("git stash -u && git stash pop && git add -A && git commit -qm work && rm made.txt")
        .silent();
    a.write("made.txt", "3\n").silent();
    for kind in ["lock.waiting", "edit.refused", "edit.lost"] {
        assert!(repo.events(kind).is_empty(), "{}", repo.mflow("events").stdout);
    }
}

#[test]
fn a_stale_whole_write_is_refused_with_author_and_diff_and_its_content_kept() {
    let (repo, a, _) = stale();
    a.write("a.txt", &abc_with(&["eight"])).refused("claude:b").refused("-two\n+TWO");
    assert_eq!(repo.read("a.txt"), abc_with(&["two"]));
    let kept = &repo.mflow("log --kept --json").items()[0]["id"];
    assert_eq!(repo.mflow(&format!("show {kept}")).stdout, abc_with(&["eight"]));
    repo.mflow(&format!("restore {kept}")).ok();
    assert_eq!(repo.read("a.txt"), abc_with(&["two", "eight"]));
}

#[test]
fn after_the_diff_a_write_that_keeps_the_other_change_goes_through() {
    let (_repo, a, _) = stale();
    a.write("a.txt", &abc_with(&["eight"])).refused("TWO");
    a.write("a.txt", &abc_with(&["two", "eight"])).silent();
}

#[test]
fn after_the_diff_reverting_the_other_change_takes_a_real_read() {
    let (_repo, a, _) = stale();
    a.write("a.txt", &abc_with(&["eight"])).refused("TWO");
    a.write("a.txt", &abc_with(&["eight"])).refused("read all of a.txt");
    a.write("a.txt", &ABC.replace("two", "2")).refused("read all of a.txt");
    a.read("a.txt");
    a.write("a.txt", &abc_with(&["eight"])).silent();
}

#[test]
fn an_anchored_edit_that_still_matches_goes_through_with_one_note() {
    let (_repo, a, _) = stale();
    a.edit("a.txt", "eight", "EIGHT").noted("claude:b").noted("+TWO");
    a.edit("a.txt", "nine", "NINE").silent();
}

#[test]
fn an_anchored_edit_is_no_proof_of_having_seen_the_rest() {
    let (_repo, a, _) = stale();
    a.edit("a.txt", "eight", "EIGHT").passed();
    let refusal = a.write("a.txt", &abc_with(&["eight", "nine"])).refused("+TWO").refusal.unwrap();
    assert!(!refusal.contains("+EIGHT"), "its own edit is in its base: {refusal}");
}

#[test]
fn a_formatter_that_rewrites_the_wanted_line_costs_one_refusal() {
    let repo = repo();
    let (a, b) = (repo.agent("a"), repo.agent("b"));
    a.read("src/app.rs");
    b.read("src/app.rs");
    repo.write("src/app.rs", "fn main() {\n}\n");
    b.write("src/app.rs", "fn begin() {}\n").refused("outside mflow");
    b.write("src/app.rs", "fn begin() {\n}\n").silent();
    a.edit("src/app.rs", "fn main() {}", "fn start() {}").refused("+fn begin() {");
    a.edit("src/app.rs", "fn begin() {", "fn start() {").silent();
}

#[test]
fn identical_bytes_saved_by_an_editor_are_no_change() {
    let repo = repo();
    let a = repo.agent("a");
    a.read("a.txt");
    repo.sh("cp a.txt copy && mv copy a.txt").ok();
    a.write("a.txt", "new\n").silent();
}

#[test]
fn a_change_that_keeps_size_and_time_is_noticed() {
    let repo = repo();
    let a = repo.agent("a");
    a.read("a.txt");
    repo.sh("cp -p a.txt ../was && tr o O < ../was > a.txt && touch -r ../was a.txt").ok();
    a.write("a.txt", "new\n").refused("+One");
}

#[test]
fn of_two_agents_creating_one_path_one_wins_and_the_other_loses_nothing() {
    let repo = repo();
    let (first, second) =
        (repo.agent("a").writing("new.txt", "A\n"), repo.agent("b").writing("new.txt", "B\n"));
    first.before().silent();
    let waiting = second.start();
    repo.await_event("lock.waiting", 1);
    first.finish().silent();
    waiting().refused("claude:a");
    assert_eq!(repo.read("new.txt"), "A\n");
    assert_eq!(
        repo.mflow(&format!("show {}", repo.events("edit.refused")[0]["change"])).stdout,
        "B\n"
    );
}

#[test]
fn an_unread_file_is_protected_while_it_holds_another_agents_uncommitted_edit() {
    let repo = repo();
    repo.agent("b").edit("a.txt", "two", "TWO").silent();
    repo.agent("later").write("a.txt", "new\n").refused("you have not read all of it");
    repo.sh("git commit -qam work").ok();
    repo.agent("latest").write("a.txt", "new\n").silent();
}

#[test]
fn an_unread_file_is_protected_if_a_person_changed_it_since_the_agent_began() {
    let repo = repo();
    repo.write("src/app.rs", "earlier\n");
    let a = repo.agent("a");
    a.event("SessionStart");
    repo.write("a.txt", "mine\n");
    a.write("a.txt", "new\n").refused("outside mflow");
    a.write("src/app.rs", "new\n").silent();
}

#[test]
fn partial_reads_set_the_base_only_once_they_add_up() {
    let (_repo, a, _) = stale();
    let read = |offset, limit| {
        a.call("Read", json!({ "file_path": "a.txt", "offset": offset, "limit": limit })).make()
    };
    read(5, 5);
    a.write("a.txt", "new\n").refused("TWO");
    read(1, 4);
    a.write("a.txt", "new\n").silent();
}

#[test]
fn a_read_counts_for_the_version_that_was_there_when_it_began() {
    let repo = repo();
    let a = repo.agent("a");
    let read = a.reading("a.txt");
    read.before();
    let response = read.run();
    repo.agent("b").edit("a.txt", "two", "TWO").silent();
    read.after(response);
    a.write("a.txt", "new\n").refused("TWO");
}

#[test]
fn a_file_that_another_agent_deleted_is_not_brought_back_unawares() {
    let repo = repo();
    let a = repo.agent("a");
    a.read("a.txt");
    repo.agent("b").bash("rm a.txt").silent();
    a.write("a.txt", ABC).refused("deleted");
    a.write("a.txt", ABC).silent();
}

#[test]
fn two_refusals_in_a_row_reserve_the_file_until_the_next_write() {
    let (repo, a, b) = stale();
    a.write("a.txt", "new\n").refused("TWO");
    b.edit("a.txt", "three", "THREE").silent();
    a.write("a.txt", "new\n").refused("reserved for you");
    let edit = b.editing("a.txt", "four", "FOUR");
    let waiting = edit.start();
    repo.await_event("lock.waiting", 1);
    a.read("a.txt");
    a.write("a.txt", &abc_with(&["two", "three", "nine"])).silent();
    waiting().passed();
}

#[test]
fn six_edits_of_one_file_at_once_are_serialised() {
    let repo = repo();
    let words = ["one", "two", "three", "four", "five", "six"];
    std::thread::scope(|scope| {
        for word in words {
            let repo = &repo;
            scope.spawn(move || {
                let input = json!({ "tool": "edit", "sessionID": "s", "callID": word });
                let args = json!({ "filePath": "a.txt", "oldString": word, "newString": word.to_uppercase() });
                assert_eq!(repo.pipe("hook opencode", json!({ "input": input, "output": { "args": args } }).to_string()).ok().stdout, "");
                repo.sh(&format!("sed s/{word}/{}/ a.txt > ../{word} && cat ../{word} > a.txt", word.to_uppercase())).ok();
                let input = json!({ "tool": "edit", "sessionID": "s", "callID": word, "args": args });
                assert_eq!(repo.pipe("hook opencode", json!({ "input": input }).to_string()).ok().stdout, "");
            });
        }
    });
    assert_eq!(repo.read("a.txt"), abc_with(&words));
}

#[test]
fn two_subagents_of_one_session_are_two_holders() {
    let repo = repo();
    let session = repo.agent("s");
    let first = session.subagent("1").editing("a.txt", "one", "ONE");
    first.before().silent();
    let waiting = session.subagent("2").reading("a.txt").start();
    assert_eq!(repo.await_event("lock.waiting", 1)["others"], json!(["claude:s/1"]));
    session.event("Stop");
    assert_eq!(
        repo.mflow("locks --json").items().len(),
        2,
        "the parent's turn ends while they work"
    );
    first.finish();
    waiting().silent();
}

#[test]
fn a_call_with_no_after_event_is_closed_by_whatever_comes_next() {
    let repo = repo();
    let a = repo.agent("a");
    for next in ["PostToolBatch", "Stop", "UserPromptSubmit", "SessionEnd"] {
        a.editing("a.txt", "one", "ONE").before().silent();
        a.event(next);
        assert_eq!(repo.mflow("locks --json").items().len(), 0, "{next}");
    }
    a.editing("a.txt", "one", "ONE").before().silent();
    a.edit("a.txt", "two", "TWO").silent();
    assert!(repo.events("lock.waiting").is_empty());
}

#[test]
fn a_repeated_hook_joins_the_same_lease() {
    let repo = repo();
    let call = repo.agent("a").editing("a.txt", "one", "ONE");
    call.before().silent();
    call.before().silent();
    call.finish().silent();
    call.after(json!({})).silent();
    assert_eq!((repo.events("lock.granted").len(), repo.events("edit.applied").len()), (1, 1));
}

#[test]
fn a_dead_harness_loses_its_leases_at_once() {
    let repo = repo();
    let harness = Running::with_open_input(&mut repo.command("cat"));
    repo.agent("a").in_process(harness.pid()).editing("a.txt", "one", "ONE").before().silent();
    let waiting = repo.agent("b").editing("a.txt", "two", "TWO").start();
    repo.await_event("lock.waiting", 1);
    drop(harness);
    waiting().silent();
    assert!(repo.events("lock.expired").is_empty());
}

#[test]
fn a_hook_is_refused_at_once_by_a_claim_that_will_outlast_its_wait() {
    let repo = repo();
    repo.mflow("claim src/** --as lead --reason refactoring").ok();
    repo.agent("a")
        .write("src/new.rs", "x")
        .refused("lead has a claim on src/**")
        .refused("refactoring");
    repo.agent("a").read("src/app.rs").silent();
    assert!(repo.events("lock.waiting").is_empty());
}

#[test]
fn an_agents_own_command_acts_as_that_agent() {
    let repo = repo();
    let (a, b) = (repo.agent("a"), repo.agent("b"));
    assert!(a.bash("cd src && mflow claim '*.rs'").output.contains("as claude:a"));
    a.subagent("1").edit("src/app.rs", "main", "start").silent();
    b.edit("src/app.rs", "start", "begin").refused("claude:a has a claim");
    a.event("SessionEnd");
    b.edit("src/app.rs", "start", "begin").silent();
}

#[test]
fn two_agents_running_the_same_command_are_told_apart() {
    let repo = repo();
    let [first, second] =
        ["1", "2"].map(|id| repo.agent("s").subagent(id).running("mflow lock a.txt"));
    first.before().silent();
    let waiting = second.start();
    repo.await_event("lock.waiting", 1);
    assert!(first.run()["stdout"].as_str().unwrap().contains("as claude:s/1"));
    waiting().silent();
    assert!(second.finish().output.contains("claude:s/1 has a lock"));
}

#[test]
fn formatting_by_after_tool_hooks_is_the_agents_own() {
    let repo = repo();
    let a = repo.agent("a");
    a.write("new.txt", "b=a\n").silent();
    repo.write("new.txt", "b = a\n");
    repo.await_event("edit.external", 1);
    a.event("PostToolBatch");
    a.write("new.txt", "c\n").silent();
    a.event("PostToolBatch");
    repo.write("new.txt", "a person's\n");
    a.write("new.txt", "d\n").refused("a person's");
}

#[test]
fn taking_and_freeing_a_lease_leaves_the_file_untouched() {
    let repo = repo();
    let stamp = || {
        repo.top
            .join("a.txt")
            .metadata()
            .map(|file| {
                (file.ino(), file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec())
            })
            .unwrap()
    };
    let before = stamp();
    repo.mflow("lock a.txt -- true").ok();
    repo.agent("a").editing("a.txt", "one", "ONE").before().silent();
    repo.agent("a").event("Stop");
    assert_eq!((stamp(), repo.read("a.txt").as_str()), (before, ABC));
}

#[test]
fn a_large_binary_file_is_guarded_by_hash() {
    let repo = repo();
    repo.sh("head -c 100000000 /dev/zero > big.bin").ok();
    let a = repo.agent("a");
    let read = a.reading("big.bin");
    let look = || (read.before().silent(), read.after(json!({})).silent());
    look();
    repo.sh("printf x | dd of=big.bin bs=1 seek=5000 conv=notrunc").ok();
    a.write("big.bin", "small").refused("no diff can be shown");
    look();
    a.write("big.bin", "small").silent();
    if cfg!(target_os = "linux") {
        let peak = repo
            .sh(&format!("awk '/VmHWM/ {{ print $2 }}' /proc/{}/status", repo.coordinator_pid()))
            .stdout;
        assert!(peak.trim().parse::<u64>().unwrap() < 60_000, "{peak} KiB");
    }
}

#[test]
fn odd_names_are_guarded_like_any_other() {
    let repo = repo();
    for name in ["with space", "new\nline", "-dash", "\u{1b}[31m", "[x]*"] {
        repo.agent("a").write(name, "A\n").silent();
        repo.agent("b").write(name, "B\n").refused("claude:a");
    }
    assert!(!repo.mflow("log").ok().says("new\\nline").stdout.contains('\u{1b}'));
}

#[test]
fn a_path_in_no_worktree_and_a_plain_folder_both_work() {
    let folder = Scratch::folder(MFLOW, "plain").activated();
    let outside = folder.outside("elsewhere.txt");
    for (path, is_guarded) in [("a.txt", true), (outside.to_str().unwrap(), false)] {
        folder.agent("a").write(path, "A\n").silent();
        assert_eq!(folder.agent("b").write(path, "B\n").refusal.is_some(), is_guarded);
    }
}

#[test]
fn a_malformed_payload_gets_a_clear_error_and_harms_nobody() {
    let repo = repo();
    for payload in [
        "",
        "[]",
        "{",
        "{}",
        r#"{"session_id":"s","hook_event_name":"PreToolUse","tool_name":"Write"}"#,
    ] {
        repo.pipe("hook claude", payload).exits(2).says("malformed hook payload");
    }
    assert_eq!(
        repo.pipe("hook claude", r#"{"session_id":"s","hook_event_name":"Later"}"#).ok().stdout,
        ""
    );
    repo.agent("a").write("a.txt", "new\n").silent();
}

#[test]
fn reading_a_few_lines_is_no_licence_to_drop_anothers_edit_in_the_rest() {
    let repo = repo();
    repo.agent("b").edit("a.txt", "nine", "NINE").silent();
    let a = repo.agent("a");
    a.bash("head -2 a.txt").silent();
    a.write("a.txt", ABC).refused("read all of a.txt");
    a.write("a.txt", &abc_with(&["one", "nine"])).silent();
}

#[test]
fn a_refusal_of_many_files_names_them_and_reserves_only_those_that_it_explains() {
    let repo = crate::repo();
    let (a, b) = (repo.agent("a"), repo.agent("b"));
    a.event("SessionStart");
    (0..9).for_each(|number| drop(b.write(&format!("d/{number}"), "b's\n").passed()));
    (0..2).for_each(|_| drop(a.bash("rm d/*").refused("5 more files: d/4, d/5, d/6, d/7, d/8.")));
    assert_eq!(repo.mflow("locks --json").items().len(), 4);
}

#[test]
fn a_file_that_is_too_long_to_read_can_be_replaced_once_it_is_committed() {
    let repo = repo();
    let a = repo.agent("a");
    a.read("a.txt");
    repo.sh("seq 5000 > table").ok();
    for _ in 0..2 {
        a.bash("seq 3 > table").refused("read");
    }
    repo.sh("seq 6000 > table && git add table && git commit -qm table").ok();
    a.bash("seq 3 > table").refused("repeat the call");
    a.bash("seq 3 > table").passed();
}
