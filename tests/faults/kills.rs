//! Kills a process at each system call by which it changes something, one run for each.

use std::process::Command;

use mflow_testkit::{KEY, Running, Scratch, Studio};
use serde_json::json;

use crate::{FILES, MFLOW, repo};

/// The last three start git, whose own steps are atomic.
const WRITES: &str =
    "write pwrite64 ftruncate fchmod mkdir rename renameat renameat2 unlink clone clone3 vfork";
const KILLED: i32 = 137;

struct Step {
    call: &'static str,
    number: usize,
}

impl Step {
    /// mflow, which dies just before this step. Programs that it runs are left alone.
    fn command(&self, repo: &Scratch, words: &str) -> Command {
        let Self { call, number } = self;
        let mut command = repo.command("strace");
        let flags = format!(
            "-f -b execve -o /dev/null -e ?{call} -e inject=?{call}:signal=KILL:when={number}"
        );
        command.args(flags.split(' ')).arg(MFLOW).args(words.split(' ')).env("SCRIPTED_KEY", KEY);
        command
    }

    fn kills(&self, repo: &Scratch, words: &str) -> bool {
        let run = Running::start(&mut self.command(repo, words), b"").finish();
        assert!([0, KILLED].contains(&run.status), "{run:#?}");
        run.status == KILLED
    }
}

/// `attempt` says whether its process got as far as the step.
fn at_each_step(what: &str, attempt: impl Fn(&Step) -> bool) {
    let count = |call| {
        let steps = (1..).map(|number| Step { call, number });
        steps
            .inspect(|step| eprintln!("{what}: {call} {}", step.number))
            .take_while(&attempt)
            .count()
    };
    let steps: usize = WRITES.split(' ').map(count).sum();
    println!("{what} was killed at {steps} steps");
    assert!(steps > 3);
}

#[test]
fn the_coordinator_loses_nothing_that_it_acknowledged_and_does_nothing_twice() {
    const PATCH: &str = "*** Begin Patch\n*** Update File: a\n@@\n three\n+four\n*** Add File: d/c\n+c\n*** Delete File: b\n*** End Patch\n";
    at_each_step("the coordinator", |step| {
        let repo = Scratch::repository(MFLOW, &FILES);
        repo.sh("mkdir -m 700 .git/mflow && touch .git/mflow/active").ok();
        let mut doomed = Running::with_open_input(&mut step.command(&repo, "coordinator"));
        doomed.lines().next();
        repo.mflow("claim docs --as lead").ok();
        repo.agent("stale").read("a");
        repo.agent("x").edit("a", "one", "ONE").silent();
        repo.pipe("apply-patch --as y", PATCH).ok();
        repo.mflow("undo --agent claude:x").ok();

        repo.mflow("lock docs/x --as other").exits(1);
        repo.agent("stale").write("a", "new\n").refused("since you read it");
        assert_eq!(
            repo.sh("cat a d/c; git status --porcelain -uall").stdout,
            "one\ntwo\nthree\nfour\nc\n M a\n D b\n?? d/c\n"
        );
        assert_eq!(repo.mflow("log --json").items().len(), 5);
        repo.mflow("stop").ok();
        doomed.finish().status == KILLED
    });
}

#[test]
fn activate_and_remove_never_tear_a_users_settings() {
    const SETTINGS: (&str, &str) =
        (".claude/settings.local.json", "// mine\n{ \"model\": \"opus\" }\n");
    for words in ["activate --harness claude,opencode", "remove"] {
        at_each_step(words, |step| {
            let repo = Scratch::repository(MFLOW, &FILES);
            repo.write(SETTINGS.0, SETTINGS.1);
            if words == "remove" {
                repo.mflow("activate --harness claude,opencode").ok();
            }
            let was_killed = step.kills(&repo, words);
            assert!(repo.read(SETTINGS.0).contains("\"model\": \"opus\""));
            repo.mflow(words).ok();
            repo.mflow("remove").ok();
            assert_eq!(repo.read(SETTINGS.0), SETTINGS.1);
            assert_eq!(
                repo.sh("git status --porcelain -uall").stdout,
                format!("?? {}\n", SETTINGS.0)
            );
            was_killed
        });
    }
}

