use mflow_protocol::{ChangeKind, NextStep, Replacement, RepoPath, Reversal, Root};

use super::*;
use crate::host::Files;
use crate::store::{Author, NewChange, Store};
use crate::trees::{MAIN, Trees};

/// The guard is handed the file, and reads no other.
struct NoFiles;

impl Files for NoFiles {
    fn read(&mut self, _: &Root, path: &RepoPath) -> Found {
        panic!("{path} was read")
    }
}

/// A file that `reader` has read, and that `other` has changed since.
struct Scene {
    store: Store,
    file: File,
    current: Content,
}

impl Scene {
    fn new(read: &str, current: &str) -> Self {
        let (mut store, time) = (Store::in_memory().unwrap(), Timestamp(1));
        let (file, before, after) =
            (File { tree: MAIN, path: "f".parse().unwrap() }, read.into(), current.into());
        [&before, &after].into_iter().for_each(|it| store.keep(it, time).unwrap());
        let view = View { base: Some((&before).into()), ..View::default() };
        store.set_view(&"reader".parse().unwrap(), &file, &view, time).unwrap();
        let author = Author::new(ChangeKind::Edit, "other".parse().ok());
        let (turn, modes, reversal) = (ChangeId(0), [None; 2], Reversal::default());
        let change = NewChange {
            time,
            file: &file,
            author,
            turn,
            before: &before,
            after: &after,
            modes,
            head: None,
            reversal,
        };
        store.add_change(change).unwrap();
        Self { store, file, current: after }
    }

    /// Also stores the view, as the engine would.
    fn attempt(&self, intent: Intent) -> Ruling {
        let (trees, mut files) =
            (Trees::load(&self.store, Root::new("/".as_ref())).unwrap(), NoFiles);
        let mut sources =
            Sources::new(&self.store, &mut files, trees.roots(), Timestamp(2), ChangeId(1));
        let writer = Writer::new(&"reader".parse().unwrap(), None);
        let attempt = Attempt {
            file: self.file.clone(),
            intent,
            found: self.current.clone().into(),
            elsewhere: Vec::new(),
        };
        let ruling = check(&mut sources, &writer, &attempt).unwrap();
        self.store
            .set_view(&writer.id, &self.file, ruling.view.as_ref().unwrap(), sources.now)
            .unwrap();
        ruling
    }

    fn write(&self, text: &str) -> Option<StaleWrite> {
        match self.attempt(Intent::Replace(Some(text.into()))).refusal? {
            Refusal::Stale(stale) => Some(*stale),
            _ => panic!("refused for another reason"),
        }
    }
}

#[test]
fn a_stale_write_is_refused_with_the_diff_and_passes_once_it_keeps_that() {
    let scene = Scene::new("a\n\nb\n", "a\n\nb\ntheirs\n");
    let stale = scene.write("mine\n\nb\n").unwrap();
    let shown = mflow_client::wording::excerpt(&stale.file.unseen.unwrap());
    assert!(shown.contains("+theirs") && stale.file.next == NextStep::IncludeTheirChanges);
    assert_eq!(stale.kept.unwrap().1, "mine\n\nb\n".into());
    assert!(scene.write("mine\n\nb\ntheirs\n").is_none());
}

#[test]
fn repeating_a_stale_write_gets_it_no_further_and_earns_a_reservation() {
    let scene = Scene::new("a\n", "a\ntheirs\n");
    assert_eq!([(); 2].map(|()| scene.write("mine\n").unwrap().earns_reservation), [false, true]);
}

#[test]
fn an_anchored_edit_passes_with_a_note_that_is_given_once() {
    let scene = Scene::new("a\n", "a\ntheirs\n");
    let edit =
        || Intent::Edit(vec![Replacement { old: "a\n".into(), new: "mine\n".into(), all: false }]);
    let [first, second] = [(); 2].map(|()| scene.attempt(edit()));
    assert!(
        first.refusal.is_none() && first.notes[0].contains("+theirs") && second.notes.is_empty()
    );
    assert_eq!(first.expected, Some("mine\ntheirs\n".into()));
}
