use super::*;

const NOW: Timestamp = Timestamp(1000);

fn id(name: &str) -> AgentId {
    name.parse().unwrap()
}

fn with(store: &Store, names: &[&str]) -> Agents {
    let mut agents = Agents::load(store, false).unwrap();
    for name in names {
        agents.add(&Agent::new(id(name)), None, NOW, ChangeId(0));
    }
    agents
}

fn hear(agents: &mut Agents, name: &str) -> Vec<String> {
    let notes = agents.send_notes(&id(name)).into_iter();
    notes.filter_map(|note| note.text_if_true(|_| false)).collect()
}

#[test]
fn a_note_is_heard_once_and_again_only_after_a_crash() {
    let store = Store::in_memory().unwrap();
    let mut agents = with(&store, &["x:a"]);
    (0..2).for_each(|_| agents.tell(&id("x:a"), "news".into()));
    assert_eq!([hear(&mut agents, "x:a"), hear(&mut agents, "x:a")], [vec!["news"], vec![]]);

    agents.save(&store).unwrap();
    assert_eq!(hear(&mut with(&store, &[]), "x:a"), ["news"]);
    agents.forget_sent_notes();
    agents.save(&store).unwrap();
    assert!(hear(&mut with(&store, &[]), "x:a").is_empty());
}

#[test]
fn a_note_of_a_loss_is_dropped_once_the_lines_are_back() {
    let note = Note::of_loss("lost".into(), ChangeId(1));
    assert_eq!(
        [false, true].map(|is_back| note.clone().text_if_true(|_| is_back)),
        [Some("lost".into()), None]
    );
}

#[test]
fn a_parent_hears_what_its_subagent_has_not_and_takes_its_subagents_along() {
    let mut agents = with(&Store::in_memory().unwrap(), &["x:a", "x:a/1", "x:a/2", "x:ab"]);
    agents.tell(&id("x:a/1"), "news".into());
    agents.remove(&id("x:a/1"));
    assert_eq!(hear(&mut agents, "x:a"), ["news"]);
    assert_eq!(agents.remove(&id("x:a")), [id("x:a"), id("x:a/2")]);
}

#[test]
fn read_only_terms_bind_subagents_and_the_harness_that_is_run() {
    let mut agents = with(&Store::in_memory().unwrap(), &["mflow:s", "x:other"]);
    agents.add(&Agent::new(id("x:run")), Some(id("mflow:s")), NOW, ChangeId(0));
    agents.set_terms(
        &id("mflow:s"),
        Terms { claims: Vec::new(), read_only: true, process: None, tree: None },
    );
    let may_write = |name| agents.check_may_write(&id(name)).is_ok();
    assert_eq!(
        ["mflow:s/1", "x:run", "x:run/1", "x:other"].map(may_write),
        [false, false, false, true]
    );
}
