//! One etcd node, and its lock service over gRPC.

use bytes::Bytes;
use mflow_testkit::{EtcdNode, Scratch};

pub struct Etcd(EtcdNode);

impl Etcd {
    /// It syncs every change to a folder under `parent`.
    pub fn start(scratch: &Scratch, parent: &str) -> Self {
        Self(EtcdNode::cluster(scratch, 1, parent.as_ref(), "http", "").remove(0))
    }

    /// A connection with a lease, from 1 to 127, of its own. The closure locks a name and unlocks it.
    pub fn locker(&self, lease: u8) -> impl FnMut(&str, &mut dyn FnMut()) + Send + use<> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let stream = runtime.block_on(tokio::net::TcpStream::connect(&self.0.address)).unwrap();
        stream.set_nodelay(true).unwrap();
        let (mut sender, connection) = runtime.block_on(h2::client::handshake(stream)).unwrap();
        runtime.spawn(connection);
        let mut call = move |method: &str, message: &[u8]| {
            runtime.block_on(async {
                let request = http::Request::post(format!("http://etcd/{method}"))
                    .header("content-type", "application/grpc");
                let (response, mut body) =
                    sender.send_request(request.body(()).unwrap(), false).unwrap();
                let frame = [&[0, 0, 0, 0, u8::try_from(message.len()).unwrap()], message].concat();
                body.send_data(Bytes::from(frame), true).unwrap();
                let mut response = response.await.unwrap().into_body();
                while let Some(data) = response.data().await {
                    response.flow_control().release_capacity(data.unwrap().len()).unwrap();
                }
                assert_eq!(response.trailers().await.unwrap().unwrap()["grpc-status"], "0");
            })
        };
        // Protobuf: 0x08 and 0x10 start the numbers in fields 1 and 2, and 0x0a the bytes in field 1.
        let name_field = |name: &str| [&[0x0a, name.len() as u8], name.as_bytes()].concat();
        call("etcdserverpb.Lease/LeaseGrant", &[0x08, 127, 0x10, lease]);
        move |name, when_held| {
            call("v3lockpb.Lock/Lock", &[name_field(name), vec![0x10, lease]].concat());
            when_held();
            call("v3lockpb.Lock/Unlock", &name_field(&format!("{name}/{lease:x}")));
        }
    }
}
