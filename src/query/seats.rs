//! The asking side's part of a report, which the owner never sees: each key's groups and dates.
//!
//! A key has a *seat* for each of its groups. The owner learns only the number of groups, and the
//! most seats that a key has.

use std::ops::Range;

use super::{MAX_OWN_GROUPS, Repeats, Report};
use crate::codec::{Reader, Writer};
use crate::crypto::random::Generator;
use crate::error::{Error, ErrorKind, Result};
use crate::key::SortedKeys;

/// The most seats of one key.
pub(crate) const MOST_SEATS: u32 = 1024;

pub struct Seats {
    /// Those of one distinct key after those of another, each key's in the order of the groups.
    all: Vec<Seat>,
    /// Where each key's start, and then their end.
    starts: Vec<u32>,
    pub(crate) groups: u32,
    /// As [`Self::told`] has them.
    pub(crate) told_groups: u32,
    pub(crate) most: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Seat {
    pub group: u32,
    /// How many of the given rows it stands for.
    pub copies: u32,
    /// The first day of its window, or 0 without one.
    pub first_day: i64,
}

impl Seats {
    pub(crate) fn new(report: &Report, keys: &SortedKeys) -> Result<Self> {
        let dates = report.window.as_ref().map(|window| &window.dates);
        for given in report.own_groups.iter().map(Vec::len).chain(dates.map(Vec::len)) {
            if given != keys.given() {
                let message = "keys and their groups or dates differ in number";
                return Err(Error::new(ErrorKind::InvalidArgument, message));
            }
        }
        let count = |all: &Vec<u32>| all.iter().max().map_or(0, |last| last.saturating_add(1));
        let groups = report.own_groups.as_ref().map_or(1, count);
        if groups > MAX_OWN_GROUPS {
            let message = format!("your columns make more than {MAX_OWN_GROUPS} groups");
            return Err(Error::new(ErrorKind::Limit, message).with_hint("Group by fewer columns."));
        }
        // Each row's key, group and first day. Those without a date sort last.
        let mut rows = Vec::with_capacity(keys.given());
        for (given, position) in keys.positions.iter().enumerate().filter(|(_, at)| **at > 0) {
            let group = report.own_groups.as_ref().map_or(0, |groups| groups[given]);
            let first_day = report.window.as_ref().map_or(0, |window| match window.dates[given] {
                None => i64::MAX,
                Some(infinite @ (i32::MIN | i32::MAX)) => infinite.into(),
                Some(date) => i64::from(date) + i64::from(window.from),
            });
            rows.push((*position, group, first_day));
        }
        rows.sort_unstable();

        let told_groups = Self::told(report.own_groups.as_ref().map(|_| groups));
        let mut seats = Self { all: Vec::new(), starts: vec![0], groups, told_groups, most: 1 };
        for of_key in rows.chunk_by(|one, other| one.0 == other.0) {
            // A group counts towards the most even where it has no date, so that no date shows.
            let mut taken = 0;
            for of_group in of_key.chunk_by(|one, other| one.1 == other.1) {
                let kept =
                    if report.repeats == Repeats::Ignored { &of_group[..1] } else { of_group };
                let before = seats.all.len();
                for same in kept.chunk_by(PartialEq::eq).filter(|same| same[0].2 != i64::MAX) {
                    let (_, group, first_day) = same[0];
                    seats.all.push(Seat { group, copies: same.len() as u32, first_day });
                }
                taken += (seats.all.len() - before).max(1) as u32;
            }
            seats.most = seats.most.max(taken);
            seats.starts.push(seats.all.len() as u32);
        }
        Ok(seats)
    }

    /// What the owner is told of so many groups. One group of the client's own is asked as two,
    /// since a group, unlike the whole, is left out if nothing matches in it.
    pub(crate) fn told(groups: Option<u32>) -> u32 {
        groups.map_or(1, |groups| groups.max(2))
    }

    /// Those of the distinct keys at these positions.
    pub(crate) fn part(&self, keys: Range<usize>) -> Self {
        let (first, end) = (self.starts[keys.start], self.starts[keys.end]);
        let starts = self.starts[keys.start..=keys.end].iter().map(|start| start - first).collect();
        Self { all: self.all[first as usize..end as usize].into(), starts, ..*self }
    }

    /// Those of the distinct keys at these positions, for [`Self::decode`].
    pub(crate) fn encode(&self, keys: Range<usize>) -> Vec<u8> {
        let mut writer = Writer::new();
        for key in keys {
            writer.list(self.of(key), |writer, seat| {
                writer.u32(seat.group).u32(seat.copies).u64(seat.first_day as u64);
            });
        }
        writer.finish()
    }

    /// From one range of keys after another. They serve to add up rows, and not to ask the owner.
    pub(crate) fn decode(ranges: impl Iterator<Item = Result<Vec<u8>>>) -> Result<Self> {
        let mut seats =
            Self { all: Vec::new(), starts: vec![0], groups: 0, told_groups: 0, most: 0 };
        for range in ranges {
            let range = range?;
            let mut reader = Reader::message(&range);
            while !reader.is_empty() {
                for _ in 0..reader.count(range.len())? {
                    let (group, copies) = (reader.u32()?, reader.u32()?);
                    seats.all.push(Seat { group, copies, first_day: reader.u64()? as i64 });
                }
                seats.starts.push(seats.all.len() as u32);
            }
        }
        Ok(seats)
    }

    pub(crate) fn keys(&self) -> usize {
        self.starts.len() - 1
    }

    /// Those of the distinct key at this position.
    pub(crate) fn of(&self, key: usize) -> &[Seat] {
        &self.all[self.starts[key] as usize..self.starts[key + 1] as usize]
    }

    pub(crate) fn has_copies(&self) -> bool {
        self.all.iter().any(|seat| seat.copies > 1)
    }

    /// Whether some key has several dates in one group.
    pub(crate) fn has_several_dates(&self) -> bool {
        let is_twice = |key| self.of(key).windows(2).any(|pair| pair[0].group == pair[1].group);
        (0..self.keys()).any(is_twice)
    }

    /// Leaves each key at most so many seats, drawn at random. It returns how many keys lost some.
    pub(crate) fn cut_to(&mut self, most: u32) -> usize {
        let (mut kept, mut generator, mut cut) = (Vec::new(), Generator::fresh(), 0);
        let mut start = 0;
        for end in &mut self.starts[1..] {
            let own = &mut self.all[start..*end as usize];
            cut += usize::from(own.len() > most as usize);
            kept.extend_from_slice(generator.choose(own, most as usize));
            start = std::mem::replace(end, kept.len() as u32) as usize;
        }
        (self.all, self.most) = (kept, self.most.min(most));
        cut
    }
}
