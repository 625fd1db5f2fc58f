//! The long table: the payloads of a column that are too wide for the bins.
//!
//! They are few, so a client downloads them all and picks out its own. Each is encrypted
//! under its key's tag and filed under a locator from that tag. A block is its records in
//! the order of their locators; a record is a locator, a width and a payload.

use std::collections::{BTreeMap, BTreeSet};

use super::shape::BinsShape;
use crate::codec::{Reader, Writer};
use crate::crypto::hash::{hash, scale, word};
use crate::crypto::tag::Tag;
use crate::error::Result;
use crate::host::Host;
use crate::store::block::{Part, Source};
use crate::store::effect::Presence;
use crate::store::entries::{Batch, map_batches};
use crate::store::entry::Entry;
use crate::store::layout::{Layout, StoredIndex};
use crate::store::payload::{self, Width};
use crate::store::runs::Layers;
use crate::store::spool::Buckets;

pub(crate) type Locator = [u8; 16];

pub(crate) fn locator(tag: &Tag, column: usize) -> Locator {
    hash("psi/v1/long-locator", &[&tag.0, &(column as u16).to_le_bytes()])
}

pub(crate) fn block_number(column: usize, block: usize) -> u64 {
    (column as u64) << 32 | block as u64
}

/// The record of a payload's content.
pub(crate) fn record(tag: &Tag, column: usize, width: Width, content: Vec<u8>) -> Vec<u8> {
    let mut record = Writer::new();
    record.raw(&locator(tag, column)).u8(width.0).raw(&payload::encrypt(tag, column, content));
    record.finish()
}

/// The column and width of each of an entry's long payloads.
pub(crate) fn widths(
    layout: &Layout,
    shape: &BinsShape,
    entry: &Entry,
) -> impl Iterator<Item = (usize, Width)> {
    let columns = shape.columns.iter().enumerate().filter(|(_, column)| column.long_blocks > 0);
    columns.filter_map(|(position, column)| {
        let width = Width::of(layout, &entry.values, position)?;
        (Some(width) > column.width).then_some((position, width))
    })
}

/// The block of a column's long table in which the record with this locator is filed.
fn block_of(shape: &BinsShape, column: usize, locator: &[u8]) -> u64 {
    block_number(column, scale(word(locator, 0), shape.columns[column].long_blocks as u64) as usize)
}

/// The block and record of each of an entry's long payloads.
pub(super) fn records(
    index: &StoredIndex,
    shape: &BinsShape,
    entry: &Entry,
) -> Vec<(u64, Vec<u8>)> {
    let filed = |(column, width)| {
        let record =
            record(&entry.tag, column, width, payload::content(index, entry, column, width));
        (block_of(shape, column, &record), record)
    };
    widths(&index.layout, shape, entry).map(filed).collect()
}

/// The next record's locator and payload.
pub(crate) fn read_record<'a>(reader: &mut Reader<'a>) -> Result<(Locator, &'a [u8])> {
    Ok((reader.array()?, payload::read(reader)?))
}

/// For each block, the records that enter it and the locators of any that leave. Each is
/// preceded by its length.
#[derive(Default)]
pub(crate) struct LongPatch(Buckets);

impl LongPatch {
    pub fn new(
        index: &StoredIndex,
        source: &mut dyn Source,
        shape: &BinsShape,
        changes: &Layers,
        host: &dyn Host,
    ) -> Result<Self> {
        let work = |batch: &Batch| {
            let mut blocks: BTreeMap<u64, Writer> = BTreeMap::new();
            for change in batch.iter() {
                for column in
                    (0..shape.columns.len()).filter(|_| change.effect.before() == Presence::Long)
                {
                    let locator = locator(&change.tag(), column);
                    blocks.entry(block_of(shape, column, &locator)).or_default().bytes(&locator);
                }
                if let Some(entry) =
                    change.entry(&index.layout).filter(|_| change.effect.after() == Presence::Long)
                {
                    for (block, record) in records(index, shape, &entry.decode()?) {
                        blocks.entry(block).or_default().bytes(&record);
                    }
                }
            }
            Ok(blocks)
        };
        let mut buckets = Buckets::default();
        map_batches(index, source, changes, host, work, |blocks, _| {
            blocks.iter().try_for_each(|(block, edits)| buckets.append(*block, &edits.0, host))
        })?;
        Ok(Self(buckets))
    }

    /// The blocks that may change.
    pub fn numbers(&self) -> Vec<u64> {
        self.0.numbers()
    }

    /// A block with the changes applied.
    pub fn block(
        &mut self,
        index: &StoredIndex,
        source: &mut dyn Source,
        number: u64,
    ) -> Result<Vec<u8>> {
        let (stored, edits) =
            (index.build.read(source, Part::Long, number as i64)?, self.0.read(number)?);
        if edits.is_empty() {
            return Ok(stored);
        }
        let (mut reader, mut leaving, mut records) =
            (Reader::stored(&edits), BTreeSet::new(), Vec::new());
        while !reader.is_empty() {
            let edit = reader.bytes()?;
            match Locator::try_from(edit) {
                Ok(locator) => _ = leaving.insert(locator),
                Err(_) => records.push(edit),
            }
        }
        let mut reader = Reader::stored(&stored);
        while !reader.is_empty() {
            let rest = reader.peek();
            if !leaving.contains(&read_record(&mut reader)?.0) {
                records.push(&rest[..rest.len() - reader.peek().len()]);
            }
        }
        records.sort_unstable();
        Ok(records.concat())
    }
}
