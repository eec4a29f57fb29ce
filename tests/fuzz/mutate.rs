//! Seeded damage to valid inputs.

use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

const SIGNS: [&str; 36] = [
    "\n",
    "\r\n",
    "\0",
    "\t",
    " ",
    "\"",
    "'",
    "\\",
    "`",
    "$(",
    "${",
    "$((",
    "(",
    ")",
    "{",
    "}",
    "[",
    "]",
    "<<",
    ">",
    "|",
    ";",
    "*",
    "..",
    "/",
    "-",
    "@@",
    "é",
    "\u{FEFF}",
    "\u{10FFFF}",
    "0",
    "-1",
    "4294967296",
    "18446744073709551615",
    "{1..99999999}",
    "99999999999999999999999",
];

pub struct Mutator(pub ChaCha8Rng);

impl Mutator {
    pub fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        items.choose(&mut self.0).unwrap()
    }

    fn span(&mut self, length: usize) -> std::ops::Range<usize> {
        let start = self.0.random_range(0..=length);
        start..length.min(start + self.0.random_range(0..24))
    }

    /// One of `corpus`, with a few cuts, repeats, signs, and pieces of the others.
    pub fn bytes(&mut self, corpus: &[impl AsRef<[u8]>]) -> Vec<u8> {
        let mut bytes = self.pick(corpus).as_ref().to_vec();
        for _ in 0..self.0.random_range(1..5) {
            let (span, other) = (self.span(bytes.len()), self.pick(corpus).as_ref());
            let (span, new) = match self.0.random_range(0..7) {
                0 => (span, Vec::new()),
                1 => (span.clone(), bytes[span].repeat(*self.pick(&[2, 3, 5]))),
                2 => (span, other[self.span(other.len())].to_vec()),
                3 => (span.start..bytes.len(), Vec::new()),
                4 => (span.start..span.end.min(span.start + 1), vec![self.0.random()]),
                _ => (span.start..span.start, self.pick(&SIGNS).as_bytes().to_vec()),
            };
            bytes.splice(span, new);
        }
        bytes
    }

    pub fn text(&mut self, corpus: &[impl AsRef<[u8]>]) -> String {
        String::from_utf8_lossy(&self.bytes(corpus)).into_owned()
    }

    /// Changes one value somewhere inside, so that the result still gets past the parser.
    pub fn json(&mut self, value: &mut Value) {
        let mut inner: Vec<&mut Value> = match value {
            Value::Array(items) if self.0.random_bool(0.9) => items.iter_mut().collect(),
            Value::Object(fields) if self.0.random_bool(0.97) => fields.values_mut().collect(),
            Value::String(text) if self.0.random_bool(0.9) => return *text = self.text(&[&text]),
            Value::Bool(flag) => return *flag = !*flag,
            Value::Array(items) => return items.extend_from_within(..),
            _ => {
                let numbers = [0, 1, 2, u32::MAX.into(), u64::MAX / 2, u64::MAX / 2 + 1, u64::MAX];
                let others = [json!(null), json!(""), json!([]), json!({}), json!(-1)];
                let number = json!(self.pick(&numbers));
                return *value =
                    if self.0.random_bool(0.8) { number } else { self.pick(&others).clone() };
            }
        };
        if !inner.is_empty() {
            let chosen = self.0.random_range(0..inner.len());
            self.json(inner.swap_remove(chosen));
        }
    }
}
