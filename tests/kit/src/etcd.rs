//! Real etcd nodes on loopback.

use std::net::TcpListener;
use std::path::Path;

use crate::{Running, Scratch};

pub struct EtcdNode {
    /// For clients, as `HOST:PORT`.
    pub address: String,
    pub process: Running,
    _data: tempfile::TempDir,
}

impl EtcdNode {
    /// Returns once all are ready. Their data goes under `parent`, and `flags` are split at spaces.
    pub fn cluster(
        scratch: &Scratch,
        size: usize,
        parent: &Path,
        scheme: &str,
        flags: &str,
    ) -> Vec<Self> {
        let free: Vec<_> =
            (0..2 * size).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()).collect();
        let free: Vec<_> =
            free.into_iter().map(|it| it.local_addr().unwrap().to_string()).collect();
        let (clients, peers) = free.split_at(size);
        let all = peers.iter().enumerate().map(|(index, peer)| format!("n{index}=http://{peer}"));
        let all = all.collect::<Vec<_>>().join(",");
        let start = |(index, (address, peer)): (usize, (&String, &String))| {
            let data = tempfile::tempdir_in(parent).unwrap();
            let script = format!(
                "exec etcd --name n{index} --data-dir {} --initial-cluster {all} {flags} \
                 --listen-client-urls {scheme}://{address} --advertise-client-urls {scheme}://{address} \
                 --listen-peer-urls http://{peer} --initial-advertise-peer-urls http://{peer} 2>&1",
                data.path().display()
            );
            let process = Running::with_open_input(scratch.command("sh").args(["-c", &script]));
            Self { address: address.clone(), process, _data: data }
        };
        let mut nodes: Vec<_> = clients.iter().zip(peers).enumerate().map(start).collect();
        for node in &mut nodes {
            let mut log = node.process.lines();
            assert!(
                log.any(|line| line.contains("ready to serve client")),
                "this needs etcd on the PATH"
            );
            std::thread::spawn(move || log.count());
        }
        nodes
    }
}
