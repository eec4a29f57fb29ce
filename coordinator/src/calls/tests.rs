use mflow_protocol::Shell;

use super::*;

fn file(path: &str) -> File {
    File { tree: 1, path: path.parse().unwrap() }
}

fn key(agent: &str) -> CallKey {
    CallKey { agent: agent.parse().unwrap(), id: "call".into() }
}

fn writing(paths: &[&str]) -> OpenCall {
    let target = |path: &&str| CallFile {
        file: file(path),
        intent: Intent::Amend,
        checked: Known { version: None },
        expected: None,
        landing: Landing::NotSeen,
    };
    OpenCall {
        tool: "shell".into(),
        tree: 1,
        began: Timestamp(1000),
        checked_at: ChangeId(0),
        lease: None,
        files: paths.iter().map(target).collect(),
        is_shell: true,
        announces: Vec::new(),
        delegates: false,
        refused: false,
        git: GitState::default(),
    }
}

#[test]
fn a_files_writers_are_found_also_after_a_restart_and_show_only_that_file() {
    let store = Store::in_memory().unwrap();
    let mut calls = Calls::load(&store).unwrap();
    calls.open(key("a"), writing(&["f", "g"]));
    calls.open(key("b"), writing(&["g"]));
    calls.note_landing(&key("a"), &file("g"), ChangeId(7));
    calls.close(&key("b"));
    calls.save(&store).unwrap();

    for calls in [calls, Calls::load(&store).unwrap()] {
        let writers = calls.writers_of(&file("g"), None).calls;
        let targets: Vec<_> =
            writers.values().flat_map(|it| &it.files).map(|it| it.landing).collect();
        assert_eq!(targets, [Landing::Seen(ChangeId(7))]);
    }
}

#[test]
fn a_background_job_stays_a_suspect_until_its_last_process_ends_and_is_never_a_sure_one() {
    let mut calls = Calls::load(&Store::in_memory().unwrap()).unwrap();
    let script = Shell { is_opaque: true, ..Shell::default() };
    calls.add_command(key("a"), Command::of(&writing(&[]), &script, Vec::new()).unwrap());
    let count =
        |calls: &Calls| (calls.suspects_now().always.len(), calls.suspects_now().ever.len());
    assert_eq!(count(&calls), (1, 1));
    assert!(calls.suspects_at(Some(Timestamp(1))).ever.is_empty());

    let processes = [1, 2].map(|pid| Process { pid, started: 0 });
    calls.end_command(&key("a"), Phase::Background(processes.into()), Timestamp(0));
    let after_each = processes.map(|process| {
        calls.end_job(&key("a"), Some(process));
        count(&calls)
    });
    assert_eq!(after_each, [(0, 1), (0, 0)]);
}
