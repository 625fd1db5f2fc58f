//! Fuzzing's decoders for the client's cache.

use std::io::Cursor;
use std::sync::LazyLock;

use super::LocalFilter;
use super::saved::SavedFilter;
use crate::error::{Error, ErrorKind};
use crate::fuzzing::sent::DESCRIBED;
use crate::fuzzing::{Decoder, INDEX, sealed, unsealed};
use crate::protocol::parts::cache::{Cache, MemoryCache, Saved};
use crate::run::Savings;
use crate::store::filter::sketch::Sketch;
use crate::store::filter::{FilterShape, Fingerprint, Shard};

/// The least that there is, and the least that may keep two changes beside it.
const SMALL: FilterShape = FilterShape { shards: 1, buckets_per_shard: 256, fingerprint_bits: 8 };
const LARGER: FilterShape = FilterShape { buckets_per_shard: 260, fingerprint_bits: 63, ..SMALL };
const PRINT: Fingerprint = Fingerprint { bucket: 0, bits: 9 };

fn download(shape: FilterShape) -> Vec<u8> {
    let shards = [Shard::build(shape, 0, &[PRINT; 10])];
    SavedFilter::encode(INDEX.build, shape, &shards, &Sketch::new(shape))
}

pub(crate) const CACHED_FILTER: Decoder = Decoder {
    name: "cached-filter",
    refusal: ErrorKind::Damaged,
    decode: |input| {
        let opened = SavedFilter::open(Box::new(Cursor::new(sealed(input))), INDEX.build);
        // The client downloads again whatever the error is.
        let (mut saved, _) = opened.map_err(Error::damaged)?;
        saved.shard(saved.shape.shards - 1).expect("checked when it was opened");
        Ok(())
    },
    samples: || vec![unsealed(&download(SMALL))],
};

static DOWNLOAD: LazyLock<Vec<u8>> = LazyLock::new(|| download(LARGER));

/// Has a sound download, and under every other name these bytes.
struct Beside(Vec<u8>);

impl Cache for Beside {
    fn open(&self, name: &[u8; 16]) -> Option<Box<dyn Saved>> {
        Some(match *name == DESCRIBED.index.identity {
            true => Box::new(Cursor::new(&DOWNLOAD[..])),
            false => Box::new(Cursor::new(self.0.clone())),
        })
    }

    fn save(&self, _: &[u8; 16], _: &[u8]) {}

    fn names(&self) -> Vec<[u8; 16]> {
        vec![DESCRIBED.index.identity]
    }
}

/// The small entries: the changes since a download, and the savings towards one. Damage to them
/// is ignored, which this reports as a refusal.
pub(crate) const CACHED_CHANGES: Decoder = Decoder {
    name: "cached-changes",
    refusal: ErrorKind::Damaged,
    decode: |input| {
        let saved = Savings::load(&Beside(input.into()), &DESCRIBED.index, 0)
            .map(|savings| savings.seconds);
        let filter = LocalFilter::load(&Beside(sealed(input)), &DESCRIBED.index);
        let unchanged = filter.expect("a sound download").difference(&[Default::default()]);
        match saved == Some(0.0) && unchanged.is_some_and(|changes| changes.is_empty()) {
            true => Err(Error::damaged("ignored")),
            false => Ok(()),
        }
    },
    samples: || {
        let cache = MemoryCache::default();
        cache.save(&DESCRIBED.index.identity, &DOWNLOAD);
        let mut filter = LocalFilter::load(&cache, &DESCRIBED.index).expect("a sound download");
        filter.toggle(&[PRINT]);
        filter.save(&cache, &DESCRIBED.index).expect("a sound filter");
        let changes = unsealed(&cache.entries()[1].1);
        let cache = MemoryCache::default();
        Savings::load(&cache, &DESCRIBED.index, 0).expect("a small filter").add(2.0, 0.1);
        vec![changes, cache.entries().remove(0).1]
    },
};
