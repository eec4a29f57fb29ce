//! A real relay on loopback, and members that misbehave.

use std::sync::mpsc;

use bytes::Bytes;
use futures::SinkExt;
use mflow_protocol::limits;
use mflow_relay::client::{Access, Address, Wire};
use mflow_relay::frames::{self, Cursor, ToMember, ToRelay};
use mflow_relay::server::{self, Options};
use mflow_relay::store::Sqlite;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;

/// A way in for each transport. The relay lasts as long as the test's process.
fn relay() -> [Access; 3] {
    let (announce, addresses) = mpsc::channel();
    let options = Options {
        listen: "127.0.0.1:0".parse().unwrap(),
        tls: None,
        p2p: ["/ip4/127.0.0.1/tcp/0", "/ip4/127.0.0.1/udp/0/quic-v1"]
            .map(|address| address.parse().unwrap())
            .into(),
        identity: [1; 32],
        token: Some("token".into()),
        is_open: false,
        serves_circuits: false,
        linger: None,
    };
    std::thread::spawn(move || {
        let store = Box::new(Sqlite::open(":memory:".as_ref()).unwrap());
        let serve = server::run(options, store, std::future::pending(), |address| {
            announce.send(address).unwrap()
        });
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(serve)
    });
    [(); 3].map(|()| Access {
        address: Address::parse(&addresses.recv().unwrap()).unwrap(),
        authority: None,
        token: Some("token".into()),
        room: [2; 32],
        signing_seed: [3; 32],
    })
}

async fn join(access: &Access) -> Wire {
    access.join(Cursor::default()).await.unwrap().1
}

fn append(sealed: impl Into<Bytes>) -> Bytes {
    frames::encode(&ToRelay::Append(sealed.into()))
}

async fn refusal(access: &Access) -> String {
    access.join(Cursor::default()).await.err().unwrap().message
}

#[tokio::test]
async fn a_bad_frame_ends_its_own_connection_only() {
    let ways = relay();
    let mut bystander = join(&ways[0]).await;
    for access in &ways {
        for frame in [
            Bytes::from_static(b"\xff\xff\xff"),
            frames::encode(&access.sign(&[0; 32], Cursor::default())),
            append(vec![0; limits::ROOM_ENTRY_BYTES.most + 1]),
            append(vec![0; limits::RELAY_FRAME_BYTES.most + 1]),
        ] {
            let mut wire = join(access).await;
            // The largest is cut off while it is being sent.
            assert!(wire.send(frame).await.is_err() || access.receive(&mut wire).await.is_err());
        }
    }
    bystander.send(append("first")).await.unwrap();
    let entry = ToMember::Entry { position: 1, sealed: "first".into() };
    assert_eq!(ways[0].receive(&mut bystander).await.unwrap(), entry);
}

#[tokio::test]
async fn a_join_needs_the_token_the_rooms_key_and_this_connections_challenge() {
    for access in relay() {
        join(&access).await;
        let with_token =
            |token: Option<&str>| Access { token: token.map(Into::into), ..access.clone() };
        assert!(refusal(&with_token(None)).await.contains("needs an access token"));
        assert!(refusal(&with_token(Some("other"))).await.contains("token is wrong"));
        let stranger = Access { signing_seed: [4; 32], ..access.clone() };
        assert!(refusal(&stranger).await.contains("wrong secret"));

        let mut wire = access.connect().await.unwrap();
        let Ok(ToMember::Challenge { nonce, .. }) = access.receive(&mut wire).await else {
            panic!()
        };
        let ToRelay::Join(mut replayed) = access.sign(&[0; 32], Cursor::default()) else {
            panic!()
        };
        replayed.proof = Some(frames::token_proof("token", &nonce).into());
        wire.send(frames::encode(&ToRelay::Join(replayed))).await.unwrap();
        assert!(
            access.receive(&mut wire).await.unwrap_err().message.contains("forged or replayed")
        );
    }
}

#[tokio::test]
async fn a_browser_is_turned_away() {
    let mut request = relay()[0].address.to_string().into_client_request().unwrap();
    request.headers_mut().insert("origin", "https://example.com".parse().unwrap());
    let error = tokio_tungstenite::connect_async(request).await.unwrap_err();
    assert!(error.to_string().contains("403"), "{error}");
}

