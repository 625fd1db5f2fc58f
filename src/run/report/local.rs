//! Working a report out from the matches or their rows, for a role that may see those.

use std::collections::HashMap;
use std::sync::Arc;

use ethnum::I256;

use crate::codec::Writer;
use crate::error::Result;
use crate::protocol::{GroupTotals, Grouped};
use crate::query::{Breakdown, Measure, Row, Seat, Seats, Sieve, Wanted};
use crate::run::{Exchange, Received};

/// The totals so far.
struct Adder<'a> {
    sieve: Sieve<'a>,
    measures: &'a [Measure<usize>],
    /// The places of all the groupings.
    groupings: Vec<usize>,
    window_days: i64,
    groups: Vec<GroupTotals>,
    /// For each group, the last key that was counted in it.
    last_keys: Vec<Option<usize>>,
    /// Each group's place, by its identity and then the own group.
    places: HashMap<Vec<u8>, usize>,
    identity: Writer,
}

pub(super) fn totals(
    exchange: Exchange,
    measures: Vec<Measure<usize>>,
    breakdown: Breakdown<usize>,
    seats: Arc<Seats>,
) -> Result<Received<Grouped>> {
    let (index, wanted) = (exchange.index().clone(), exchange.task().wanted.clone());
    let add_up = move |add_rows: &dyn Fn(&mut Adder)| {
        let sieve = Sieve::new(&breakdown, &index.value_columns, &index.layout)?;
        let mut adder = Adder {
            sieve,
            measures: &measures,
            groupings: (0..breakdown.groupings.len()).collect(),
            window_days: breakdown.window.map_or(1, |(_, days)| days.into()),
            groups: Vec::new(),
            last_keys: Vec::new(),
            places: HashMap::new(),
            identity: Writer::new(),
        };
        add_rows(&mut adder);
        adder.sieve.require_readable()?;
        Ok(Grouped { groups: adder.groups, margins: None, min_count: 0 })
    };
    let Wanted::Rows(columns) = wanted else {
        let (finish, _) = exchange.ask(|asks| asks.intersect)?;
        return Ok(Received::new(move || {
            let matches = finish()?;
            add_up(&|adder| {
                let keys = (0..matches.len()).filter(|key| matches[*key]);
                keys.for_each(|key| adder.add(key, seats.of(key), &|_| None));
            })
        }));
    };
    let (finish, _) = exchange.ask(|asks| asks.join)?;
    Ok(Received::new(move || {
        let joined = finish()?.finish((1..=seats.keys() as u32).collect(), seats.keys());
        add_up(&|adder| {
            let mut values = vec![None; adder.sieve.columns.len()];
            for key in 0..seats.keys() {
                for row in joined.rows(key) {
                    columns.iter().zip(row).for_each(|(column, value)| values[*column] = value);
                    adder.add(key, seats.of(key), &|column| values[column]);
                    adder.sieve.end_row(1);
                }
            }
        })
    }))
}

impl Adder<'_> {
    /// All the rows of one key must come together.
    fn add<'a>(&mut self, key: usize, seats: &[Seat], row: &impl Row<'a>) {
        let Some(day) = self.sieve.day(row).filter(|_| self.sieve.passes(row)) else { return };
        let days = 0..self.window_days;
        for seat in seats.iter().filter(|seat| days.contains(&(i64::from(day) - seat.first_day))) {
            let place = self.place(seat.group, row);
            let is_new_key = self.last_keys[place].replace(key) != Some(key);
            let totals = self.groups[place].totals.iter_mut().flatten();
            for (total, measure) in totals.zip(self.measures) {
                *total = total.saturating_add(match measure {
                    Measure::Keys => is_new_key.into(),
                    _ => self.sieve.amount(row, *measure) * I256::from(seat.copies),
                });
            }
        }
    }

    fn place<'a>(&mut self, own_group: u32, row: &impl Row<'a>) -> usize {
        self.sieve.identify(row, &self.groupings, &mut self.identity);
        if let Some(place) = self.places.get(&self.identity.u32(own_group).0) {
            return *place;
        }
        let (labels, zeros) =
            (self.sieve.labels(row, &self.groupings), vec![I256::ZERO; self.measures.len()]);
        self.places.insert(self.identity.0.clone(), self.groups.len());
        self.groups.push(GroupTotals { own_group, labels, totals: Some(zeros) });
        self.last_keys.push(None);
        self.groups.len() - 1
    }
}
