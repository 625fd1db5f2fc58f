//! Applying a [`Breakdown`] to rows: on the server, or on a client that may join.

use std::cell::Cell;

use ethnum::I256;

use super::dimension::Datum;
use super::{Breakdown, Column, Comparison, DimensionKind, Grouping, Measure, TimeUnit};
use crate::codec::Writer;
use crate::error::{Error, ErrorKind, Result};
use crate::key::Decimal;
use crate::store::Layout;

/// A group's label for each grouping; `None` is NULL.
pub(crate) type Labels = Vec<Option<String>>;

/// Gives the text of an INCLUDE column by its position, or `None` for NULL.
pub(crate) trait Row<'a>: Fn(usize) -> Option<&'a [u8]> {}

impl<'a, F: Fn(usize) -> Option<&'a [u8]>> Row<'a> for F {}

/// No row makes it fail, since under `epsilon` an error would show that row. A value that cannot
/// be read counts as NULL, and [`Self::require_readable`] says afterwards whether there was one.
pub(crate) struct Sieve<'c> {
    pub columns: &'c [Column],
    /// For each column that can be summed, its scale and the limit of a value's units.
    sums: Vec<Option<(i16, I256)>>,
    tests: Vec<(usize, Comparison<Datum<'static>>)>,
    pub groupings: Vec<Grouping<usize>>,
    window: Option<usize>,
    /// A column that could not be read in the present row.
    unreadable: Cell<Option<usize>>,
    /// For each column, how many rows there have been of that kind.
    unreadable_rows: Vec<Cell<i64>>,
}

impl<'c> Sieve<'c> {
    /// Fails unless the breakdown suits the types of the index's INCLUDE `columns`.
    pub fn new(
        breakdown: &Breakdown<usize>,
        columns: &'c [Column],
        layout: &Layout,
    ) -> Result<Self> {
        let mut tests = Vec::new();
        for condition in &breakdown.conditions {
            let column = &columns[condition.column];
            tests.push((condition.column, typed(&condition.comparison, column)?));
        }
        for Grouping { column, unit } in &breakdown.groupings {
            let column = &columns[*column];
            match (column.dimension_kind()?, unit) {
                (DimensionKind::Date, Some(unit)) if *unit < TimeUnit::Day => {
                    return Err(unsuited(&format!("group by the {unit} of"), column)
                        .with_hint("Group a date by its day, week, month, quarter or year."));
                }
                (kind, Some(unit)) if !kind.is_time() => {
                    return Err(unsuited(&format!("group by the {unit} of"), column)
                        .with_hint("Group by the column itself."));
                }
                _ => {}
            }
        }
        let window = breakdown.window.map(|(column, _)| column);
        if let Some(column) = window.map(|position| &columns[position])
            && !column.dimension_kind()?.is_time()
        {
            return Err(unsuited("have a window on", column)
                .with_hint("A window needs a date or a timestamp of the owner's."));
        }
        let groupings = breakdown.groupings.clone();
        let sums = layout.values.iter().map(|value| value.sum.map(|sum| (sum.scale, sum.limit())));
        Ok(Self {
            columns,
            sums: sums.collect(),
            tests,
            groupings,
            window,
            unreadable: Cell::new(None),
            unreadable_rows: vec![Cell::new(0); columns.len()],
        })
    }

    pub fn kind(&self, column: usize) -> &DimensionKind {
        self.columns[column].kind.as_ref().expect("it was checked")
    }

