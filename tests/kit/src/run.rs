//! Processes, and what they printed.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal};
use serde_json::Value;

#[derive(Debug)]
pub struct Run {
    /// As a shell reports it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in {self:#?}"
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Vec<Value> {
        self.stdout
            .lines()
            .map(|line| {
                serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {self:#?}"))
            })
            .collect()
    }

    /// The data of the last line.
    #[track_caller]
    pub fn data(&self) -> Value {
        self.json().pop().unwrap_or_else(|| panic!("no result: {self:#?}"))["data"].take()
    }

    #[track_caller]
    pub fn id(&self) -> String {
        self.data()["id"].as_str().unwrap_or_else(|| panic!("no id: {self:#?}")).to_owned()
    }

    /// The data of each line with that event.
    #[track_caller]
    pub fn events(&self, name: &str) -> Vec<Value> {
        let named = self.json().into_iter().filter(|line| line["event"] == name);
        named.map(|mut line| line["data"].take()).collect()
    }

    #[track_caller]
    pub fn items(&self) -> Vec<Value> {
        self.data()["items"].as_array().unwrap_or_else(|| panic!("no items: {self:#?}")).clone()
    }
}

/// Killed if it is dropped.
pub struct Running(Option<Child>);

impl Running {
    pub fn start(command: &mut Command, input: &[u8]) -> Self {
        let mut running = Self::with_open_input(command);
        // It may exit without reading.
        let _ = running.child().stdin.take().unwrap().write_all(input);
        running
    }

    /// Its input ends when it is finished.
    pub fn with_open_input(command: &mut Command) -> Self {
        Self(Some(
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap(),
        ))
    }

    fn child(&mut self) -> &mut Child {
        self.0.as_mut().unwrap()
    }

    pub fn pid(&self) -> u32 {
        self.0.as_ref().unwrap().id()
    }

    pub fn send(&mut self, line: &str) {
        writeln!(self.child().stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub fn lines(&mut self) -> impl Iterator<Item = String> + use<> {
        BufReader::new(self.child().stdout.take().unwrap()).lines().map_while(Result::ok)
    }

    pub fn finish(mut self) -> Run {
        let output = self.0.take().unwrap().wait_with_output().unwrap();
        let signal = std::os::unix::process::ExitStatusExt::signal(&output.status);
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Run {
            status: output.status.code().or(signal.map(|signal| 128 + signal)).unwrap(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

pub fn signal(pid: u32, signal: Signal) {
    rustix::process::kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal).unwrap();
}

#[track_caller]
pub fn await_exit(pid: u32) {
    if let Ok(mut exit) = waitpid_any::WaitHandle::open(pid.cast_signed()) {
        assert!(
            exit.wait_timeout(Duration::from_secs(60)).unwrap().is_some(),
            "process {pid} is still running"
        );
    }
}
