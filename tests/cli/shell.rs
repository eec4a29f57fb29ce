//! Shell commands that read and write files.

use crate::{ABC, abc_with, repo};

#[test]
fn recognised_writers_pass_the_guard() {
    let repo = repo();
    repo.agent("b").edit("a.txt", "two", "TWO").silent();
    let writers = [
        "echo x > a.txt",
        "cd src && (true | tee ../a.txt)",
        "cat > a.txt <<'EOF'\nx\nEOF",
        "env A=1 bash -lc 'rm -f a.txt'",
        "mv src/app.rs a.txt",
        "for f in *.txt; do cp /dev/null \"$f\"; done",
        "rm -rf .",
    ];
    for (number, writer) in writers.into_iter().enumerate() {
        let agent = repo.agent(&format!("agent{number}"));
        agent.bash(writer).refused("claude:b");
    }
    assert_eq!(repo.read("a.txt"), abc_with(&["two"]));
}

#[test]
fn quoted_text_harmless_commands_and_what_cannot_be_parsed_pass() {
    let repo = repo();
    repo.agent("b").edit("a.txt", "two", "TWO").silent();
    repo.mflow("claim ** --as lead").ok();
    for command in [
        "echo 'rm a.txt; git reset --hard' > /dev/null",
        "grep -c '>' a.txt 2>&1",
        "git status; git stash list; git clean -n",
        "cat <<EOF\nrm a.txt\nEOF",
        "if (",
    ] {
        repo.agent("a").bash(command).silent();
    }
}

#[test]
fn a_writer_waits_for_the_lease_and_builds_on_what_is_there() {
    let repo = repo();
    let (a, edit) = (repo.agent("a"), repo.agent("b").editing("a.txt", "two", "TWO"));
    a.bash("cat a.txt").silent();
    edit.before().silent();
    let sed = a.running("sed -i.bak s/eight/EIGHT/ a.txt && echo ten >> a.txt");
    let waiting = sed.start();
    repo.await_event("lock.waiting", 1);
    edit.finish();
    waiting().noted("+TWO");
    sed.finish().silent();
    assert_eq!(repo.read("a.txt"), abc_with(&["two", "eight"]) + "ten\n");
}

#[test]
fn a_read_through_the_shell_counts_if_the_output_holds_the_text() {
    let repo = repo();
    let reads = [
        ("cat a.txt", true),
        ("nl -ba a.txt | sed -n '1,200p'", true),
        ("sed -n 1,4p a.txt; sed -n '5,$p' a.txt", true),
        ("cat a.txt > /dev/null", false),
        ("head -n 1 a.txt", false),
        ("grep e a.txt | head", false),
    ];
    for (number, (command, counts)) in reads.into_iter().enumerate() {
        let agent = repo.agent(&format!("agent{number}"));
        agent.read("a.txt");
        repo.write("a.txt", format!("{ABC}{number}\n"));
        agent.bash(command).passed();
        assert_eq!(agent.writing("a.txt", "new\n").before().refusal.is_none(), counts, "{command}");
        agent.event("SessionEnd");
    }
}

#[test]
fn a_script_that_gets_around_a_refusal_is_journaled_reported_and_restorable() {
    let repo = repo();
    let (a, b) = (repo.agent("a"), repo.agent("b"));
    repo.write_script(
        repo.outside("overwrite"),
        &format!("printf '{}' > a.txt", abc_with(&["eight"])),
    );
    a.read("a.txt");
    b.edit("a.txt", "two", "TWO").silent();
    a.write("a.txt", &abc_with(&["eight"])).refused("TWO");
    a.bash("../overwrite").noted("removed work by claude:b");

    assert_eq!(repo.mflow("log --last 1 --json").items()[0]["candidates"][0], "claude:a");
    let restore = format!("mflow restore {}", repo.events("edit.lost")[0]["change"]);
    b.read("src/app.rs").noted(&restore);
    b.bash(&restore).silent();
    assert_eq!(repo.read("a.txt"), abc_with(&["two", "eight"]));
    assert_eq!(repo.mflow("status --json").data()["journal"]["unresolvedLosses"], 0);
}

#[test]
fn a_harness_that_ignores_a_refusal_is_recorded_and_called_not_enforced() {
    let repo = repo();
    repo.agent("b").edit("a.txt", "two", "TWO").silent();
    let write = repo.agent("a").writing("a.txt", ABC);
    write.before().refused("claude:b");
    write.finish().noted("mflow restore");
    assert_eq!(repo.events("edit.violation")[0]["agent"], "claude:a");
    repo.mflow("doctor").exits(3).says("not enforced");
}

#[test]
fn another_agents_formatter_loses_nothing() {
    let repo = repo();
    let b = repo.agent("b");
    b.write("new.js", "let x={a:'b'}\n").silent();
    repo.write_script(repo.outside("format"), "printf 'let x = {\\n  a: \"b\",\\n};\\n' > new.js");
    repo.agent("a").bash("../format").silent();
    b.read("a.txt").silent();
    assert_eq!(repo.mflow("blame new.js --json").items()[1]["agent"], "claude:b");
}

#[test]
fn a_change_while_two_agents_run_commands_is_nobodys() {
    let repo = repo();
    let (a, b) = (repo.agent("a"), repo.agent("b"));
    a.read("a.txt");
    let (first, second) = (a.running("sh -c true --; ./unknown"), b.running("./unknown"));
    first.before().silent();
    second.before().silent();
    repo.write("a.txt", abc_with(&["two"]));
    first.finish();
    second.finish();
    a.write("a.txt", ABC).refused("outside mflow");
}

#[test]
fn a_persons_edit_while_a_command_waits_for_permission_is_not_the_agents() {
    let repo = repo();
    let a = repo.agent("a");
    a.read("a.txt");
    a.running("./needs-permission").before().silent();
    repo.write("a.txt", abc_with(&["two"]));
    repo.mflow("log").ok();
    a.event("UserPromptSubmit");
    a.write("a.txt", ABC).refused("outside mflow");
}
