//! Whose a change is, and what is asked where that is unsure.

use mflow_testkit::{Running, Scratch};
use serde_json::{Value, json};

use crate::{ABC, MFLOW, abc_with, repo};

fn last_change(repo: &Scratch) -> Value {
    repo.mflow("log --json").ok().items().remove(0)
}

fn program(repo: &Scratch, name: &str, script: &str) {
    repo.write_script(repo.outside("bin").join(name), script);
}

/// Agent `a` has edited `src/app.rs`, and `a.txt` changed while its script ran.
fn with_an_unsure_change() -> Scratch {
    let repo = repo();
    program(&repo, "codemod", "sed -i s/two/TWO/ a.txt");
    let a = repo.agent("a");
    a.write("src/app.rs", "fn main() { run() }\n").silent();
    a.bash("codemod").silent();
    repo
}

#[test]
fn an_unsure_change_is_taken_only_after_a_decision() {
    for (decision, expected) in [
        ("--agent claude:a --unsure leave", ABC.to_owned()),
        ("--agent claude:a --unsure take", abc_with(&["two"])),
        ("--agent claude:a --path a.txt", abc_with(&["two"])),
        ("2", abc_with(&["two"])),
    ] {
        let repo = with_an_unsure_change();
        let change = last_change(&repo);
        assert_eq!((&change["agent"], &change["candidates"]), (&Value::Null, &json!(["claude:a"])));
        repo.mflow("commit --agent claude:a -m a").exits(4).says("a.txt").says("--unsure");
        repo.mflow("undo --agent claude:a").exits(4).says("a.txt");
        repo.mflow(&format!("commit -m a {decision}")).ok();
        assert_eq!(repo.sh("git show HEAD:a.txt").stdout, expected);
    }
}

#[test]
fn an_assigned_change_is_its_agents_and_no_agent_can_take_anothers() {
    let repo = with_an_unsure_change();
    repo.mflow("assign 2 --to claude:a").ok();
    assert_eq!(repo.mflow("blame a.txt --json").items()[1]["agent"], "claude:a");
    repo.agent("b").read("a.txt");
    repo.mflow("assign 2 --to me --as claude:b").exits(4).says("claude:a");
    repo.mflow("commit --agent claude:a -m a").ok();
    assert_eq!(repo.sh("git status --porcelain").stdout, "");
}

#[test]
fn previews_show_the_one_diff_and_change_nothing() {
    let repo = repo();
    let a = repo.agent("a");
    a.edit("a.txt", "two", "2");
    repo.agent("b").edit("a.txt", "eight", "EIGHT");
    a.edit("a.txt", "2", "TWO");
    for words in ["commit --dry-run", "diff --net"] {
        let diff = repo.mflow(&format!("{words} --agent claude:a")).ok().says("-two\n+TWO\n");
        assert!(!diff.stdout.contains("EIGHT"), "{diff:?}");
        repo.write(repo.outside("diff"), diff.stdout);
        repo.sh("git apply --cached --check ../diff").ok();
    }
    repo.mflow("undo --dry-run --agent claude:a").ok().says("-TWO\n+two\n");
    assert_eq!(
        repo.mflow("diff --net --stat --json").items(),
        [json!({ "path": "a.txt", "added": 2, "removed": 2 })]
    );
    assert_eq!(
        (repo.read("a.txt"), repo.sh("git rev-list --count HEAD").stdout),
        (abc_with(&["two", "eight"]), "1\n".into())
    );
}

#[test]
fn a_save_during_a_test_run_has_no_candidate_and_a_codemod_during_one_is_known() {
    let repo = repo();
    let tests = repo.agent("b").running("cargo test --workspace 2>&1 | tail -20");
    tests.before().silent();
    repo.agent("a").bash("sed -i s/two/TWO/ a.txt").silent();
    assert_eq!(last_change(&repo)["agent"], "claude:a");
    repo.write("a.txt", abc_with(&["nine"]));
    tests.after(json!({}));
    let change = last_change(&repo);
    assert_eq!((&change["agent"], &change["candidates"]), (&Value::Null, &json!([])));
    repo.agent("a").read("src/app.rs").noted("mflow restore");
}

