//! The client's copy of a filter, and its form in the cache.
//!
//! A cached copy is a version, the build id, the shape, the shards, the sketch and a
//! CRC-32. One that is damaged or of another build is ignored, and then replaced.

use crate::codec::{Reader, Writer};
use crate::crypto::tag::Tag;
use crate::error::Result;
use crate::host::{Host, parallel};
use crate::protocol::Description;
use crate::store::BuildId;
use crate::store::filter::sketch::{Cell, Sketch};
use crate::store::filter::{FilterShape, Fingerprint, Shard};

const CACHE_VERSION: u8 = 1;

/// Keeps some bytes for each index between queries. It may lose or damage them.
pub trait Cache {
    fn load(&self, identity: &[u8; 16]) -> Option<Vec<u8>>;

    /// A failure to save must not fail the query.
    fn save(&self, identity: &[u8; 16], bytes: &[u8]);
}

pub(crate) struct LocalFilter {
    build: BuildId,
    shape: FilterShape,
    shards: Vec<Shard>,
    /// Made only when the copy is to be kept.
    sketch: Option<Sketch>,
}

impl LocalFilter {
    pub fn new(build: BuildId, shape: FilterShape, shards: Vec<Shard>) -> Self {
        Self { build, shape, shards, sketch: None }
    }

    /// The cached copy, if it is whole and of the described build.
    pub fn load(cache: &dyn Cache, description: &Description) -> Option<Self> {
        let filter = Self::decode(&cache.load(&description.identity)?).ok()?;
        (filter.build == description.sizes.build).then_some(filter)
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        let mut outer = Reader::stored(bytes);
        let mut reader = Reader::stored(outer.take(bytes.len().saturating_sub(4))?);
        reader.require(outer.u32()? == crc32fast::hash(reader.peek()), "wrong checksum")?;
        let version = reader.u8()?;
        reader.require(version == CACHE_VERSION, "unknown version")?;
        let (build, shape) = (BuildId(reader.array()?), FilterShape::decode(&mut reader)?);
        let shards = (0..shape.shards).map(|number| Shard::decode(&mut reader, shape, number));
        let shards = shards.collect::<Result<_>>()?;
        let sketch = Some(Sketch::decode(&mut reader, shape)?);
        reader.finish().map(|()| Self { build, shape, shards, sketch })
    }

    pub fn save(
        &mut self,
        cache: &dyn Cache,
        description: &Description,
        host: &dyn Host,
    ) -> Result<()> {
        let sketch = match &mut self.sketch {
            Some(sketch) => sketch,
            none => none.insert(sketch_of(&self.shards, self.shape, host)?),
        };
        let mut writer = Writer::new();
        self.shape.encode(writer.u8(CACHE_VERSION).raw(&self.build.0));
        self.shards.iter().for_each(|shard| shard.encode(&mut writer));
        writer.raw(&sketch.to_bytes());
        writer.u32(crc32fast::hash(&writer.0));
        cache.save(&description.identity, &writer.0);
        Ok(())
    }

    pub fn is_of(&self, build: BuildId, shape: FilterShape) -> bool {
        self.build == build && self.shape == shape
    }

    pub fn contains(&self, tag: &Tag) -> bool {
        let fingerprint = Fingerprint::of(tag, self.shape);
        self.shards[fingerprint.shard(self.shape)].copies(fingerprint) > 0
    }

    /// What differs from the filter whose sketch starts with `cells`, if so few tell.
    pub fn difference(&self, cells: &[Cell]) -> Option<Vec<Fingerprint>> {
        self.sketch.as_ref()?.difference(cells)
    }

    /// Takes out every copy of the fingerprints that it holds, and adds the others.
    pub fn toggle(&mut self, fingerprints: &[Fingerprint]) {
        for fingerprint in fingerprints {
            let shard = &mut self.shards[fingerprint.shard(self.shape)];
            if shard.copies(*fingerprint) == 0 {
                shard.insert(*fingerprint);
            } else {
                while shard.remove(*fingerprint) {}
            }
        }
        self.sketch.iter_mut().for_each(|sketch| sketch.toggle_all(fingerprints));
    }
}

fn sketch_of(shards: &[Shard], shape: FilterShape, host: &dyn Host) -> Result<Sketch> {
    const SHARDS_PER_JOB: usize = 32;
    let mut whole = Sketch::new(shape);
    for round in shards.chunks(SHARDS_PER_JOB * host.threads()) {
        let parts = parallel(host, round.chunks(SHARDS_PER_JOB), |shards| {
            let mut sketch = Sketch::new(shape);
            for shard in shards {
                let mut fingerprints: Vec<_> = shard.fingerprints().collect();
                fingerprints.sort_unstable();
                fingerprints.dedup();
                sketch.toggle_all(&fingerprints);
            }
            Ok(sketch)
        })?;
        parts.iter().for_each(|part| whole.combine(part));
    }
    Ok(whole)
}
