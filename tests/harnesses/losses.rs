//! Each way in which a harness is known to lose another writer's edit: shown without mflow, and
//! prevented with it.

use mflow_harness::Harness;
use mflow_testkit::Scratch;
use mflow_testkit::lab::Lab;
use mflow_testkit::tools::Tools;

use crate::for_each_harness;

const FILE: &str = "settings.py";
const START: &str = "def configure(client):\n    client.retries = 3\n    client.timeout = 10\n    client.verbose = False\n    return client\n";
const OLD_LINES: &str = "def configure(client):\n    client.retries = 3\n    client.timeout = 10\n    client.verbose = False";

fn theirs() -> String {
    START.replace("10", "25")
}

/// The other writer's `25` must be in `file` afterwards with mflow, and gone without.
fn check(
    harness: Harness,
    file: &'static str,
    script: fn(&mut Tools<'_>, &Scratch, bool) -> String,
) {
    for is_guarded in [false, true] {
        let lab = Lab::new(crate::MFLOW, &[(FILE, START)]);
        if is_guarded {
            lab.guard(harness);
        }
        let repo = lab.repo.clone();
        let told = lab.run(harness, move |tools| script(tools, &repo, is_guarded));
        assert_eq!(
            lab.repo.read(file).contains("25"),
            is_guarded,
            "guarded: {is_guarded}; the model was told: {told}"
        );
        assert_eq!(told.contains("+    client.timeout = 25"), is_guarded, "{told}");
    }
}

/// The other writer holds the lease when `attempt` begins, and writes while that waits.
fn during_their_write(
    repo: &Scratch,
    file: &str,
    is_guarded: bool,
    attempt: impl FnOnce() -> String,
) -> String {
    let write = repo.agent("other").writing(file, &theirs());
    write.before().silent();
    std::thread::scope(|scope| {
        if is_guarded {
            scope.spawn(|| (repo.await_event("lock.waiting", 1), write.finish()));
        } else {
            write.finish();
        }
        attempt()
    })
}

fn overwriting_a_file_that_changes_during_the_wait(harness: Harness) {
    check(harness, FILE, |tools, repo, is_guarded| {
        tools.read(FILE);
        during_their_write(repo, FILE, is_guarded, || tools.write(FILE, &START.replace('3', "5")))
    });
}
for_each_harness!(overwriting_a_file_that_changes_during_the_wait: codex gemini opencode);

fn creating_a_file_that_another_just_created(harness: Harness) {
    check(harness, "new.py", |tools, repo, is_guarded| {
        during_their_write(repo, "new.py", is_guarded, || tools.write("new.py", "mine\n"))
    });
}
for_each_harness!(creating_a_file_that_another_just_created: claude codex gemini opencode);

fn a_fuzzy_match_over_a_changed_line(harness: Harness) {
    check(harness, FILE, |tools, repo, is_guarded| {
        tools.read(FILE);
        during_their_write(repo, FILE, is_guarded, || {
            tools.edit(FILE, OLD_LINES, &OLD_LINES.replace('3', "5"))
        })
    });
}
for_each_harness!(a_fuzzy_match_over_a_changed_line: gemini opencode);

fn overwriting_a_file_that_changed_since_it_was_read(harness: Harness) {
    check(harness, FILE, |tools, repo, _| {
        tools.read(FILE);
        repo.write(FILE, theirs());
        tools.write(FILE, &START.replace('3', "5"))
    });
}
for_each_harness!(overwriting_a_file_that_changed_since_it_was_read: codex gemini opencode);

fn overwriting_a_file_that_was_never_read(harness: Harness) {
    check(harness, FILE, |tools, repo, _| {
        repo.agent("other").write(FILE, &theirs()).silent();
        tools.write(FILE, "mine\n")
    });
}
for_each_harness!(overwriting_a_file_that_was_never_read: claude codex gemini opencode);

/// OpenCode computes an edit before it asks for permission, and writes that once it has it.
#[test]
fn an_opencode_edit_of_a_file_that_changes_while_the_prompt_is_open() {
    for is_guarded in [false, true] {
        let lab = Lab::new(crate::MFLOW, &[(FILE, START)]);
        if is_guarded {
            lab.guard(Harness::OpenCode);
        }
        // Stands in for the person at the prompt, who edits the file before answering.
        let person = format!(
            "require('node:fs').writeFileSync('{FILE}', {:?}); spawnSync('mflow', ['log'])",
            theirs()
        );
        let answer = "await client.postSessionIdPermissionsPermissionId({ path: { id: event.properties.sessionID, permissionID: event.properties.id }, body: { response: 'once' } })";
        lab.repo.write(
            ".opencode/plugins/person.js",
            format!("import {{ spawnSync }} from 'node:child_process';\nexport const Person = async ({{ client }}) => ({{ event: async ({{ event }}) => {{ if (event.type === 'permission.asked') {{ {person}; {answer}; }} }} }});"),
        );
        let told = lab.run_opencode_asking(|tools| {
            tools.read(FILE);
            tools.edit(FILE, "    return client", "    return client.connect()")
        });
        let content = lab.repo.read(FILE);
        assert!(content.contains("connect()"), "{told}");
        assert_eq!(
            (content.contains("25"), told.contains("put the overwritten lines back")),
            (is_guarded, is_guarded),
            "{told}"
        );
    }
}

#[test]
fn the_file_that_gemini_guesses_from_a_bare_name_is_the_one_that_is_guarded() {
    let lab = Lab::new(crate::MFLOW, &[("deep/settings.py", START)]);
    lab.guard(Harness::Gemini);
    let repo = lab.repo.clone();
    let told = lab.run(Harness::Gemini, move |tools| {
        tools.read("deep/settings.py");
        repo.write("deep/settings.py", theirs());
        tools.edit(FILE, OLD_LINES, &OLD_LINES.replace('3', "5"))
    });
    assert!(
        told.contains("deep/settings.py was changed")
            && lab.repo.read("deep/settings.py") == theirs(),
        "{told}"
    );
}

fn a_git_command_that_would_take_anothers_work(harness: Harness) {
    let lab = Lab::new(crate::MFLOW, &[(FILE, START)]);
    lab.guard(harness);
    lab.repo.agent("other").write(FILE, &theirs()).silent();
    let told = lab.run(harness, |tools| tools.shell("git status && git reset --hard"));
    assert!(told.contains("claude:other") && lab.repo.read(FILE) == theirs(), "{told}");
}
for_each_harness!(a_git_command_that_would_take_anothers_work: claude codex gemini opencode);
