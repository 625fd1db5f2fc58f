//! The payloads of a join.
//!
//! Every record has each asked column at that column's width, so no key stands out. A key's
//! content that is wider is left blank there, and goes in the *long table*, which is sent whole
//! after the last piece: so it does not show which range of digests a wide key is in.

use std::collections::HashMap;

use super::hashes::Outputs;
use super::piece::Piece;
use crate::codec::{Reader, Writer};
use crate::crypto::tag::Tag;
use crate::error::{Error, ErrorKind, Result};
use crate::host::Host;
use crate::protocol::parts::spool::Spool;
use crate::query::{FoundRows, IndexInfo, Task};
use crate::store::bins::long::{locator, read_record};
use crate::store::encoded::EncodedEntry;
use crate::store::entry::{JoinValue, join_value};
use crate::store::payload::{self, ROW_COUNT, Width};
use crate::store::{Layout, Source, StoredIndex, Summary};

/// A column's width holds all but one key in so many.
const LONG_SHARE: u64 = 16;
/// The client keeps the long table until the query is over.
const MOST_LONG_BYTES: u64 = 4 << 30;

/// The columns that a record holds: none in an intersection.
#[derive(Clone)]
pub(super) struct Columns {
    numbers: Vec<usize>,
    widths: Vec<Width>,
    pub has_long_table: bool,
}

/// A column's content that passes its width.
pub(super) struct LongContent {
    pub column: usize,
    pub width: Width,
    pub content: Vec<u8>,
}

impl Columns {
    pub fn chosen(task: &Task, summary: &Summary) -> Self {
        let mut has_long_table = false;
        let columns = Self::with_widths(task, |column| {
            let counts = &summary.columns[column];
            let longer = |width: Width| counts.longer_than(Some(width)).0;
            let width = Width::all().find(|width| longer(*width) <= summary.keys / LONG_SHARE);
            let width = width.expect("no key passes the widest");
            has_long_table |= longer(width) + counts.outgrown > 0;
            width
        });
        Self { has_long_table, ..columns }
    }

    pub fn guessed(index: &IndexInfo, task: &Task) -> Self {
        Self::with_widths(task, |column| index.sizes.usual_width(column))
    }

    /// For a query without keys, which has no records.
    pub fn none(task: &Task) -> Self {
        Self::with_widths(task, |_| Width::all().next().expect("there are widths"))
    }

    fn with_widths(task: &Task, mut width_of: impl FnMut(usize) -> Width) -> Self {
        let width =
            |column| if column == ROW_COUNT { Width::OF_ROW_COUNT } else { width_of(column) };
        let widths = task.payloads().map(width).collect();
        Self { numbers: task.payloads().collect(), widths, has_long_table: false }
    }

    pub fn encode(&self, greeting: &mut Writer) {
        self.widths.iter().for_each(|width| _ = greeting.u8(width.0));
        greeting.bool(self.has_long_table);
    }

    pub fn decode(task: &Task, layout: &Layout, greeting: &mut Reader) -> Result<Self> {
        let widths: Vec<_> =
            task.payloads().map(|_| Width::decode(greeting)).collect::<Result<_>>()?;
        let is_possible = widths.iter().all(|width| width.is_possible(layout));
        greeting.require(is_possible, "a column is wider than the index allows")?;
        let has_long_table = greeting.bool()?;
        greeting.require(!has_long_table || !widths.is_empty(), "a long table without columns")?;
        Ok(Self { numbers: task.payloads().collect(), widths, has_long_table })
    }

    /// Of all the payloads in a record.
    pub fn bytes(&self) -> usize {
        self.widths.iter().map(|width| width.content_bytes()).sum()
    }

