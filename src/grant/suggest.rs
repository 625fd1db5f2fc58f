//! Bounds and a capacity that suit an index's data, for its owner to accept as public.
//!
//! Each is rounded to two digits, so that it tells little of any one key.

use std::collections::BTreeMap;

use ethnum::I256;

use super::ColumnBounds;
use crate::error::Result;
use crate::host::Host;
use crate::key::Decimal;
use crate::query::{IndexInfo, Measure};
use crate::store::{Source, StoredIndex, Stores, ViewState};

/// At each end, the bounds may clamp one key in so many. Wider ones would add noise for a few.
const ONE_CLAMPED_IN: u64 = 100;

/// A quarter more than the index has.
pub fn default_capacity(keys: u64) -> u64 {
    two_digits((keys + keys.div_ceil(4)).max(1).into()).as_u64()
}

/// For each of these sums. It reads every entry.
pub fn suggest_bounds(
    measures: &[Measure],
    info: &IndexInfo,
    index: &StoredIndex,
    source: &mut dyn Source,
    host: &dyn Host,
) -> Result<Vec<ColumnBounds>> {
    let placed = measures.iter().map(|measure| info.place(measure)).collect::<Result<Vec<_>>>()?;
    let mut histograms = vec![Histogram::default(); measures.len()];
    let mut state = ViewState::open(index, source, Stores::NONE, false, host)?;
    state.on(index, &[], source, host).for_each_entry(&mut |entry| {
        for (measure, histogram) in placed.iter().zip(&mut histograms) {
            let of_column = measure.position().map(|column| entry.values.totals[column].units);
            histogram.add(of_column.unwrap_or(entry.values.rows.into()));
        }
        Ok(())
    })?;
    let suggestion = |((measure, placed), histogram): ((&Measure, _), Histogram)| {
        let scale = info.sum_type(placed)?.scale;
        let [low, high] = histogram.bounds().map(|units| shortest(Decimal { units, scale }));
        Ok(ColumnBounds { measure: measure.clone(), low, high })
    };
    measures.iter().zip(placed).zip(histograms).map(suggestion).collect()
}

/// How many keys have each total other than 0, rounded.
#[derive(Clone, Default)]
struct Histogram(BTreeMap<I256, u64>);

impl Histogram {
    fn add(&mut self, units: I256) {
        if units != 0 {
            *self.0.entry(two_digits(units)).or_default() += 1;
        }
    }

    /// They include 0, since a narrower range would save no noise.
    fn bounds(&self) -> [I256; 2] {
        let spare = self.0.values().sum::<u64>() / ONE_CLAMPED_IN;
        let past_spare = |seen: &mut u64, (units, keys): (&I256, &u64)| {
            *seen += keys;
            Some((*seen > spare).then_some(*units))
        };
        let low = self.0.iter().scan(0, past_spare).flatten().next().unwrap_or(I256::ZERO);
        let high = self.0.iter().rev().scan(0, past_spare).flatten().next().unwrap_or(I256::ONE);
        [low.min(I256::ZERO), high.max(I256::ZERO)]
    }
}

/// Rounded away from 0.
fn two_digits(number: I256) -> I256 {
    let (size, mut step) = (number.saturating_abs(), I256::ONE);
    while size / 100 >= step {
        step *= 10;
    }
    let below = size / step * step;
    number.signum() * if below == size { size } else { below.saturating_add(step) }
}

/// Without zeros at the end of its fraction.
fn shortest(mut number: Decimal) -> Decimal {
    while number.scale > 0 && number.units % 10 == 0 {
        number = Decimal { units: number.units / 10, scale: number.scale - 1 };
    }
    number
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_capacity_is_a_quarter_more_in_two_digits() {
        let keys = [0, 3, 80, 81, 1000, 1 << 20];
        assert_eq!(keys.map(default_capacity), [1, 4, 100, 110, 1300, 1_400_000]);
    }

    #[test]
    fn bounds_hold_zero_and_leave_out_the_rare_extremes() {
        let bounds = |totals: Vec<i64>| {
            let mut histogram = Histogram::default();
            totals.into_iter().for_each(|total| histogram.add(total.into()));
            histogram.bounds().map(I256::as_i64)
        };
        assert_eq!(bounds(vec![]), [0, 1]);
        assert_eq!(bounds(vec![0, 7, 491]), [0, 500]);
        assert_eq!(bounds(vec![-101, -5]), [-110, 0]);
        assert_eq!(bounds((1..=198).chain([-9000, 1_000_000]).collect()), [0, 200]);
    }
}
