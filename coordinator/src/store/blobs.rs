//! File content, by hash.

use mflow_protocol::{Hash, Result, Timestamp, Version, limits};
use mflow_text::Content;
use rusqlite::params;

use super::{Store, corrupt};

pub const LEVEL: i32 = 1;

/// Content that is compressed and ready to be kept.
pub struct Packed(Hash, Vec<u8>);

impl Store {
    /// Does the slow part of [`Store::keep`] in advance. `None` if there is nothing to do.
    pub fn pack(&self, content: &Content) -> Result<Option<Packed>> {
        let Some((hash, bytes)) = content.version().zip(content.bytes()) else { return Ok(None) };
        let is_kept =
            self.number("SELECT 1 FROM versions WHERE hash = ?1", [hash.as_bytes()])? == 1;
        let compress =
            || zstd::bulk::compress(bytes, LEVEL).expect("the output buffer fits any input");
        Ok((!is_kept).then(|| Packed(hash, compress())))
    }

    /// Replaces those that it was handed before.
    pub fn set_packed(&mut self, all: Vec<Packed>) {
        self.packed = all.into_iter().map(|Packed(hash, data)| (hash, data)).collect();
    }

    /// Keeps the bytes of `content`, if it has any, and marks them as in use.
    pub fn keep(&mut self, content: &Content, now: Timestamp) -> Result<()> {
        let Some(hash) = content.version() else { return Ok(()) };
        let (packed, hash) = (self.packed.remove(&hash), hash.as_bytes());
        let known =
            self.write("UPDATE versions SET used = ?2 WHERE hash = ?1", params![hash, now.0])?;
        if let (0, Some(bytes)) = (known, content.bytes()) {
            let data = packed.unwrap_or_else(|| {
                self.compressor.compress(bytes).expect("the output buffer fits any input")
            });
            self.kept_bytes += data.len() as u64;
            self.write("INSERT INTO blobs (data) VALUES (?1)", [data])?;
            self.write(
                "INSERT INTO versions VALUES (?1, last_insert_rowid(), ?2)",
                params![hash, now.0],
            )?;
        }
        Ok(())
    }

    /// Opaque if its bytes were too large to keep, or have been pruned.
    pub fn content(&self, version: Version) -> Result<Content> {
        let Some(hash) = version else { return Ok(Content::ABSENT) };
        if self.allowance() < usize::MAX {
            // Even fetching it may take too long.
            let sql = "SELECT length(data) FROM versions JOIN blobs ON id = blob WHERE hash = ?1";
            self.spend(
                usize::try_from(self.number(sql, [hash.as_bytes()])?).unwrap_or(usize::MAX),
            )?;
        }
        let sql = "SELECT data FROM versions JOIN blobs ON id = blob WHERE hash = ?1";
        let Some(data) = self.row(sql, [hash.as_bytes()], |row| row.get::<_, Vec<u8>>(0))? else {
            return Ok(Content::opaque(hash));
        };
        let size = zstd::zstd_safe::get_frame_content_size(&data).ok().flatten().unwrap_or(0);
        let size = usize::try_from(size).unwrap_or(0).min(limits::KEPT_FILE_BYTES);
        self.spend(size)?;
        let bytes = self.decompressor.borrow_mut().decompress(&data, size);
        Content::verified(hash, bytes.map_err(|error| corrupt(&error))?)
            .ok_or_else(|| corrupt(&format_args!("version {hash} has other bytes")))
    }

    /// Only ever grows, so it tells when the size is worth another look.
    pub fn kept_bytes(&self) -> u64 {
        self.kept_bytes
    }
}
