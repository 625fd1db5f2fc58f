//! What a query takes: transfers, keys of a budget, traffic and time.

use super::format::HintFormat;
use super::sizing::{Binning, Paging};
use super::totals;
use crate::crypto::silent::{traffic, transfers_for_vole, vole_tree_bytes};
use crate::protocol::parts::role::Cost;
use crate::query::layers::MOST_LAYERS;
use crate::query::{Bounds, IndexInfo, Measure, NoiseTerms, Part, Task};

/// All the silent transfers that a query draws.
pub(super) fn transfers(binning: Binning, format: &HintFormat) -> usize {
    let for_pads = transfers_for_vole(binning.positions()) + 2 * binning.choice_cells();
    let for_gates = binning.bins * totals::cost_per_bin(format, binning).transfers;
    binning.slices.count() * (for_pads + for_gates)
}

/// A cheating client can try a key in every bin, and a budget allows three tries for each key.
pub(in crate::protocol::vole) fn charge(task: &Task) -> u64 {
    // The owner's groups are not known yet, and the more there are, the smaller are the slices.
    let Binning { slices, bins, .. } =
        Binning::new(task, if task.groupings() > 0 { MOST_LAYERS } else { 1 });
    task.keys.max((task.part.count as usize * slices.count() * bins).div_ceil(3) as u64)
}

pub(in crate::protocol::vole) fn estimate(index: &IndexInfo, task: &Task) -> Cost {
    // The grant's terms and the owner's groups are not known here. Most bounds are rounded, and so
    // cost what these do.
    let wide = Bounds { low: 0.into(), high: u64::MAX.into() };
    let noise = task.epsilon.map(|_| NoiseTerms {
        capacity: index.sizes.keys,
        of_sums: task.sums().chain([Measure::Rows]).map(|sum| (sum, wide)).collect(),
        labels: Vec::new(),
        groups_per_key: 1,
        days_per_key: 1,
    });
    let layers = if task.groupings() > 0 { 8 } else { 1 };
    let format = HintFormat::new(task, noise.as_ref(), &index.layout, layers);
    let binning = Binning::new(&Task { part: Part::WHOLE, ..task.clone() }, layers);
    let paging = Paging::new(index.sizes.keys, 1, binning, &format);

    let (slices, transfers) = (binning.slices.count() as f64, transfers(binning, &format));
    let (bins, sheets) = (slices * binning.bins as f64, slices * paging.sheets_per_slice as f64);
    let positions = binning.positions();
    let for_pads = vole_tree_bytes(positions) + 16 * positions + binning.choice_cells() / 4;
    let in_tally = totals::tally_bytes(task, &format, bins * binning.spots() as f64);
    let bytes = traffic(transfers, 0) as f64
        + slices * for_pads as f64
        + sheets * paging.sheet_bytes as f64
        + bins * totals::cost_per_bin(&format, binning).bits as f64 / 8.0
        + in_tally;
    let hints = sheets * paging.hints() as f64;
    let seconds = 0.03
        + transfers as f64 * 45e-9
        + bins * 400e-9
        + hints * (90e-9 + 30e-9 * format.words() as f64)
        + in_tally * 10e-9;
    Cost { bytes, seconds }
}
