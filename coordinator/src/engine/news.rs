//! Puts what the watcher has seen into the backlog, with the commands that were running then.

use mflow_protocol::{RepoPath, Result, Timestamp};

use super::Engine;
use crate::host::{Freshness, News};
use crate::journal::{Batch, Clues};
use crate::store::File;

impl Engine {
    pub(super) fn take_news(&mut self, freshness: Freshness) -> Result<Batch> {
        self.take_news_as_of(freshness, self.now)
    }

    /// What it takes is journaled as having happened at `time`. Of a flood, it reads only the start.
    pub(super) fn take_news_as_of(
        &mut self,
        freshness: Freshness,
        time: Timestamp,
    ) -> Result<Batch> {
        let (news, batch) = (self.host.news(freshness), self.backlog.start_batch());
        if !news.is_empty() {
            let clues = Clues { suspects: self.calls.suspects_now().into(), time };
            if self.report_all(news, &clues, batch)? {
                self.backlog.unread_news.push_back((clues, batch));
            }
        }
        Ok(batch)
    }

    /// One slice of a flood.
    pub(super) fn read_more_news(&mut self) -> Result<()> {
        let Some((clues, batch)) = self.backlog.unread_news.front().cloned() else { return Ok(()) };
        let news = self.host.more_news();
        if !self.report_all(news, &clues, batch)? {
            self.backlog.unread_news.pop_front();
        }
        Ok(())
    }

    /// For what can't go on without every report.
    pub(super) fn read_all_news(&mut self) -> Result<()> {
        while self.backlog.has_unread_news() {
            self.read_more_news()?;
        }
        Ok(())
    }

    /// Says whether there is more.
    fn report_all(&mut self, all: Vec<News>, clues: &Clues, batch: Batch) -> Result<bool> {
        let mut has_more = false;
        for news in all {
            match news {
                News::Changed(root, path) => {
                    let tree = self.tree(&root);
                    self.backlog.report(File { tree, path }, clues.clone(), batch);
                }
                News::Gone(root, path) => {
                    let folder = File { tree: self.tree(&root), path };
                    for path in self.store.files_below(&folder)? {
                        self.backlog.report(File { tree: folder.tree, path }, clues.clone(), batch);
                    }
                    // Of a whole worktree, only the files that the journal knows are worth a look.
                    if !folder.path.is_root() {
                        self.backlog.report_gone(folder, clues.clone(), batch);
                    }
                }
                News::Unwatched(root) => {
                    self.trees.note_unwatched(&root);
                    self.tree(&root);
                }
                News::Scanned(root, scan, listed) => {
                    let top = File { tree: self.tree(&root), path: RepoPath::default() };
                    for path in self.store.files_below(&top)?.into_iter().chain(listed) {
                        self.backlog.note_scanned(File { tree: top.tree, path }, scan);
                    }
                }
                News::More => has_more = true,
            }
        }
        Ok(has_more)
    }
}
