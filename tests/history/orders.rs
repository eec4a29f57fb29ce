//! Commit, undo and redo in any order give what `git cherry-pick` and `git revert` give.

use std::collections::BTreeSet;

use mflow_testkit::{Run, Scratch, seeds};
use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::edits::{Edit, FORMATTER, new_text};
use crate::files::{self, FOLDER, File, Files};
use crate::oracle::Oracle;
use crate::setups::Setup;
use crate::{news, numbers};

const TURNS: usize = 30;
const AGENTS: [&str; 3] = ["ann", "bob", "cat"];

/// One edit, or an undo.
struct Step {
    /// The journal's.
    numbers: String,
    /// The oracle's.
    commit: String,
    before: Files,
    after: Files,
}

/// An edit, then its undo, the undo of that, and so on.
struct Work {
    agent: Option<&'static str>,
    steps: Vec<Step>,
    is_committed: bool,
}

impl Work {
    fn is_pending(&self) -> bool {
        self.steps.len() % 2 == 1 && !self.is_committed
    }
}

struct World {
    setup: Setup,
    repo: Scratch,
    oracle: Oracle,
    rng: ChaCha8Rng,
    disk: Files,
    head: Files,
    works: Vec<Work>,
    /// Going back to one of these by hand is an undo, which the oracle wouldn't know.
    versions: BTreeSet<(String, Option<File>)>,
    has_formatting: bool,
    last_change: u64,
    trace: Vec<String>,
}