#[test]
fn a_test_run_that_a_variable_tells_to_update_its_results_is_a_candidate() {
    for command in [
        "UPDATE_EXPECT=1 cargo test",
        "env TRYBUILD=overwrite cargo test",
        "export INSTA_UPDATE=always; cargo test",
    ] {
        let repo = repo();
        program(&repo, "cargo", "echo new >>a.txt");
        repo.agent("a").bash(command).silent();
        assert_eq!(last_change(&repo)["candidates"], json!(["claude:a"]), "{command}");
    }
}

#[test]
fn a_lone_agent_formats_adds_a_dependency_and_commits_unasked() {
    let manifest =
        "{\n  \"scripts\": { \"format\": \"prettier --write .\" },\n  \"name\": \"app\"\n}\n";
    let repo =
        Scratch::repository(MFLOW, &[("package.json", manifest), ("old.js", "a=1\n")]).activated();
    program(
        &repo,
        "npm",
        r#"case $1 in
        run) sed -i 's/=/ = /' *.js ;;
        *) sed -i '1a\  "dependencies": {\n    "left-pad": "^1.3.0"\n  },' package.json; echo '{}' >package-lock.json ;;
        esac"#,
    );
    let a = repo.agent("a");
    a.write("new.js", "b=2\n").silent();
    a.bash("npm install left-pad && npm run format").silent();
    repo.mflow("commit --agent claude:a -m work").ok();
    assert_eq!(repo.sh("git status --porcelain; git show HEAD:old.js").stdout, "a = 1\n");
}

#[test]
fn a_save_while_a_formatter_runs_is_not_the_agents() {
    let repo = repo();
    program(&repo, "prettier", "true");
    let format = repo.agent("a").running("prettier --write .");
    format.before().silent();
    repo.write("a.txt", abc_with(&["two"]));
    format.finish();
    assert_eq!(last_change(&repo)["agent"], Value::Null);
}

#[test]
fn a_formatter_in_a_commit_hook_is_passed_on_the_second_try_and_takes_no_one_elses_line() {
    let repo = repo();
    let hook = "grep -q '[a-z]=' a.txt || exit 0; sed -i 's/\\([a-z]\\)=/\\1 = /' a.txt; exit 1";
    repo.write_script(".git/hooks/pre-commit", hook);
    repo.agent("a").edit("a.txt", "two", "two=2");
    repo.agent("b").edit("a.txt", "eight", "eight=8");
    assert_ne!(repo.mflow("commit --agent claude:a -m a").status, 0);
    repo.mflow("commit --agent claude:a -m a").ok();
    assert_eq!(repo.sh("git show HEAD:a.txt").stdout, ABC.replace("two", "two = 2"));
}

#[test]
fn two_processes_that_resume_one_conversation_are_two_agents() {
    let repo = repo();
    let terminals = [(); 2].map(|()| Running::with_open_input(&mut repo.command("cat")));
    let [first, second] = terminals.each_ref().map(|it| repo.agent("one").in_process(it.pid()));
    first.read("a.txt");
    second.read("a.txt");
    second.edit("a.txt", "two", "TWO").silent();
    first.write("a.txt", &abc_with(&["nine"])).refused("TWO");
}

#[test]
fn a_stash_is_one_note_and_no_loss_and_its_pop_gives_the_lines_back_to_their_author() {
    let repo = repo();
    let a = repo.agent("a");
    a.edit("a.txt", "two", "TWO");
    a.edit("src/app.rs", "main", "start");
    repo.sh("git stash -q && mflow log").ok();
    assert_eq!(a.bash("true").noted("stash").notes.matches("mflow:").count(), 1);
    repo.sh("git stash pop").ok();
    repo.mflow("commit --agent claude:a -m a").ok();
    assert_eq!(repo.sh("git status --porcelain").stdout, "");
    assert_eq!(repo.mflow("status --json").data()["journal"]["unresolvedLosses"], 0);
}

#[test]
fn an_agent_hears_of_no_undo_that_was_taken_back_and_does_hear_when_what_it_was_shown_is_gone() {
    let repo = repo();
    let (a, b) = (repo.agent("a"), repo.agent("b"));
    a.edit("a.txt", "two", "TWO");
    repo.sh("mflow undo 1 && mflow undo 2").ok();
    a.read("a.txt").silent();
    b.edit("a.txt", "eight", "EIGHT");
    a.edit("a.txt", "one", "ONE").noted("EIGHT");
    repo.mflow("undo --agent claude:b").ok();
    a.edit("a.txt", "four", "FOUR").noted("-EIGHT");
}

