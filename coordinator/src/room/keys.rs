//! A room's secret, and the keys that come from it.

use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use data_encoding::HEXLOWER;
use mflow_protocol::{Error, Result};
use mflow_relay::frames::RoomId;
use serde::{Deserialize, Serialize};

const PREFIX: &str = "mflow-";
const NONCE: usize = 24;

/// `mflow-KEY`, `mflow-KEY-GENERATION` once it has been rotated, or any passphrase.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret(String);

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("[redacted]")
    }
}

impl Secret {
    pub fn generate() -> Self {
        Self(format!("{PREFIX}{}", HEXLOWER.encode(&rand::random::<[u8; 32]>())))
    }

    /// The generation makes it another room, whatever the old secret's holders do.
    pub fn generate_rotated() -> Self {
        Self(format!("{}-{:08x}", Self::generate().0, rand::random::<u32>()))
    }

    pub fn new(text: &str) -> Result<Self> {
        const SHORTEST: usize = 8;
        match text.trim() {
            text if text.chars().count() < SHORTEST => {
                Err(Error::usage(format!("a room's secret needs at least {SHORTEST} characters"))
                    .hint("unset MFLOW_SECRET to have one generated"))
            }
            text => Ok(Self(text.to_owned())),
        }
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }

    /// Slow for a passphrase, on purpose, so the result is stored.
    pub fn keys(&self, room: &str) -> Keys {
        let generated = self.0.strip_prefix(PREFIX).and_then(|rest| {
            let (key, generation) = rest.split_once('-').unwrap_or((rest, ""));
            Some((<[u8; 32]>::try_from(HEXLOWER.decode(key.as_bytes()).ok()?).ok()?, generation))
        });
        let id = blake3::derive_key(
            "mflow room id 1",
            format!("{room}\0{}", generated.map_or("", |(_, generation)| generation)).as_bytes(),
        );
        let root = generated.map_or_else(
            || {
                let mut stretched = [0; 32];
                argon2::Argon2::default()
                    .hash_password_into(self.0.as_bytes(), &id, &mut stretched)
                    .expect("the salt and output have valid lengths");
                stretched
            },
            |(key, _)| key,
        );
        let derive = |purpose| blake3::derive_key(purpose, &[root, id].concat());
        Keys {
            room: id,
            signing: derive("mflow room signing key 1"),
            sealing: derive("mflow room sealing key 1"),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Keys {
    pub room: RoomId,
    pub signing: [u8; 32],
    sealing: [u8; 32],
}

impl Keys {
    /// `kind` keeps an entry from passing for a snapshot.
    pub fn seal(&self, kind: &str, plain: &[u8]) -> Vec<u8> {
        let nonce: [u8; NONCE] = rand::random();
        let sealed = XChaCha20Poly1305::new(&self.sealing.into())
            .encrypt(&nonce.into(), Payload { msg: plain, aad: kind.as_bytes() });
        [&nonce[..], &sealed.expect("an entry is far below the cipher's limit")].concat()
    }

    /// `None` for anything that no member sealed.
    pub fn open(&self, kind: &str, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, msg) = sealed.split_first_chunk::<NONCE>()?;
        XChaCha20Poly1305::new(&self.sealing.into())
            .decrypt(&(*nonce).into(), Payload { msg, aad: kind.as_bytes() })
            .ok()
    }
}
