//! The client's copy of a filter: a download, and the fingerprints that have changed since.
//!
//! The cache keeps the two apart, so that a few changes do not rewrite a large file. The
//! changes are a version, the checksum of their download, the fingerprints and a CRC-32.
//! Whatever is damaged or of another build is ignored, and then replaced.
//!
//! A copy that came from another address is only *borrowed*. That server may have posed as this
//! one, and a sketch is easy to forge, so it counts once this one's [`FilterDigest`] confirms it.

use std::collections::BTreeSet;

use super::saved::SavedFilter;
use crate::codec::{Reader, Writer};
use crate::crypto::hash::hash;
use crate::crypto::tag::Tag;
use crate::error::Result;
use crate::host::{Host, parallel};
use crate::protocol::parts::cache::Cache;
use crate::query::IndexInfo;
use crate::store::BuildId;
use crate::store::filter::sketch::{Cell, Sketch};
use crate::store::filter::{FilterShape, Fingerprint, Shard};

const CHANGES_VERSION: u8 = 1;
/// Past one change for so many bytes of the download, the two are saved as one.
const BYTES_PER_CHANGE: usize = 4096;

/// A whole filter in memory.
pub(super) struct WholeFilter {
    pub build: BuildId,
    pub shape: FilterShape,
    pub shards: Vec<Shard>,
}

/// A filter in the cache.
pub(crate) struct LocalFilter {
    saved: SavedFilter,
    /// What has come or gone since `saved`.
    changed: BTreeSet<Fingerprint>,
    /// Of the present fingerprints.
    sketch: Sketch,
    pub(super) is_borrowed: bool,
}

/// A collision-resistant hash of a filter's distinct fingerprints, wherever they are placed.
#[derive(Default, PartialEq, Eq)]
pub(super) struct FilterDigest(pub [u8; 32]);

impl FilterDigest {
    /// Takes the shards in their order.
    pub fn add(&mut self, shard: &Shard) {
        let mut writer = Writer::new();
        distinct(shard).iter().for_each(|fingerprint| fingerprint.encode(&mut writer));
        self.0 = hash("psi/v1/filter-digest", &[&self.0, &writer.0]);
    }
}

fn distinct(shard: &Shard) -> Vec<Fingerprint> {
    let mut fingerprints: Vec<_> = shard.fingerprints().collect();
    fingerprints.sort_unstable();
    fingerprints.dedup();
    fingerprints
}

impl WholeFilter {
    pub fn contains(&self, tags: &[Tag]) -> Vec<bool> {
        let fingerprints = tags.iter().map(|tag| Fingerprint::of(tag, self.shape));
        fingerprints.map(|print| self.shards[print.shard(self.shape)].copies(print) > 0).collect()
    }

    pub fn save(&self, cache: &dyn Cache, index: &IndexInfo, host: &dyn Host) -> Result<()> {
        self.save_with(&self.sketch(host)?, cache, index);
        Ok(())
    }

    fn save_with(&self, sketch: &Sketch, cache: &dyn Cache, index: &IndexInfo) {
        let bytes = SavedFilter::encode(self.build, self.shape, &self.shards, sketch);
        cache.save(&index.identity, &bytes);
    }

    fn sketch(&self, host: &dyn Host) -> Result<Sketch> {
        const SHARDS_PER_JOB: usize = 32;
        let shape = self.shape;
        let mut whole = Sketch::new(shape);
        for round in self.shards.chunks(SHARDS_PER_JOB * host.threads()) {
            let parts = parallel(host, round.chunks(SHARDS_PER_JOB), |shards| {
                let mut sketch = Sketch::new(shape);
                shards.iter().for_each(|shard| sketch.toggle_all(&distinct(shard)));
                Ok(sketch)
            })?;
            parts.iter().for_each(|part| whole.combine(part));
        }
        Ok(whole)
    }
}

impl LocalFilter {
    /// A cached copy that is whole and of the described build: this address's, or else another's.
    pub fn load(cache: &dyn Cache, index: &IndexInfo) -> Option<Self> {
        let open = |name| Self::open(cache, &name, index.sizes.build);
        open(index.identity).or_else(|| {
            let mut others = cache.names().into_iter().filter(|name| index.resembles(name));
            others.find_map(open).map(|filter| Self { is_borrowed: true, ..filter })
        })
    }

