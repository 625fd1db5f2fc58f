//! Fuzzing's decoders for what is stored. Shards, cells and payloads also travel in replies.

use std::sync::LazyLock;

use super::bins::{self, BinsShape};
use super::block::Part;
use super::bloom::BloomShape;
use super::change::Changes;
use super::entry::Values;
use super::filter::sketch::{self, Sketch};
use super::filter::{FilterShape, Fingerprint, Shard};
use super::layer::END;
use super::payload::{self, Width};
use super::runs::Runs;
use super::{
    Manifest, MemoryBlocks, StoredIndex, count_changes, entries, open_log_row, seal_log_row,
};
use crate::codec::{Reader, Writer};
use crate::crypto::tag::Tag;
use crate::error::{ErrorKind, Result};
use crate::fuzzing::{Decoder, HOST, INDEX, SampleIndex, layout, sealed, unsealed};

const FRAME_BYTES: usize = 5;

/// Changes a block's body, and mends its checksum.
pub(crate) fn edit_block(
    index: &StoredIndex,
    store: &mut MemoryBlocks,
    (part, number): (u8, i64),
    edit: impl FnOnce(&mut Vec<u8>),
) {
    let block = store.blocks.get_mut(&(part, number)).expect("a stored block");
    let version = block.split_off(block.len() - FRAME_BYTES)[0];
    edit(block);
    block.push(version);
    block.extend(index.build.checksum(part, number, block));
}

/// A store whose one block has this body.
fn stored(part: Part, body: &[u8]) -> Result<MemoryBlocks> {
    let mut store = MemoryBlocks::default();
    INDEX.build.write(&mut store, part, 0, body.into()).map(|()| store)
}

fn first_body(part: Part) -> Vec<u8> {
    INDEX.build.read(&mut SampleIndex::new(layout()).store, part, 0).expect("a sound block")
}

pub(crate) const METAPAGE: Decoder = Decoder {
    name: "metapage",
    refusal: ErrorKind::Damaged,
    decode: |input| {
        let index = StoredIndex::decode(&sealed(input))?;
        assert_eq!(StoredIndex::decode(&index.encode())?.layout, index.layout);
        Ok(())
    },
    samples: || vec![unsealed(&INDEX.encode())],
};

pub(crate) const LOG: Decoder = Decoder {
    name: "log",
    refusal: ErrorKind::Damaged,
    decode: |input| {
        let _ = open_log_row(input);
        let (row, mut changes) = (seal_log_row(input), Changes::default());
        let count = count_changes(open_log_row(&row)?)?;
        changes.push(input, 1, &HOST).expect("it was counted");
        let mut changes = changes.sort(&HOST)?;
        while changes.next_digest().is_some() {
            let mut values = Values::new(&INDEX.layout);
            changes.apply(&mut values, &INDEX, &mut MemoryBlocks::default(), &HOST)?;
            values.settle()?;
        }
        assert!(changes.done <= count);
        Ok(())
    },
    samples: || SampleIndex::new(layout()).store.log.split_off(1),
};

/// With the frame around every block, and the shapes of all stores.
pub(crate) const MANIFEST: Decoder = Decoder {
    name: "manifest",
    refusal: ErrorKind::Damaged,
    decode: |input| {
        let mut store = MemoryBlocks { blocks: [((0, 0), input.into())].into(), log: Vec::new() };
        let _ = Manifest::read(&INDEX, &mut store);
        let manifest = Manifest::read(&INDEX, &mut stored(Part::Manifest, input)?)?;
        manifest.write(&INDEX, &mut store)?;
        assert_eq!(Manifest::read(&INDEX, &mut store)?, manifest);
        Ok(())
    },
    samples: || vec![first_body(Part::Manifest)],
};

pub(crate) const ENTRIES: Decoder = Decoder {
    name: "entries",
    refusal: ErrorKind::Damaged,
    decode: |input| {
        // The input is the base's one block, and that of a run over an empty base.
        let (mut runs, mut store) = (Runs::default(), stored(Part::Entries, &END.to_le_bytes())?);
        runs.list.push(runs.new_run());
        INDEX.build.write(&mut store, runs.list[0].part(), 0, input.into())?;
        let _ = entries::scan(&INDEX, &mut store, &runs.entries(), &HOST, |_, _| Ok(()));
        let base = runs.entries_after(0);
        entries::scan(&INDEX, &mut stored(Part::Entries, input)?, &base, &HOST, |batch, _| {
            for entry in batch {
                let widths = [0, 1].map(|column| Width::of(&INDEX.layout, &entry.values, column));
                if let Some(width) = widths[1] {
                    payload::content(&INDEX, &entry, 1, width);
                }
            }
            Ok(())
        })
    },
    samples: || {
        let (body, mut block) = (first_body(Part::Entries), Writer::new());
        let mut reader = Reader::stored(&body[8..]);
        let entry = super::entry::Entry::decode(&INDEX.layout, &mut reader).expect("an entry");
        entry.encode(&INDEX.layout, block.u64(1 << 63));
        vec![block.finish()]
    },
};