#[test]
fn a_commit_is_made_whole_or_not_at_all() {
    at_each_step("commit", |step| {
        let repo = repo();
        repo.agent("x").edit("a", "one", "ONE").silent();
        repo.agent("y").edit("a", "three", "THREE").passed();
        let was_killed = step.kills(&repo, "commit --agent claude:x -m x");
        repo.mflow("commit --agent claude:x -m x");
        let state =
            repo.sh("git rev-list --count HEAD; git show HEAD:a; cat a; git status --porcelain");
        assert_eq!(state.stdout, "2\nONE\ntwo\nthree\nONE\ntwo\nTHREE\n M a\n");
        was_killed
    });
}

#[test]
fn a_worktrees_work_outlasts_its_landing_and_its_removal() {
    for words in ["worktree land w", "worktree remove w --force"] {
        at_each_step(words, |step| {
            let repo = repo();
            repo.mflow("worktree create w").ok();
            repo.sh(
                "echo work > .mflow/worktrees/w/new; echo 2 > b; git commit -qam b; echo dirty > a",
            )
            .ok();
            let was_killed = step.kills(&repo, words);
            repo.mflow("worktree doctor");
            repo.mflow(words);
            let anywhere = "git grep -q work $(git for-each-ref --format='%(refname)' refs/heads/main refs/mflow)";
            assert_eq!(repo.sh(&format!("{anywhere} && cat a b")).stdout, "dirty\n2\n");
            assert_eq!(repo.has("new"), words.contains("land"));
            was_killed
        });
    }
}

#[test]
fn a_half_made_worktree_can_be_made_again() {
    at_each_step("worktree create", |step| {
        let repo = repo();
        let was_killed = step.kills(&repo, "worktree create w");
        repo.mflow("worktree create w");
        repo.sh("cat .mflow/worktrees/w/b && mflow worktree remove w").ok();
        assert_eq!(repo.sh("git branch; git status --porcelain").stdout, "* main\n");
        was_killed
    });
}

#[test]
fn a_session_goes_on_after_its_turn_was_cut_short() {
    at_each_step("session send", |step| {
        let studio = Studio::new(MFLOW, &FILES);
        let id = studio.mflow("session create --json").ok().id();
        let edit = json!({ "file_path": "a", "old_string": "two", "new_string": "two\nnew" });
        drop(studio.model.script("cut", |turn| turn.call("edit", edit)));
        let was_killed =
            step.kills(&studio.repo, &format!("session send {id} SCRIPT:cut --mode auto"));
        let (a, changes) = (studio.repo.read("a"), studio.repo.mflow("log --json").items().len());
        assert_eq!(a, FILES[0].1.replace("two", if changes == 0 { "two" } else { "two\nnew" }));
        assert_ne!(studio.session(&id)["state"], "running");
        drop(studio.model.script("next", |_| ()));
        studio.mflow(&format!("session send {id} SCRIPT:next")).ok();
        was_killed
    });
}

#[test]
fn a_relays_store_opens_again() {
    at_each_step("the relay", |step| {
        let repo = repo();
        let words = "relay --json --listen 127.0.0.1:0 --store ../store";
        let mut doomed = Running::with_open_input(&mut step.command(&repo, words));
        let mut lines = doomed.lines();
        let mut is_alive = false;
        if let Some(line) = lines.next() {
            let address =
                serde_json::from_str::<serde_json::Value>(&line).unwrap()["data"]["address"].take();
            is_alive = mflow_testkit::append_to_a_room(address.as_str().unwrap(), 0);
        }
        mflow_platform::os::family(doomed.pid())
            .into_iter()
            .for_each(|process| mflow_platform::os::signal(process, mflow_testkit::Signal::KILL));
        doomed.finish();
        let relay =
            mflow_testkit::Relay::start(repo.command(MFLOW), &words["relay --json ".len()..], 1);
        assert!(mflow_testkit::append_to_a_room(&relay.addresses[0], is_alive.into()));
        !is_alive
    });
}
