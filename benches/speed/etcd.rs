//! One etcd node, and its lock service over gRPC.

use std::net::TcpListener;

use bytes::Bytes;
use mflow_testkit::{Running, Scratch};

pub struct Etcd {
    address: String,
    _process: Running,
    _data: tempfile::TempDir,
}

impl Etcd {
    /// It syncs every change to a folder under `parent`.
    pub fn start(scratch: &Scratch, parent: &str) -> Self {
        let free = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [address, peers] = free.map(|listener| listener.local_addr().unwrap().to_string());
        let data = tempfile::tempdir_in(parent).unwrap();
        let script = format!(
            "exec etcd --data-dir {} --listen-client-urls http://{address} --advertise-client-urls http://{address} --listen-peer-urls http://{peers} 2>&1",
            data.path().display()
        );
        let mut process = Running::with_open_input(scratch.command("sh").args(["-c", &script]));
        let mut log = process.lines();
        assert!(
            log.any(|line| line.contains("ready to serve client")),
            "this needs etcd on the PATH"
        );
        std::thread::spawn(move || log.count());
        Self { address, _process: process, _data: data }
    }

    /// A connection with a lease, from 1 to 127, of its own. The closure locks a name and unlocks it.
    pub fn locker(&self, lease: u8) -> impl FnMut(&str, &mut dyn FnMut()) + Send + use<> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let stream = runtime.block_on(tokio::net::TcpStream::connect(&self.address)).unwrap();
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
