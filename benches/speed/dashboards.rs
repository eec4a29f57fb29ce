//! What watching costs, with 500 agents and 100,000 events behind them. It needs tmux and curl.

use mflow_protocol::{EventId, Happening, Request, SessionEvent, SessionFacts};
use mflow_testkit::{Running, Scratch, Terminal};
use serde_json::Value;

use crate::MFLOW;
use crate::timing::{Samples, memory, source};

const AGENTS: usize = 500;

fn crowded() -> Scratch {
    let repo = Scratch::repository(MFLOW, &[("a.rs", &source(300))]).activated();
    for agent in 0..AGENTS {
        let own = repo.agent(&format!("agent{agent}")).in_process(std::process::id());
        own.write(&format!("src/f{agent}.rs"), "new\n").passed();
    }
    let event = |index: usize| {
        let agent = format!("claude:agent{}", index % AGENTS).parse().unwrap();
        let session = format!("ses_{}", index % AGENTS);
        let kinds = [SessionEvent::Running, SessionEvent::WaitingForApproval];
        Happening::Session(kinds[index / AGENTS % 2], SessionFacts { agent, session, reason: None })
    };
    for batch in 0..100 {
        let events = (batch * 1000..).take(1000).map(event).collect();
        repo.client().ask::<EventId>(&Request::Post(events)).unwrap();
    }
    repo
}

/// The server, and a client that reads its stream.
fn watched_page(repo: &Scratch) -> [Running; 2] {
    let mut server = repo.spawn("remote --port 0 --json");
    let said: Value = serde_json::from_str(&server.lines().next().unwrap()).unwrap();
    let (url, password) = (&said["data"]["url"], &said["data"]["password"]);
    repo.sh(&format!("curl -fsc ~/jar {url}api/login --json '{{\"password\":{password}}}'")).ok();
    let follow = format!("exec curl -Nsb ~/jar {url}api/board");
    let mut page = Running::with_open_input(repo.command("sh").args(["-c", &follow]));
    let mut boards = page.lines();
    boards.find(|board| board.contains("agents")).unwrap();
    std::thread::spawn(move || boards.for_each(drop));
    [server, page]
}

pub fn run() {
    let repo = crowded();
    let agent = repo.agent("bench");
    let [mut hooks, mut screens] = [(); 2].map(|()| Samples::default());
    let mut versions = (0..).map(|version| [version, version + 1].map(|it| format!("// {it}\n")));
    let mut edit = |name| {
        for [old, new] in versions.by_ref().take(200) {
            let call = agent.editing("a.rs", &old, &new);
            hooks.hook(name, &repo, &call.payload("PreToolUse", Value::Null));
            hooks.hook(name, &repo, &call.payload("PostToolUse", call.run()));
        }
    };
    let mut peaks = [0.0_f64; 2];
    for _ in 0..5 {
        edit("an edit's hook");
        let page = screens.time("the server's start, to its first board", || watched_page(&repo));
        let terminal = screens.time("the terminal's start, to its first board", || {
            let terminal = Terminal::open(&repo, "exec mflow status --watch");
            terminal.shows("agents");
            terminal
        });
        edit("the same, with both dashboards open");
        for (key, shown) in [("2", "doing"), ("3", "Contended")].repeat(10) {
            screens
                .time("a key in the terminal, through tmux", || terminal.press(key).shows(shown));
        }
        let watcher = terminal.tmux(&["display", "-p", "#{pane_pid}"]).trim().parse().unwrap();
        for (peak, pid) in peaks.iter_mut().zip([watcher, page[0].pid()]) {
            *peak = peak.max(memory(pid, "VmHWM"));
        }
    }
    hooks.report();
    screens.report();
    println!("  peaks of {:.0} MiB in the terminal and {:.0} in the server", peaks[0], peaks[1]);
}
