//! Agents, scripts, background jobs, formatters and a person, all at once. Every line that is
//! written is one of a kind, so the test knows whose it is and whether it was lost.

use std::collections::{BTreeMap, BTreeSet};

use mflow_protocol::{ChangeKind, Request, Version};
use mflow_testkit::{Call, Scratch, seeds};
use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::edits::FORMATTER;
use crate::{MFLOW, news};

const TURNS: usize = 120;
const FILES: [&str; 3] = ["a.js", "b.js", "c.js"];
const PERSON: &str = "person";

/// A file as someone read it, who will write it back with a line added.
struct Buffer(&'static str, String);

enum Task {
    /// mflow can tell what it writes: this line, or none.
    Plain(Call, Option<String>),
    /// The test writes for it.
    Script(Call, Buffer),
    Finishing(Call),
}

struct World {
    repo: Scratch,
    rng: ChaCha8Rng,
    tasks: BTreeMap<&'static str, Task>,
    /// Each with its agent, and the pipe that it waits on.
    jobs: Vec<(&'static str, String, Buffer)>,
    editor: Option<Buffer>,
    authors: BTreeMap<String, &'static str>,
    /// Lines that someone other than their author wrote over, unseen.
    lost: BTreeSet<String>,
    trace: Vec<String>,
}

fn marks(text: &str) -> BTreeSet<String> {
    let words = text.split(|c: char| !c.is_alphanumeric());
    words.filter(|word| word.starts_with("mark")).map(String::from).collect()
}

impl World {
    fn new(seed: u64) -> Self {
        let start: String = (0..8).map(|line| format!("start{line}();\n")).collect();
        let repo = Scratch::repository(MFLOW, &FILES.map(|file| (file, &*start))).activated();
        for (name, script) in
            [("prettier", FORMATTER), ("pytest", "true"), ("codemod", r#"exec cat "$@""#)]
        {
            repo.write_script(repo.outside("bin").join(name), script);
        }
        let (tasks, jobs, editor, authors, lost, trace) = Default::default();
        Self {
            repo,
            rng: ChaCha8Rng::seed_from_u64(seed),
            tasks,
            jobs,
            editor,
            authors,
            lost,
            trace,
        }
    }

    fn line(&mut self, author: &'static str) -> String {
        let mark = format!("mark{}{author}", self.authors.len());
        self.authors.insert(mark.clone(), author);
        format!("{mark}={};", self.authors.len())
    }

    fn open(&mut self) -> Buffer {
        let file = *FILES.choose(&mut self.rng).unwrap();
        Buffer(file, self.repo.read(file))
    }

    /// Half the time from the buffer, however old that is.
    fn save(&mut self, author: &'static str, Buffer(file, old): Buffer) {
        let now = self.repo.read(file);
        let text = if self.rng.random() { old } else { now.clone() };
        let gone: Vec<_> = marks(&now).difference(&marks(&text)).cloned().collect();
        if !gone.is_empty() {
            // Nothing can report a line that is overwritten before the watcher has seen it.
            news(&self.repo, &mut 0);
        }
        self.lost.extend(gone.into_iter().filter(|mark| self.authors[mark] != author));
        let (line, mut lines) = (self.line(author), text.lines().collect::<Vec<_>>());
        lines.insert(self.rng.random_range(1..lines.len()), &line);
        self.trace.push(format!("{author} saves {file} with {line}, stale: {}", text != now));
        self.repo.write(file, lines.join("\n") + "\n");
    }

    fn begin(&mut self, name: &'static str) {
        let (agent, file) = (self.repo.agent(name), *FILES.choose(&mut self.rng).unwrap());
        // A second writer would wait for the first, which this one thread would never finish.
        let is_free = !self
            .tasks
            .values()
            .any(|task| matches!(task, Task::Plain(_, Some(_)) | Task::Finishing(_)));
        let (kind, line) =
            (self.rng.random_range(if is_free { 0 } else { 55 }..100), self.line(name));
        let (command, line) = match kind {
            0..35 => {
                agent.read(file);
                self.trace.push(format!("{name} edits {file} with {line}"));
                agent.edit(file, "start0();\n", &format!("start0();\n{line}\n"));
                return;
            }
            35..42 => (format!("echo '{line}' >> {file}"), Some(line)),
            42..49 => (format!("sed -i 's/^start4();/&\\n{line}/' {file}"), Some(line)),
            49..55 => (format!("prettier --write {file}"), Some(String::new())),
            55..78 => ("pytest -q".to_owned(), None),
            78..93 => ("codemod /dev/null".to_owned(), None),
            _ => {
                let pipe = format!("../pipe{}", self.authors.len());
                self.repo.sh(&format!("mkfifo {pipe}")).ok();
                agent.bash(&format!("codemod {pipe} >/dev/null 2>&1 &")).passed();
                self.trace.push(format!("{name} starts a job"));
                let buffer = self.open();
                return self.jobs.push((name, pipe, buffer));
            }
        };
        let call = agent.running(&command);
        self.trace.push(format!("{name} begins {command}"));
        if call.before().refusal.is_none() {
            let task = if command.starts_with("codemod") {
                Task::Script(call, self.open())
            } else {
                Task::Plain(call, line)
            };
            self.tasks.insert(name, task);
        }
    }

    fn advance(&mut self, name: &'static str) {
        let call = match self.tasks.remove(name) {
            None => return self.begin(name),
            Some(Task::Finishing(call)) => {
                self.trace.push(format!("{name} ends"));
                return drop(call.after(json!({})));
            }
            Some(Task::Plain(call, _)) => {
                self.trace.push(format!("{name} runs it"));
                call.run();
                call
            }
            Some(Task::Script(call, buffer)) => {
                self.save(name, buffer);
                call
            }
        };
        self.tasks.insert(name, Task::Finishing(call));
    }

    fn end_job(&mut self) {
        if let Some((name, pipe, buffer)) = self.jobs.pop() {
            self.save(name, buffer);
            self.repo.sh(&format!(": >{pipe}")).ok();
        }
    }

    fn step(&mut self) {
        match self.rng.random_range(0..100) {
            0..12 => match self.editor.take() {
                Some(buffer) => self.save(PERSON, buffer),
                None => self.editor = Some(self.open()),
            },
            12..18 => self.end_job(),
            // Otherwise the coordinator finds several writes at once.
            18..40 => drop(news(&self.repo, &mut 0)),
            _ => {
                let name = *["ann", "bob", "cat"].choose(&mut self.rng).unwrap();
                self.advance(name);
            }
        }
    }

    fn marks_in(&self, version: Version) -> BTreeSet<String> {
        let wanted = Request::Contents(vec![mflow_protocol::Wanted(version)]);
        let text = self.repo.client().ask::<Vec<Option<String>>>(&wanted).unwrap().remove(0);
        marks(&text.unwrap_or_default())
    }

    /// Returns how many of the agents' lines are on record, and how many of those as unsure.
    fn check_authors(&self) -> (usize, usize) {
        let (mut known, mut all, mut unsure) = (BTreeSet::new(), 0, 0);
        for change in news(&self.repo, &mut 0).iter().filter(|it| it.kind != ChangeKind::Repair) {
            for mark in
                self.marks_in(change.after).into_iter().filter(|mark| known.insert(mark.clone()))
            {
                let author = format!("claude:{}", self.authors[&mark]).parse().unwrap();
                let is_persons = self.authors[&mark] == PERSON;
                match &change.agent {
                    Some(agent) => assert_eq!(*agent, author, "{mark} in change {}", change.id),
                    None => assert!(
                        is_persons || change.candidates.contains(&author),
                        "{mark} in {change:?}"
                    ),
                }
                all += usize::from(!is_persons);
                unsure += usize::from(!is_persons && change.is_unsure());
            }
        }
        (all, unsure)
    }

    fn check_losses(&self) {
        let kept = |loss: &serde_json::Value| {
            self.repo.mflow(&format!("show {}", loss["change"])).ok().stdout
        };
        let texts: String = self
            .repo
            .events("edit.lost")
            .iter()
            .map(kept)
            .chain(FILES.map(|it| self.repo.read(it)))
            .collect();
        let silent: Vec<_> = self.lost.difference(&marks(&texts)).cloned().collect();
        assert!(silent.is_empty(), "{silent:?} were lost, and nobody was told");
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}\n{}", self.trace.join("\n"), self.repo.mflow("log").stdout);
            self.jobs.iter().for_each(|(_, pipe, _)| drop(self.repo.sh(&format!(": >{pipe}"))));
        }
    }
}

#[test]
fn no_change_gets_a_wrong_author_and_no_loss_goes_unreported() {
    let (mut all, mut unsure, mut lost) = (0, 0, 0);
    for seed in seeds(3) {
        let mut world = World::new(seed);
        world.trace.push(format!("seed {seed}"));
        (0..TURNS).for_each(|_| world.step());
        while !world.jobs.is_empty() {
            world.end_job();
        }
        while let Some(name) = world.tasks.keys().next() {
            world.advance(name);
        }
        let counts = world.check_authors();
        world.check_losses();
        (all, unsure, lost) = (all + counts.0, unsure + counts.1, lost + world.lost.len());
    }
    println!(
        "{unsure} of the agents' {all} writes are unsure; {lost} lines were lost and reported"
    );
    assert!(unsure < all, "no author was known");
}