    /// The conditions on one column.
    pub fn tests_of(&self, column: usize) -> impl Iterator<Item = &Comparison<Datum<'static>>> {
        self.tests.iter().filter(move |(tested, _)| *tested == column).map(|(_, test)| test)
    }

    /// It makes every test, or a partner could make just the rows of its choice take long.
    pub fn passes<'a>(&self, row: &impl Row<'a>) -> bool {
        let failed = self
            .tests
            .iter()
            .filter(|(column, test)| !passes(test, self.datum(row, *column).as_ref()));
        failed.count() == 0
    }

    /// Whether the row passes the conditions on one column.
    pub fn passes_on<'a>(&self, row: &impl Row<'a>, column: usize) -> bool {
        self.tests_of(column).all(|test| passes(test, self.datum(row, column).as_ref()))
    }

    /// The row's day, or 0 without a window. With `None` it is in no key's window.
    pub fn day<'a>(&self, row: &impl Row<'a>) -> Option<i32> {
        match self.window.map(|column| self.datum(row, column)) {
            None => Some(0),
            Some(Some(Datum::Time(instant))) => Some(instant.day()),
            Some(_) => None,
        }
    }

    /// Fills `identity` with bytes that rows have in common just if some groupings put them together.
    pub fn identify<'a>(&self, row: &impl Row<'a>, groupings: &[usize], identity: &mut Writer) {
        identity.0.clear();
        for grouping in groupings {
            identity.option(self.group(row, *grouping), |writer, datum| datum.identify(writer));
        }
    }

    /// The row's labels for some groupings.
    pub fn labels<'a>(&self, row: &impl Row<'a>, groupings: &[usize]) -> Labels {
        let label = |grouping: &usize| {
            let Grouping { column, unit } = self.groupings[*grouping];
            match (self.group(row, *grouping)?, unit) {
                (Datum::Time(instant), Some(_)) => Some(self.kind(column).print(instant)),
                _ => Some(String::from_utf8_lossy(row(column)?).into()),
            }
        };
        groupings.iter().map(label).collect()
    }

    /// What one row adds to a measure, in its column's units.
    pub fn amount<'a>(&self, row: &impl Row<'a>, measure: Measure<usize>) -> I256 {
        let column = match measure {
            Measure::Keys | Measure::Rows => return I256::ONE,
            Measure::Values(column) => return row(column).is_some().into(),
            Measure::Sum(column) => column,
        };
        let (scale, limit) = self.sums[column].expect("it was authorized");
        // The index adds up the digits that a cast to numeric gives a float.
        let units = |text: &str| {
            let number = match self.columns[column].sql_type.as_str() {
                "real" => &format!("{:.5e}", f64::from(text.parse::<f32>().ok()?)),
                "double precision" => &format!("{:.14e}", text.parse::<f64>().ok()?),
                _ => text,
            };
            let units = Decimal::parse_rounded(number, scale)?.units;
            (units.abs() < limit).then_some(units)
        };
        self.read(row, column, units).unwrap_or_default()
    }

    /// Counts the row that has been read so many times, which is negative for one that has gone.
    pub fn end_row(&self, copies: i64) {
        if let Some(column) = self.unreadable.take() {
            self.unreadable_rows[column].update(|rows| rows.saturating_add(copies));
        }
    }

    /// Fails if a row has had a value that was not of its column's type, or could not be summed.
    pub fn require_readable(&self) -> Result<()> {
        let Some(column) = self.unreadable_rows.iter().position(|rows| rows.get() > 0) else {
            return Ok(());
        };
        let message = format!("cannot use column \"{}\" in a report", self.columns[column].name);
        Err(Error::new(ErrorKind::OutOfRange, message)
            .with_detail("It holds NaN, an infinity or a value that is too large."))
    }

    fn group<'a>(&self, row: &impl Row<'a>, grouping: usize) -> Option<Datum<'a>> {
        let Grouping { column, unit } = self.groupings[grouping];
        match (self.datum(row, column)?, unit) {
            (Datum::Time(instant), Some(unit)) => Some(Datum::Time(unit.start(instant, 0))),
            (datum, _) => Some(datum),
        }
    }

    fn datum<'a>(&self, row: &impl Row<'a>, column: usize) -> Option<Datum<'a>> {
        self.read(row, column, |text| self.kind(column).read(text))
    }

    fn read<'a, T>(
        &self,
        row: &impl Row<'a>,
        column: usize,
        read: impl FnOnce(&'a str) -> Option<T>,
    ) -> Option<T> {
        let value = str::from_utf8(row(column)?).ok().and_then(read);
        if value.is_none() {
            self.unreadable.set(Some(column));
        }
        value
    }
}

fn passes<'a>(test: &Comparison<Datum<'a>>, value: Option<&Datum<'a>>) -> bool {
    test.passes(value)
}

fn typed(comparison: &Comparison, column: &Column) -> Result<Comparison<Datum<'static>>> {
    let kind = column.dimension_kind()?;
    if comparison.is_range() && matches!(kind, DimensionKind::Text { is_bytewise: false, .. }) {
        let message = format!("cannot filter column \"{}\" by a range", column.name);
        return Err(Error::new(ErrorKind::Unsupported, message)
            .with_detail(
                "Text has ranges only under a collation that sorts by bytes, as \"C\" does.",
            )
            .with_hint("List the values with IN, or group by the column."));
    }
    comparison.convert(|text| kind.read(text).map(Datum::into_owned)).ok_or_else(|| {
        let Column { name, sql_type, .. } = column;
        let message = format!("a value that column \"{name}\" is compared with is no {sql_type}");
        Error::new(ErrorKind::InvalidArgument, message)
            .with_hint(format!("Give {}.", kind.example()))
    })
}

fn unsuited(action: &str, Column { name, sql_type, .. }: &Column) -> Error {
    let message = format!("cannot {action} column \"{name}\" of type {sql_type}");
    Error::new(ErrorKind::WrongType, message)
}
