//! The shape of the bin tables: the degree, the bundles, and what each polynomial holds.

use std::ops::Range;

use crate::codec::{Reader, Writer};
use crate::crypto::bgv::{MODULUS, MOST_DEGREE, SLOTS, Scheme};
use crate::error::Result;
use crate::store::bin_encoding::BinEncoding;
use crate::store::layout::Layout;
use crate::store::payload::Width;
pub(crate) use crate::store::summary::LIMB_BITS;
use crate::store::summary::{ColumnSummary, MOST_LIMBS, Summary, limbs_for};

/// Bits of an encrypted payload in one slot.
pub(crate) const PIECE_BITS: u32 = 20;

const SPARE_KEYS: u64 = 1024;
/// A range of bins is built in about this much memory.
const RANGE_BYTES: usize = 6 << 20;
const LEAST_RANGE_BINS: usize = 16;
/// Enough for `vbf` at any precision, up to 2^31 keys.
const MOST_LAYERS: usize = 128;
const LONG_BLOCK_BYTES: u64 = 256 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct BinsShape {
    /// The number of keys that it was chosen for.
    planned_keys: u64,
    /// The most tags in a bundle of a bin.
    pub degree: usize,
    /// How many are stored. Pending changes may need more.
    pub bundles: usize,
    /// The bins in one block.
    pub range_bins: usize,
    pub encoding: BinEncoding,
    /// Sets of 8,192 bins. Ranges and stored bins are numbered through one after another.
    pub layers: usize,
    /// The slices that one layer holds of a key.
    pub slices: usize,
    /// Limbs for the number of a key's rows; 0 if the encoding holds no values.
    row_limbs: usize,
    /// None if the encoding holds no values.
    pub columns: Vec<ColumnShape>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ColumnShape {
    /// Limbs for a key's total; 0 if the column cannot be summed.
    limbs: usize,
    /// Payloads up to this width are in the bins; the others are in the long table.
    pub width: Option<Width>,
    /// 0 if nothing is kept for join.
    pub long_blocks: usize,
}

/// A load that the fullest bin seldom passes.
fn fullest_load(keys: u64) -> usize {
    let mean = 3.0 * keys as f64 / SLOTS as f64;
    (mean + 5.0 * mean.sqrt() + 4.0) as usize
}

impl BinsShape {
    pub fn choose(layout: &Layout, summary: &Summary) -> Self {
        let planned_keys = summary.keys + SPARE_KEYS;
        let load = fullest_load(planned_keys);
        // A stranger's slices meet those of its bin's load, which may grow by an eighth.
        let encoding = layout.bin_encoding;
        let (layers, slices) =
            encoding.layers_and_slices(layout.false_match_bits.into(), load as f64 * 1.125);
        // Two tags with the same first slice need a bundle each.
        let pairs = 4.5 * (planned_keys as f64).powi(2) / SLOTS as f64;
        let least =
            load.div_ceil(MOST_DEGREE).max(if pairs > f64::from(MODULUS) / 2.0 { 2 } else { 1 });
        let options = (least..2 * least + 2).map(|bundles| {
            let scheme = Scheme::choose(load.div_ceil(bundles), bundles * slices, None);
            (
                scheme.query_bytes() + bundles * slices * scheme.reply_bytes(),
                scheme.degree(),
                bundles,
            )
        });
        let (_, degree, bundles) = options.min().expect("some options");
        let column = |(position, counts): (usize, &ColumnSummary)| {
            let declared = layout.values[position].sum.map(|sum| limbs_for(sum.value_bits()));
            let allowance = long_allowance(summary);
            let mut widths = std::iter::once(None).chain(Width::all().map(Some));
            let width = widths.find(|width| counts.longer_than(*width).0 <= allowance).flatten();
            let blocks = counts.longer_than(width).1.div_ceil(LONG_BLOCK_BYTES).max(1) as usize;
            ColumnShape {
                limbs: declared.map_or(0, |declared| declared.max(counts.limbs.most())),
                width,
                long_blocks: if layout.joins() { blocks } else { 0 },
            }
        };
        let columns = summary.columns.iter().filter(|_| encoding.holds_values());
        let mut shape = Self {
            planned_keys,
            degree: degree.min(MOST_DEGREE),
            bundles,
            range_bins: SLOTS,
            encoding,
            layers,
            slices,
            row_limbs: if encoding.holds_values() { summary.row_limbs.most() } else { 0 },
            columns: columns.enumerate().map(column).collect(),
        };
        // Sorting an item takes as much as four of its values, however few it has.
        while shape.range_bins > LEAST_RANGE_BINS
            && shape.range_bins * load * shape.polynomials().max(4) * 4 > RANGE_BYTES
        {
            shape.range_bins /= 2;
        }
        shape
    }

    /// Whether it holds every value, and is still close to what would be chosen now.
    pub fn fits(&self, summary: &Summary) -> bool {
        let allowance = long_allowance(summary);
        let column_fits = |(shape, counts): (&ColumnShape, &ColumnSummary)| {
            let (keys, bytes) = counts.longer_than(shape.width);
            let narrower = shape.width.map(|width| width.0.checked_sub(1).map(Width));
            (shape.limbs == 0 || shape.limbs >= counts.limbs.most())
                && keys <= 2 * allowance
                && bytes <= 4 * LONG_BLOCK_BYTES * shape.long_blocks as u64
                && narrower.is_none_or(|narrower| counts.longer_than(narrower).0 > allowance / 2)
        };
        summary.keys <= self.planned_keys + self.planned_keys / 8
            && self.planned_keys <= 2 * (summary.keys + SPARE_KEYS)
            && (self.row_limbs == 0 || self.row_limbs >= summary.row_limbs.most())
            && self.columns.iter().zip(&summary.columns).all(column_fits)
    }

    /// Whether all the bundles that a client would take have room for far more roots than the
    /// layers were chosen for. Without links, a server could use those to match strangers and
    /// still miss every spy. An honest shape has room for only a few times its keys.
    pub fn has_spare_roots(&self, layout: &Layout) -> bool {
        let is_root = (self.degree * self.most_bundles()) as f64 / f64::from(MODULUS);
        let bits = -is_root.log2() * self.layers as f64;
        self.encoding == BinEncoding::Vbf && 2.0 * bits < layout.false_match_bits.into()
    }

    /// As a partner sees it, given for each INCLUDE column whether it is granted. A client counts
    /// the polynomials that it asks for, but needs neither their positions nor their blocks.
    pub fn showing(&self, granted: &[bool]) -> Self {
        let mut shown = self.clone();
        for (column, _) in shown.columns.iter_mut().zip(granted).filter(|(_, granted)| !**granted) {
            let (limbs, long_blocks) = (column.limbs.min(1), column.long_blocks.min(1));
            (*column, shown.range_bins) = (ColumnShape { limbs, width: None, long_blocks }, SLOTS);
        }
        shown
    }

    pub fn ranges(&self) -> usize {
        self.layers * SLOTS / self.range_bins
    }

    pub fn ranges_of(&self, layer: usize) -> Range<usize> {
        let count = SLOTS / self.range_bins;
        layer * count..(layer + 1) * count
    }

    /// About how much a column's long table holds.
    pub fn long_bytes(&self, column: usize) -> u64 {
        (2 * self.columns[column].long_blocks as u64).saturating_sub(1) * LONG_BLOCK_BYTES / 2
    }

    /// A bound on the bundles with any pending changes applied.
    pub fn most_bundles(&self) -> usize {
        2 * self.bundles + 4
    }

    /// About how many coefficients one polynomial has over all bundles.
    pub fn coefficients(&self) -> usize {
        fullest_load(self.planned_keys)
    }

    /// The first polynomial vanishes on the first slices. Each other one maps them to
    /// another slice, a limb of the row count, or a column's limb or piece.
    pub fn polynomials(&self) -> usize {
        self.column_start(self.columns.len())
    }

    fn column_start(&self, column: usize) -> usize {
        let before = self.columns[..column].iter().map(|column| column.limbs + column.pieces());
        self.slices + self.row_limbs + before.sum::<usize>()
    }

    /// The polynomials of a column's total, or with `None` of the row count.
    pub fn limbs(&self, column: Option<usize>) -> Range<usize> {
        let (start, count) = column.map_or((self.slices, self.row_limbs), |at| {
            (self.column_start(at), self.columns[at].limbs)
        });
        start..start + count
    }

    /// The polynomials of a column's payload.
    pub fn pieces(&self, column: usize) -> Range<usize> {
        self.limbs(Some(column)).end..self.column_start(column + 1)
    }

    pub fn encode(&self, writer: &mut Writer) {
        writer.varint(self.planned_keys).count(self.degree).count(self.bundles);
        writer.count(self.range_bins).count(self.layers).count(self.slices).count(self.row_limbs);
        for column in &self.columns {
            writer.count(column.limbs).option(column.width, |writer, width| _ = writer.u8(width.0));
            writer.count(column.long_blocks);
        }
    }

    pub fn decode(reader: &mut Reader, layout: &Layout) -> Result<Self> {
        let column = |reader: &mut Reader| {
            let (limbs, width) = (reader.count(MOST_LIMBS)?, reader.option(Width::decode)?);
            Ok(ColumnShape { limbs, width, long_blocks: reader.count(1 << 24)? })
        };
        let encoding = layout.bin_encoding;
        let columns = layout.values.iter().filter(|_| encoding.holds_values());
        let shape = Self {
            planned_keys: reader.count(1 << 40)? as u64,
            degree: reader.count(MOST_DEGREE)?,
            bundles: reader.count(1 << 12)?,
            range_bins: reader.count(SLOTS)?,
            encoding,
            layers: reader.count(MOST_LAYERS)?,
            slices: reader.count(5)?,
            row_limbs: reader.count(MOST_LIMBS)?,
            columns: columns.map(|_| column(reader)).collect::<Result<_>>()?,
        };
        let suits = |(shape, column): (&ColumnShape, &crate::store::ValueColumn)| {
            (shape.limbs > 0) == column.sum.is_some() && (shape.long_blocks > 0) == layout.joins()
        };
        let sound = shape.degree.min(shape.bundles) > 0
            && (shape.row_limbs > 0) == encoding.holds_values()
            && shape.range_bins >= LEAST_RANGE_BINS
            && shape.range_bins.is_power_of_two()
            && encoding.allows(shape.layers, shape.slices)
            && shape.columns.iter().zip(&layout.values).all(suits);
        reader.require(sound, "the bin tables' shape is out of range").map(|()| shape)
    }
}

/// So many payloads cost less to download than to widen every bin for.
fn long_allowance(summary: &Summary) -> u64 {
    (summary.keys / 16).max(SLOTS as u64)
}

impl ColumnShape {
    fn pieces(&self) -> usize {
        self.width.map_or(0, |width| (8 * width.sealed_bytes()).div_ceil(PIECE_BITS as usize))
    }
}
