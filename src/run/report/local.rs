//! Working a report out from the matches or their rows, for a role that may see those.

use std::collections::HashMap;
use std::sync::Arc;

use ethnum::I256;

use crate::codec::Writer;
use crate::error::Result;
use crate::protocol::{GroupTotals, Grouped};
use crate::query::{Breakdown, FoundRows, IndexInfo, Measure, Row, Seat, Seats, Sieve, Wanted};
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

/// What it takes to add up the matches or the rows of some keys.
pub(in crate::run) struct LocalTotals {
    pub index: IndexInfo,
    pub measures: Vec<Measure>,
    pub breakdown: Breakdown<usize>,
    pub seats: Arc<Seats>,
}

/// Each group with its identity, which is the same in every part of a query.
type Groups = Vec<(Vec<u8>, GroupTotals)>;

impl LocalTotals {
    /// The same report, of other keys.
    pub fn with_seats(self, seats: Seats) -> Self {
        Self { seats: Arc::new(seats), ..self }
    }

    pub fn ask(self, exchange: Exchange) -> Result<Received<Grouped>> {
        let groups = match exchange.task().wanted.clone() {
            Wanted::Rows(columns) => {
                let (found, _) = exchange.rows()?;
                Received::new(move || self.of_rows(found()?, &columns))
            }
            _ => {
                let (found, _) = exchange.matches()?;
                Received::new(move || self.of_matches(&found()?))
            }
        };
        Ok(groups.map(|groups| {
            let groups = groups.into_iter().map(|(_, group)| group).collect();
            Grouped { groups, margins: None, min_count: 0 }
        }))
    }

    pub fn of_matches(self, matches: &[bool]) -> Result<Groups> {
        self.add_up(|adder| {
            let keys = (0..matches.len()).filter(|key| matches[*key]);
            keys.for_each(|key| adder.add(key, self.seats.of(key), &|_| None));
        })
    }

    pub fn of_rows(self, found: FoundRows, columns: &[usize]) -> Result<Groups> {
        let keys = self.seats.keys();
        let joined = found.finish((1..=keys as u32).collect(), keys);
        self.add_up(|adder| {
            let mut values = vec![None; self.index.value_columns.len()];
            for key in 0..keys {
                for row in joined.rows(key) {
                    columns.iter().zip(row).for_each(|(column, value)| values[*column] = value);
                    adder.add(key, self.seats.of(key), &|column| values[column]);
                    adder.sieve.end_row(1);
                }
            }
        })
    }

    fn add_up(&self, add_rows: impl FnOnce(&mut Adder)) -> Result<Groups> {
        let Self { index, measures, breakdown, .. } = self;
        let measures = measures.iter().map(|measure| index.place(measure));
        let mut adder = Adder {
            sieve: Sieve::new(breakdown, &index.value_columns, &index.layout)?,
            measures: &measures.collect::<Result<Vec<_>>>()?,
            groupings: (0..breakdown.groupings.len()).collect(),
            window_days: breakdown.window.map_or(1, |(_, days)| days.into()),
            groups: Vec::new(),
            last_keys: Vec::new(),
            places: HashMap::new(),
            identity: Writer::new(),
        };
        add_rows(&mut adder);
        adder.sieve.require_readable()?;
        let mut identities = Vec::from_iter(adder.places);
        identities.sort_unstable_by_key(|(_, place)| *place);
        Ok(identities.into_iter().map(|(identity, _)| identity).zip(adder.groups).collect())
    }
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
