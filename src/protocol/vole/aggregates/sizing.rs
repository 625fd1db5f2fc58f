//! The sizes of a query's parts. They follow from public numbers alone, and with them the size of
//! every message.

use std::ops::Range;

use super::format::HintFormat;
use super::placement::{CHOICES, bins_for};
use super::totals;
use crate::codec::packed_bytes;
use crate::crypto::okvs::Okvs;
use crate::crypto::silent::{traffic, transfers_for_vole, vole_tree_bytes};
use crate::protocol::parts::role::Cost;
use crate::protocol::vole::slices::Slices;
use crate::query::{Bounds, IndexInfo, NoiseTerms, Task};

/// A slice has up to so many of the client's keys on average, or fewer if hints are wide.
const SLICE_KEYS: usize = 1 << 17;
/// And a page so many of the server's. Its hints then make one cluster, which fits the cache.
const PAGE_KEYS: usize = 10_000;
/// Hints of more words than this make for smaller slices and pages.
const NARROW_WORDS: usize = 8;
/// A reply takes pages until it has about so many bytes.
const REPLY_BYTES: usize = 4 << 20;

/// What follows from the client's number of keys.
#[derive(Clone, Copy)]
pub(super) struct Binning {
    pub slices: Slices,
    /// In each slice.
    pub bins: usize,
}

/// What follows from the server's as well.
#[derive(Clone, Copy)]
pub(super) struct Paging {
    /// Those of all slices, in turn.
    pub pages: Slices,
    pages_per_slice: usize,
    pages_per_reply: usize,
    pub page_bytes: usize,
}

/// So many keys, or fewer in proportion if each takes many words.
fn narrowed(keys: usize, words: usize) -> usize {
    keys * NARROW_WORDS / words.max(NARROW_WORDS)
}

impl Binning {
    pub fn new(task: &Task) -> Self {
        // The charge must follow from the task alone, so this is the most words that it can take.
        let slice_keys = narrowed(SLICE_KEYS, 1 + 2 * task.sums().count());
        let slices = Slices::new(task.keys, (task.keys as usize).div_ceil(slice_keys).max(1));
        Self { slices, bins: bins_for(slices.capacity()) }
    }

    /// The cells in which the client says which of its bins each key of a slice took.
    pub fn choice_cells(self) -> usize {
        Okvs::cells_for(self.slices.capacity())
    }

    /// All the silent transfers that a query draws.
    pub fn transfers(self, format: &HintFormat) -> usize {
        let for_pads = transfers_for_vole(self.bins) + 2 * self.choice_cells();
        self.slices.count() * (for_pads + self.bins * totals::cost_per_bin(format).transfers)
    }
}

impl Paging {
    pub fn new(server_keys: u64, binning: Binning, format: &HintFormat) -> Self {
        let (slices, page_keys) = (binning.slices.count(), narrowed(PAGE_KEYS, format.words()));
        let pages_per_slice = (server_keys.div_ceil((slices * page_keys) as u64) as usize).max(1);
        let pages = Slices::new(server_keys, slices * pages_per_slice);
        let cells = Okvs::cells_for(CHOICES * pages.capacity());
        let of_words = format.word_bits.iter().map(|bits| match *bits {
            bits @ ..=64 => packed_bytes(cells, bits),
            bits => 8 * cells + packed_bytes(cells, bits - 64),
        });
        let page_bytes = 16 + of_words.sum::<usize>();
        let pages_per_reply = REPLY_BYTES.div_ceil(page_bytes);
        Self { pages, pages_per_slice, pages_per_reply, page_bytes }
    }

    /// For each reply that brings some of a slice's pages, their numbers.
    pub fn replies(self, slice: usize) -> impl Iterator<Item = Range<usize>> {
        let end = (slice + 1) * self.pages_per_slice;
        let firsts = (end - self.pages_per_slice..end).step_by(self.pages_per_reply);
        firsts.map(move |first| first..end.min(first + self.pages_per_reply))
    }

    /// The hints in a page, with its padding.
    pub fn hints(self) -> usize {
        CHOICES * self.pages.capacity()
    }
}

/// A cheating client can try a key in every bin, and a budget allows three tries for each key.
pub(in crate::protocol::vole) fn charge(task: &Task) -> u64 {
    let Binning { slices, bins } = Binning::new(task);
    task.keys.max((slices.count() * bins).div_ceil(3) as u64)
}

pub(in crate::protocol::vole) fn estimate(index: &IndexInfo, task: &Task) -> Cost {
    // The grant's bounds are not known here. Most are rounded, and so cost what these do.
    let wide = Bounds { low: 0.into(), high: u64::MAX.into() };
    let of_sums = task.sums().map(|sum| (sum, wide)).collect();
    let noise = task.epsilon.map(|_| NoiseTerms {
        capacity: index.sizes.keys,
        of_sums,
        labels: Vec::new(),
        groups_per_key: 1,
        days_per_key: 1,
    });
    let (format, binning) =
        (HintFormat::new(task, noise.as_ref(), &index.layout), Binning::new(task));
    let paging = Paging::new(index.sizes.keys, binning, &format);

    let (slices, transfers) = (binning.slices.count() as f64, binning.transfers(&format));
    let (bins, pages) = (slices * binning.bins as f64, paging.pages.count() as f64);
    let for_pads = vole_tree_bytes(binning.bins) + 16 * binning.bins + binning.choice_cells() / 4;
    let in_tally = totals::tally_bytes(task, &format, bins);
    let bytes = traffic(transfers, 0) as f64
        + slices * for_pads as f64
        + pages * paging.page_bytes as f64
        + bins * totals::cost_per_bin(&format).bits as f64 / 8.0
        + in_tally;
    let hints = pages * paging.hints() as f64;
    let seconds = 0.03
        + transfers as f64 * 45e-9
        + bins * 400e-9
        + hints * (90e-9 + 30e-9 * format.words() as f64)
        + in_tally * 10e-9;
    Cost { bytes, seconds }
}
