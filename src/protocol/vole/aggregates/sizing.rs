//! The sizes of a query's parts. They follow from public numbers alone, and with them the size of
//! every message.

use std::ops::Range;

use super::format::HintFormat;
use super::placement::{CHOICES, bins_for};
use super::scatter::{Cell, Salt};
use crate::codec::packed_bytes;
use crate::crypto::okvs::Okvs;
use crate::protocol::vole::slices::Slices;
use crate::query::{Breakdown, Task};

/// A slice has up to so many of the client's keys on average, or fewer if bins are wide.
const SLICE_KEYS: usize = 1 << 17;
/// Smaller slices would have more than three bins for each key, and so raise the charge.
const LEAST_SLICE_KEYS: usize = 512;
/// A page has so many of the server's records. Its hints then make one cluster, which fits the cache.
const PAGE_KEYS: usize = 10_000;
/// Hints or bins of more words than this make for smaller pages or slices.
const NARROW_WORDS: usize = 8;
/// A reply takes pages until it has about so many bytes.
const REPLY_BYTES: usize = 4 << 20;
/// The bins that go through the gates together have up to so many spots, and rows of four totals.
const ROUND_SPOTS: usize = 1 << 17;
/// A slice of no more spots takes one round, since a second lane would not pay for itself.
const ONE_LANE_SPOTS: usize = 1 << 14;

/// What follows from the client's number of keys, and the shape of the report.
///
/// A bin has a *spot* for each window, each layer and each day, in that order, and the client opens
/// one hint for each spot. Without a window or the owner's groups, a bin is one spot.
#[derive(Clone, Copy)]
pub(super) struct Binning {
    pub slices: Slices,
    /// In each slice.
    pub bins: usize,
    pub layers: usize,
    /// One for each seat if there is a window, and otherwise one for them all.
    pub windows: usize,
    /// In a window, or 1.
    pub days: usize,
    pub has_window: bool,
    splits_keys: bool,
    pub seats: usize,
    pub own_groups: usize,
    measures: usize,
}

/// What follows from the server's records as well. Each page is sent once for each window, as a
/// *sheet* with pads and masks of its own.
#[derive(Clone, Copy)]
pub(super) struct Paging {
    /// Those of all slices, in turn.
    pub pages: Slices,
    pub sheets_per_slice: usize,
    sheets_per_reply: usize,
    pub sheet_bytes: usize,
}

/// So many keys, or fewer in proportion if each takes many words.
fn narrowed(keys: usize, words: usize) -> usize {
    keys * NARROW_WORDS / words.max(NARROW_WORDS)
}

impl Binning {
    pub fn new(task: &Task, layers: usize) -> Self {
        // The charge must not depend on the index, so this is the most words that it can take.
        let words = (1 + 2 * task.sums().count()) * task.spots(layers);
        let slice_keys = narrowed(SLICE_KEYS, words).max(LEAST_SLICE_KEYS);
        let keys = task.part.padded(task.keys);
        let slices = Slices::new(keys, (keys as usize).div_ceil(slice_keys).max(1));
        Self {
            slices,
            bins: bins_for(slices.capacity()),
            layers: layers.max(1),
            windows: task.windows(),
            days: task.window_days().unwrap_or(1) as usize,
            has_window: task.window_days().is_some(),
            splits_keys: task.wanted.breakdown().is_some_and(Breakdown::splits_keys),
            seats: task.seats as usize,
            own_groups: task.own_groups as usize,
            measures: task.wanted.measures().len(),
        }
    }

    pub fn salt(self, bytes: [u8; 16]) -> Salt {
        Salt { bytes, slices: self.slices, splits_keys: self.splits_keys }
    }

    /// In each bin.
    pub fn spots(self) -> usize {
        self.windows * self.layers * self.days
    }

    /// The one spot of a slice where a cell of a bin's key can match in a window.
    #[inline]
    pub fn spot(self, bin: usize, window: usize, cell: Cell) -> usize {
        ((bin * self.windows + window) * self.layers + usize::from(cell.layer)) * self.days
            + self.day_place(cell.day)
    }

