//! Output of any length, in bounded memory.

use std::collections::VecDeque;

/// Keeps the start and the end, where a command says what it does and how that went.
pub struct Clip {
    half: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped: usize,
}

impl Clip {
    pub fn new(most_bytes: usize) -> Self {
        Self { half: most_bytes / 2, head: Vec::new(), tail: VecDeque::new(), dropped: 0 }
    }

    pub fn of(text: &str, most_bytes: usize) -> String {
        let mut clip = Self::new(most_bytes);
        clip.add(text.as_bytes());
        clip.text()
    }

    pub fn add(&mut self, bytes: &[u8]) {
        let (start, rest) = bytes.split_at(bytes.len().min(self.half - self.head.len()));
        self.head.extend(start);
        self.tail.extend(rest);
        let excess = self.tail.len().saturating_sub(self.half);
        self.tail.drain(..excess);
        self.dropped += excess;
    }

    pub fn text(mut self) -> String {
        if self.dropped > 0 {
            self.head.extend(format!("\n[… {} bytes left out …]\n", self.dropped).bytes());
        }
        self.head.extend(self.tail);
        String::from_utf8_lossy(&self.head).into_owned()
    }
}
