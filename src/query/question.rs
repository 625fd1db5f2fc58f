//! The questions, and what each wants of the server.

use std::fmt;

use super::{Breakdown, Epsilon, QueryKind, WeightList};
use crate::error::{Error, ErrorKind, Result};
use crate::key::Decimal;
use crate::names::listed;

/// Which of the keys does the index have?
#[derive(Clone, Copy, Debug)]
pub struct Intersect;

/// Which are some of the keys that the index has?
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// So many distinct keys are drawn at random, or all if fewer match.
    pub size: u64,
}

/// What rows does the index have for each of the keys?
#[derive(Clone, Debug)]
pub struct Join {
    /// INCLUDE columns. Without any, the answer only tells how many rows each key has.
    pub columns: Vec<String>,
}

/// What do the matches add up to?
#[derive(Clone, Debug)]
pub struct Aggregate {
    pub measures: Vec<Measure>,
    /// One for each given key, by which its rows are multiplied.
    pub weights: Option<WeightList>,
    /// What to spend under a grant with `epsilon`, if not all that it allows a query. An exact
    /// grant has no use for it.
    pub epsilon: Option<Epsilon>,
}

/// One figure of an aggregate. `C` stands for a column: its name, or its position in the index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure<C = String> {
    /// The number of distinct keys that match.
    Keys,
    /// The number of their rows.
    Rows,
    /// The number of those rows in which a column is not NULL.
    Values(C),
    /// The total of a column over those rows.
    Sum(C),
}

/// A question without the parts that stay with the client. `C` is as in [`Measure`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wanted<C = String> {
    Matches,
    Rows(Vec<C>),
    /// Of so many keys.
    Sample(u64),
    Totals {
        measures: Vec<Measure<C>>,
        is_weighted: bool,
        breakdown: Breakdown<C>,
    },
}

impl Join {
    pub fn of(columns: &[impl AsRef<str>]) -> Self {
        Self { columns: columns.iter().map(|name| name.as_ref().into()).collect() }
    }
}

impl Aggregate {
    pub fn of(measures: Vec<Measure>) -> Self {
        Self { measures, weights: None, epsilon: None }
    }

    pub fn count() -> Self {
        Self::of(vec![Measure::Keys])
    }

    /// Of the columns as users name them; see [`Measure::named`].
    pub fn sum(columns: &[impl AsRef<str>], weights: Option<Vec<Option<Decimal>>>) -> Self {
        let measures = columns.iter().map(|name| Measure::named(name.as_ref())).collect();
        Self { weights: weights.map(WeightList::from_iter), ..Self::of(measures) }
    }

    #[must_use]
    pub fn spending(self, epsilon: Option<Epsilon>) -> Self {
        Self { epsilon, ..self }
    }
}

impl Measure {
    /// How users write [`Self::Rows`] among the columns of a sum.
    pub const ROWS: &str = "*";

    /// What a user means by this name among the columns of a sum.
    pub fn named(name: &str) -> Self {
        if name == Self::ROWS { Self::Rows } else { Self::Sum(name.into()) }
    }

    /// The name that its bounds go by, and the reverse of [`Self::named`]. The number of keys has none.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Keys => None,
            Self::Rows | Self::Values(_) => Some(Self::ROWS),
            Self::Sum(name) => Some(name),
        }
    }
}

impl<C> Measure<C> {
    /// The column that it adds up.
    pub fn column(&self) -> Option<&C> {
        match self {
            Self::Sum(column) => Some(column),
            Self::Keys | Self::Rows | Self::Values(_) => None,
        }
    }

    pub(crate) fn convert<D>(&self, convert: impl Fn(&C) -> Result<D>) -> Result<Measure<D>> {
        match self {
            Self::Keys => Ok(Measure::Keys),
            Self::Rows => Ok(Measure::Rows),
            Self::Values(column) => convert(column).map(Measure::Values),
            Self::Sum(column) => convert(column).map(Measure::Sum),
        }
    }
}

impl Wanted {
    /// For callers that have a kind of query and its columns as a user gave them.
    pub fn of_kind(kind: QueryKind, columns: &[impl AsRef<str>]) -> Result<Self> {
        let totals =
            |aggregate: Aggregate| Self::totals(aggregate.measures, kind == QueryKind::WeightedSum);
        match kind {
            QueryKind::Join => Ok(Self::Rows(Join::of(columns).columns)),
            QueryKind::Sum | QueryKind::WeightedSum => Ok(totals(Aggregate::sum(columns, None))),
            QueryKind::Intersect if columns.is_empty() => Ok(Self::Matches),
            QueryKind::Count if columns.is_empty() => Ok(totals(Aggregate::count())),
            QueryKind::Sample if columns.is_empty() => Ok(Self::Sample(1)),
            QueryKind::Intersect | QueryKind::Count | QueryKind::Sample => {
                Err(Error::new(ErrorKind::InvalidArgument, format!("{kind} takes no columns")))
            }
        }
    }

