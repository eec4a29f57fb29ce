//! `mflow remote`, in headless Chromium and with curl.

use mflow_testkit::model::Reply;
use mflow_testkit::{Running, Scratch, Signal, Studio, signal};
use serde_json::{Value, json};

use crate::interactive::{edit, studio};

const PASSWORD: &str = "correct horse";
const MARKUP: &str = "<img src=x id=injected>";

struct Browser {
    driver: Running,
    answers: Box<dyn Iterator<Item = String>>,
}

impl Browser {
    fn open(repo: &Scratch) -> Self {
        repo.link_host_program("chromium");
        let mut node = repo.command("node");
        node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/harnesses/browser.js"));
        let mut driver = Running::with_open_input(node.arg(repo.outside("bin/chromium")));
        Self { answers: Box::new(driver.lines()), driver }
    }

    #[track_caller]
    fn run(&mut self, call: &str) -> Value {
        self.driver.send(&format!("return await page.{call}"));
        let answer: Value = serde_json::from_str(&self.answers.next().unwrap()).unwrap();
        assert_eq!(answer["faults"], json!([]), "{call}");
        answer["value"].clone()
    }

    #[track_caller]
    fn click(&mut self, name: &str) -> &mut Self {
        self.run(&format!("locator(':is(a, button):text-is({name:?}):visible').last().click()"));
        self
    }

    #[track_caller]
    fn fill(&mut self, field: &str, text: &str) -> &mut Self {
        self.run(&format!("getByLabel({field:?}).last().fill({text:?})"));
        self
    }

    #[track_caller]
    fn shows(&mut self, text: &str) -> &mut Self {
        self.run(&format!("getByText({text:?}).filter({{ visible: true }}).first().waitFor()"));
        self
    }
}

/// The server, and what it announces.
fn serve(studio: &Studio, flags: &str, password: &str) -> (Running, Value) {
    let mut command = studio.command(&format!("remote --json {flags}"));
    let mut server = Running::with_open_input(command.env("MFLOW_REMOTE_PASSWORD", password));
    let first: Value = serde_json::from_str(&server.lines().next().unwrap()).unwrap();
    (server, first["data"].clone())
}

#[test]
fn a_person_logs_in_starts_approves_and_cancels_a_session_across_a_restart() {
    let studio = studio();
    let model = studio.model.script("main", |model| {
        edit(model, MARKUP);
        model.reply(Reply::Text(format!("It has {MARKUP} now.")));
        model.end_with("shell", json!({ "command": "touch b" }));
    });
    studio.mflow("lock a.rs --as ada --duration 10m").ok();
    let (server, address) = serve(&studio, "--port 0", PASSWORD);
    let mut page = Browser::open(&studio.repo);
    page.run(&format!("goto({}).then(() => {{}})", address["url"]));
    page.fill("Password", "wrong").click("Log in").shows("that is not the password");
    page.fill("Password", PASSWORD).click("Log in").shows("ada");

    page.click("New session").fill("What should it do?", &format!("{MARKUP} SCRIPT:main"));
    page.click("Start").shows("Allow this?").click("Approve").shows("a.rs, held by ada");
    studio.mflow("unlock --as ada").ok();
    page.shows(&format!("It has {MARKUP} now.")).shows("completed");
    page.fill("Message", "go on").click("Send").shows("run: touch b");
    model.join().unwrap();

    signal(server.pid(), Signal::KILL);
    server.finish();
    page.shows("can't be reached");
    let _server = serve(&studio, &format!("--port {}", address["port"]), PASSWORD);
    page.run("locator('#trouble').waitFor({ state: 'hidden' })");
    page.click("Cancel").click("Yes").shows("cancelled");
    assert!(!studio.repo.has("b"));

    page.run("setViewportSize({ width: 375, height: 700 })");
    page.click("Edits").click("Diff").shows(&format!("+{MARKUP}")).click("Close");
    for view in ["Overview", "Timeline", "Agents", "Leases", "Edits", "Room", "Work", "Approvals"] {
        page.click(view).run(&format!("locator('[aria-current]:text-is({view:?})').waitFor()"));
        assert_eq!(page.run("evaluate('document.documentElement.scrollWidth')"), 375, "{view}");
        assert_eq!(page.run("locator('#injected').count()"), 0, "{view}");
    }
    page.click("Log out").shows("Log in");
}

#[test]
fn the_api_needs_the_password_its_own_host_and_origin_and_limits_guesses() {
    let studio = studio();
    let (_server, address) = serve(&studio, "--port 0", "");
    let (url, password) = (address["url"].as_str().unwrap(), address["password"].as_str().unwrap());
    assert!(url.starts_with("http://127.0.0.1:"));
    let curl =
        |words: &str| studio.repo.sh(&format!("curl -si -b ~/jar -c ~/jar {url}{words}")).ok();
    let login = |password| curl(&format!("api/login --json '{}'", json!({ "password": password })));
    curl("").says(" 200 ").says("default-src 'none'");
    for path in ["status", "board", "changes/1", "sessions/x/0", "actions --json {}"] {
        curl(&format!("api/{path}")).says(" 401 ");
    }
    login(password).says("HttpOnly; SameSite=Strict");
    curl("api/status").says(" 200 ").says("protection");
    curl("api/status -H 'Host: other.example'").says(" 403 ");
    curl("api/actions --json {} -H 'Origin: http://other.example'").says(" 403 ");
    for _ in 0..5 {
        login("guess").says(" 401 ");
    }
    login(password).says(" 429 ");
    studio.mflow("remote --host 0.0.0.0").exits(4).says("--allow-insecure-http");
}
