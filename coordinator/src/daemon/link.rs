//! Keeps a member connected to its relay.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use futures::{SinkExt, StreamExt};
use mflow_protocol::{Code, Error, Result};
use mflow_relay::client::{Access, Wire};
use mflow_relay::frames::{self, Cursor, Joined, ToMember, ToRelay};
use tokio::sync::{mpsc, oneshot};

use super::Input;

/// More than this unsent means a connection that is as good as dead.
const UNSENT_FRAMES: usize = 65_536;

pub enum LinkInput {
    /// Dropping the sender hangs up.
    Joined(Joined, mpsc::Sender<ToRelay>),
    Frame(ToMember),
    /// The member answers with the cursor to resume from.
    Down(Error, oneshot::Sender<Cursor>),
}

/// Each failure leads to the next relay. With `local_relay`, that program is run as a relay whenever none answers.
pub async fn run(accesses: Vec<Access>, local_relay: Option<PathBuf>, inputs: mpsc::Sender<Input>) {
    const SHORTEST: Duration = Duration::from_millis(50);
    const LONGEST: Duration = Duration::from_secs(1);
    const REFUSED: Duration = Duration::from_secs(10);
    let (mut cursor, mut pause) = (Cursor::default(), SHORTEST);
    let mut untried = accesses.len();
    for access in accesses.iter().cycle() {
        let began = Instant::now();
        let mut joined = access.join(cursor).await;
        if let (Err(Error { code: Code::Unavailable, .. }), Some(program)) = (&joined, &local_relay)
        {
            let program = program.clone();
            let _ = tokio::task::spawn_blocking(move || start_relay(&program)).await;
            joined = access.join(cursor).await;
        }
        // The room is out of reach only once every relay is.
        untried -= 1;
        if joined.is_err() && untried > 0 {
            continue;
        }
        untried = accesses.len();
        let error = match joined {
            Ok((joined, wire)) => relay_frames(access, joined, wire, &inputs)
                .await
                .err()
                .unwrap_or_else(|| access.unreachable(&"the connection was given up")),
            Err(error) => error,
        };
        pause = match error.code {
            Code::Refused | Code::Upgrade => REFUSED,
            _ if began.elapsed() > LONGEST => SHORTEST,
            _ => LONGEST.min(pause * 2),
        };
        let (sender, answer) = oneshot::channel();
        let _ = inputs.send(Input::Link(LinkInput::Down(error, sender).into())).await;
        let Ok(resume_at) = answer.await else { return };
        cursor = resume_at;
        // A whole team loses its relay at once, and shouldn't come back at once.
        tokio::time::sleep(pause.mul_f64(rand::random_range(0.5..1.0))).await;
    }
}

/// Returns once it listens, or has failed, as it does when another has just started.
fn start_relay(program: &std::path::Path) {
    let mut command = Command::new(program);
    command
        .args(["relay", "--on-demand"])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    if let Ok(mut child) = command.spawn() {
        let _ = child.stdout.as_mut().map(|stdout| std::io::Read::read(stdout, &mut [0; 256]));
        std::thread::spawn(move || child.wait());
    }
}

async fn relay_frames(
    access: &Access,
    joined: Joined,
    wire: Wire,
    inputs: &mpsc::Sender<Input>,
) -> Result<()> {
    let (sender, mut outgoing) = mpsc::channel(UNSENT_FRAMES);
    let (mut writer, mut reader) = wire.split();
    let pass_on = async |input: LinkInput| {
        inputs.send(Input::Link(input.into())).await.map_err(|error| access.unreachable(&error))
    };
    pass_on(LinkInput::Joined(joined, sender)).await?;
    let write = async {
        // Whatever is queued goes out in one write.
        let mut frames = futures::stream::poll_fn(|context| outgoing.poll_recv(context))
            .map(|frame| Ok(frames::encode(&frame)));
        writer.send_all(&mut frames).await.map_err(|error| access.unreachable(&error))
    };
    let read = async {
        loop {
            const LONGEST_SILENCE: Duration = Duration::from_secs(15);
            let frame = tokio::time::timeout(LONGEST_SILENCE, access.receive(&mut reader)).await;
            pass_on(LinkInput::Frame(
                frame.map_err(|_| access.unreachable(&"it has gone silent"))??,
            ))
            .await?;
        }
    };
    tokio::select! {
        written = write => written,
        read = read => read,
    }
}
