//! Rooms between machines, each a network namespace on a bridge of the test's own.

use std::sync::Barrier;
use std::time::Duration;

use mflow_client::new_id;
use mflow_protocol::{Caller, Code, LeaseKind, LockRequest, Place, Shape};
use mflow_testkit::{Relay, Running, Scratch};

use crate::MFLOW;

/// In every path, name and line that the members share.
const PRIVATE: &str = "confidential";
const FILE: &str = "confidential.txt";

/// A checkout whose `mflow` runs in a network namespace of its own.
struct Machine {
    repo: Scratch,
    namespace: Running,
}

impl Machine {
    fn new() -> Self {
        let mut repo = Scratch::repository(MFLOW, &[(FILE, "end\n")]);
        repo.sh(&format!("git config user.name {PRIVATE}")).ok();
        let mut namespace = Running::with_open_input(repo.command("unshare").args([
            "-n",
            "sh",
            "-c",
            "echo; exec cat",
        ]));
        namespace.lines().next().unwrap();
        repo.program = repo.outside("mflow-here");
        repo.write_script(
            &repo.program,
            &format!("exec nsenter -n -t {} {MFLOW} \"$@\"", namespace.pid()),
        );
        Self { repo, namespace }
    }

    fn start(&self, script: &str) -> Running {
        let script = format!("PATH=$PATH:/usr/sbin:/sbin; {script}");
        let pid = self.namespace.pid().to_string();
        let mut command = self.repo.command("nsenter");
        Running::with_open_input(command.args(["-n", "-t", &pid, "sh", "-ec", &script]))
    }

    fn run(&self, script: &str) {
        self.start(script).finish().ok();
    }

    fn relay(&self, flags: &str, addresses: usize) -> Relay {
        let flags = format!("--open --store store --listen 0.0.0.0:8787 {flags}");
        Relay::start(self.repo.command(&self.repo.program), flags.trim(), addresses)
    }

    /// Writes every packet that arrives to `../capture`.
    fn capture(&self) -> (Running, impl Sized) {
        let mut socat =
            self.start("exec socat -d -d -b 70000 -u INTERFACE:lan CREATE:../capture 2>&1");
        let mut log = socat.lines();
        assert!(log.any(|line| line.contains("starting data transfer")));
        (socat, log)
    }

    fn drop_packets(&self, which: &str) {
        self.run(&format!(
            "nft 'add table inet cut; add chain inet cut in {{ type filter hook input priority 0; }}; add rule inet cut in {which} drop'"
        ));
    }
}

/// The first machine is 10.0.0.1, and has the bridge.
fn network<const N: usize>() -> [Machine; N] {
    let machines = [(); N].map(|()| Machine::new());
    machines[0].run("ip link add name lan type bridge mcast_snooping 0");
    for (index, machine) in machines.iter().enumerate() {
        if index > 0 {
            let pid = machine.namespace.pid();
            machines[0].run(&format!(
                "ip link add name port{index} type veth peer name lan netns {pid}; ip link set dev port{index} master lan up"
            ));
        }
        machine.run(&format!(
            "ip address add 10.0.0.{}/24 dev lan; ip link set dev lan up; ip route add default dev lan",
            index + 1
        ));
    }
    machines
}

fn join(machines: [&Machine; 2], flags: &str) {
    let [first, second] = machines.map(|machine| &machine.repo);
    first
        .mflow(&format!("activate --harness none --room {PRIVATE} {flags}"))
        .ok()
        .says("is connected");
    second.pipe("join --harness none", first.mflow("invite").stdout).ok().says("1 other member");
    // A relay that has just started grants nothing for a few seconds.
    for member in [first, second] {
        member.mflow("lock first --wait -- true").ok();
    }
}

/// Both ask for each of 1,000 paths at the same moment.
fn race(machines: [&Machine; 2]) {
    let barrier = Barrier::new(2);
    let ask_for_all = |repo: &Scratch| {
        let mut client = repo.client();
        let ask = |number| {
            let path = format!("{PRIVATE}{number}").parse().unwrap();
            let places = vec![Place { root: client.worktree.root(), path, shape: Shape::File }];
            let (caller, hour) =
                (Caller::Named(PRIVATE.parse().unwrap()), Duration::from_secs(3600));
            barrier.wait();
            let answer =
                client.lock(LockRequest::new(new_id(), caller, LeaseKind::Lock, places, hour));
            answer.map(drop).map_err(|error| error.code)
        };
        (0..1000).map(ask).collect::<Vec<_>>()
    };
    let [first, second] = std::thread::scope(|scope| {
        machines
            .map(|machine| scope.spawn(|| ask_for_all(&machine.repo)))
            .map(|thread| thread.join().unwrap())
    });
    for answers in first.into_iter().zip(second) {
        assert!(
            matches!(answers, (Ok(()), Err(Code::Held)) | (Err(Code::Held), Ok(()))),
            "{answers:?}"
        );
    }
}

