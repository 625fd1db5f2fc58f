//! What the planner decided about an aggregate node.
//!
//! ```text
//! the node's input:  key values, local groups, carried columns, the window's date, gates
//! the node's rows:               local groups, carried columns, dimensions, statistics
//! ```

use std::ops::Range;

use pgpsi_core::Result;
use pgpsi_core::codec::{Reader, Writer};
use pgpsi_core::query::{Statistic, TimeUnit};

use crate::fdw::lookup::Origin;
use crate::fdw::obstacle::Obstacle;
use crate::pg::operator::Comparison;
use crate::pg::planner::Use;

/// The foreign table's columns are given by their numbers.
pub struct ReportPlan {
    pub origin: Origin,
    pub pairing: Pairing,
    pub input: InputColumns,
    pub dimensions: Vec<(i16, Option<TimeUnit>)>,
    pub statistics: Vec<Statistic>,
    /// Whether it counts the distinct local values that give the key, and so their spellings.
    pub counts_local_keys: bool,
    pub tests: Vec<Test>,
    /// None without a window. All are of one column.
    pub window: Vec<WindowEnd>,
    /// A column whose days the statement takes in the session's time zone.
    pub zoned: Option<i16>,
    /// The columns whose comparisons the query relies on.
    pub compared: Vec<(i16, Use)>,
    /// What is in its way if the grant has `epsilon` when it runs.
    pub epsilon_obstacle: Option<Obstacle>,
}

/// What a local row that is there twice does to the figures.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pairing {
    /// Nothing, as in the subquery of an `IN`, or if only distinct keys are counted.
    Once,
    /// The owner's rows count twice.
    Multiplies,
    /// It counts twice itself. The foreign table is the subquery of an `IN` or `EXISTS`.
    Counts,
}

/// How many there are of each kind.
pub struct InputColumns {
    pub key_values: usize,
    pub groups: usize,
    /// Local columns that the statement shows beside its groups, from any row of each.
    pub carried: usize,
    /// Conditions without the foreign table that the planner left to be tested with its rows.
    pub gates: usize,
}

/// A condition on a dimension. Its values are given by their places among the node's arguments.
pub struct Test {
    pub column: i16,
    pub kind: TestKind,
}

#[derive(Clone, Copy)]
pub enum TestKind {
    Compares(Comparison, usize),
    /// The same, of a timestamp's date.
    ComparesDay(Comparison, usize),
    In(usize),
    NotIn(usize),
    Is(bool),
    IsNull,
    IsNotNull,
}

/// Compares the days from the local date to the column's with a sum of arguments.
pub struct WindowEnd {
    pub column: i16,
    pub comparison: Comparison,
    /// The place of each, and whether it is subtracted.
    pub terms: Vec<(usize, bool)>,
}

impl ReportPlan {
    /// Whether its answer decides which rows it has.
    pub fn is_grouped(&self) -> bool {
        self.input.groups > 0 || !self.dimensions.is_empty()
    }

    /// Whether it is of all rows that have the keys, together.
    pub fn is_total(&self) -> bool {
        !self.is_grouped() && self.tests.is_empty() && self.window.is_empty()
    }

    /// The input's columns that are also in the node's rows.
    pub fn shown(&self) -> Range<usize> {
        let InputColumns { key_values, groups, carried, .. } = self.input;
        key_values..key_values + groups + carried
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut writer = Writer::new();
        self.origin.encode(&mut writer);
        let InputColumns { key_values, groups, carried, gates } = self.input;
        writer.u8(self.pairing as u8).count(key_values).count(groups).count(carried).count(gates);
        writer.list(&self.dimensions, |writer, (column, unit)| {
            writer
                .u16(*column as u16)
                .option(*unit, |writer, unit| _ = writer.str(&unit.to_string()));
        });
        writer.list(&self.statistics, |writer, statistic| {
            match statistic {
                Statistic::Keys => writer.u8(0),
                Statistic::Rows => writer.u8(1),
                Statistic::Values(column) => writer.u8(2).str(column),
                Statistic::Sum(column) => writer.u8(3).str(column),
                Statistic::Average(column) => writer.u8(4).str(column),
            };
        });
        writer.bool(self.counts_local_keys).list(&self.tests, |writer, test| test.encode(writer));
        writer.list(&self.window, |writer, end| {
            writer.u16(end.column as u16).u8(end.comparison as u8);
            writer.list(&end.terms, |writer, (at, is_minus)| _ = writer.count(*at).bool(*is_minus));
        });
        writer.option(self.zoned, |writer, column| _ = writer.u16(column as u16));
        writer.list(&self.compared, |writer, (column, used)| {
            writer.u16(*column as u16).u8(*used as u8);
        });
        writer.option(self.epsilon_obstacle.as_ref(), |writer, it| it.encode(writer));
        writer.finish()
    }

