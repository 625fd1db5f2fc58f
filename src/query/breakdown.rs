//! What a report has the server do with each key's rows: choose among them, and sort them into
//! groups and days. The owner sees all of it.

use std::fmt;

use super::TimeUnit;
use crate::codec::{Reader, Writer};
use crate::error::Result;
use crate::names::listed;
use crate::store::Layout;

/// `C` stands for a column: its name, or its position in the index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Breakdown<C = String> {
    /// A row counts if it passes them all.
    pub conditions: Vec<RowCondition<C>>,
    pub groupings: Vec<Grouping<C>>,
    /// The column of the rows' dates, and the number of days in each key's window.
    pub window: Option<(C, u32)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RowCondition<C = String> {
    pub column: C,
    pub comparison: Comparison,
}

/// A test of one column. As in SQL, a NULL passes only [`Self::IsNull`] and an empty [`Self::NotIn`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Comparison<V = String> {
    In(Vec<V>),
    NotIn(Vec<V>),
    Less(V),
    AtMost(V),
    Greater(V),
    AtLeast(V),
    IsNull,
    IsNotNull,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grouping<C = String> {
    pub column: C,
    /// Only for a date or a timestamp.
    pub unit: Option<TimeUnit>,
}

impl<C> Default for Breakdown<C> {
    fn default() -> Self {
        Self { conditions: Vec::new(), groupings: Vec::new(), window: None }
    }
}

impl<C> Breakdown<C> {
    pub const MOST_CONDITIONS: usize = 100;
    pub const MOST_GROUPINGS: usize = 16;
    /// In all the conditions together.
    pub const MOST_VALUES: usize = 10_000;
    /// The audit keeps them, so a partner must not be able to fill a disk with them.
    pub const MOST_VALUE_BYTES: usize = 256 << 10;

    pub fn is_empty(&self) -> bool {
        self.columns().next().is_none()
    }

    /// Whether one key's rows can add to several totals of a measure.
    pub(crate) fn splits_keys(&self) -> bool {
        !self.groupings.is_empty() || self.window.is_some()
    }

    /// The dimensions that it reads, perhaps more than once.
    pub fn columns(&self) -> impl Iterator<Item = &C> {
        let tested = self.conditions.iter().map(|condition| &condition.column);
        let grouped = self.groupings.iter().map(|grouping| &grouping.column);
        tested.chain(grouped).chain(self.window.iter().map(|(column, _)| column))
    }

    pub(crate) fn convert<D>(&self, convert: impl Fn(&C) -> Result<D>) -> Result<Breakdown<D>> {
        let condition = |RowCondition { column, comparison }: &RowCondition<C>| {
            Ok(RowCondition { column: convert(column)?, comparison: comparison.clone() })
        };
        let grouping = |Grouping { column, unit }: &Grouping<C>| {
            Ok(Grouping { column: convert(column)?, unit: *unit })
        };
        let window = |(column, days): &(C, u32)| convert(column).map(|column| (column, *days));
        Ok(Breakdown {
            conditions: self.conditions.iter().map(condition).collect::<Result<_>>()?,
            groupings: self.groupings.iter().map(grouping).collect::<Result<_>>()?,
            window: self.window.as_ref().map(window).transpose()?,
        })
    }
}

impl Breakdown<usize> {
    pub(crate) fn encode(&self, writer: &mut Writer) {
        writer.list(&self.conditions, |writer, RowCondition { column, comparison }| {
            writer.count(*column).u8(comparison.code());
            writer.list(comparison.values(), |writer, value| _ = writer.str(value));
        });
        writer.list(&self.groupings, |writer, Grouping { column, unit }| {
            writer.count(*column).option(*unit, |writer, unit| _ = writer.u8(unit as u8));
        });
        writer.option(self.window, |writer, (column, days)| _ = writer.count(column).u32(days));
    }

    pub(crate) fn decode(reader: &mut Reader) -> Result<Self> {
        let column = |reader: &mut Reader| reader.count(Layout::MAX_COLUMNS);
        let unit = |reader: &mut Reader| {
            let unit = TimeUnit::ALL.get(usize::from(reader.u8()?)).copied();
            unit.ok_or_else(|| reader.invalid("unknown period"))
        };
        Ok(Self {
            conditions: reader.list(Self::MOST_CONDITIONS, |reader| {
                Ok(RowCondition {
                    column: column(reader)?,
                    comparison: Comparison::decode(reader)?,
                })
            })?,
            groupings: reader.list(Self::MOST_GROUPINGS, |reader| {
                Ok(Grouping { column: column(reader)?, unit: reader.option(unit)? })
            })?,
            window: reader.option(|reader| Ok((column(reader)?, reader.u32()?)))?,
        })
    }
}

