//! `activate`, `deactivate`, `remove`, `status` and `doctor`.

use mflow_testkit::Scratch;
use serde_json::Value;

use crate::MFLOW;

const CLAUDE: &str = ".claude/settings.local.json";
const OWN_SETTINGS: &str = "{\n\t\"model\": \"opus\",\n\t\"hooks\": {\"Stop\": [{\"hooks\": [{\"type\": \"command\", \"command\": \"say done\"}]}]}\n}";

fn fresh() -> Scratch {
    Scratch::repository(MFLOW, &[("src/app.rs", "")])
}

/// Every file and folder of the repository and of HOME, but for mflow's state.
fn snapshot(repo: &Scratch) -> String {
    repo.sh("find . ~ -name mflow -prune -o -name .local -prune -o -type f -exec cksum {} + -o -print | grep -v .git/index | sort").ok().stdout
}

fn harness(repo: &Scratch, name: &str) -> Value {
    repo.mflow("status --json").data()["harnesses"]
        .as_array()
        .unwrap()
        .iter()
        .find(|harness| harness["name"] == name)
        .unwrap()
        .clone()
}

#[test]
fn activate_is_idempotent_and_invisible_to_git_and_remove_restores_what_was_there() {
    let repo = fresh();
    repo.write(CLAUDE, OWN_SETTINGS);
    repo.write(repo.home.join(".gemini/settings.json"), "{ // mine\n  \"theme\": \"dark\" }\n");
    let before = snapshot(&repo);
    repo.at("src").mflow("activate --harness all").ok().says(CLAUDE).says("experimental");
    assert!(
        repo.read(CLAUDE).contains("say done")
            && repo.read(repo.home.join(".gemini/settings.json")).contains("// mine")
    );
    assert_eq!(repo.sh("git status --porcelain").stdout, "");

    let active = snapshot(&repo);
    assert_eq!(repo.mflow("activate --harness all --json").ok().data()["files"].to_string(), "[]");
    assert_eq!(snapshot(&repo), active);
    repo.mflow("remove").ok();
    assert_eq!(snapshot(&repo), before);
    repo.mflow("remove --purge").ok();
    assert!(!repo.has(".git/mflow"));
}

#[test]
fn remove_keeps_what_the_user_changed_since() {
    let repo = fresh();
    repo.write(CLAUDE, OWN_SETTINGS);
    repo.mflow("activate --harness claude").ok();
    repo.write(CLAUDE, repo.read(CLAUDE).replace("opus", "haiku"));
    repo.mflow("remove").ok();
    let parse = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    assert_eq!(parse(&repo.read(CLAUDE)), parse(&OWN_SETTINGS.replace("opus", "haiku")));
}

#[test]
fn settings_as_people_save_them_work_and_come_back_exactly() {
    let crlf = OWN_SETTINGS.replace('\n', "\r\n");
    for (json, toml) in [
        (format!("\u{FEFF}{crlf}"), "\u{FEFF}# mine\r\nmodel = 'x'\r\n"),
        (String::new(), ""),
        ("\n\n{}\n\n".to_owned(), "[mcp_servers.other]\ncommand = 'x'"),
    ] {
        let repo = fresh();
        repo.write(CLAUDE, &json);
        repo.write(".codex/config.toml", toml);
        repo.mflow("activate --harness Claude,CODEX").ok();
        assert_eq!(harness(&repo, "claude")["installed"], true);
        assert!(
            repo.read(".codex/config.toml").starts_with(toml)
                && repo.read(".codex/config.toml").contains("[mcp_servers.mflow]")
        );
        repo.mflow("remove").ok();
        assert_eq!((repo.read(CLAUDE), repo.read(".codex/config.toml").as_str()), (json, toml));
    }
}

#[test]
fn settings_that_cannot_be_parsed_are_left_untouched_with_the_line_at_fault() {
    let repo = fresh();
    repo.write(CLAUDE, "{\n  \"a\": 1,\n  \"b\" 2\n}");
    let before = snapshot(&repo);
    repo.mflow("activate --harness opencode,claude").exits(3).says("settings.local.json, line 3");
    assert_eq!(snapshot(&repo), before);
    repo.mflow("status").ok().says("mflow is off");
}

#[test]
fn a_linked_settings_file_stays_a_link_and_keeps_its_mode() {
    let repo = fresh();
    repo.sh(&format!("mkdir .claude && echo {{}} > ~/real.json && chmod 600 ~/real.json && ln -s ~/real.json {CLAUDE}")).ok();
    repo.mflow("activate --harness claude").ok();
    repo.sh(&format!("test -L {CLAUDE} && grep -q PreToolUse ~/real.json && ls -l ~/real.json"))
        .ok()
        .says("-rw-------");
}

#[test]
fn files_that_git_tracks_get_no_path_of_this_machine() {
    let repo = Scratch::repository(
        MFLOW,
        &[(".mcp.json", "{}"), (".codex/hooks.json", "{}"), (".gemini/settings.json", "{}")],
    );
    repo.mflow("activate --harness claude,codex,gemini").ok().says(".mcp.json is tracked");
    assert_eq!(repo.sh("git status --porcelain").stdout, "");
    assert!(
        harness(&repo, "codex")["installed"] == true
            && harness(&repo, "gemini")["installed"] == true
    );
}

