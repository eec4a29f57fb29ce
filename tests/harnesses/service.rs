//! The loops' service files, as systemd and a plist parser read them.

use mflow_testkit::{Running, Scratch};
use serde_json::Value;

use crate::MFLOW;

const AWKWARD: &str = "my <repo> & 100% \"$HOME\" it's\\é";

fn installed(manager: &str) -> (Scratch, String) {
    let repo = Scratch::folder(MFLOW, AWKWARD);
    let program = repo.outside("my tools/mflow");
    std::fs::create_dir(program.parent().unwrap()).unwrap();
    std::fs::copy(MFLOW, &program).unwrap();
    let mut install = repo.command(program);
    install
        .args(["loops", "service", "install", "--json", "--manager", manager])
        .env("XDG_STATE_HOME", &repo.top)
        .env("ANTHROPIC_API_KEY", "sk-secret");
    let path =
        Running::start(&mut install, b"").finish().ok().data()["path"].as_str().unwrap().to_owned();
    assert!(!repo.read(&path).contains("sk-secret"));
    (repo, path)
}

#[test]
fn systemd_accepts_the_unit_and_reads_its_paths_whole() {
    let (repo, path) = installed("systemd");
    let verify = |level| {
        let mut command = repo.command("systemd-analyze");
        command
            .args(["--user", "verify", &path])
            .env("XDG_RUNTIME_DIR", &repo.home)
            .env("SYSTEMD_LOG_LEVEL", level);
        Running::start(&mut command, b"").finish().ok()
    };
    assert!(!verify("info").stderr.contains("mflow-loops"));
    verify("debug")
        .says(&format!("Environment: XDG_STATE_HOME={}\n", repo.top.display()))
        .says("my tools/mflow\" -C ");
}

#[test]
fn a_plist_parser_reads_the_launchd_file_with_its_paths_whole() {
    let (repo, path) = installed("launchd");
    let script =
        "import json, plistlib, sys; print(json.dumps(plistlib.load(open(sys.argv[1], 'rb'))))";
    let job: Value = Running::start(repo.command("python3").args(["-c", script, &path]), b"")
        .finish()
        .ok()
        .json()
        .remove(0);
    assert_eq!(job["ProgramArguments"][2], repo.top.to_str().unwrap());
}
