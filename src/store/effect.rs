//! What some changes did to one key, in the byte that a run keeps before its entry.

use super::entry::{Values, columns};
use super::layout::Layout;

/// The bits for the INCLUDE columns, of which the fourth and all later ones share the last.
const ALL_COLUMNS: u8 = 0xf0;

/// What the stores hold of a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Presence {
    Absent = 0,
    Present = 1,
    /// Present, and with a payload in a long table of the bins.
    Long = 2,
}

/// From the lowest: two bits for the key's presence before, two for that after, and four for the
/// columns that may have changed.
#[derive(Clone, Copy)]
pub(super) struct Effect(pub u8);

fn bit_of(column: usize) -> u8 {
    0x10 << column.min(3)
}

impl Effect {
    /// Of a key that stays, and all of whose values may have changed.
    pub const ANY_VALUES: Self = Self::new(Presence::Present, Presence::Present);

    pub const fn new(before: Presence, after: Presence) -> Self {
        Self(before as u8 | (after as u8) << 2 | ALL_COLUMNS)
    }

    /// With only the columns that differ, if the key has one row. With more, a change in one
    /// column can reorder the rows in the payloads of all.
    pub fn narrowed(self, layout: &Layout, old: &Values, new: &Values) -> Self {
        fn only_row(values: &Values) -> Option<&[u8]> {
            values.kept_rows().filter(|_| values.apart.is_none())?.next().map(|(row, _)| row)
        }
        let rows = only_row(old).zip(only_row(new));
        if old.rows != 1 || new.rows != 1 || rows.is_some() != layout.joins() {
            return self;
        }
        let mut shown = rows.into_iter().flat_map(|(old, new)| columns(old).zip(columns(new)));
        let differing = (0..layout.values.len()).filter(|column| {
            shown.next().is_some_and(|(old, new)| old != new)
                || old.totals[*column] != new.totals[*column]
        });
        Self(differing.fold(self.0 & !ALL_COLUMNS, |bits, column| bits | bit_of(column)))
    }

    /// This, followed by `later`.
    #[inline]
    pub fn then(self, later: Self) -> Self {
        Self(self.0 & (3 | ALL_COLUMNS) | later.0 & !3)
    }

    #[inline]
    pub fn before(self) -> Presence {
        presence(self.0)
    }

    #[inline]
    pub fn after(self) -> Presence {
        presence(self.0 >> 2)
    }

    /// Whether the key came or went.
    pub fn is_turnover(self) -> bool {
        (self.before() == Presence::Absent) != (self.after() == Presence::Absent)
    }

    /// Whether a column may have changed, or with `None` the number of rows.
    pub fn alters(self, column: Option<usize>) -> bool {
        let bits = column.map_or(ALL_COLUMNS, bit_of);
        self.0 & bits == bits
    }
}

#[inline]
fn presence(bits: u8) -> Presence {
    match bits & 3 {
        0 => Presence::Absent,
        1 => Presence::Present,
        _ => Presence::Long,
    }
}