    /// The position of the VOLE that commits the client to that spot's day. The layers share it.
    #[inline]
    pub fn day_position(self, bin: usize, window: usize, day: i64) -> usize {
        self.bins + (bin * self.windows + window) * self.days + self.day_place(day)
    }

    /// Any window's days take every place once, so the places say nothing of its date.
    #[inline]
    fn day_place(self, day: i64) -> usize {
        if self.has_window { day.rem_euclid(self.days as i64) as usize } else { 0 }
    }

    /// Of a slice's VOLE: one for each bin, and then one for each day of each window.
    pub fn positions(self) -> usize {
        self.bins * (1 + if self.has_window { self.windows * self.days } else { 0 })
    }

    /// Whether a key may have seats that go to no group. An unused window just matches nothing.
    pub fn has_spare_group(self) -> bool {
        self.seats > self.windows
    }

    /// The bins of a slice that go through the gates together.
    pub fn rounds(self) -> Vec<Range<usize>> {
        let spots = self.spots().max(self.seats * self.layers * self.measures.div_ceil(4));
        let rounds = match self.bins * spots {
            ..=ONE_LANE_SPOTS => 1,
            _ => self.bins.div_ceil((ROUND_SPOTS / spots).max(1)).next_multiple_of(2),
        };
        // Equal rounds, since a short one takes as many round trips.
        let step = self.bins.div_ceil(rounds);
        (0..self.bins).step_by(step).map(|first| first..self.bins.min(first + step)).collect()
    }

    /// The cells in which the client says which of its bins each key of a slice took.
    pub fn choice_cells(self) -> usize {
        Okvs::cells_for(self.slices.capacity())
    }

    /// The most of so many keys of the server's that a slice has.
    pub fn slice_keys(self, server_keys: u64) -> u64 {
        Slices::new(server_keys, self.slices.count()).capacity() as u64
    }
}

impl Paging {
    /// No slice has more than `cells_per_key` records for each of [`Binning::slice_keys`].
    pub fn new(
        server_keys: u64,
        cells_per_key: u64,
        binning: Binning,
        format: &HintFormat,
    ) -> Self {
        let (slices, page_keys) = (binning.slices.count(), narrowed(PAGE_KEYS, format.words()));
        // The records of one key fall into one slice together, and only there apart.
        let records = match binning.splits_keys {
            true => slices as u64 * binning.slice_keys(server_keys) * cells_per_key,
            false => server_keys,
        };
        let pages_per_slice = (records.div_ceil((slices * page_keys) as u64) as usize).max(1);
        let pages = Slices::new(records, slices * pages_per_slice);
        let cells = Okvs::cells_for(CHOICES * pages.capacity());
        let of_words = format.word_bits.iter().map(|bits| match *bits {
            bits @ ..=64 => packed_bytes(cells, bits),
            bits => 8 * cells + packed_bytes(cells, bits - 64),
        });
        let sheet_bytes = 16 + of_words.sum::<usize>();
        let sheets_per_reply = REPLY_BYTES.div_ceil(sheet_bytes);
        Self {
            pages,
            sheets_per_slice: pages_per_slice * binning.windows,
            sheets_per_reply,
            sheet_bytes,
        }
    }

    /// For each reply that brings some of a slice's sheets, their numbers: a page's number times
    /// the windows, plus the window.
    pub fn replies(self, slice: usize) -> impl Iterator<Item = Range<usize>> {
        let end = (slice + 1) * self.sheets_per_slice;
        let firsts = (end - self.sheets_per_slice..end).step_by(self.sheets_per_reply);
        firsts.map(move |first| first..end.min(first + self.sheets_per_reply))
    }

    /// The hints in a sheet, with its padding.
    pub fn hints(self) -> usize {
        CHOICES * self.pages.capacity()
    }
}