#[tokio::test]
async fn a_stalled_member_is_dropped_and_resumes_with_nothing_skipped() {
    const ENTRIES: u64 = 40_000;
    let [access, ..] = relay();
    let (mut stalled, mut busy) = (join(&access).await, join(&access).await);
    for _ in 0..ENTRIES / 100 {
        let mut batch = futures::stream::iter(vec![append(vec![7; 1024]); 100].into_iter().map(Ok));
        busy.send_all(&mut batch).await.unwrap();
        for _ in 0..100 {
            access.receive(&mut busy).await.unwrap();
        }
    }
    let (mut cursor, mut drops) = (Cursor::default(), 0);
    while cursor.position < ENTRIES {
        if let Ok(ToMember::Entry { position, sealed }) = access.receive(&mut stalled).await {
            cursor = cursor.after(&sealed);
            assert_eq!(position, cursor.position);
        } else {
            let (joined, wire) = access.join(cursor).await.unwrap();
            assert!(joined.is_resumed);
            (stalled, drops) = (wire, drops + 1);
        }
    }
    assert_eq!(drops, 1);
}

#[tokio::test]
async fn a_newcomer_or_a_member_of_another_log_starts_from_the_snapshot() {
    let [access, newcomer, _] = relay();
    let mut wire = join(&access).await;
    let at = Cursor::default().after(b"one");
    let snapshot = frames::encode(&ToRelay::Snapshot { at, sealed: "state".into() });
    for frames in [vec![append("one")], vec![snapshot, append("two")]] {
        wire.send_all(&mut futures::stream::iter(frames.into_iter().map(Ok))).await.unwrap();
        access.receive(&mut wire).await.unwrap();
    }
    for after in [Cursor::default(), Cursor::default().after(b"other")] {
        let (joined, mut wire) = newcomer.join(after).await.unwrap();
        assert!(!joined.is_resumed);
        for frame in [
            ToMember::Snapshot { at, sealed: "state".into() },
            ToMember::Entry { position: 2, sealed: "two".into() },
        ] {
            assert_eq!(newcomer.receive(&mut wire).await.unwrap(), frame);
        }
    }
}

#[tokio::test]
async fn a_frame_before_the_join_is_refused_as_soon_as_its_length_is_known() {
    for access in relay() {
        let mut wire = access.connect().await.unwrap();
        access.receive(&mut wire).await.unwrap();
        wire.send(vec![0; limits::RELAY_JOIN_BYTES + 1].into()).await.unwrap();
        let refusal = access.receive(&mut wire).await.unwrap_err().message;
        assert!(refusal.contains("too long") || refusal.contains("too big"), "{refusal}");
    }
}

#[tokio::test]
async fn half_sent_requests_are_closed_and_keep_no_member_out() {
    mflow_platform::os::allow_many_files();
    let [access, ..] = relay();
    let mut strangers = Vec::new();
    for _ in 0..=limits::RELAY_STRANGERS {
        let address = access.address.to_string().replace("ws://", "");
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.write_all(b"GET / HTTP/1.1\r\n").await.unwrap();
        strangers.push(stream);
    }
    join(&access).await;
    // The first had to make room, and the last runs out of time.
    for at in [0, limits::RELAY_STRANGERS] {
        assert_eq!(strangers[at].read(&mut [0]).await.unwrap_or(0), 0);
    }
}

#[tokio::test]
async fn a_slow_reader_gets_from_the_store_what_the_relay_would_not_hold_for_it() {
    const ENTRIES: u64 = 12;
    let [access, ..] = relay();
    let (mut slow, mut busy) = (join(&access).await, join(&access).await);
    for _ in 0..ENTRIES {
        busy.send(append(vec![7; 1 << 20])).await.unwrap();
        access.receive(&mut busy).await.unwrap();
    }
    for expected in 1..=ENTRIES + 1 {
        if expected > ENTRIES {
            busy.send(append("live again")).await.unwrap();
        }
        let frame = access.receive(&mut slow).await.unwrap();
        assert!(matches!(frame, ToMember::Entry { position, .. } if position == expected));
    }
}
