//! The files that the journal has yet to catch up with.
//!
//! A file is first *reported* by the watcher or a scan. Once it has been read and found to differ,
//! it is a [`Sighting`], until its changes are journaled. Sightings of one file go in order.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use mflow_platform::git::HeadLog;
use mflow_protocol::{RepoPath, Timestamp};

use crate::calls::{CallKey, Suspects};
use crate::host::{Found, Scan};
use crate::store::File;

/// Rises each time that the watcher's news is taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Batch(u64);

/// When a file changed, and who could have done it.
#[derive(Clone)]
pub struct Clues {
    /// Shared, since one command can change many thousands of files.
    pub suspects: Arc<Suspects>,
    pub time: Timestamp,
}

impl Clues {
    pub fn are_reported(&self) -> bool {
        !self.suspects.are_late
    }
}

#[derive(Clone)]
struct Report {
    clues: Clues,
    /// Of its first change since anyone looked.
    batch: Batch,
    /// Of its latest.
    latest: Batch,
}

pub struct Sighting {
    pub found: Found,
    /// Absent until they are needed, if the watcher had not reported the file.
    pub clues: Option<Clues>,
    /// A call that has just run.
    pub closing: Option<CallKey>,
    pub scan: Option<Scan>,
    /// As it was when the file was read. By the time that it is examined, git may have gone on.
    pub head: Arc<HeadLog>,
    /// The program that was writing the version before has only gone on.
    pub is_same_write: bool,
    /// The file that it may have been renamed from, which is journaled first.
    pub source: Option<File>,
    /// Changes with each step that is taken with it.
    pub step: u64,
    batch: Batch,
}

#[derive(Default)]
pub struct Backlog {
    batch: Batch,
    last_report: Batch,
    handed_out: Batch,
    /// For each answer that the watcher has yet to finish, oldest first.
    pub unread_news: VecDeque<(Clues, Batch)>,
    /// The disk is catching up, so what no request needs has to wait.
    pub is_paused: bool,
    reported: BTreeMap<File, Report>,
    /// Folders that went away, whose files git has yet to list.
    gone: BTreeMap<File, Report>,
    /// They may have changed unnoticed.
    scanned: BTreeMap<File, Scan>,
    /// Of those reported or scanned, the ones that would hold up the rest.
    huge: BTreeSet<File>,
    sighted: BTreeMap<File, VecDeque<Sighting>>,
    /// With the job whose result is awaited.
    busy: BTreeMap<File, u64>,
    last_number: u64,
}

