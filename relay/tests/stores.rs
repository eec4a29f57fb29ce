//! What a relay needs of its store, of every kind.

use bytes::Bytes;
use mflow_protocol::{Timestamp, limits};
use mflow_relay::frames::{Cursor, RoomId};
use mflow_relay::store::{Sqlite, Store};

const ROOM: RoomId = [1; 32];
const OTHER: RoomId = [2; 32];

fn chain(mut head: Cursor, sizes: &[usize]) -> Vec<(Cursor, Bytes)> {
    let entry = |size: &usize| {
        let sealed = Bytes::from(vec![head.position.to_le_bytes()[0]; *size]);
        head = head.after(&sealed);
        (head, sealed)
    };
    sizes.iter().map(entry).collect()
}

async fn keeps_the_contract(store: &dyn Store) {
    let record = async || store.room(&ROOM).await.unwrap().unwrap();
    assert_eq!(store.room(&ROOM).await.unwrap(), None);
    for (room, key, time) in [(ROOM, 7, 10), (ROOM, 8, 30), (OTHER, 9, 10)] {
        store.touch(&room, &[key; 32], Timestamp(time)).await.unwrap();
    }
    let empty = record().await;
    assert_eq!(
        (empty.key, empty.head, store.room_count().await.unwrap()),
        ([7; 32], Cursor::default(), 2)
    );

    let sizes = [vec![10; 300], vec![limits::ROOM_ENTRY_BYTES.most, 0], vec![30_000; 150]].concat();
    let log = chain(Cursor::default(), &sizes);
    let mut stored = 0;
    while stored < log.len() {
        stored += store.append(&ROOM, &record().await, &log[stored..]).await.unwrap();
    }
    assert_eq!(store.append(&ROOM, &empty, &chain(empty.head, &[5])).await.unwrap(), 0);
    assert_eq!(
        (record().await.head, record().await.bytes),
        (log[451].0, sizes.iter().sum::<usize>() as u64)
    );
    let mut read = Vec::new();
    while let page @ [_, ..] = &store.read(&ROOM, read.len() as u64, 1 << 30).await.unwrap()[..] {
        read.extend_from_slice(page);
    }
    assert!(read == log);
    assert_eq!(store.read(&ROOM, 0, 1).await.unwrap(), log[..1]);
    assert!(store.read(&OTHER, 0, 100).await.unwrap().is_empty());

    let snapshot = Bytes::from(vec![3; 5 << 20]);
    store.set_snapshot(&ROOM, log[400].0, &snapshot, 302).await.unwrap();
    store.set_snapshot(&ROOM, log[350].0, b"older", 0).await.unwrap();
    assert!(store.snapshot(&ROOM).await.unwrap() == Some((log[400].0, snapshot)));
    for (position, cursor) in [(301, None), (302, Some(log[301].0)), (453, None), (u64::MAX, None)]
    {
        assert_eq!(store.cursor(&ROOM, position).await.unwrap(), cursor);
    }
    assert_eq!(record().await.bytes, 150 * 30_000);
    assert_eq!(store.append(&ROOM, &record().await, &chain(log[451].0, &[5])).await.unwrap(), 1);

    store.forget_unused(Timestamp(20)).await.unwrap();
    assert_eq!((store.room(&OTHER).await.unwrap(), record().await.head.position), (None, 453));
    store.forget_unused(Timestamp(40)).await.unwrap();
    store.touch(&ROOM, &[7; 32], Timestamp(50)).await.unwrap();
    assert_eq!((record().await, store.snapshot(&ROOM).await.unwrap()), (empty, None));
}

#[tokio::test]
async fn sqlite_keeps_the_contract() {
    keeps_the_contract(&Sqlite::open(":memory:".as_ref()).unwrap()).await;
}

#[cfg(feature = "etcd")]
#[tokio::test]
async fn etcd_keeps_the_contract_while_it_compacts() {
    use mflow_relay::store::{Etcd, EtcdAccess};

    let scratch = mflow_testkit::Scratch::folder("/bin/true", "etcd");
    let nodes = mflow_testkit::EtcdNode::cluster(
        &scratch,
        1,
        &scratch.top,
        "http",
        "--auto-compaction-retention 100ms",
    );
    let url = format!("etcd://{}/test", nodes[0].address);
    keeps_the_contract(&Etcd::open(&EtcdAccess { url, ..EtcdAccess::default() }).await.unwrap())
        .await;
}

#[cfg(feature = "etcd")]
#[tokio::test]
async fn etcds_keys_of_format_1_open_and_those_of_a_newer_one_are_refused() {
    use mflow_relay::store::{Etcd, EtcdAccess};

    const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/format-1");
    let scratch = mflow_testkit::Scratch::folder("/bin/true", "etcd");
    let nodes = mflow_testkit::EtcdNode::cluster(&scratch, 1, &scratch.top, "http", "");
    let address = &nodes[0].address;
    let read = |name| -> serde_json::Value {
        serde_json::from_slice(&std::fs::read(format!("{FIXTURE}/{name}")).unwrap()).unwrap()
    };
    let put = |key: &serde_json::Value, value: &serde_json::Value| {
        let pair = serde_json::json!({ "key": key, "value": value });
        scratch.sh(&format!("curl -sSf {address}/v3/kv/put -d '{pair}'")).ok();
    };
    let saved = read("etcd.json");
    let pairs = saved["kvs"].as_array().unwrap();
    pairs.iter().for_each(|pair| put(&pair["key"], &pair["value"]));

    let access = EtcdAccess { url: format!("etcd://{address}/rooms"), ..EtcdAccess::default() };
    let store = Etcd::open(&access).await.unwrap();
    let room = serde_json::from_value(read("room.json")["keys"]["room"].take()).unwrap();
    let (head, entries) = (
        store.room(&room).await.unwrap().unwrap().head,
        store.read(&room, 0, 1 << 20).await.unwrap(),
    );
    assert!(head.position > 3);
    assert_eq!(entries.iter().fold(Cursor::default(), |at, (_, sealed)| at.after(sealed)), head);

    // In base 64: `/rooms/store`, with format 99 and number 1.
    put(&"L3Jvb21zL3N0b3Jl".into(), &"YwE=".into());
    assert_eq!(store.steady_for().await.unwrap_err().code, mflow_protocol::Code::Upgrade);
}
