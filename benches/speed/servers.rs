//! Redis and PostgreSQL on Unix sockets, each through the least client that its protocol allows.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use mflow_testkit::{Running, Scratch, Signal, await_exit, signal};

use crate::lockers::{Locker, Release};

fn start(scratch: &Scratch, script: &str, when_ready: &str) -> Running {
    let mut process = Running::with_open_input(scratch.command("sh").args(["-c", script]));
    let mut log = process.lines();
    assert!(log.any(|line| line.to_lowercase().contains(when_ready)), "this failed: {script}");
    std::thread::spawn(move || log.count());
    process
}

pub struct Redis {
    socket: PathBuf,
    _process: Running,
}

struct RedisClient(BufReader<UnixStream>);

impl RedisClient {
    fn send(&mut self, words: &[&str]) {
        let word = |word: &&str| format!("${}\r\n{word}\r\n", word.len());
        let command = format!("*{}\r\n{}", words.len(), words.iter().map(word).collect::<String>());
        self.0.get_mut().write_all(command.as_bytes()).unwrap();
    }

    /// Returns the last.
    fn read_lines(&mut self, count: usize) -> String {
        let lines = self.0.by_ref().lines().take(count);
        lines.map(Result::unwrap).last().unwrap_or_default()
    }
}

impl Redis {
    /// With `is_durable`, its locks outlast `kill -9`, as mflow's do.
    pub fn start(scratch: &Scratch, is_durable: bool) -> Self {
        let log = if is_durable { "yes" } else { "no" };
        let script = format!(
            "exec redis-server --port 0 --unixsocket redis-{log} --save '' --appendonly {log} --appendfsync no"
        );
        let _process = start(scratch, &script, "ready to accept");
        Self { socket: scratch.top.join(format!("redis-{log}")), _process }
    }

    fn connect(&self) -> RedisClient {
        RedisClient(BufReader::new(UnixStream::connect(&self.socket).unwrap()))
    }

    pub fn locker(&self, release: Release) -> Locker {
        let (mut client, mut unread) = (self.connect(), 0);
        Box::new(move |name, when_held| {
            client.send(&["SET", name, "holder", "NX", "PX", "30000"]);
            assert_eq!(client.read_lines(unread + 1), "+OK");
            when_held();
            client.send(&["DEL", name]);
            unread = usize::from(release == Release::Pipelined);
            client.read_lines(1 - unread);
        })
    }

    /// They wait with `BLPOP` for the one token of a list.
    pub fn queue(&self, count: usize) -> Vec<Locker> {
        let mut first = self.connect();
        first.send(&["RPUSH", "queue", "token"]);
        first.read_lines(1);
        let locker = |mut client: RedisClient| -> Locker {
            Box::new(move |_, when_held| {
                client.send(&["BLPOP", "queue", "0"]);
                assert_eq!(client.read_lines(5), "token");
                when_held();
                client.send(&["RPUSH", "queue", "token"]);
                client.read_lines(1);
            })
        };
        (0..count).map(|_| locker(self.connect())).collect()
    }
}

pub struct Postgres {
    socket: PathBuf,
    process: Running,
}

fn message(kind: &[u8], body: &[u8]) -> Vec<u8> {
    [kind, &u32::try_from(body.len() + 4).unwrap().to_be_bytes(), body].concat()
}

/// Sends `messages`, and reads until the server is ready for more.
fn exchange(stream: &mut BufReader<UnixStream>, messages: &[Vec<u8>]) {
    stream.get_mut().write_all(&messages.concat()).unwrap();
    let mut head = [0; 5];
    while head[0] != b'Z' {
        stream.read_exact(&mut head).unwrap();
        let mut body = vec![0; u32::from_be_bytes(*head.last_chunk().unwrap()) as usize - 4];
        stream.read_exact(&mut body).unwrap();
        assert_ne!(head[0], b'E', "{}", body.escape_ascii());
    }
}

impl Postgres {
    pub fn start(scratch: &Scratch) -> Self {
        // It refuses to run as root, so it is given another user's number.
        let script = "PATH=$(pg_config --bindir):$PATH; exec unshare --map-user=1 sh -c \
            'initdb -N -U bench data >/dev/null && exec postgres -D data -k $PWD -h \"\" 2>&1'";
        let process = start(scratch, script, "ready to accept");
        Self { socket: scratch.top.join(".s.PGSQL.5432"), process }
    }

    pub fn locker(&self) -> Locker {
        let mut stream = BufReader::new(UnixStream::connect(&self.socket).unwrap());
        exchange(&mut stream, &[message(b"", b"\0\x03\0\0user\0bench\0database\0postgres\0\0")]);
        for verb in ["lock", "unlock"] {
            let statement = format!("{verb}\0SELECT pg_advisory_{verb}(hashtext($1))\0\0\0");
            exchange(&mut stream, &[message(b"P", statement.as_bytes()), message(b"S", b"")]);
        }
        let mut run = move |verb: &str, name: &str| {
            let length = u32::try_from(name.len()).unwrap().to_be_bytes();
            let bind = [b"\0", verb.as_bytes(), b"\0\0\0\0\x01", &length, name.as_bytes(), b"\0\0"];
            let steps = [message(b"B", &bind.concat()), message(b"E", &[0; 5]), message(b"S", b"")];
            exchange(&mut stream, &steps);
        };
        Box::new(move |name, when_held| {
            run("lock", name);
            when_held();
            run("unlock", name);
        })
    }
}

impl Drop for Postgres {
    /// Killing it would leave its shared memory behind.
    fn drop(&mut self) {
        signal(self.process.pid(), Signal::QUIT);
        await_exit(self.process.pid());
    }
}
