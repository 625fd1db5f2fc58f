//! The manifest: the one block that holds an index's counts, its runs and the shapes of its stores.

use std::collections::BTreeSet;

use super::bins::BinsShape;
use super::block::{Part, Sink, Source};
use super::filter::FilterShape;
use super::layout::{Layout, StoredIndex};
use super::runs::Runs;
use super::summary::{MOST_LISTED_KEYS, Summary};
use crate::codec::{Reader, Writer};
use crate::error::Result;

/// Comes before the runs, if there are any. The shapes, which follow, start with 0 or 1.
const HAS_RUNS: u8 = 2;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Manifest {
    /// With all runs counted in.
    pub summary: Summary,
    pub shapes: Shapes,
    pub runs: Runs,
}

/// The shape of each store that the index has.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Shapes {
    pub filter: Option<FilterShape>,
    pub bins: Option<BinsShape>,
}

impl Manifest {
    pub fn empty(layout: &Layout) -> Self {
        Self { summary: Summary::new(layout), shapes: Shapes::default(), runs: Runs::default() }
    }

    pub fn read(index: &StoredIndex, source: &mut dyn Source) -> Result<Self> {
        let body = index.build.read(source, Part::Manifest, 0)?;
        let mut reader = Reader::stored(&body);
        let mut summary = Summary::new(&index.layout);
        for count in summary.counts() {
            *count = reader.count(1 << 48)? as u64;
        }
        // Replies are padded to the number of keys, so a wrong one could make a query endless.
        reader.require(summary.keys_add_up(), "its counts of keys disagree")?;
        let mut runs = Runs::default();
        if reader.peek().first() == Some(&HAS_RUNS) {
            reader.u8()?;
            runs = Runs::decode(&mut reader)?;
        }
        let shapes = Shapes::decode(&mut reader, &index.layout)?;
        if summary.has_busy_keys() {
            let listed = (!reader.is_empty()).then(|| reader.list(MOST_LISTED_KEYS, Reader::array));
            summary.busy = listed.transpose()?.map(BTreeSet::from_iter);
        }
        reader.finish().map(|()| Self { summary, shapes, runs })
    }

    pub fn write(&self, index: &StoredIndex, sink: &mut dyn Sink) -> Result<()> {
        let mut writer = Writer::new();
        for count in self.summary.clone().counts() {
            writer.varint(*count);
        }
        if !self.runs.list.is_empty() {
            self.runs.encode(writer.u8(HAS_RUNS));
        }
        self.shapes.encode(&mut writer);
        if let Some(busy) = self.summary.busy.as_ref().filter(|_| self.summary.has_busy_keys()) {
            writer.list(&Vec::from_iter(busy), |writer, digest| _ = writer.raw(*digest));
        }
        index.build.write(sink, Part::Manifest, 0, writer.finish())
    }
}

impl Shapes {
    pub fn encode(&self, writer: &mut Writer) {
        writer.option(self.filter, |writer, shape| shape.encode(writer));
        writer.option(self.bins.as_ref(), |writer, shape| shape.encode(writer));
    }

    pub fn decode(reader: &mut Reader, layout: &Layout) -> Result<Self> {
        let filter = reader.option(FilterShape::decode)?;
        Ok(Self { filter, bins: reader.option(|reader| BinsShape::decode(reader, layout))? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::ErrorKind;
    use crate::run::testing::Fixture;

    #[test]
    fn a_wrong_number_of_keys_under_a_sound_checksum_is_damage() {
        let Fixture { index, mut store, .. } = Fixture::new(0..40);
        let mut manifest = Manifest::read(&index, &mut store).unwrap();
        assert_eq!(manifest.summary.keys, 40);
        for keys in [0, 39, 41, 1 << 40] {
            manifest.summary.keys = keys;
            manifest.write(&index, &mut store).unwrap();
            assert_eq!(Manifest::read(&index, &mut store).unwrap_err().kind(), ErrorKind::Damaged);
        }
    }
}