fn survives_cuts_and_kills(relay_flags: &str, addresses: usize, member_flags: &str) {
    let [hub, near, far] = &network();
    let relay = hub.relay(relay_flags, addresses);
    let _captures = [hub, near].map(Machine::capture);
    join([near, far], member_flags);
    race([near, far]);

    let mut edits = 0;
    let mut edit = |machine: &Machine| {
        let (agent, line) = (machine.repo.agent(PRIVATE), format!("{PRIVATE} {edits}\n"));
        let path = format!("{PRIVATE}-{edits}.txt");
        agent.write(&path, &line).passed();
        assert_eq!(machine.repo.read(&path), line);
        edits += 1;
    };
    edit(far);

    // The cut-off holder's command is stopped before anyone else is granted its lock.
    let mut command = far.repo.command(&far.repo.program);
    let mut holder = Running::with_open_input(command.args([
        "lock",
        FILE,
        "--",
        "sh",
        "-c",
        "echo $$; exec cat",
    ]));
    let pid = holder.lines().next().unwrap();
    far.drop_packets("");
    edit(far);
    near.repo.mflow(&format!("lock {FILE} --wait -- test ! -e /proc/{pid}")).ok();
    assert_ne!(holder.finish().status, 0);
    far.repo.mflow("lock other").exits(5);
    edit(far);
    far.run("nft delete table inet cut");
    near.repo.await_event("peer.joined", 2);

    near.repo.mflow("claim kept --as near").ok();
    drop(relay);
    [near, far].into_iter().for_each(&mut edit);
    let connections = [near, far].map(|machine| machine.repo.events("room.connected").len());
    let _relay = hub.relay(relay_flags, addresses);
    for (machine, earlier) in [near, far].into_iter().zip(connections) {
        machine.repo.await_event("room.connected", earlier + 1);
    }
    far.repo.mflow("lock kept").exits(1).says("near");

    near.repo.kill_coordinator();
    edit(far);
    far.repo.mflow("lock kept --wait").ok();
    edit(near);

    for machine in [hub, near] {
        let captured = machine.repo.outside("capture").metadata().unwrap().len();
        assert!(captured > 100_000, "{captured}");
        machine.repo.sh(&format!("grep -ai {PRIVATE} ../capture")).exits(1);
    }
    hub.repo.sh(&format!("grep -rai {PRIVATE} store")).exits(1);
}

#[test]
fn over_websocket() {
    survives_cuts_and_kills("", 1, "--signaling ws://10.0.0.1:8787");
}

#[test]
fn over_quic() {
    const ADDRESS: &str = "/ip4/10.0.0.1/udp/8788/quic-v1";
    survives_cuts_and_kills(&format!("--p2p {ADDRESS}"), 2, &format!("--signaling {ADDRESS}"));
}

#[test]
fn over_tcp_with_noise() {
    const ADDRESS: &str = "/ip4/10.0.0.1/tcp/8788";
    survives_cuts_and_kills(&format!("--p2p {ADDRESS}"), 2, &format!("--signaling {ADDRESS}"));
}

#[test]
fn mdns_finds_the_relay() {
    let [hub, first, second] = &network();
    let _relay = hub.relay("--p2p /ip4/0.0.0.0/udp/8788/quic-v1", 2);
    join([first, second], "--relay p2p");
    race([first, second]);
}

#[test]
fn a_relay_behind_a_firewall_is_reached_through_a_circuit_past_its_default_size() {
    let [hub, hidden, first, second] = &network();
    hidden.drop_packets("tcp flags == syn");
    let carrier = hub.relay("--p2p /ip4/10.0.0.1/tcp/8788", 2);
    let relay = hidden.relay(&format!("--p2p {}/p2p-circuit", carrier.addresses[1]), 2);
    join([first, second], &format!("--signaling {}", relay.addresses[1]));
    race([first, second]);
    assert_eq!(first.repo.events("room.disconnected").len(), 0);
}

#[test]
fn a_room_with_no_relay_named_starts_one_on_this_machine() {
    let machine = Machine::new();
    machine.run("ip link set dev lo up");
    machine.repo.mflow("activate --harness none --room solo").ok().says("alone");
    machine.repo.mflow("lock a --wait").ok();
}
