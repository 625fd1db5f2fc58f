//! The shape of the bin tables: the degree, the bundles, and what each polynomial holds.

use std::ops::Range;

use crate::codec::{Reader, Writer};
use crate::crypto::bgv::{MODULUS, MOST_DEGREE, SLOTS, Scheme};
use crate::error::Result;
use crate::store::bin_encoding::BinEncoding;
use crate::store::layout::{Layout, ValueColumn};
use crate::store::payload::Width;
pub(crate) use crate::store::summary::LIMB_BITS;
use crate::store::summary::{ColumnSummary, MOST_LIMBS, Summary, limbs_for};

/// Bits of an encrypted payload in one slot.
pub(crate) const PIECE_BITS: u32 = 20;

/// Room for a small table to grow without a new shape.
const SPARE_KEYS: u64 = 1024;
/// A range of bins is built in about this much memory.
const RANGE_BYTES: usize = 6 << 20;
const LEAST_RANGE_BINS: usize = 16;
/// Enough for `vbf` at any precision, up to 2^31 keys.
const MOST_LAYERS: usize = 128;
/// The width of 256 bytes, which is the most under the default `max_join_bytes`.
const NARROW: Width = Width(8);
/// A block of a long table is built to about this size.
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

/// A load that the fullest bin seldom passes: five standard deviations above the mean.
fn fullest_load(keys: u64) -> usize {
    // Each key is in three bins.
    let mean = 3.0 * keys as f64 / SLOTS as f64;
    (mean + 5.0 * mean.sqrt() + 4.0) as usize
}

/// The fewest bundles that can hold so many keys.
fn least_bundles(keys: u64) -> usize {
    let for_degree = fullest_load(keys).div_ceil(MOST_DEGREE);
    // Two tags in a bin that have the same first slice need a bundle each.
    let pairs_that_share_a_bin = 4.5 * (keys as f64).powi(2) / SLOTS as f64;
    let is_tie_likely = pairs_that_share_a_bin > f64::from(MODULUS) / 2.0;
    for_degree.max(if is_tie_likely { 2 } else { 1 })
}

/// The degree and the number of bundles with which an intersection has the least traffic. More
/// bundles make the query smaller, and the replies more.
fn cheapest_split(keys: u64, slices: usize) -> (usize, usize) {
    let (load, least) = (fullest_load(keys), least_bundles(keys));
    let candidates = (least..2 * least + 2).map(|bundles| {
        let replies = bundles * slices;
        let scheme = Scheme::choose(load.div_ceil(bundles), replies, None);
        let traffic = scheme.query_bytes() + replies * scheme.reply_bytes();
        (traffic, scheme.degree(), bundles)
    });
    let (_, degree, bundles) = candidates.min().expect("some candidates");
    (degree.min(MOST_DEGREE), bundles)
}

/// The most bins that can be built together in [`RANGE_BYTES`].
fn bins_in_a_range(load: usize, polynomials: usize) -> usize {
    // Sorting an item takes as much as four of its values, however few it has.
    let bin_bytes = load * polynomials.max(4) * size_of::<u32>();
    let mut bins = SLOTS;
    while bins > LEAST_RANGE_BINS && bins * bin_bytes > RANGE_BYTES {
        bins /= 2;
    }
    bins
}

impl BinsShape {
    pub fn choose(layout: &Layout, summary: &Summary) -> Self {
        let (planned_keys, encoding) = (summary.keys + SPARE_KEYS, layout.bin_encoding);
        let load = fullest_load(planned_keys);
        // A stranger's slices meet those of its bin's load, which may grow by an eighth.
        let (layers, slices) =
            encoding.layers_and_slices(layout.false_match_bits.into(), load as f64 * 1.125);
        let (degree, bundles) = cheapest_split(planned_keys, slices);
        let mut shape = Self {
            planned_keys,
            degree,
            bundles,
            range_bins: SLOTS,
            encoding,
            layers,
            slices,
            row_limbs: 0,
            columns: Vec::new(),
        };
        if encoding.holds_values() {
            let column = |position| ColumnShape::choose(layout, summary, position);
            shape.row_limbs = summary.row_limbs.most();
            shape.columns = (0..layout.values.len()).map(column).collect();
        }
        shape.range_bins = bins_in_a_range(load, shape.polynomials());
        shape
    }

