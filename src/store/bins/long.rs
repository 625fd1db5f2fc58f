//! The long table: the payloads of a column that are too wide for the bins.
//!
//! They are few, so a client downloads them all and picks out its own. Each is encrypted
//! under its key's tag and filed under a locator from that tag. A block is its records in
//! the order of their locators; a record is a locator, a width and a payload.

use std::collections::BTreeMap;

use super::shape::BinsShape;
use crate::codec::{Reader, Writer};
use crate::crypto::hash::{hash, scale, word};
use crate::crypto::tag::Tag;
use crate::error::Result;
use crate::store::block::{Part, Source};
use crate::store::entry::{Entry, Update};
use crate::store::layout::StoredIndex;
use crate::store::payload::{self, Width};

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

/// The block and record of each of an entry's long payloads.
pub(super) fn records(
    index: &StoredIndex,
    shape: &BinsShape,
    entry: &Entry,
) -> Vec<(u64, Vec<u8>)> {
    let columns = shape.columns.iter().enumerate().filter(|(_, column)| column.long_blocks > 0);
    let filed = |(position, column): (usize, &super::shape::ColumnShape)| {
        let width = Width::of(&index.layout, &entry.values, position)
            .filter(|own| Some(*own) > column.width)?;
        let content = payload::content(index, entry, position, width);
        let record = record(&entry.tag, position, width, content);
        let block = scale(word(&record, 0), column.long_blocks as u64) as usize;
        Some((block_number(position, block), record))
    };
    columns.filter_map(filed).collect()
}

/// The next record's locator and payload.
pub(crate) fn read_record<'a>(reader: &mut Reader<'a>) -> Result<(Locator, &'a [u8])> {
    Ok((reader.array()?, payload::read(reader)?))
}

/// For each block, the records that leave it (`None`) or enter it.
pub(crate) struct LongPatch(pub(super) BTreeMap<u64, BTreeMap<Locator, Option<Vec<u8>>>>);

impl LongPatch {
    pub fn new(index: &StoredIndex, shape: &BinsShape, updates: &[Update]) -> Self {
        let mut blocks: BTreeMap<u64, BTreeMap<_, _>> = BTreeMap::new();
        for update in updates {
            for (enters, entry) in [(false, &update.old), (true, &update.new)] {
                for (block, record) in entry.iter().flat_map(|entry| records(index, shape, entry)) {
                    let locator = *record.first_chunk().expect("a locator");
                    blocks.entry(block).or_default().insert(locator, enters.then_some(record));
                }
            }
        }
        Self(blocks)
    }

    /// A block with the changes applied.
    pub fn block(
        &self,
        index: &StoredIndex,
        source: &mut dyn Source,
        number: u64,
    ) -> Result<Vec<u8>> {
        let stored = index.build.read(source, Part::Long, number as i64)?;
        let Some(changes) = self.0.get(&number) else { return Ok(stored) };
        let (mut reader, mut records) = (Reader::stored(&stored), Vec::new());
        while !reader.is_empty() {
            let rest = reader.peek();
            if !changes.contains_key(&read_record(&mut reader)?.0) {
                records.push(&rest[..rest.len() - reader.peek().len()]);
            }
        }
        records.extend(changes.values().flatten().map(Vec::as_slice));
        records.sort_unstable();
        Ok(records.concat())
    }
}
