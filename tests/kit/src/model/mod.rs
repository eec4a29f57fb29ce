//! A model server on loopback whose models are Rust functions.
//!
//! A conversation whose prompt has `SCRIPT:name` is answered by the script of that name. Each script
//! runs on a thread, and makes tool calls as if they were function calls.

mod request;
mod server;
mod wire;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use serde_json::Value;

pub use request::{Format, Request};
pub use wire::{SIGNATURE, THOUGHT};

const PATIENCE: Duration = Duration::from_secs(180);

pub struct ToolUse {
    pub name: String,
    pub input: Value,
}

pub fn tool(name: &str, input: Value) -> ToolUse {
    ToolUse { name: name.to_owned(), input }
}

pub enum Reply {
    Calls(Vec<ToolUse>),
    /// With signed reasoning before them.
    ReasonedCalls(Vec<ToolUse>),
    Text(String),
    /// A text whose stream ends before it is complete.
    BrokenOff,
    Error {
        status: u16,
        retry_after: Option<&'static str>,
        message: String,
    },
}

impl Reply {
    pub fn done() -> Self {
        Self::Text("done".to_owned())
    }

    pub fn call(name: &str, input: Value) -> Self {
        Self::Calls(vec![tool(name, input)])
    }
}

/// A script's side of its conversation.
pub struct Turn {
    requests: Receiver<Exchange>,
    /// The one that waits for the script's next step.
    pub request: Request,
    answer: Sender<Reply>,
}

type Exchange = (Request, Sender<Reply>);

impl Turn {
    /// Returns all that the model is then told.
    pub fn reply(&mut self, reply: Reply) -> String {
        // Its caller may have been cancelled, and another may take the conversation up.
        let _ = self.answer.send(reply);
        (self.request, self.answer) =
            self.requests.recv_timeout(PATIENCE).expect("the model is called again");
        self.request.news()
    }

    pub fn call(&mut self, name: &str, input: Value) -> String {
        self.reply(Reply::call(name, input))
    }

    /// Several calls in one response.
    pub fn calls(&mut self, calls: Vec<ToolUse>) -> String {
        self.reply(Reply::Calls(calls))
    }

    /// A last reply, to which there is no answer.
    pub fn end(&mut self, reply: Reply) {
        self.answer.send(reply).unwrap();
    }

    pub fn end_with(&mut self, name: &str, input: Value) {
        self.end(Reply::call(name, input));
    }

    /// The tools that are offered, as they are described.
    pub fn tools(&self) -> String {
        self.request.tools().to_string()
    }
}

type Rule = Arc<dyn Fn(Request) -> Reply + Send + Sync>;

#[derive(Default)]
struct Rules {
    by_name: Mutex<HashMap<String, Rule>>,
    asides: Mutex<Vec<Request>>,
}

impl Rules {
    fn answer(&self, request: Request) -> Reply {
        // Requests without tools are for titles and summaries.
        if request.tools().as_array().is_none_or(Vec::is_empty) {
            self.asides.lock().unwrap().push(request);
            return Reply::done();
        }
        let rule =
            request.script_name().and_then(|name| self.by_name.lock().unwrap().get(&name).cloned());
        rule.map_or_else(Reply::done, |rule| rule(request))
    }
}

pub struct Model {
    address: SocketAddr,
    rules: Arc<Rules>,
    _stop: tokio::sync::oneshot::Sender<()>,
}

impl Model {
    pub fn start() -> Self {
        let rules = Arc::<Rules>::default();
        let (address, _stop) = server::start(Arc::clone(&rules));
        Self { address, rules, _stop }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Answers any number of conversations, each request by itself.
    pub fn rule(&self, name: &str, rule: impl Fn(Request) -> Reply + Send + Sync + 'static) {
        self.rules.by_name.lock().unwrap().insert(name.to_owned(), Arc::new(rule));
    }

    /// Once `script` returns, the model says "done".
    pub fn script<T: Send + 'static>(
        &self,
        name: &str,
        script: impl FnOnce(&mut Turn) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let (sender, requests) = channel();
        self.rule(name, move |request| {
            let (answer, answered) = channel();
            let _ = sender.send((request, answer)).map_err(drop);
            answered.recv().unwrap_or_else(|_| Reply::done())
        });
        std::thread::spawn(move || {
            let (request, answer) = requests.recv_timeout(PATIENCE).expect("the model is called");
            script(&mut Turn { requests, request, answer })
        })
    }

    /// The requests so far that had no tools.
    pub fn asides(&self) -> Vec<Request> {
        self.rules.asides.lock().unwrap().clone()
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.rules.by_name.lock().unwrap().clear();
    }
}
