//! Everyday commands in a new repository, and after 100,000 and a million edits.

use mflow_client::worktree::Worktree;
use mflow_coordinator::store::{Author, File, NewChange, Store};
use mflow_platform::os;
use mflow_protocol::{ChangeId, ChangeKind, EditEvent, EditFacts, Happening};
use mflow_supervisor::session::{self, Session, Settings};
use mflow_testkit::Scratch;
use mflow_text::Content;

use crate::timing::{Samples, source};
use crate::{MFLOW, goals};

/// The edits go straight into the store: 2,000 files, a tenth of all in `src/hot.rs`, and 100 to a session.
fn aged(edits: u64) -> Scratch {
    let config = (".mflow/config.toml", "[journal]\nmax_mib = 4096");
    let repo = Scratch::repository(MFLOW, &[("src/hot.rs", &source(300)), config]).activated();
    repo.mflow("stop").ok();
    let (worktree, now) = (Worktree::at(&repo.top), os::now());
    let mut store = Store::open(&worktree.state.file("store.sqlite")).unwrap();
    let sessions = session::Store::open(&worktree.state).unwrap();
    for edit in 0..edits {
        let name =
            if edit % 10 == 0 { "hot".into() } else { format!("m{}/f{}", edit % 50, edit % 2000) };
        let file = File { tree: 1, path: format!("src/{name}.rs").parse().unwrap() };
        let agent =
            format!("claude:{:08x}", (edit / 100).wrapping_mul(2_654_435_761) as u32).parse().ok();
        let data = EditFacts { agent: agent.clone(), paths: vec![name], ..EditFacts::default() };
        let author = Author::new(ChangeKind::Edit, agent).in_call(&edit.to_string(), "Edit");
        let [before, after] =
            &[edit, edit + 1].map(|it| Content::from(format!("// {it}\n").as_str()));
        let turn = ChangeId(edit / 10 * 10);
        let (modes, head, reversal) = Default::default();
        store.keep(before, now).and_then(|()| store.keep(after, now)).unwrap();
        let change = NewChange {
            time: now,
            file: &file,
            author,
            turn,
            before,
            after,
            modes,
            head,
            reversal,
        };
        store.add_change(change).unwrap();
        store.add_event(now, &Happening::Edit(EditEvent::Applied, data)).unwrap();
        if edit % 100 == 0 {
            sessions
                .create(&Session::new(worktree.root(), worktree.root(), Settings::default(), now))
                .unwrap();
        }
    }
    store.commit().unwrap();
    repo.mflow("session create").ok();
    repo
}

pub fn run() {
    const AGES: [(&str, u64); 3] =
        [("new", 0), ("100,000 edits", 100_000), ("a million edits", 1_000_000)];
    const COMMANDS: [&str; 8] = [
        "status",
        "diff --last 1",
        "diff --turn",
        "diff --last 1 --path src",
        "log --last 1 --agent claude:bench",
        "session list",
        "undo",
        "undo --agent claude:bench",
    ];
    let repos = AGES.map(|(_, edits)| aged(edits));
    for words in COMMANDS {
        let mut samples = Samples::default();
        for round in 0..40 {
            for (repo, (age, _)) in repos.iter().zip(AGES) {
                let new = format!("\n    // {words} {round}\n    let value_1 ");
                repo.agent("bench")
                    .event("UserPromptSubmit")
                    .edit("src/hot.rs", "\n    let value_1 ", &new)
                    .passed();
                samples.mflow(&format!("{words}: {age}"), repo, words);
            }
        }
        samples.report();
        let [new, _, old] = AGES.map(|(age, _)| samples.median(&format!("{words}: {age}")));
        if ["status", "diff --turn", "session list", "undo"].contains(&words) {
            goals::record(
                &format!("{words} after a million edits, against twice new"),
                old,
                2.0 * new,
            );
        }
    }
}