    /// Its columns as users write them, for the audit and for `EXPLAIN`.
    pub fn names(&self) -> Vec<String> {
        let name = |measure: &Measure| match measure {
            Measure::Values(_) => Some(measure.label()),
            _ => measure.name().map(String::from),
        };
        match self {
            Self::Matches | Self::Sample(_) => Vec::new(),
            Self::Rows(columns) => columns.clone(),
            Self::Totals { measures, .. } => measures.iter().filter_map(name).collect(),
        }
    }
}

impl<C> Wanted<C> {
    /// Over all the rows of the matches.
    pub fn totals(measures: Vec<Measure<C>>, is_weighted: bool) -> Self {
        Self::Totals { measures, is_weighted, breakdown: Breakdown::default() }
    }

    /// The right that it needs, or the greater one of [`Self::kinds`].
    pub fn kind(&self) -> QueryKind {
        match self {
            Self::Matches => QueryKind::Intersect,
            Self::Rows(_) => QueryKind::Join,
            Self::Sample(_) => QueryKind::Sample,
            Self::Totals { is_weighted: true, .. } => QueryKind::WeightedSum,
            Self::Totals { measures, .. } => match measures[..] {
                [Measure::Keys] => QueryKind::Count,
                _ => QueryKind::Sum,
            },
        }
    }

    /// All the rights that it needs: two, if it counts keys beside a sum.
    pub fn kinds(&self) -> impl Iterator<Item = QueryKind> {
        self.counts_beside_sums().then_some(QueryKind::Count).into_iter().chain([self.kind()])
    }

    pub(crate) fn counts_beside_sums(&self) -> bool {
        self.kind().is_sum() && self.measures().iter().any(|each| matches!(each, Measure::Keys))
    }

    /// None, unless it wants totals.
    pub fn measures(&self) -> &[Measure<C>] {
        match self {
            Self::Totals { measures, .. } => measures,
            Self::Matches | Self::Rows(_) | Self::Sample(_) => &[],
        }
    }

    /// Only totals have one.
    pub fn breakdown(&self) -> Option<&Breakdown<C>> {
        if let Self::Totals { breakdown, .. } = self { Some(breakdown) } else { None }
    }

    /// The columns that it groups or filters by.
    pub fn dimensions(&self) -> impl Iterator<Item = &C> {
        self.breakdown().into_iter().flat_map(Breakdown::columns)
    }

    /// The columns whose values it counts.
    pub(crate) fn counted(&self) -> impl Iterator<Item = &C> {
        self.measures().iter().filter_map(|measure| match measure {
            Measure::Values(column) => Some(column),
            _ => None,
        })
    }

    /// Whether its totals must be made of single rows, and not of what each key adds up to.
    pub(crate) fn reads_rows(&self) -> bool {
        self.dimensions().chain(self.counted()).next().is_some()
    }

    /// The INCLUDE columns that it joins or sums.
    pub fn columns(&self) -> impl Iterator<Item = &C> {
        let joined = if let Self::Rows(columns) = self { &columns[..] } else { &[] };
        joined.iter().chain(self.measures().iter().filter_map(Measure::column))
    }

    /// The same, with something else standing for each column.
    pub(crate) fn convert<D>(&self, convert: impl Fn(&C) -> Result<D>) -> Result<Wanted<D>> {
        let measure = |measure: &Measure<C>| measure.convert(&convert);
        Ok(match self {
            Self::Matches => Wanted::Matches,
            Self::Rows(columns) => {
                Wanted::Rows(columns.iter().map(&convert).collect::<Result<_>>()?)
            }
            Self::Sample(size) => Wanted::Sample(*size),
            Self::Totals { measures, is_weighted, breakdown } => Wanted::Totals {
                measures: measures.iter().map(measure).collect::<Result<_>>()?,
                is_weighted: *is_weighted,
                breakdown: breakdown.convert(&convert)?,
            },
        })
    }
}

impl fmt::Display for Wanted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&listed(self.kinds()))?;
        match &self.names()[..] {
            [] => Ok(()),
            names => write!(f, " ({})", names.join(", ")),
        }
    }
}
