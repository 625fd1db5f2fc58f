//! The manifest: the one block that holds an index's counts and the shapes of its stores.

use super::block::{Part, Sink, Source};
use super::entry::{Update, Values};
use super::filter::FilterShape;
use super::layout::{Index, Layout};
use super::payload::Width;
use crate::codec::{Reader, Writer};
use crate::error::{Error, ErrorKind, Result};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Manifest {
    pub summary: Summary,
    pub shapes: Shapes,
}

/// The shape of each store that the index has.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Shapes {
    pub filter: Option<FilterShape>,
}

/// Counts over all of an index's entries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    /// Distinct keys.
    pub keys: u64,
    /// Rows that have a key.
    pub rows: u64,
    /// Rows whose key is NULL or cannot be normalised.
    pub skipped: u64,
    pub(crate) columns: Vec<ColumnSummary>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ColumnSummary {
    /// Rows that cannot be summed.
    pub not_finite: u64,
    /// Keys that outgrew `max_join_bytes`.
    pub outgrown: u64,
    /// The other keys, by the width of their payload.
    pub widths: [u64; Width::COUNT],
}

impl Manifest {
    pub fn read(index: &Index, source: &mut dyn Source) -> Result<Self> {
        let body = index.build.read(source, Part::Manifest, 0)?;
        let mut reader = Reader::stored(&body);
        let mut summary = Summary::new(&index.layout);
        for count in summary.counts() {
            *count = reader.count(1 << 48)? as u64;
        }
        let shapes = Shapes::decode(&mut reader, &index.layout)?;
        reader.finish().map(|()| Self { summary, shapes })
    }

    pub fn write(&self, index: &Index, sink: &mut dyn Sink) -> Result<()> {
        let mut writer = Writer::new();
        for count in self.summary.clone().counts() {
            writer.varint(*count);
        }
        self.shapes.encode(&mut writer);
        index.build.write(sink, Part::Manifest, 0, writer.finish())
    }
}

impl Shapes {
    pub fn encode(&self, writer: &mut Writer) {
        writer.option(self.filter, |writer, shape| shape.encode(writer));
    }

    pub fn decode(reader: &mut Reader, _layout: &Layout) -> Result<Self> {
        Ok(Self { filter: reader.option(FilterShape::decode)? })
    }
}

impl Summary {
    pub(crate) fn new(layout: &Layout) -> Self {
        let columns = vec![ColumnSummary::default(); layout.values.len()];
        Self { keys: 0, rows: 0, skipped: 0, columns }
    }

    fn counts(&mut self) -> impl Iterator<Item = &mut u64> {
        let columns = self.columns.iter_mut().flat_map(|column| {
            [&mut column.not_finite, &mut column.outgrown].into_iter().chain(&mut column.widths)
        });
        [&mut self.keys, &mut self.rows, &mut self.skipped].into_iter().chain(columns)
    }

    /// Counts a key in, or with `sign` -1 out.
    pub(crate) fn account(&mut self, layout: &Layout, values: &Values, sign: i64) {
        let add = |count: &mut u64, by: i64| *count = count.saturating_add_signed(sign * by);
        add(&mut self.keys, 1);
        add(&mut self.rows, values.rows);
        for (position, column) in self.columns.iter_mut().enumerate() {
            add(&mut column.not_finite, values.totals[position].not_finite);
            if layout.joins() {
                match Width::of(layout, values, position) {
                    Some(width) => add(&mut column.widths[usize::from(width.0)], 1),
                    None => add(&mut column.outgrown, 1),
                }
            }
        }
    }

    pub(crate) fn update(&mut self, layout: &Layout, update: &Update) {
        update.old.iter().for_each(|old| self.account(layout, &old.values, -1));
        update.new.iter().for_each(|new| self.account(layout, &new.values, 1));
    }

    pub(crate) fn skip(&mut self, rows: i64) {
        self.skipped = self.skipped.saturating_add_signed(rows);
    }
}

impl ColumnSummary {
    /// The width that holds every key's payload.
    pub fn widest(&self) -> Width {
        Width::all().rfind(|width| self.widths[usize::from(width.0)] > 0).unwrap_or(Width(0))
    }

    pub fn check_summable(&self, name: &str) -> Result<()> {
        if self.not_finite == 0 {
            return Ok(());
        }
        Err(Error::new(ErrorKind::OutOfRange, format!("cannot sum column \"{name}\""))
            .with_detail("It holds NaN, an infinity or a number too large to be summed."))
    }

    pub fn check_joinable(&self, name: &str, layout: &Layout) -> Result<()> {
        if self.outgrown == 0 {
            return Ok(());
        }
        let message = format!("cannot join column \"{name}\": a key has outgrown max_join_bytes");
        Err(Error::new(ErrorKind::Limit, message)
            .with_detail(format!(
                "All rows of one key may take {} bytes in a column.",
                layout.max_join_bytes
            ))
            .with_hint(
                "The table's owner can raise max_join_bytes with ALTER INDEX, then REINDEX.",
            ))
    }
}
