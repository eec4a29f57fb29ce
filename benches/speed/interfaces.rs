//! Each everyday feature through the command line, MCP and the web, in a usual and a tenfold repository.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use mflow_testkit::{Running, Scratch};
use serde_json::{Value, json};

use crate::MFLOW;
use crate::timing::{Samples, source};

/// Lines in the edited file, and five times as many files.
const SIZES: [usize; 2] = [400, 4000];

fn patch(round: usize, by: &str) -> String {
    format!(
        "*** Begin Patch\n*** Update File: big.rs\n@@\n // 0\n+// {by} {round}\n*** End Patch\n"
    )
}

struct Mcp(Running, Box<dyn Iterator<Item = String>>);

impl Mcp {
    fn start(repo: &Scratch) -> Self {
        let mut server = repo.spawn("mcp --as tool");
        let lines = Box::new(server.lines());
        let mut mcp = Self(server, lines);
        let client = json!({ "name": "bench", "version": "1" });
        mcp.ask(
            "initialize",
            &json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client }),
        );
        mcp.0.send(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#);
        mcp
    }

    fn ask(&mut self, method: &str, params: &Value) {
        self.0.send(
            &json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }).to_string(),
        );
        let answer = self.1.next().unwrap();
        assert!(answer.contains("\"result\"") && !answer.contains("\"isError\":true"), "{answer}");
    }
}

/// One connection that is kept open, as a browser's is.
struct Web {
    stream: BufReader<TcpStream>,
    headers: String,
    _server: Running,
}

impl Web {
    fn start(repo: &Scratch) -> Self {
        let mut server = repo.spawn("remote --port 0 --json");
        let said =
            serde_json::from_str::<Value>(&server.lines().next().unwrap()).unwrap()["data"].take();
        let host = said["url"].as_str().unwrap().split('/').nth(2).unwrap();
        let stream = BufReader::new(TcpStream::connect(host).unwrap());
        let headers = format!("Host: {host}\r\nContent-Type: application/json\r\n");
        let mut web = Self { stream, headers, _server: server };
        web.ask("POST /api/login", &json!({ "password": said["password"] }).to_string());
        web
    }

    fn ask(&mut self, what: &str, body: &str) {
        let request = format!(
            "{what} HTTP/1.1\r\n{}Content-Length: {}\r\n\r\n{body}",
            self.headers,
            body.len()
        );
        self.stream.get_mut().write_all(request.as_bytes()).unwrap();
        let lines = self.stream.by_ref().lines().map(Result::unwrap);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        assert!(head[0].starts_with("HTTP/1.1 2"), "{what}: {head:?}");
        let header =
            |name: &str| head.iter().find_map(|line| line.strip_prefix(name)?.split(';').next());
        self.headers.extend(header("set-cookie: ").map(|cookie| format!("Cookie: {cookie}\r\n")));
        let mut body = vec![0; header("content-length: ").unwrap_or("0").parse().unwrap()];
        self.stream.read_exact(&mut body).unwrap();
    }
}

fn by_command_line(samples: &mut Samples, repo: &Scratch, round: usize) {
    let mut apply = repo.command(MFLOW);
    samples.process(
        "apply-patch",
        apply.args(["apply-patch", "--as", "cli"]),
        patch(round, "cli").as_bytes(),
    );
    for words in [
        "status",
        "doctor",
        "lock big.rs",
        "claim src/**/*.rs",
        "locks",
        "unlock",
        "log",
        "diff --last 1",
        "blame big.rs",
        "show 1",
        "undo",
        "undo --last 1",
        "overlaps",
        "events",
        "commit --agent cli -m x",
        "session create",
        "session list",
        "session search x",
        "loops list",
        "permissions",
    ] {
        samples.mflow(words, repo, words);
    }
    if round.is_multiple_of(5) {
        samples.mflow("worktree create", repo, "worktree create w");
        repo.write(format!(".mflow/worktrees/w/new{round}"), "x");
        for verb in ["status", "land w", "remove w"] {
            samples.mflow(&format!("worktree {verb}"), repo, &format!("worktree {verb}"));
        }
        samples.process("git status, to compare", repo.command("git").arg("status"), b"");
    }
}

pub fn run() {
    for size in SIZES {
        println!("  {} files, and {size} lines in the one that is edited:", size * 5);
        let names: Vec<_> =
            (0..size * 5).map(|file| format!("src/m{}/f{file}.rs", file % 97)).collect();
        let (small, big) = (source(20), source(size));
        let files = names.iter().map(|name| (name.as_str(), small.as_str()));
        let repo = Scratch::repository(
            MFLOW,
            &files.chain([("big.rs", big.as_str())]).collect::<Vec<_>>(),
        )
        .activated();
        let (mut mcp, mut web, mut samples) =
            (Mcp::start(&repo), Web::start(&repo), Samples::default());
        for round in 0..15 {
            samples.process("/bin/true", &mut repo.command("/bin/true"), b"");
            by_command_line(&mut samples, &repo, round);
            for (tool, arguments) in [
                ("status", json!({})),
                ("claim", json!({ "paths": ["src/**/*.rs"] })),
                ("locks", json!({})),
                ("unlock", json!({})),
                ("apply_patch", json!({ "patch": patch(round, "undone") })),
                ("changes", json!({})),
                ("undo", json!({})),
                ("apply_patch", json!({ "patch": patch(round, "mcp") })),
                ("commit", json!({ "message": "x" })),
            ] {
                let params = json!({ "name": tool, "arguments": arguments });
                samples.time(&format!("MCP {tool}"), || mcp.ask("tools/call", &params));
            }
            repo.pipe("apply-patch --as web", patch(round, "web")).ok();
            let change = repo.mflow("log --last 1 --json").items()[0]["id"].take();
            for (what, body) in [
                ("GET /", String::new()),
                ("GET /api/status", String::new()),
                ("GET /api/changes/1", String::new()),
                ("POST /api/actions", json!({ "undo": change }).to_string()),
            ] {
                samples.time(&format!("web {what}"), || web.ask(what, &body));
            }
        }
        samples.report();
    }
}