    /// Whether it holds every value, and is still close to what would be chosen now.
    pub fn fits(&self, layout: &Layout, summary: &Summary) -> bool {
        let has_room = self.has_room(layout, summary.keys);
        let is_half_used = self.planned_keys <= 2 * (summary.keys + SPARE_KEYS);
        let holds_row_counts = self.row_limbs == 0 || self.row_limbs >= summary.row_limbs.most();
        let mut columns = self.columns.iter().zip(&summary.columns);
        let holds_columns = columns.all(|(column, counts)| column.fits(counts, summary.keys));
        has_room && is_half_used && holds_row_counts && holds_columns
    }

    /// Its slices were chosen for growth by an eighth. Most do for a quarter, which halves how
    /// often the bins of a growing table are written.
    fn has_room(&self, layout: &Layout, keys: u64) -> bool {
        let bits = layout.false_match_bits.into();
        let needed = self.encoding.layers_and_slices(bits, fullest_load(keys) as f64);
        let share = if needed == (self.layers, self.slices) { 4 } else { 8 };
        keys <= self.planned_keys + self.planned_keys / share
    }

    /// Whether all the bundles that a client would take have room for far more roots than the
    /// layers were chosen for. Without links, a server could use those to match strangers and
    /// still miss every spy. An honest shape has room for only a few times its keys.
    pub fn has_spare_roots(&self, layout: &Layout) -> bool {
        let chance_of_root = (self.degree * self.most_bundles()) as f64 / f64::from(MODULUS);
        let bits_in_all_layers = -chance_of_root.log2() * self.layers as f64;
        let promised_bits = f64::from(layout.false_match_bits);
        self.encoding == BinEncoding::Vbf && bits_in_all_layers < promised_bits / 2.0
    }

    /// As a partner sees it, given for each INCLUDE column whether it is granted. A client counts
    /// the polynomials that it asks for, but needs neither their positions nor their blocks.
    pub fn showing(&self, granted: &[bool]) -> Self {
        let mut shown = self.clone();
        for (column, is_granted) in shown.columns.iter_mut().zip(granted) {
            if !is_granted {
                *column = column.hidden();
                // The size of a range follows from the widths of all columns.
                shown.range_bins = SLOTS;
            }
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
        let (start, count) = match column {
            None => (self.slices, self.row_limbs),
            Some(column) => (self.column_start(column), self.columns[column].limbs),
        };
        start..start + count
    }

    /// The column to which a polynomial belongs; `None` for the slices and the row count.
    pub fn column_at(&self, position: usize) -> Option<usize> {
        (0..self.columns.len()).rfind(|column| self.column_start(*column) <= position)
    }

    /// The polynomials of a column's payload.
    pub fn pieces(&self, column: usize) -> Range<usize> {
        self.limbs(Some(column)).end..self.column_start(column + 1)
    }

    pub fn encode(&self, writer: &mut Writer) {
        writer.varint(self.planned_keys).count(self.degree).count(self.bundles);
        writer.count(self.range_bins).count(self.layers).count(self.slices).count(self.row_limbs);
        self.columns.iter().for_each(|column| column.encode(writer));
    }

    pub fn decode(reader: &mut Reader, layout: &Layout) -> Result<Self> {
        let encoding = layout.bin_encoding;
        let column_count = if encoding.holds_values() { layout.values.len() } else { 0 };
        let shape = Self {
            planned_keys: reader.count(1 << 40)? as u64,
            degree: reader.count(MOST_DEGREE)?,
            bundles: reader.count(1 << 12)?,
            range_bins: reader.count(SLOTS)?,
            encoding,
            layers: reader.count(MOST_LAYERS)?,
            slices: reader.count(5)?,
            row_limbs: reader.count(MOST_LIMBS)?,
            columns: (0..column_count)
                .map(|_| ColumnShape::decode(reader))
                .collect::<Result<_>>()?,
        };
        reader.require(shape.is_sound(layout), "the bin tables' shape is out of range")?;
        Ok(shape)
    }

    /// Whether an index of that layout could have it.
    fn is_sound(&self, layout: &Layout) -> bool {
        let mut columns = self.columns.iter().zip(&layout.values);
        self.degree > 0
            && self.bundles > 0
            && (self.row_limbs > 0) == self.encoding.holds_values()
            && self.range_bins >= LEAST_RANGE_BINS
            && self.range_bins.is_power_of_two()
            && self.encoding.allows(self.layers, self.slices)
            && columns.all(|(shape, column)| shape.suits(column, layout))
    }
}

/// In an index of that many keys, so many payloads cost less to download than to widen every
/// bin for.
fn long_allowance(keys: u64) -> u64 {
    (keys / 16).max(SLOTS as u64)
}

/// The payloads that `width` leaves to the long table, as they count against its allowance.
///
/// Wide ones count less. Each 20 bits of width add a polynomial to store and a ciphertext to every
/// reply, which pays only in an index of some 60,000 keys of which most are that wide.
fn long_count(counts: &ColumnSummary, width: Option<Width>) -> u64 {
    let (all, wide) = (counts.longer_than(width).0, counts.longer_than(width.max(Some(NARROW))).0);
    all - wide + wide / 8
}

impl ColumnShape {
    fn choose(layout: &Layout, summary: &Summary, position: usize) -> Self {
        let counts = &summary.columns[position];
        // No fewer than any one value of the type needs, so that the shape says little of them.
        let limbs = layout.values[position]
            .sum
            .map_or(0, |sum| limbs_for(sum.value_bits()).max(counts.limbs.most()));
        let width = Self::narrowest_width(counts, summary.keys);
        let (_, long_bytes) = counts.longer_than(width);
        let long_blocks = long_bytes.div_ceil(LONG_BLOCK_BYTES).max(1) as usize;
        Self { limbs, width, long_blocks: if layout.joins() { long_blocks } else { 0 } }
    }