#[test]
fn a_save_is_not_taken_for_output_that_the_command_may_never_have_written() {
    for (command, event) in [
        ("check && generate > a.txt", "PostToolUseFailure"),
        ("check && generate >> a.txt", "PostToolUseFailure"),
        ("generate > new && mv new a.txt", "PostToolUseFailure"),
        ("set -e; check; generate > a.txt", "PostToolUseFailure"),
        ("check || generate > a.txt", "PostToolUse"),
        ("check && generate > a.txt; true", "PostToolUse"),
        ("if check; then generate > a.txt; fi", "PostToolUse"),
        ("check || exit 0; generate > a.txt", "PostToolUse"),
    ] {
        let repo = repo();
        let call = repo.agent("a").running(command);
        call.before().passed();
        repo.sh("echo mine >> a.txt && mflow log").ok();
        call.end_with(event, json!({}));
        assert_eq!(last_change(&repo)["agent"], Value::Null, "{command}");
        repo.mflow("undo --agent claude:a").exits(4);
    }
}

#[test]
fn output_at_the_end_of_a_chain_that_succeeded_is_the_commands() {
    let repo = repo();
    program(&repo, "check", "true");
    program(&repo, "generate", "echo generated");
    repo.agent("a").bash("check && generate > a.txt").passed();
    assert_eq!(last_change(&repo)["agent"], "claude:a");
}

#[test]
fn a_persons_work_stays_theirs_when_an_agent_sets_it_aside_and_brings_it_back() {
    for (away, back) in [
        ("git diff > ../patch && git checkout -- a.txt", "git apply ../patch"),
        ("cp a.txt ../copy && git checkout -- a.txt", "cp ../copy a.txt"),
        ("cp a.txt ../copy && git show HEAD:a.txt > a.txt", "cp ../copy a.txt"),
        ("cp a.txt ../copy && mflow undo 1 2", "cp ../copy a.txt"),
        ("mv a.txt ../copy", "mv ../copy a.txt"),
        ("mv a.txt a.bak", "mv a.bak a.txt"),
        ("git stash && sed -i s/five/FIVE/ a.txt", "git checkout stash@{0} -- a.txt"),
    ] {
        let repo = repo();
        repo.write("a.txt", abc_with(&["nine"]));
        repo.mflow("log").ok();
        let a = repo.agent("a");
        a.edit("a.txt", "two", "TWO").passed();
        for command in away.split(" && ").chain([back]) {
            a.read("a.txt");
            // The guard may ask once.
            if a.bash(command).refusal.is_some() {
                a.bash(command).passed();
            }
        }
        repo.mflow("commit --agent claude:a -m two").ok();
        assert_eq!(repo.sh("git show HEAD:a.txt").stdout, abc_with(&["two"]), "{back}");
    }
}

#[test]
fn work_that_a_command_brings_back_changed_is_asked_about() {
    let repo = repo();
    repo.write("a.txt", abc_with(&["nine"]));
    repo.sh("mflow log && sed s/two/TWO/ a.txt > ../copy && git checkout -- a.txt && mflow log")
        .ok();
    repo.agent("a").read("a.txt");
    repo.agent("a").bash("cp ../copy a.txt").passed();
    repo.mflow("commit --agent claude:a -m two").exits(4).says("--unsure");
}

#[test]
fn a_scripts_change_that_is_committed_before_it_is_seen_is_not_taken_for_gits() {
    let repo = repo();
    let script = repo.agent("a").running("./script");
    script.before().passed();
    let coordinator = repo.coordinator_pid();
    let work = "sed -i s/two/TWO/ a.txt && git commit -qam two";
    repo.sh(&format!("kill -STOP {coordinator}; {work}; kill -CONT {coordinator}")).ok();
    script.after(json!({}));
    assert_eq!(last_change(&repo)["candidates"], json!(["claude:a"]));
}

#[test]
fn a_persons_work_stays_theirs_when_an_agent_writes_it_away_and_back() {
    let repo = repo();
    repo.write("a.txt", abc_with(&["nine"]));
    let a = repo.agent("a");
    a.read("a.txt");
    for content in [ABC.to_owned(), abc_with(&["nine"]), abc_with(&["two", "nine"])] {
        a.write("a.txt", &content).passed();
    }
    repo.mflow("commit --agent claude:a -m two").ok();
    assert_eq!(repo.sh("git show HEAD:a.txt").stdout, abc_with(&["two"]));
}