fn add(reports: &mut BTreeMap<File, Report>, file: File, new: &Report) {
    let merge = |earlier: &mut Report| {
        if !Arc::ptr_eq(&earlier.clues.suspects, &new.clues.suspects) {
            Arc::make_mut(&mut earlier.clues.suspects).add(&new.clues.suspects);
        }
        earlier.clues.time = earlier.clues.time.max(new.clues.time);
        earlier.latest = new.latest;
    };
    reports.entry(file).and_modify(merge).or_insert_with(|| new.clone());
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        !self.has_suspects() && self.scanned.is_empty()
    }

    /// Whether a command that has ended may still turn out to be an author.
    pub fn has_suspects(&self) -> bool {
        !(self.reported.is_empty() && self.gone.is_empty() && self.sighted.is_empty())
            || self.has_unread_news()
    }

    pub fn has_unread_news(&self) -> bool {
        !self.unread_news.is_empty()
    }

    /// Whether anything is left of `batch` and those before it, outside the worktrees in `except`.
    pub fn has_any_up_to(&self, batch: Batch, except: &[u32]) -> bool {
        let reports = self.reported.iter().chain(&self.gone).map(|(file, it)| (file, it.batch));
        let sightings =
            self.sighted.iter().flat_map(|(file, all)| all.front().map(|it| (file, it.batch)));
        !self.scanned.is_empty()
            || reports
                .chain(sightings)
                .any(|(file, its)| its <= batch && !except.contains(&file.tree))
    }

    pub fn batch(&self) -> Batch {
        self.batch
    }

    pub fn start_batch(&mut self) -> Batch {
        self.batch.0 += 1;
        self.batch
    }

    pub fn report(&mut self, file: File, clues: Clues, batch: Batch) {
        self.last_report = self.batch;
        add(&mut self.reported, file, &Report { clues, batch, latest: self.batch });
    }

    /// Reports the file, with `key` as one of the commands that were running all along.
    pub fn report_with_suspect(&mut self, file: File, clues: Clues, key: &CallKey) {
        let report = self.reported.entry(file).or_insert(Report {
            clues,
            batch: self.batch,
            latest: self.batch,
        });
        let suspects = Arc::make_mut(&mut report.clues.suspects);
        suspects.always.insert(key.clone());
        suspects.ever.insert(key.clone());
    }

    pub fn report_gone(&mut self, folder: File, clues: Clues, batch: Batch) {
        add(&mut self.gone, folder, &Report { clues, batch, latest: self.batch });
    }

    pub fn gone_folders(&self) -> impl Iterator<Item = &File> {
        self.gone.keys()
    }

    /// `paths` were in the folder.
    pub fn list_gone(&mut self, folder: &File, paths: Vec<RepoPath>) {
        let Some(report) = self.gone.remove(folder) else { return };
        for path in paths {
            self.reported.entry(File { tree: folder.tree, path }).or_insert_with(|| report.clone());
        }
    }

    pub fn note_scanned(&mut self, file: File, scan: Scan) {
        self.scanned.entry(file).or_insert(scan);
    }

    pub fn note_huge(&mut self, file: File) {
        if self.reported.contains_key(&file) || self.scanned.contains_key(&file) {
            self.huge.insert(file);
        }
    }

    pub fn huge(&self) -> impl Iterator<Item = &File> {
        self.huge.iter()
    }

    /// What the watcher has said of the file since anyone looked.
    pub fn clues_to(&self, file: &File) -> Option<&Clues> {
        let folders = file.path.as_str().rmatch_indices('/').filter(|_| !self.gone.is_empty());
        let mut folders = folders.filter_map(|(end, _)| file.path.as_str()[..end].parse().ok());
        let report = self
            .reported
            .get(file)
            .or_else(|| folders.find_map(|path| self.gone.get(&File { tree: file.tree, path })));
        report.map(|report| &report.clues)
    }

    /// The files that are known to have changed, but for huge ones, each with the latest clues.
    pub fn changed(&self) -> impl Iterator<Item = (&File, Option<&Clues>)> {
        let sighted = self.sighted.iter().filter(|(file, _)| !self.reported.contains_key(file));
        let sighted =
            sighted.map(|(file, all)| (file, all.back().and_then(|it| it.clues.as_ref())));
        let reported = self.reported.iter().filter(|(file, _)| !self.huge.contains(file));
        sighted.chain(reported.map(|(file, report)| (file, Some(&report.clues))))
    }

    /// The worktree of one of the files that are known to have changed.
    pub fn first_changed_tree(&self) -> Option<u32> {
        self.sighted.keys().chain(self.reported.keys()).next().map(|file| file.tree)
    }

    pub fn sighted(&self) -> impl Iterator<Item = &File> {
        self.sighted.keys()
    }

    pub fn scanned(&self) -> impl Iterator<Item = &File> {
        self.scanned.keys().filter(|file| !self.huge.contains(file))
    }

    /// The files that were reported since this was last called, but for those with many versions in line.
    pub fn newly_reported(&mut self) -> impl Iterator<Item = &File> {
        let known = std::mem::replace(&mut self.handed_out, self.batch);
        const MOST_IN_LINE: usize = 16;
        let has_room =
            |file: &&File| self.sighted.get(file).is_none_or(|all| all.len() < MOST_IN_LINE);
        let is_news = self.last_report > known;
        let reports = self.reported.iter().take_while(move |_| is_news);
        reports.filter(move |(_, it)| it.latest > known).map(|(file, _)| file).filter(has_room)
    }

    /// Every file that is left, once for each set of clues to it.
    /// Absent while a folder is still to be listed.
    pub fn files_left(&self) -> Option<impl Iterator<Item = (&File, Option<&Clues>)>> {
        let reported = self.reported.iter().map(|(file, it)| (file, Some(&it.clues)));
        let sighted = self
            .sighted
            .iter()
            .flat_map(|(file, all)| all.iter().map(move |it| (file, it.clues.as_ref())));
        let scanned = self.scanned.keys().map(|file| (file, None));
        self.gone.is_empty().then(|| sighted.chain(reported).chain(scanned))
    }

    pub fn is_scanned(&self, file: &File) -> bool {
        self.scanned.contains_key(file)
    }

    pub fn is_reported(&self, file: &File) -> bool {
        self.reported.contains_key(file)
    }

    /// The file has been read, when the last batch was `read_in`. A later report still stands.
    /// Returns the sighting, for [`Backlog::push`] if it differs from the journal.
    pub fn take(&mut self, file: &File, found: Found, read_in: Batch) -> Sighting {
        self.huge.remove(file);
        let (report, scan) = (self.reported.remove(file), self.scanned.remove(file));
        if let Some(report) = report.as_ref().filter(|report| report.latest > read_in) {
            self.reported.insert(file.clone(), Report { batch: report.latest, ..report.clone() });
        }
        let batch = report.as_ref().map_or(Batch(0), |report| report.batch);
        Sighting {
            found,
            clues: report.map(|it| it.clues),
            closing: None,
            scan,
            head: Arc::default(),
            is_same_write: false,
            source: None,
            step: 0,
            batch,
        }
    }

    pub fn forget(&mut self, file: &File) {
        self.huge.remove(file);
        self.reported.remove(file);
        self.scanned.remove(file);
    }

    pub fn push(&mut self, file: &File, mut sighting: Sighting) {
        sighting.step = self.next_number();
        self.sighted.entry(file.clone()).or_default().push_back(sighting);
    }

    pub fn first_sighting(&mut self, file: &File) -> Option<&mut Sighting> {
        self.sighted.get_mut(file)?.front_mut()
    }

    pub fn last_sighting(&self, file: &File) -> Option<&Sighting> {
        self.sighted.get(file)?.back()
    }

    /// The file itself, unless its source is still to be journaled.
    pub fn next_to_examine(&self, file: &File) -> Option<File> {
        let source = self.sighted.get(file)?.front()?.source.as_ref();
        Some(source.filter(|source| self.sighted.contains_key(source)).unwrap_or(file).clone())
    }

    /// Its first sighting has been journaled.
    pub fn pop(&mut self, file: &File) {
        if self.sighted.get_mut(file).is_some_and(|all| all.pop_front().is_some() && all.is_empty())
        {
            self.sighted.remove(file);
        }
    }

    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// Returns the first sighting as it was found.
    pub fn take_step(&mut self, file: &File) -> Option<Found> {
        let step = self.next_number();
        let sighting = self.first_sighting(file)?;
        sighting.step = step;
        Some(sighting.found.clone())
    }

    pub fn is_busy(&self, file: &File) -> bool {
        self.busy.contains_key(file)
    }

    /// A worker takes the file on. Returns the number for [`Backlog::end_job`].
    pub fn start_job(&mut self, file: &File) -> u64 {
        let job = self.next_number();
        self.busy.insert(file.clone(), job);
        job
    }

    /// Says whether the job's result still counts.
    pub fn end_job(&mut self, file: &File, job: u64) -> bool {
        self.busy.get(file) == Some(&job) && self.busy.remove(file).is_some()
    }

    pub fn cancel_job(&mut self, file: &File) {
        self.busy.remove(file);
    }
}