    pub fn decode(reader: &mut Reader) -> Result<Self> {
        let dimension =
            |reader: &mut Reader| Ok((column(reader)?, reader.option(|it| it.str()?.parse())?));
        let statistic = |reader: &mut Reader| {
            Ok(match reader.u8()? {
                0 => Statistic::Keys,
                1 => Statistic::Rows,
                2 => Statistic::Values(reader.str()?.into()),
                3 => Statistic::Sum(reader.str()?.into()),
                _ => Statistic::Average(reader.str()?.into()),
            })
        };
        let end = |reader: &mut Reader| {
            Ok(WindowEnd {
                column: column(reader)?,
                comparison: comparison(reader)?,
                terms: reader.list(usize::MAX, |reader| Ok((count(reader)?, reader.bool()?)))?,
            })
        };
        let compared =
            |reader: &mut Reader| Ok((column(reader)?, Use::ALL[usize::from(reader.u8()?)]));
        let pairings = [Pairing::Once, Pairing::Multiplies, Pairing::Counts];
        Ok(Self {
            origin: Origin::decode(reader)?,
            pairing: pairings[usize::from(reader.u8()?)],
            input: InputColumns {
                key_values: count(reader)?,
                groups: count(reader)?,
                carried: count(reader)?,
                gates: count(reader)?,
            },
            dimensions: reader.list(usize::MAX, dimension)?,
            statistics: reader.list(usize::MAX, statistic)?,
            counts_local_keys: reader.bool()?,
            tests: reader.list(usize::MAX, Test::decode)?,
            window: reader.list(usize::MAX, end)?,
            zoned: reader.option(column)?,
            compared: reader.list(usize::MAX, compared)?,
            epsilon_obstacle: reader.option(Obstacle::decode)?,
        })
    }
}

impl Test {
    fn encode(&self, writer: &mut Writer) {
        writer.u16(self.column as u16);
        match self.kind {
            TestKind::Compares(comparison, at) => writer.u8(0).u8(comparison as u8).count(at),
            TestKind::ComparesDay(comparison, at) => writer.u8(1).u8(comparison as u8).count(at),
            TestKind::In(at) => writer.u8(2).count(at),
            TestKind::NotIn(at) => writer.u8(3).count(at),
            TestKind::Is(value) => writer.u8(4).bool(value),
            TestKind::IsNull => writer.u8(5),
            TestKind::IsNotNull => writer.u8(6),
        };
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        let column = column(reader)?;
        let kind = match reader.u8()? {
            0 => TestKind::Compares(comparison(reader)?, count(reader)?),
            1 => TestKind::ComparesDay(comparison(reader)?, count(reader)?),
            2 => TestKind::In(count(reader)?),
            3 => TestKind::NotIn(count(reader)?),
            4 => TestKind::Is(reader.bool()?),
            5 => TestKind::IsNull,
            _ => TestKind::IsNotNull,
        };
        Ok(Self { column, kind })
    }
}

fn column(reader: &mut Reader) -> Result<i16> {
    Ok(reader.u16()? as i16)
}

fn count(reader: &mut Reader) -> Result<usize> {
    reader.count(usize::MAX)
}

fn comparison(reader: &mut Reader) -> Result<Comparison> {
    Ok(Comparison::ALL[usize::from(reader.u8()?)])
}