    fn open(cache: &dyn Cache, name: &[u8; 16], build: BuildId) -> Option<Self> {
        let (saved, sketch) = SavedFilter::open(cache.open(name)?, build).ok()?;
        // Without its changes, the download is only the staler.
        let changes = cache.load(&changes_name(name));
        let changes = changes.and_then(|bytes| decode_changes(&bytes, &saved).ok());
        let mut filter = Self { saved, changed: BTreeSet::new(), sketch, is_borrowed: false };
        filter.toggle(&changes.unwrap_or_default());
        Some(filter)
    }

    pub fn is_of(&self, build: BuildId, shape: FilterShape) -> bool {
        self.saved.build == build && self.saved.shape == shape
    }

    /// What differs from the filter whose sketch starts with `cells`, if so few tell.
    pub fn difference(&self, cells: &[Cell]) -> Option<Vec<Fingerprint>> {
        self.sketch.difference(cells)
    }

    /// Takes out the fingerprints that it holds, and adds the others.
    pub fn toggle(&mut self, fingerprints: &[Fingerprint]) {
        for fingerprint in fingerprints {
            if !self.changed.remove(fingerprint) {
                self.changed.insert(*fingerprint);
            }
        }
        self.sketch.toggle_all(fingerprints);
    }

    pub fn save(&mut self, cache: &dyn Cache, index: &IndexInfo) -> Result<()> {
        if self.changed.len() > self.saved.shape.bytes() / BYTES_PER_CHANGE {
            self.whole()?.save_with(&self.sketch, cache, index);
            return Ok(());
        }
        let mut writer = Writer::new();
        let changed: Vec<_> = self.changed.iter().collect();
        writer.u8(CHANGES_VERSION).u32(self.saved.checksum);
        writer.list(&changed, |writer, fingerprint| fingerprint.encode(writer));
        cache.save(&changes_name(&index.identity), &writer.finish_with_checksum());
        Ok(())
    }

    pub(super) fn whole(&mut self) -> Result<WholeFilter> {
        let SavedFilter { build, shape, .. } = self.saved;
        let shards = (0..shape.shards).map(|number| self.saved.shard(number));
        let mut shards = shards.collect::<Result<Vec<_>>>()?;
        for fingerprint in &self.changed {
            let shard = &mut shards[fingerprint.shard(shape)];
            if shard.copies(*fingerprint) == 0 {
                shard.insert(*fingerprint);
            } else {
                while shard.remove(*fingerprint) {}
            }
        }
        Ok(WholeFilter { build, shape, shards })
    }

    /// Reads only the shards that the tags fall in, each once.
    pub fn contains(&mut self, tags: &[Tag]) -> Result<Vec<bool>> {
        let shape = self.saved.shape;
        let mut asked: Vec<_> =
            tags.iter().map(|tag| Fingerprint::of(tag, shape)).zip(0..).collect();
        asked.sort_unstable_by_key(|(fingerprint, _)| fingerprint.bucket);
        let mut found = vec![false; tags.len()];
        for together in asked.chunk_by(|a, b| a.0.shard(shape) == b.0.shard(shape)) {
            let shard = self.saved.shard(together[0].0.shard(shape))?;
            for (print, position) in together {
                found[*position] = (shard.copies(*print) > 0) != self.changed.contains(print);
            }
        }
        Ok(found)
    }
}

fn changes_name(download: &[u8; 16]) -> [u8; 16] {
    hash("psi/v1/filter-changes", &[download])
}

fn decode_changes(bytes: &[u8], saved: &SavedFilter) -> Result<Vec<Fingerprint>> {
    let mut reader = Reader::stored(bytes).before_checksum("wrong checksum")?;
    let (version, checksum) = (reader.u8()?, reader.u32()?);
    reader.require(version == CHANGES_VERSION, "unknown version")?;
    reader.require(checksum == saved.checksum, "they are of another download")?;
    let most = saved.shape.bytes() / BYTES_PER_CHANGE;
    let changes = reader.list(most, |reader| Fingerprint::decode(reader, saved.shape))?;
    reader.finish().map(|()| changes)
}