    /// Adds a key's payloads to `out`, not yet encrypted, and returns those that it left blank.
    #[inline]
    pub fn write(
        &self,
        entry: EncodedEntry,
        (index, source, host): (&StoredIndex, &mut dyn Source, &dyn Host),
        out: &mut Writer,
    ) -> Result<Vec<LongContent>> {
        let (start, mut long) = (out.0.len(), Vec::new());
        if self.write_plain(entry, out) {
            return Ok(long);
        }
        out.0.truncate(start);
        let contents = entry.decode()?.contents(index, source, host, &self.numbers)?;
        for ((column, usual), (width, content)) in self.iter().zip(contents) {
            let end = out.0.len() + usual.content_bytes();
            if width <= usual {
                out.raw(&content);
            } else if self.has_long_table {
                long.push(LongContent { column, width, content });
            } else {
                return Err(Error::damaged("its counts do not agree with its entries"));
            }
            out.0.resize(end, 0);
        }
        Ok(long)
    }

    /// The same without decoding the entry, for the usual key: one row, which fits. Returns
    /// whether it is such a key.
    #[inline]
    fn write_plain(&self, entry: EncodedEntry, out: &mut Writer) -> bool {
        let (row, row_count) = (entry.single_row(), entry.rows().to_le_bytes());
        self.iter().all(|(column, width)| {
            let value = match row {
                _ if column == ROW_COUNT => JoinValue::Bytes(&row_count),
                Some(row) => join_value(row, column),
                None => JoinValue::Absent,
            };
            let end = out.0.len() + width.content_bytes();
            match value {
                JoinValue::Null => payload::write_value(None, out),
                JoinValue::Bytes(bytes) => payload::write_value(Some(bytes), out),
                JoinValue::Absent => return false,
            }
            let fits = out.0.len() <= end;
            out.0.resize(end, 0);
            fits
        })
    }

    fn iter(&self) -> impl Iterator<Item = (usize, Width)> {
        self.numbers.iter().copied().zip(self.widths.iter().copied())
    }

    /// Each column's content in a record's payloads.
    fn split<'a>(&self, mut payloads: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        let take = move |width: &Width| payloads.split_off(..width.content_bytes());
        self.widths.iter().filter_map(take)
    }
}

/// What the client keeps of a join until the server has heard the last of it.
///
/// How much that is does not depend on the matches, or the time that it takes would show them.
/// Each piece gets as many *slots* as it could have matches, and those that it has come first.
pub(super) struct Harvest {
    columns: Columns,
    /// For each piece: the number of matches, each slot's key, its tag if there is a long table,
    /// and its decrypted payloads. Then the replies of the long table.
    spool: Spool,
    pieces: usize,
    long_bytes: u64,
}

/// A key that matched, and has a column in the long table.
struct Waiting {
    key: usize,
    tag: Tag,
    contents: Vec<Vec<u8>>,
}

impl Harvest {
    pub fn new(columns: Columns) -> Self {
        Self { columns, spool: Spool::default(), pieces: 0, long_bytes: 0 }
    }

    /// `found` has what [`Piece::find`] gave for the keys from `first_key` on, and for padding.
    pub fn keep(
        &mut self,
        piece: &Piece,
        outputs: Outputs,
        first_key: usize,
        found: &[u32],
        host: &dyn Host,
    ) -> Result<()> {
        let count = found.len().min(piece.records());
        let (mut slots, mut matches) = (Vec::from_iter((0..=count).map(|slot| (slot, slot))), 0);
        for (key, record) in found.iter().enumerate() {
            slots[matches] = (key, (*record as usize).saturating_sub(1));
            matches = count.min(matches + usize::from(*record > 0));
        }
        slots.truncate(count);
        let outputs = outputs.select(slots.iter().map(|(key, _)| *key));
        let tag_bytes = if self.columns.has_long_table { size_of::<Tag>() } else { 0 };
        let width = self.columns.bytes();
        let mut out = Writer(Vec::with_capacity(8 + count * (4 + tag_bytes + width)));
        out.u32(count as u32).u32(matches as u32);
        slots.iter().for_each(|(key, _)| _ = out.u32((first_key + key) as u32));
        if self.columns.has_long_table {
            outputs.tags().for_each(|tag| _ = out.raw(&tag.0));
        }
        let start = out.0.len();
        slots.iter().for_each(|(_, record)| _ = out.raw(piece.payload(*record)));
        outputs.add_pads(&mut out.0[start..], width);
        self.pieces += 1;
        self.spool.push(out.finish(), host)
    }

