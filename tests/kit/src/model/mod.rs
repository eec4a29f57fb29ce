//! A model server on loopback whose models are Rust functions.
//!
//! A conversation whose prompt has `SCRIPT:name` is answered by the script of that name. Each script
//! runs on a thread, and makes tool calls as if they were function calls.

mod wire;

use std::collections::HashMap;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use serde_json::Value;

use wire::Format;

const PATIENCE: Duration = Duration::from_secs(180);

pub struct ToolUse {
    pub name: String,
    pub input: Value,
}

/// A script's side of its conversation.
pub struct Turn {
    requests: Receiver<Exchange>,
    /// The request that waits for the script's next step.
    pending: Exchange,
}

struct Exchange {
    format: Format,
    body: Value,
    answer: Sender<Vec<ToolUse>>,
}

impl Turn {
    /// Returns all that the harness then tells the model.
    pub fn call(&mut self, name: &str, input: Value) -> String {
        self.calls(vec![ToolUse { name: name.to_owned(), input }])
    }

    /// Several calls in one response.
    pub fn calls(&mut self, calls: Vec<ToolUse>) -> String {
        self.pending.answer.send(calls).unwrap();
        self.pending =
            self.requests.recv_timeout(PATIENCE).expect("the harness answers a tool call");
        self.pending.format.news(&self.pending.body)
    }

    /// A last call, to which the harness has no answer.
    pub fn end_with(&mut self, name: &str, input: Value) {
        self.pending.answer.send(vec![ToolUse { name: name.to_owned(), input }]).unwrap();
    }

    /// The tools that the harness offers, as it describes them.
    pub fn tools(&self) -> String {
        self.pending.body["tools"].to_string()
    }
}

pub struct Model {
    server: Arc<tiny_http::Server>,
    scripts: Arc<Mutex<HashMap<String, Sender<Exchange>>>>,
}

impl Model {
    pub fn start() -> Self {
        let model = Self {
            server: Arc::new(tiny_http::Server::http("127.0.0.1:0").unwrap()),
            scripts: Arc::default(),
        };
        let (server, scripts) = (Arc::clone(&model.server), Arc::clone(&model.scripts));
        std::thread::spawn(move || {
            for request in server.incoming_requests() {
                let scripts = Arc::clone(&scripts);
                std::thread::spawn(move || serve(request, &scripts));
            }
        });
        model
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.server.server_addr())
    }

    /// Once `script` returns, the model says "done".
    pub fn script<T: Send + 'static>(
        &self,
        name: &str,
        script: impl FnOnce(&mut Turn) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let (sender, requests) = channel();
        self.scripts.lock().unwrap().insert(name.to_owned(), sender);
        std::thread::spawn(move || {
            let pending = requests.recv_timeout(PATIENCE).expect("the harness calls the model");
            script(&mut Turn { requests, pending })
        })
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.scripts.lock().unwrap().clear();
        self.server.unblock();
    }
}

fn serve(mut request: tiny_http::Request, scripts: &Mutex<HashMap<String, Sender<Exchange>>>) {
    let body: Value = serde_json::from_reader(request.as_reader()).unwrap_or_default();
    let Some(format) = Format::of(request.url()) else {
        return drop(request.respond(tiny_http::Response::empty(404)));
    };
    // Requests without tools are for titles and the like.
    let name = format
        .script_name(&body)
        .filter(|_| body["tools"].as_array().is_some_and(|tools| !tools.is_empty()));
    let script = name.and_then(|name| scripts.lock().unwrap().get(&name).cloned());
    let (answer, answered) = channel();
    let _ = script
        .ok_or(())
        .and_then(|script| script.send(Exchange { format, body, answer }).map_err(drop));
    let events = format.stream(&answered.recv().unwrap_or_default());
    let header = "Content-Type: text/event-stream".parse::<tiny_http::Header>().unwrap();
    let _ = request.respond(tiny_http::Response::from_string(events).with_header(header));
}
