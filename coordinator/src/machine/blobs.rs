//! Committed files, as a checkout would write them.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use mflow_protocol::{limits, text};

use crate::git::{Entry, Git};
use crate::text::Content;

/// One `git cat-file` for many files, since a checkout can change thousands.
pub struct Blobs {
    child: Child,
    output: BufReader<ChildStdout>,
    /// No object has this name. Git's answer to it ends each file, whose announced size is that
    /// before line ends and filters are applied.
    end: String,
}

impl Blobs {
    pub fn start(git: &Git) -> Option<Self> {
        let mut command = git.command();
        command
            .args(["cat-file", "--batch", "--filters"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut child = command.spawn().ok()?;
        let output = BufReader::new(child.stdout.take()?);
        Some(Self { child, output, end: format!("end-{:x}", rand::random::<u128>()) })
    }

    /// `None` if git has failed, and this reader with it.
    pub fn read(&mut self, entry: &Entry) -> Option<Content> {
        // The path only selects attributes, and mustn't end the request early.
        let path = entry.path.as_str().replace(['\n', '\r'], "_");
        let request = [
            entry.object.as_bytes(),
            b" ",
            &text::decode(&path),
            b"\n",
            self.end.as_bytes(),
            b" x\n",
        ]
        .concat();
        self.child.stdin.as_mut()?.write_all(&request).ok()?;
        let mut header = Vec::new();
        self.output.read_until(b'\n', &mut header).ok()?;

        let end = format!("\n{} missing\n", self.end);
        let (mut bytes, mut hasher, mut is_large) = (Vec::new(), blake3::Hasher::new(), false);
        while !bytes.ends_with(end.as_bytes()) && bytes != end.as_bytes()[1..] {
            let chunk = self.output.fill_buf().ok().filter(|chunk| !chunk.is_empty())?;
            bytes.extend_from_slice(chunk);
            let length = chunk.len();
            self.output.consume(length);
            if bytes.len() > limits::KEPT_FILE_BYTES + end.len() {
                hasher.update(bytes.drain(..bytes.len() - end.len()).as_slice());
                is_large = true;
            }
        }
        bytes.truncate(bytes.len().saturating_sub(end.len()));
        let hash = hasher.update(&bytes).finalize();
        Some(match is_large {
            _ if header.ends_with(b" missing\n") => Content::UNKNOWN,
            true => Content::opaque(hash),
            false => Content::hashed(hash, bytes),
        })
    }
}

impl Drop for Blobs {
    fn drop(&mut self) {
        // It only reads, so there is nothing to let it finish.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
