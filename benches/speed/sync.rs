//! What sync sends, and how soon a new member has the files. It needs rsync and curl.

use std::net::TcpListener;

use mflow_testkit::{Running, Team};

use crate::MFLOW;
use crate::timing::{Samples, source};

const FILES: usize = 5000;

fn one_line() {
    let team = Team::new(MFLOW, &[("large.rs", &source(21_000))]);
    let (first, second) = (team.member(), team.member());
    let metrics = team.relay.addresses[0].replace("ws:", "http:") + "/metrics";
    let sent = || {
        let line =
            first.sh(&format!("curl -s {metrics} | grep ^mflow_relay_entry_bytes_total")).ok();
        line.stdout.trim().rsplit(' ').next().unwrap().parse::<u64>().unwrap()
    };
    let before = sent();
    first.agent("a").edit("large.rs", "value_9000 ", "renamed ").passed();
    second.until("grep -q renamed large.rs");
    let size = first.read("large.rs").len();
    println!("  one line of {size} bytes: {} bytes of entries, with its lease", sent() - before);
}

pub fn run() {
    one_line();
    let files: Vec<_> = (0..FILES)
        .map(|file| (format!("m{}/f{file}.rs", file % 100), format!("// {file}\n{}", source(80))))
        .collect();
    let team = Team::new(
        MFLOW,
        &files.iter().map(|(path, text)| (&path[..], &text[..])).collect::<Vec<_>>(),
    );
    let first = team.clone_apart();
    files.iter().for_each(|(path, text)| first.write(path, format!("{text}// changed\n")));
    first.join(&team.relay.addresses[0], "--sync");
    first.until("mflow status | grep -q 'is on.$'");

    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let owner = first.sh("id -u").stdout;
    let owner = if owner.trim() == "0" { "uid = 0\n" } else { "" };
    first.write(
        "../rsyncd.conf",
        format!("use chroot = no\n{owner}[tree]\npath = {}\n", first.top.display()),
    );
    let serve = format!(
        "exec rsync --daemon --no-detach --address 127.0.0.1 --port {port} --config ../rsyncd.conf </dev/null"
    );
    let _daemon = Running::with_open_input(first.command("sh").args(["-c", &serve]));
    let tree = format!("rsync://127.0.0.1:{port}/tree/");
    first.until(&format!("rsync {tree} &>/dev/null"));
    let mut samples = Samples::default();
    for _ in 0..3 {
        let (copy, member) = (team.clone_apart(), team.clone_apart());
        samples.time("rsync, 5,000 changed files", || {
            copy.sh(&format!("rsync -r --exclude .git {tree} .")).ok()
        });
        samples.time("a new member, from its start", || {
            member.join(&team.relay.addresses[0], "--sync");
            member.until("mflow status | grep -q 'is on.$'");
        });
        assert!(files.iter().all(|(path, _)| [&copy, &member].map(|it| it.read(path))
            == [(); 2].map(|()| first.read(path))));
        member.mflow("leave").ok();
    }
    samples.report();
}
