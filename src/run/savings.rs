//! What a cached filter would have saved this client so far.
//!
//! One small query is cheapest by `bins`, but many are far cheaper after one download. So the
//! planner counts what it has overpaid against the download's cost, and pays at most about
//! twice what foresight would have. The record is a version, a build id and the seconds.

use crate::codec::{Reader, Writer};
use crate::crypto::hash::hash;
use crate::error::Result;
use crate::protocol::parts::cache::{Cache, MemoryCache};
use crate::query::IndexInfo;

const VERSION: u8 = 1;
/// A download is saved up for only by queries that it would make so many times cheaper.
const LEAST_GAIN: f64 = 10.0;
/// A larger filter takes too much memory and disk to be fetched unasked.
const MOST_BYTES: usize = MemoryCache::MOST_BYTES / 8 * 7;

pub(crate) struct Savings<'a> {
    cache: &'a dyn Cache,
    index: &'a IndexInfo,
    pub seconds: f64,
}

impl<'a> Savings<'a> {
    /// `None` if a download of so many bytes is not worth saving up for.
    pub fn load(cache: &'a dyn Cache, index: &'a IndexInfo, bytes: usize) -> Option<Self> {
        if bytes > MOST_BYTES {
            return None;
        }
        let saved = cache.load(&name(index));
        let seconds = saved.and_then(|bytes| decode(&bytes, index).ok()).unwrap_or(0.0);
        Some(Self { cache, index, seconds })
    }

    /// Notes a query that cost `paid`, and would have cost `with_filter`.
    pub fn add(self, paid: f64, with_filter: f64) {
        if paid >= LEAST_GAIN * with_filter {
            self.save(self.seconds + paid - with_filter);
        }
    }

    /// Starts again, so that a cache which loses filters does not download at every query.
    pub fn spend(self) {
        if self.seconds > 0.0 {
            self.save(0.0);
        }
    }

    fn save(&self, seconds: f64) {
        let mut writer = Writer::new();
        writer.u8(VERSION).raw(&self.index.sizes.build.0).u32((seconds * 1e3) as u32);
        self.cache.save(&name(self.index), &writer.0);
    }
}

fn name(index: &IndexInfo) -> [u8; 16] {
    hash("psi/v1/filter-savings", &[&index.identity])
}

fn decode(bytes: &[u8], index: &IndexInfo) -> Result<f64> {
    let mut reader = Reader::stored(bytes);
    let (version, build, milliseconds) = (reader.u8()?, reader.array()?, reader.u32()?);
    reader.require(version == VERSION, "unknown version")?;
    reader.require(build == index.sizes.build.0, "it is of another build")?;
    reader.finish().map(|()| f64::from(milliseconds) / 1e3)
}