impl<V> Comparison<V> {
    pub(crate) fn values(&self) -> &[V] {
        match self {
            Self::In(values) | Self::NotIn(values) => values,
            Self::Less(one) | Self::AtMost(one) | Self::Greater(one) | Self::AtLeast(one) => {
                std::slice::from_ref(one)
            }
            Self::IsNull | Self::IsNotNull => &[],
        }
    }

    pub(crate) fn is_range(&self) -> bool {
        matches!(self, Self::Less(_) | Self::AtMost(_) | Self::Greater(_) | Self::AtLeast(_))
    }

    /// The same test of other values, with any list sorted.
    pub(crate) fn convert<W: Ord>(&self, read: impl Fn(&V) -> Option<W>) -> Option<Comparison<W>> {
        let mut values = self.values().iter().map(read).collect::<Option<Vec<_>>>()?;
        values.sort();
        Comparison::of(self.code(), values)
    }

    fn code(&self) -> u8 {
        match self {
            Self::In(_) => 0,
            Self::NotIn(_) => 1,
            Self::Less(_) => 2,
            Self::AtMost(_) => 3,
            Self::Greater(_) => 4,
            Self::AtLeast(_) => 5,
            Self::IsNull => 6,
            Self::IsNotNull => 7,
        }
    }

    fn of(code: u8, mut values: Vec<V>) -> Option<Self> {
        Some(match (code, values.len()) {
            (0, _) => Self::In(values),
            (1, _) => Self::NotIn(values),
            (2, 1) => Self::Less(values.pop()?),
            (3, 1) => Self::AtMost(values.pop()?),
            (4, 1) => Self::Greater(values.pop()?),
            (5, 1) => Self::AtLeast(values.pop()?),
            (6, 0) => Self::IsNull,
            (7, 0) => Self::IsNotNull,
            _ => return None,
        })
    }
}

impl<V: Ord> Comparison<V> {
    /// Any list must be sorted.
    pub(crate) fn passes(&self, value: Option<&V>) -> bool {
        match (self, value) {
            (Self::IsNull, _) => value.is_none(),
            (Self::NotIn(values), None) => values.is_empty(),
            (_, None) => false,
            (Self::IsNotNull, Some(_)) => true,
            (Self::In(values), Some(value)) => values.binary_search(value).is_ok(),
            (Self::NotIn(values), Some(value)) => values.binary_search(value).is_err(),
            (Self::Less(bound), Some(value)) => value < bound,
            (Self::AtMost(bound), Some(value)) => value <= bound,
            (Self::Greater(bound), Some(value)) => value > bound,
            (Self::AtLeast(bound), Some(value)) => value >= bound,
        }
    }
}

impl Comparison {
    fn decode(reader: &mut Reader) -> Result<Self> {
        let code = reader.u8()?;
        let values =
            reader.list(<Breakdown>::MOST_VALUES, |reader| reader.str().map(String::from))?;
        Self::of(code, values).ok_or_else(|| reader.invalid("unknown comparison"))
    }
}

/// For people to read. It is never run.
impl fmt::Display for RowCondition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { column, comparison } = self;
        let quoted = |value: &String| format!("'{}'", value.replace('\'', "''"));
        let values = listed(comparison.values().iter().map(quoted));
        match comparison {
            Comparison::In(all) if all.len() == 1 => write!(f, "{column} = {values}"),
            Comparison::NotIn(all) if all.len() == 1 => write!(f, "{column} <> {values}"),
            Comparison::In(_) => write!(f, "{column} IN ({values})"),
            Comparison::NotIn(_) => write!(f, "{column} NOT IN ({values})"),
            Comparison::Less(_) => write!(f, "{column} < {values}"),
            Comparison::AtMost(_) => write!(f, "{column} <= {values}"),
            Comparison::Greater(_) => write!(f, "{column} > {values}"),
            Comparison::AtLeast(_) => write!(f, "{column} >= {values}"),
            Comparison::IsNull => write!(f, "{column} IS NULL"),
            Comparison::IsNotNull => write!(f, "{column} IS NOT NULL"),
        }
    }
}

impl fmt::Display for Grouping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.unit {
            Some(unit) => write!(f, "{}:{unit}", self.column),
            None => f.write_str(&self.column),
        }
    }
}