const SMALL: FilterShape = FilterShape { shards: 1, buckets_per_shard: 256, fingerprint_bits: 8 };
const PRINT: Fingerprint = Fingerprint { bucket: 0, bits: 9 };

/// A shape, and the end of a shard. Any bytes are slots, so those are not left to the fuzzer.
pub(crate) const SHARD: Decoder = Decoder {
    name: "shard",
    refusal: ErrorKind::Damaged,
    decode: |input| {
        let mut reader = Reader::stored(input);
        let shape = FilterShape::decode(&mut reader)?;
        let print = Fingerprint::decode(&mut reader, shape)?;
        let bytes = [&vec![0; shape.shard_bytes() - 8], reader.rest()].concat();
        let mut shard = Shard::decode(&mut Reader::stored(&bytes), shape, print.shard(shape))?;
        let copies = shard.copies(print);
        shard.insert(print);
        assert!(shard.remove(print) && shard.copies(print) == copies);
        Ok(())
    },
    samples: || {
        let mut writer = Writer::new();
        SMALL.encode(&mut writer);
        PRINT.encode(&mut writer);
        writer.raw(&Shard::build(SMALL, 0, &[PRINT; 10]).to_bytes()[SMALL.shard_bytes() - 8..]);
        vec![writer.finish()]
    },
};

/// A shape, a count, and cells, which are then peeled.
pub(crate) const SKETCH: Decoder = Decoder {
    name: "sketch",
    refusal: ErrorKind::Damaged,
    decode: |input| {
        static OURS: LazyLock<Sketch> = LazyLock::new(|| Sketch::new(SMALL));
        let mut reader = Reader::stored(input);
        let shape = FilterShape::decode(&mut reader)?;
        let count = reader.count(Sketch::cell_count(SMALL))?;
        let found = OURS.difference(&sketch::decode_cells(&mut reader, shape, count)?);
        assert!(found.iter().flatten().all(|print| print.is_valid(SMALL)));
        reader.finish()
    },
    samples: || {
        let (mut theirs, mut writer) = (Sketch::new(SMALL), Writer::new());
        theirs.toggle_all(&[PRINT, Fingerprint { bits: 77, ..PRINT }]);
        SMALL.encode(&mut writer);
        sketch::encode_cells(&theirs.cells[..8], SMALL, writer.count(8));
        vec![writer.finish()]
    },
};

/// A shape, and a polynomial over 16 bins.
pub(crate) const BINS: Decoder = Decoder {
    name: "bins",
    refusal: ErrorKind::Damaged,
    decode: |input| {
        let mut reader = Reader::stored(input);
        let shape = BinsShape::decode(&mut reader, &INDEX.layout)?;
        assert_eq!(shape.pieces(1).end, shape.polynomials());
        let table = bins::BinTable::from_bytes(reader.rest().into(), 16, shape.degree)?;
        (0..=table.rows()).for_each(|exponent| table.read_row(exponent, &mut [0; 16]));
        Ok(())
    },
    samples: || {
        let manifest = Manifest::read(&INDEX, &mut SampleIndex::new(layout()).store);
        let mut writer = Writer::new();
        manifest.expect("a manifest").shapes.bins.expect("bins").encode(&mut writer);
        writer.raw(&bins::BinTable::empty(16, 0).into_bytes());
        vec![writer.finish()]
    },
};

/// The Bloom filter's id, and its one block of pairs when it has no keys.
pub(crate) const BLOOM: Decoder = Decoder {
    name: "bloom",
    refusal: ErrorKind::Damaged,
    decode: |input| {
        let (id, pairs) = input.split_at(input.len().min(24));
        let mut store = stored(Part::Bloom, id)?;
        INDEX.build.write(&mut store, Part::Bloom, 1, pairs.into())?;
        let shape = BloomShape::new(BloomShape::read(&INDEX, &mut store, 0)?.id, 0, 2);
        assert_eq!(shape.read_block(&INDEX, &mut store, 0)?.len(), shape.bytes());
        Ok(())
    },
    samples: || vec![vec![5; 24 + 2 * 32]],
};

/// A record of the long table. Its payload is encrypted here, so that it opens.
pub(crate) const PAYLOAD: Decoder = Decoder {
    name: "payload",
    refusal: ErrorKind::Malformed,
    decode: |input| {
        let (mut reader, tag) = (Reader::message(input), Tag::default());
        let (_, content) = bins::long::read_record(&mut reader)?;
        reader.finish()?;
        let content = payload::open(&tag, 0, &payload::encrypt(&tag, 0, content.into()))?;
        let mut rows = Reader::message(&content);
        while payload::next_value(&mut rows)?.is_some() {}
        Ok(())
    },
    samples: || {
        let mut writer = Writer::new();
        writer.raw(&[1; 16]).u8(3).raw(b"\x01\x07value").0.resize(17 + Width(3).sealed_bytes(), 0);
        vec![writer.finish()]
    },
};