#[test]
fn the_users_own_settings_keep_their_hooks_until_the_last_repository_is_removed() {
    let repo = fresh();
    repo.sh("git clone -q . ../other").ok();
    let (other, settings) = (repo.at("../other"), repo.home.join(".gemini/settings.json"));
    repo.mflow("activate --harness gemini").ok();
    other.mflow("activate --harness gemini").ok();
    repo.mflow("remove").ok();
    assert!(settings.exists());
    other.mflow("remove").ok();
    assert!(!settings.exists());
}

#[test]
fn activate_hooks_the_harnesses_that_it_finds_and_grants_no_trust() {
    let repo = fresh();
    repo.write_script(repo.outside("bin/codex"), "touch ~/was-run");
    repo.mflow("activate").ok().says("Codex").says("approve mflow's hooks");
    assert!(
        repo.has(".codex/hooks.json")
            && !repo.home.join("was-run").exists()
            && !repo.home.join(".codex").exists()
    );
    assert_eq!(harness(&repo, "codex")["trusted"], false);
    repo.mflow("doctor").exits(3).says("Codex is unprotected");
}

#[test]
fn status_says_per_worktree_whether_hooks_are_installed_and_seen() {
    let repo = fresh();
    repo.sh("git worktree add -q ../linked").ok();
    repo.mflow("activate --harness claude").ok();
    let linked = repo.at("../linked");
    linked.agent("a").read("src/app.rs");
    assert!(
        harness(&repo, "claude")["lastHook"].is_null()
            && harness(&linked, "claude")["lastHook"].is_u64()
    );
    repo.mflow("doctor").ok().says("Ready");
    repo.write(CLAUDE, repo.read(CLAUDE).replacen('{', "{\"disableAllHooks\": true,", 1));
    repo.mflow("doctor").exits(3).says("disableAllHooks");
}

#[test]
fn only_activate_moves_hooks_to_the_small_program() {
    let (repo, files) = (fresh(), [CLAUDE, ".codex/hooks.json", ".opencode/plugins/mflow.js"]);
    let (before, small) =
        (snapshot(&repo), || files.map(|it| repo.read(it).contains("/mflow-hook")));
    repo.sh(&format!("mkdir ../alone && cp {MFLOW} ../alone")).ok();
    let mflow = |words: &str| repo.sh(&format!("../alone/mflow {words}")).ok();
    mflow("activate --harness claude,codex,opencode");
    repo.sh(&format!("cp {MFLOW}-hook ../alone")).ok();
    mflow("hook-worktrees");
    assert_eq!(small(), [false; 3]);
    mflow("activate");
    assert_eq!(small(), [true; 3]);
    assert!(!repo.read(CLAUDE).contains(r#""hook""#), "the old hooks are still there");
    repo.sh("rm ../alone/mflow-hook; ../alone/mflow doctor")
        .exits(3)
        .says("mflow-hook, which is gone");
    mflow("remove");
    assert_eq!(snapshot(&repo), before);
}

#[test]
fn while_mflow_is_off_hooks_pass_and_nothing_starts() {
    let repo = fresh().activated();
    repo.mflow("deactivate").ok();
    repo.agent("a").write("new.txt", "A").silent();
    repo.agent("b").write("new.txt", "B").silent();
    repo.mflow("lock new.txt").exits(3).says("mflow activate");
    assert!(
        repo.mflow("status --json").ok().data()["coordinator"]["pid"].is_null()
            && !repo.has(".git/mflow/socket")
    );
}

#[test]
fn nothing_that_a_clone_brings_switches_mflow_on() {
    let repo = Scratch::repository(
        MFLOW,
        &[
            (".mflow/config.toml", "active = true\n"),
            (".mflow/state/active", ""),
            ("sub/.mflow/state/active", ""),
        ],
    );
    repo.at("sub").mflow("status").ok().says("mflow is off");
}

#[test]
fn a_bad_config_is_named_with_its_line_and_stops_no_agent() {
    let repo = fresh().activated();
    repo.write(".mflow/config.toml", "\u{FEFF}[journal]\r\n\r\nmax_days = 7\r\n");
    repo.mflow("status").ok();
    repo.write(".mflow/config.toml", "[journal]\nmax_days = 0\n");
    repo.mflow("stop").ok();
    repo.mflow("status").exits(3).says("config.toml, line 2");
    repo.agent("a").write("new.txt", "A").silent();
}

#[test]
fn lines_that_the_user_adds_to_the_git_hook_outlast_activate_and_remove() {
    let repo = fresh();
    repo.mflow("activate --harness opencode").ok();
    repo.sh("echo 'echo mine' >> .git/hooks/post-checkout; mflow activate; mflow remove").ok();
    assert_eq!(repo.read(".git/hooks/post-checkout"), "#!/bin/sh\necho mine\n");
}

#[test]
fn a_misspelt_table_or_key_of_the_repositorys_config_is_reported() {
    let repo = fresh().activated();
    repo.write(".mflow/config.toml", "[permission]\nprofile = 'read-only'\n[Sync]\nrooom = 'a'");
    repo.mflow("status").ok().says("`permission`").says("`sync.rooom`");
}