#[cfg(test)]
mod tests {
    use mflow_text::Content;

    use super::*;

    fn file(path: &str) -> File {
        File { tree: 1, path: path.parse().unwrap() }
    }

    fn during(agents: &[&str]) -> Clues {
        let key = |agent: &&str| CallKey { agent: agent.parse().unwrap(), id: "call".into() };
        let keys: BTreeSet<_> = agents.iter().map(key).collect();
        Clues {
            suspects: Suspects { always: keys.clone(), ever: keys, are_late: false }.into(),
            time: Timestamp(1),
        }
    }

    #[test]
    fn a_file_that_changes_twice_unseen_is_only_surely_from_a_command_that_ran_both_times() {
        let mut backlog = Backlog::default();
        backlog.report(file("f"), during(&["a", "b"]), backlog.batch());
        backlog.report(file("f"), during(&["b", "c"]), backlog.batch());
        let Suspects { always, ever, .. } = &*backlog.clues_to(&file("f")).unwrap().suspects;
        assert_eq!((always, ever.len()), (&during(&["b"]).suspects.always, 3));
    }

    #[test]
    fn a_batch_is_done_once_its_own_files_are_journaled_whatever_has_changed_since() {
        let mut backlog = Backlog::default();
        let first = backlog.start_batch();
        backlog.report(file("f"), during(&[]), backlog.batch());
        let sighting = backlog.take(&file("f"), Content::ABSENT.into(), first);
        backlog.push(&file("f"), sighting);
        let second = backlog.start_batch();
        backlog.report(file("f"), during(&[]), backlog.batch());
        assert!(backlog.has_any_up_to(first, &[]));

        backlog.pop(&file("f"));
        assert!(!backlog.has_any_up_to(first, &[]) && backlog.has_any_up_to(second, &[]));
    }

    #[test]
    fn the_files_of_a_folder_that_went_away_have_its_clues_before_they_are_listed() {
        let mut backlog = Backlog::default();
        backlog.report_gone(file("a/b"), during(&["mover"]), backlog.batch());
        assert!(
            backlog.clues_to(&file("a/b/c/d")).is_some()
                && backlog.clues_to(&file("a/bc")).is_none()
        );
    }

    #[test]
    fn the_result_of_a_job_that_was_overtaken_is_dropped() {
        let mut backlog = Backlog::default();
        let first = backlog.start_job(&file("f"));
        backlog.cancel_job(&file("f"));
        let second = backlog.start_job(&file("f"));
        assert!(!backlog.end_job(&file("f"), first) && backlog.end_job(&file("f"), second));
    }
}
