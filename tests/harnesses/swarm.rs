//! Many real agents on the same few files.

use std::collections::BTreeSet;
use std::sync::{Arc, Barrier};

use mflow_harness::Harness;
use mflow_testkit::lab::{FOUR, Lab};
use mflow_testkit::model::ToolUse;
use mflow_testkit::tools::{Tools, succeeded};
use serde_json::json;

const FILES: [&str; 3] = ["routes.txt", "schema.txt", "notes.txt"];

fn entries(text: &str) -> Vec<String> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("entry_")).map(str::to_owned).collect()
}

/// Adds an entry to each file, and returns those that it was told are written.
///
/// It starts as if the first file were its own to create, all agents at the same moment. Then it
/// reads, and writes the whole file or makes an anchored edit.
fn add_entries(tools: &mut Tools<'_>, name: &str, number: usize, start: &Barrier) -> Vec<String> {
    let mut written = Vec::new();
    start.wait();
    for turn in 0..FILES.len() {
        let index = (number + turn) % FILES.len();
        let (file, suffix) = (FILES[index], format!("_{index}"));
        let entry = format!("entry_{name}{suffix}");
        let is_done = (0..30).any(|attempt| {
            let told = if turn + attempt == 0 { String::new() } else { tools.read(file) };
            // A result may come with a reminder that quotes this file, or another.
            let (mut seen, mut once) = (entries(&told), BTreeSet::new());
            seen.retain(|entry| entry.ends_with(&suffix) && once.insert(entry.clone()));
            let kept: String = seen.iter().map(|entry| format!("{entry}\n")).collect();
            succeeded(&match turn == 2 && !seen.is_empty() {
                true => tools.edit(file, "END", &format!("{entry}\nEND")),
                false => tools.write(file, &format!("{kept}{entry}\nEND\n")),
            })
        });
        written.extend(is_done.then_some(entry));
    }
    written
}

/// How many edits were reported as done, and which of them are not in the files exactly once.
fn tally(lab: &Lab, written: &[String]) -> (usize, Vec<String>) {
    let found = entries(&FILES.map(|file| lab.repo.read(file)).concat());
    (
        written.len(),
        written
            .iter()
            .filter(|entry| found.iter().filter(|other| other == entry).count() != 1)
            .cloned()
            .collect(),
    )
}

fn subagents(harness: Harness, count: usize, is_guarded: bool) -> (usize, Vec<String>) {
    let lab = Lab::new(crate::MFLOW, &[]);
    if is_guarded {
        lab.guard(harness);
    }
    let start = Arc::new(Barrier::new(count));
    let script = |number| {
        let (top, start, name) = (lab.repo.top.clone(), Arc::clone(&start), format!("sub{number}"));
        lab.model.script(&name.clone(), move |turn| {
            add_entries(&mut Tools { harness, turn, top }, &name, number, &start)
        })
    };
    let scripts: Vec<_> = (0..count).map(script).collect();
    lab.run(harness, move |tools| {
        let spawn = |number| {
            let (name, kind) = if harness == Harness::Claude { ("Agent", "general-purpose") } else { ("task", "general") };
            ToolUse { name: name.into(), input: json!({ "description": "work", "prompt": format!("SCRIPT:sub{number}"), "subagent_type": kind }) }
        };
        tools.turn.calls((0..count).map(spawn).collect());
    });
    let written: Vec<_> = scripts.into_iter().flat_map(|script| script.join().unwrap()).collect();
    let tally = tally(&lab, &written);
    println!(
        "{harness}, guarded: {is_guarded}: {} edits reported as done, {} lost",
        tally.0,
        tally.1.len()
    );
    if is_guarded && !tally.1.is_empty() {
        println!(
            "{}",
            lab.repo.sh("mflow status; mflow events; mflow diff; head -50 *.txt").stdout
        );
    }
    tally
}

#[test]
fn eight_claude_code_subagents_lose_no_edit_on_three_files() {
    assert_eq!(subagents(Harness::Claude, 8, true), (24, Vec::new()));
}

#[test]
fn the_same_subagents_lose_edits_without_mflow() {
    assert!(!subagents(Harness::Claude, 8, false).1.is_empty());
}

#[test]
fn opencode_subagents_lose_no_edit() {
    assert_eq!(subagents(Harness::OpenCode, 4, true), (12, Vec::new()));
}

/// The first subagent reads, the second reads and writes, and the first then writes its stale copy.
#[test]
fn gemini_subagents_that_share_an_identity_are_refused_once() {
    let (harness, lab) = (Harness::Gemini, Lab::new(crate::MFLOW, &[("a.txt", "start\n")]));
    lab.guard(harness);
    let step = Arc::new(Barrier::new(2));
    let script = |name, work: fn(&mut Tools<'_>, &Barrier) -> String| {
        let (top, step) = (lab.repo.top.clone(), Arc::clone(&step));
        lab.model.script(name, move |turn| {
            let told = work(&mut Tools { harness, turn, top }, &step);
            turn.end_with("complete_task", json!({ "result": { "response": "done" } }));
            told
        })
    };
    let first = script("first", |tools, step| {
        tools.read("a.txt");
        step.wait();
        step.wait();
        let told = tools.write("a.txt", "start\nfirst\n");
        tools.write("a.txt", "start\nsecond\nfirst\n");
        told
    });
    script("second", |tools, step| {
        step.wait();
        tools.read("a.txt");
        let told = tools.write("a.txt", "start\nsecond\n");
        step.wait();
        told
    });
    lab.run(harness, |tools| {
        let spawn = |name| ToolUse {
            name: "invoke_agent".into(),
            input: json!({ "agent_name": "generalist", "prompt": format!("SCRIPT:{name}") }),
        };
        tools.turn.calls(vec![spawn("first"), spawn("second")]);
    });
    let told = first.join().unwrap();
    assert!(told.contains("while subagents ran") && told.contains("+second"), "{told}");
    assert_eq!(lab.repo.read("a.txt"), "start\nsecond\nfirst\n");
}

#[test]
fn all_four_harnesses_edit_the_same_files_at_once() {
    let lab = Lab::new(crate::MFLOW, &[]);
    FOUR.into_iter().for_each(|harness| lab.guard(harness));
    let start = Arc::new(Barrier::new(FOUR.len()));
    let written: Vec<_> = std::thread::scope(|scope| {
        let run = |harness: Harness| {
            let (lab, start) = (&lab, Arc::clone(&start));
            scope.spawn(move || {
                lab.run(harness, move |tools| add_entries(tools, harness.name(), 0, &start))
            })
        };
        FOUR.map(run).into_iter().flat_map(|session| session.join().unwrap()).collect()
    });
    assert_eq!(tally(&lab, &written), (12, Vec::new()));
    assert!(lab.repo.events("edit.refused").len() >= 3);
    let blame = lab.repo.mflow("blame routes.txt --json").items();
    for line in blame.iter().filter(|line| line["text"] != "END") {
        let harness = line["text"].as_str().unwrap().split('_').nth(1).unwrap();
        assert!(line["agent"].as_str().unwrap().starts_with(harness), "{blame:#?}");
    }
}
