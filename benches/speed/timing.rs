//! Interleaved samples, and their medians.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use mflow_testkit::{Call, Scratch};
use serde_json::{Value, json};

/// Samples by name, in the order in which the names first came.
#[derive(Default)]
pub struct Samples(Vec<(String, Vec<Duration>)>);

impl Samples {
    pub fn add(&mut self, name: &str, sample: Duration) {
        match self.0.iter_mut().find(|(other, _)| other == name) {
            Some((_, samples)) => samples.push(sample),
            None => self.0.push((name.to_owned(), vec![sample])),
        }
    }

    pub fn time<T>(&mut self, name: &str, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        self.add(name, start.elapsed());
        result
    }

    /// From spawn to exit, with `input` on stdin. It must succeed.
    pub fn process(&mut self, name: &str, command: &mut Command, input: &[u8]) -> Vec<u8> {
        let output = self.time(name, || {
            let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            // `true` exits without reading.
            let _ = child.stdin.take().unwrap().write_all(input);
            child.wait_with_output().unwrap()
        });
        assert!(output.status.success(), "{name}: {output:?}");
        output.stdout
    }

    /// The hook as `activate` installs it for Claude Code. It must have nothing to say.
    pub fn hook(&mut self, name: &str, repo: &Scratch, payload: &Value) {
        let mut command = repo.hook();
        command.env("CLAUDE_PID", std::process::id().to_string());
        let answer = self.process(name, &mut command, payload.to_string().as_bytes());
        assert_eq!(String::from_utf8_lossy(&answer), "", "{name}");
    }

    /// Both hooks of a call, with the tool run between them.
    pub fn call(&mut self, name: &str, repo: &Scratch, call: &Call) {
        self.hook(&format!("{name}, before"), repo, &call.payload("PreToolUse", json!(null)));
        let response = call.run();
        self.hook(&format!("{name}, after"), repo, &call.payload("PostToolUse", response));
    }

    /// `words` are split at spaces.
    pub fn mflow(&mut self, name: &str, repo: &Scratch, words: &str) {
        self.process(
            name,
            repo.command(&repo.program).args(words.split(' ')).stderr(Stdio::piped()),
            b"",
        );
    }

    /// In microseconds.
    fn percentile(&self, name: &str, percent: usize) -> f64 {
        let mut samples = self.0.iter().find(|(other, _)| other == name).unwrap().1.clone();
        samples.sort_unstable();
        samples[(samples.len() * percent / 100).min(samples.len() - 1)].as_secs_f64() * 1e6
    }

    pub fn median(&self, name: &str) -> f64 {
        self.percentile(name, 50)
    }

    pub fn slowest(&self, name: &str) -> f64 {
        self.percentile(name, 100)
    }

    /// Each median, and its ratio to the first.
    pub fn report(&self) {
        for (name, _) in &self.0 {
            let (median, slow) = (self.median(name), self.percentile(name, 99));
            let ratio = median / self.median(&self.0[0].0);
            println!("  {name:52} {median:9.1} µs  {ratio:6.2}×   (p99 {slow:.0} µs)");
        }
    }
}

/// Source-like text, whose first line is `// 0`.
pub fn source(lines: usize) -> String {
    let line = |number: usize| {
        format!(
            "    let value_{number} = compute({}, \"{:x}\");\n",
            number * 7919 % 1000,
            number.wrapping_mul(2_654_435_761)
        )
    };
    std::iter::once("// 0\n".to_owned()).chain((1..lines).map(line)).collect()
}

/// A field of `/proc/PID/status`, or `Pss`, in MiB. A process that has just ended has none.
pub fn memory(pid: u32, field: &str) -> f64 {
    let file = if field == "Pss" { "smaps_rollup" } else { "status" };
    let status = std::fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap_or("0");
    line.trim_matches([':', '\t', ' ', 'k', 'B']).parse::<f64>().unwrap() / 1024.0
}

/// The nanoseconds for which any of its threads has run.
pub fn cpu_time(pid: u32) -> u64 {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    threads
        .filter_map(|thread| {
            std::fs::read_to_string(thread.path().join("schedstat"))
                .ok()?
                .split(' ')
                .next()?
                .parse::<u64>()
                .ok()
        })
        .sum()
}