    /// Keeps a reply of the long table.
    pub fn keep_long(&mut self, reply: &[u8], host: &dyn Host) -> Result<()> {
        self.long_bytes += reply.len() as u64;
        if self.long_bytes > MOST_LONG_BYTES {
            return Err(Error::new(ErrorKind::Limit, "the index has too many large keys to join")
                .with_detail(format!("Together they may take {} GB.", MOST_LONG_BYTES >> 30))
                .with_hint("Ask for fewer columns."));
        }
        if reply.is_empty() { Ok(()) } else { self.spool.push(reply.to_vec(), host) }
    }

    /// The rows of the keys that matched.
    pub fn open(self, rows: FoundRows) -> Result<FoundRows> {
        open(&self.columns, self.pieces, self.spool.into_iter(), rows)
    }

    /// First the columns and the number of pieces, and then what [`open`] takes.
    pub fn into_strings(self) -> impl Iterator<Item = Result<Vec<u8>>> {
        let mut head = Writer::new();
        self.columns.encode(&mut head);
        head.count(self.pieces);
        std::iter::once(Ok(head.finish())).chain(self.spool.into_iter())
    }
}

/// The rows in the strings that a [`Harvest`] kept.
pub(super) fn open(
    columns: &Columns,
    pieces: usize,
    mut kept: impl Iterator<Item = Result<Vec<u8>>>,
    mut rows: FoundRows,
) -> Result<FoundRows> {
    let mut waiting = Vec::new();
    for _ in 0..pieces {
        let slots = kept.next().transpose()?.unwrap_or_default();
        open_slots(columns, &slots, &mut rows, &mut waiting)?;
    }
    let mut wanted = HashMap::new();
    for (at, Waiting { tag, .. }) in waiting.iter().enumerate() {
        let numbers = columns.numbers.iter().enumerate();
        wanted.extend(numbers.map(|(place, column)| (locator(tag, *column), (at, place))));
    }
    for reply in kept {
        let reply = reply?;
        let mut reply = Reader::message(&reply);
        while !reply.is_empty() {
            let (locator, sealed) = read_record(&mut reply)?;
            let Some((at, place)) = wanted.remove(&locator) else { continue };
            let (key, column) = (&mut waiting[at], columns.numbers[place]);
            key.contents[place] = payload::open(&key.tag, column, sealed)?;
        }
    }
    waiting.into_iter().try_for_each(|key| rows.push(key.key, &key.contents))?;
    Ok(rows)
}

fn open_slots(
    columns: &Columns,
    slots: &[u8],
    rows: &mut FoundRows,
    waiting: &mut Vec<Waiting>,
) -> Result<()> {
    let mut slots = Reader::message(slots);
    let (count, matches) = (slots.u32()? as usize, slots.u32()? as usize);
    let keys: &[[u8; 4]] = slots.take(4 * count)?.as_chunks().0;
    let tag_bytes = if columns.has_long_table { size_of::<Tag>() } else { 0 };
    let (tags, mut contents) = (slots.take(tag_bytes * count)?.as_chunks().0, Vec::new());
    for (slot, payloads) in slots.rest().chunks(columns.bytes()).take(matches).enumerate() {
        let key = u32::from_le_bytes(keys[slot]) as usize;
        contents.clear();
        contents.extend(columns.split(payloads));
        match tags.get(slot).filter(|_| contents.iter().any(|content| content[0] == 0)) {
            None => rows.push(key, &contents)?,
            Some(tag) => {
                let contents = contents.iter().map(|content| content.to_vec()).collect();
                waiting.push(Waiting { key, tag: Tag(*tag), contents });
            }
        }
    }
    Ok(())
}
