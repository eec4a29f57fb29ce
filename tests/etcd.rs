//! Relays that share their rooms through real etcd nodes.

use std::sync::atomic::{AtomicBool, Ordering};

use mflow_testkit::{EtcdNode, Relay, Running, Scratch, Signal, signal};

const MFLOW: &str = env!("CARGO_BIN_EXE_mflow");

#[test]
fn losing_the_leader_and_a_relay_under_load_never_yields_two_holders_and_grants_resume() {
    const GRANTS: usize = 60;
    let server = Scratch::folder(MFLOW, "server");
    let nodes =
        EtcdNode::cluster(&server, 3, &server.top, "http", "--auto-compaction-retention 1s");
    let is_leader = |node: &&EtcdNode| {
        server
            .sh(&format!("curl -s {}/metrics | grep -x 'etcd_server_is_leader 1'", node.address))
            .status
            == 0
    };
    let leader = nodes.iter().find(is_leader).unwrap();
    // Both relays start on the node that will die.
    let store = [leader]
        .into_iter()
        .chain(&nodes)
        .map(|node| &node.address[..])
        .collect::<Vec<_>>()
        .join(",");
    let relays = [(); 2].map(|()| {
        Relay::start(
            server.command(MFLOW),
            &format!("--listen 127.0.0.1:0 --store etcd://{store}"),
            1,
        )
    });
    let members = [0, 1, 0, 1].map(|first| {
        let repo = Scratch::repository(MFLOW, &[]);
        repo.join(
            &format!("{},{}", relays[first].addresses[0], relays[1 - first].addresses[0]),
            "",
        );
        repo
    });
    // The kernel's lock fails if two commands ever run at once.
    let section = format!(
        "mflow lock shared -- flock -nE 99 {} sleep 0.01",
        server.top.join("flock").display()
    );
    let (is_done, (granted, grants)) = (AtomicBool::new(false), std::sync::mpsc::channel());
    std::thread::scope(|scope| {
        for (index, repo) in members.iter().enumerate() {
            let (granted, is_done, section) = (granted.clone(), &is_done, &section);
            scope.spawn(move || {
                while !is_done.load(Ordering::Relaxed) {
                    granted.send((index, repo.sh(section).status)).unwrap();
                }
            });
        }
        let each_is_granted = || {
            let (mut counts, began) = ([0; 4], std::time::Instant::now());
            let mut outcomes = grants
                .iter()
                .take_while(|(_, status)| *status != 99 && began.elapsed().as_secs() < 120);
            outcomes.any(|(index, status)| {
                counts[index] += usize::from(status == 0);
                counts.iter().all(|count| *count >= GRANTS)
            })
        };
        let before = each_is_granted();
        for pid in [leader.process.pid(), relays[0].process.pid()] {
            signal(pid, Signal::KILL);
        }
        let after = each_is_granted();
        is_done.store(true, Ordering::Relaxed);
        assert_eq!((before, after), (true, true));
    });
    assert!(grants.try_iter().all(|(_, status)| status != 99));
}

#[test]
fn a_relay_logs_in_over_tls_and_says_what_is_wrong_otherwise() {
    let server = Scratch::folder(MFLOW, "server");
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    server.write("cert.pem", made.cert.pem());
    server.write("key.pem", made.signing_key.serialize_pem());
    let nodes = EtcdNode::cluster(
        &server,
        1,
        &server.top,
        "https",
        "--cert-file cert.pem --key-file key.pem",
    );
    let address = &nodes[0].address;
    for (call, body) in [
        ("user/add", r#"{"name":"root","password":"open sesame"}"#),
        ("role/add", r#"{"name":"root"}"#),
        ("user/grant", r#"{"user":"root","role":"root"}"#),
        ("enable", "{}"),
    ] {
        server.sh(&format!("curl -sS --fail-with-body --cacert cert.pem https://{address}/v3/auth/{call} -d '{body}'")).ok();
    }
    let flags = format!("--listen 127.0.0.1:0 --store etcds://{address}");
    let relay = |password| {
        let mut command = server.command(MFLOW);
        command.envs([
            ("MFLOW_ETCD_CA", "cert.pem"),
            ("MFLOW_ETCD_USER", "root"),
            ("MFLOW_ETCD_PASSWORD", password),
        ]);
        command
    };
    Running::start(relay("wrong").arg("relay").args(flags.split(' ')), b"")
        .finish()
        .exits(5)
        .says("password");
    server.mflow(&format!("relay {flags}")).exits(5).says("can't use etcd");
    let (relay, repo) =
        (Relay::start(relay("open sesame"), &flags, 1), Scratch::repository(MFLOW, &[]));
    repo.join(&relay.addresses[0], "");
    repo.mflow("lock a -- true").ok();
}