impl World {
    fn new(setup: Setup, seed: u64) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed * 7 + setup as u64);
        let file = |name| {
            (
                format!("{FOLDER}/f{name}.js"),
                File::Text { text: new_text(name, &mut rng), is_executable: false },
            )
        };
        let disk: Files = (0..2).map(file).collect();
        let repo = setup.repository(&disk);
        repo.write_script(repo.outside("bin/prettier"), FORMATTER);
        let (oracle, head, trace) =
            (Oracle::new(), disk.clone(), vec![format!("{setup:?}, seed {seed}")]);
        Self {
            setup,
            repo,
            oracle,
            rng,
            disk,
            head,
            works: Vec::new(),
            versions: BTreeSet::new(),
            has_formatting: false,
            last_change: 0,
            trace,
        }
    }

    fn read_disk(&self) -> Files {
        let found = files::read(&self.repo.top);
        let plain = files::map(&found, |text| text.replace('\r', ""));
        assert_eq!(found, files::map(&plain, |text| self.setup.on_disk(text)), "line ends changed");
        plain
    }

    fn record(&mut self) -> Step {
        let (after, numbers) =
            (self.read_disk(), numbers(&news(&self.repo, &mut self.last_change)));
        let before = std::mem::replace(&mut self.disk, after.clone());
        for (path, file) in &before {
            self.versions.insert((path.clone(), Some(file.clone())));
        }
        let created = after.keys().filter(|path| !before.contains_key(*path));
        self.versions.extend(created.map(|path| (path.clone(), None)));
        self.trace.push(format!("  is {numbers}"));
        Step { numbers, commit: self.oracle.change(&before, &after), before, after }
    }

    fn edit(&mut self, turn: usize) {
        let edit = Edit::random(&self.disk, turn, &mut self.rng);
        let result = edit.result(&self.disk);
        let is_return = |path: &String| {
            result.get(path) != self.disk.get(path)
                && self.versions.contains(&(path.clone(), result.get(path).cloned()))
        };
        if result == self.disk
            || (self.disk.keys().any(is_return) && !matches!(edit, Edit::Rename(..)))
        {
            return;
        }
        let agent = AGENTS.choose(&mut self.rng).copied().filter(|_| self.rng.random_bool(0.75));
        self.trace.push(format!("{agent:?}: {edit:?}"));
        edit.make(&self.repo, agent.map(|name| self.repo.agent(name)).as_ref(), self.setup);
        let step = self.record();
        assert_eq!(step.after, result);
        self.has_formatting |=
            files::map(&step.before, without_layout) == files::map(&result, without_layout);
        self.works.push(Work { agent, steps: vec![step], is_committed: false });
    }

    fn mflow(&mut self, words: &str) -> Run {
        let run = self.repo.mflow(words);
        self.trace.push(format!("mflow {words}: {} {}{}", run.status, run.stdout, run.stderr));
        run
    }

    /// `gits` are git's results. It has two where it matters which of two equal changes is meant.
    fn judge(
        &self,
        run: &Run,
        [old, new]: [&Files; 2],
        gits: &[Option<Files>],
        changes: &[[&Files; 2]],
    ) {
        // Formatting goes with the lines that it formats, which git doesn't know.
        let plain = |it: &Files| {
            if self.has_formatting { files::map(it, without_layout) } else { it.clone() }
        };
        let clean: Vec<_> = gits.iter().flatten().map(plain).collect();
        if run.status != 0 {
            assert_eq!(old, new, "a refusal changed something");
            assert!(
                clean.len() < gits.len() || clean.contains(&plain(old)),
                "refused, where git is clean"
            );
        } else if clean.len() == gits.len() {
            assert!(clean.contains(&plain(new)), "git has {clean:#?}, not {new:#?}");
        } else if !clean.contains(&plain(new)) {
            let mut expected = files::lines(old);
            for [from, to] in changes {
                files::lines(from)
                    .into_iter()
                    .for_each(|(line, count)| *expected.entry(line).or_default() -= count);
                files::lines(to)
                    .into_iter()
                    .for_each(|(line, count)| *expected.entry(line).or_default() += count);
            }
            // A repeated line may have been added or deleted by both sides, and then counts once.
            let is_own = |line: &String| line.len() > 10;
            let own = |counts: std::collections::BTreeMap<String, i64>| {
                counts
                    .into_iter()
                    .filter(|(line, count)| is_own(line) && *count > 0)
                    .collect::<Vec<_>>()
            };
            assert_eq!(own(files::lines(new)), own(expected), "{old:#?} became {new:#?}");
        }
    }

    /// Undoes a piece of work, or redoes it.
    fn toggle(&mut self) {
        let index = self.rng.random_range(0..self.works.len());
        let words = format!("undo {}", self.works[index].steps.last().unwrap().numbers);
        let (run, last) = (self.mflow(&words), self.works[index].steps.last().unwrap());
        let gits = [self.oracle.apply("revert", &[&last.commit], &self.disk)];
        self.judge(&run, [&self.disk, &self.read_disk()], &gits, &[[&last.after, &last.before]]);
        let step = self.record();
        if !step.numbers.is_empty() {
            self.works[index].steps.push(step);
        } else if run.status == 0 {
            // Nothing of it was left to take out, and there is no undo to redo.
            self.works.remove(index);
        }
    }

    fn commit(&mut self) {
        let pending: Vec<_> =
            (0..self.works.len()).filter(|at| self.works[*at].is_pending()).collect();
        let Some(&one) = pending.choose(&mut self.rng) else { return };
        let (chosen, words) = match self.works[one].agent.filter(|_| self.rng.random_bool(0.7)) {
            Some(name) => (
                pending.into_iter().filter(|at| self.works[*at].agent == Some(name)).collect(),
                format!("--agent claude:{name}"),
            ),
            None => (vec![one], self.works[one].steps[0].numbers.clone()),
        };
        let run = self.mflow(&format!("commit -m work {words}"));
        let first: Vec<_> = chosen.iter().map(|at| &self.works[*at].steps[0]).collect();
        let mut last: Vec<_> =
            chosen.iter().map(|at| self.works[*at].steps.last().unwrap()).collect();
        last.sort_by_key(|step| step.numbers.split(' ').next().unwrap().parse::<u64>().unwrap());
        let pick = |steps: &Vec<&Step>| {
            self.oracle.apply(
                "cherry-pick",
                &steps.iter().map(|it| &*it.commit).collect::<Vec<_>>(),
                &self.head,
            )
        };
        let changes: Vec<_> = first.iter().map(|step| [&step.before, &step.after]).collect();
        let head = self.setup.committed(&self.repo);
        self.judge(&run, [&self.head, &head], &[pick(&first), pick(&last)], &changes);
        assert_eq!(self.read_disk(), self.disk, "a commit changed the worktree");
        assert_eq!(
            self.repo.sh("git diff --cached --name-only").ok().stdout,
            "",
            "a commit left something staged"
        );
        if run.status == 0 {
            assert_ne!(
                self.mflow(&format!("commit -m again {words}")).status,
                0,
                "committed twice"
            );
        }
        chosen.iter().for_each(|at| self.works[*at].is_committed = run.status == 0);
        self.head = head;
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}\n{}", self.trace.join("\n"), self.repo.mflow("log").stdout);
        }
    }
}

fn without_layout(text: &str) -> String {
    text.replace(" = ", "=").split_inclusive('\n').filter(|line| *line != "\n").collect()
}

fn check(setup: Setup) {
    for seed in seeds(1) {
        let mut world = World::new(setup, seed);
        for turn in 0..TURNS {
            match world.rng.random_range(0..10) {
                0..2 if !world.works.is_empty() => world.toggle(),
                2..4 => world.commit(),
                _ => world.edit(turn),
            }
        }
    }
}

#[test]
fn plain() {
    check(Setup::Plain);
}

#[test]
fn with_autocrlf() {
    check(Setup::AutoCrlf);
}

#[test]
fn with_text_auto() {
    check(Setup::TextAuto);
}

#[test]
fn with_a_filter() {
    check(Setup::Filter);
}

#[test]
fn in_a_sparse_checkout() {
    check(Setup::Sparse);
}

#[test]
#[ignore = "needs git-lfs; see tests/history/run"]
fn with_lfs() {
    check(Setup::Lfs);
}

#[test]
#[ignore = "needs git 2.45; see tests/history/run"]
fn with_reftable() {
    check(Setup::Reftable);
}