    /// The least width that leaves few enough payloads to the long table; `None` if that can
    /// take them all.
    fn narrowest_width(counts: &ColumnSummary, keys: u64) -> Option<Width> {
        let leaves_few = |width| long_count(counts, width) <= long_allowance(keys);
        if leaves_few(None) { None } else { Width::all().find(|width| leaves_few(Some(*width))) }
    }

    /// The margins on both sides keep a table that hovers about a limit from being built again
    /// and again.
    fn fits(&self, counts: &ColumnSummary, keys: u64) -> bool {
        let holds_totals = self.limbs == 0 || self.limbs >= counts.limbs.most();
        let (_, long_bytes) = counts.longer_than(self.width);
        let is_wide_enough = long_count(counts, self.width) <= 2 * long_allowance(keys);
        let has_blocks_enough = long_bytes <= 4 * LONG_BLOCK_BYTES * self.long_blocks as u64;
        let is_width_needed = self.width.is_none_or(|width| {
            let left_by_narrower = long_count(counts, width.0.checked_sub(1).map(Width));
            left_by_narrower > long_allowance(keys) / 2
        });
        holds_totals && is_wide_enough && has_blocks_enough && is_width_needed
    }

    /// One that says no more than the column's type does.
    fn hidden(&self) -> Self {
        Self { limbs: self.limbs.min(1), width: None, long_blocks: self.long_blocks.min(1) }
    }

    fn suits(&self, column: &ValueColumn, layout: &Layout) -> bool {
        (self.limbs > 0) == column.sum.is_some() && (self.long_blocks > 0) == layout.joins()
    }

    fn pieces(&self) -> usize {
        self.width.map_or(0, |width| (8 * width.sealed_bytes()).div_ceil(PIECE_BITS as usize))
    }

    fn encode(&self, writer: &mut Writer) {
        writer.count(self.limbs).option(self.width, |writer, width| _ = writer.u8(width.0));
        writer.count(self.long_blocks);
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        let (limbs, width) = (reader.count(MOST_LIMBS)?, reader.option(Width::decode)?);
        Ok(Self { limbs, width, long_blocks: reader.count(1 << 24)? })
    }
}
