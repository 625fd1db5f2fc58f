//! The part of a grant that makes its answers differentially private. All of it is public.

use ethnum::I256;

use crate::codec::{Reader, Writer};
use crate::crypto::noise;
use crate::error::{Error, ErrorKind, Result};
use crate::key::Decimal;
use crate::query::{Bounds, Epsilon, IndexInfo, Measure, NoiseTerms};
use crate::store::Layout;

/// A bound has at most so many digits in its column's units, which leaves room for any noise.
const MOST_BOUND_DIGITS: u32 = 30;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Privacy {
    /// The most that one query spends.
    pub epsilon: Epsilon,
    /// The most that is spent in any 30 days.
    pub epsilon_per_month: Epsilon,
    pub bounds: Vec<ColumnBounds>,
    /// The number of keys that replies are padded to.
    pub capacity: u64,
    /// Of each dimension that is no date or timestamp.
    pub labels: Vec<PublicLabels>,
    /// The most groups in which a key counts, on each side.
    pub groups_per_key: u32,
    /// The most days of a key that count under a window.
    pub days_per_key: u32,
}

/// The groups that a dimension makes. Rows with any other value are grouped under NULL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicLabels {
    pub column: String,
    pub labels: Vec<String>,
}

/// What one key's total of a column, or its number of rows, is clamped to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ColumnBounds {
    pub measure: Measure,
    pub low: Decimal,
    pub high: Decimal,
}

impl Privacy {
    pub const MOST_CAPACITY: u64 = 1 << 32;

    /// Without labels, and with the default limits for each key.
    pub fn new(epsilon: Epsilon, bounds: Vec<ColumnBounds>, capacity: u64) -> Self {
        let (epsilon_per_month, labels) = (epsilon, Vec::new());
        Self {
            epsilon,
            epsilon_per_month,
            bounds,
            capacity,
            labels,
            groups_per_key: 1,
            days_per_key: 4,
        }
    }

    pub fn require_limits_per_key(groups: u32, days: u32) -> Result<()> {
        let limits = [("groups_per_key", groups, 64), ("days_per_key", days, 366)];
        match limits.into_iter().find(|(_, given, most)| !(1..=*most).contains(given)) {
            None => Ok(()),
            Some((name, _, most)) => {
                let message = format!("{name} must be from 1 to {most}");
                Err(Error::new(ErrorKind::InvalidArgument, message))
            }
        }
    }

    /// Refuses one that contradicts itself.
    pub(super) fn validate(&self) -> Result<()> {
        let Self {
            epsilon,
            epsilon_per_month,
            bounds: _,
            capacity,
            labels: _,
            groups_per_key,
            days_per_key,
        } = self;
        Self::require_limits_per_key(*groups_per_key, *days_per_key)?;
        let invalid = |message: String| Error::new(ErrorKind::InvalidArgument, message);
        if epsilon > epsilon_per_month {
            return Err(invalid("epsilon must not be more than epsilon_per_month".into())
                .with_detail(format!("They are {epsilon} and {epsilon_per_month}."))
                .with_hint("Name both, with room in the month for at least one query."));
        }
        if !(1..=Self::MOST_CAPACITY).contains(capacity) {
            return Err(invalid(format!("capacity must be from 1 to {}", Self::MOST_CAPACITY)));
        }
        Ok(())
    }

    /// The least that a query may spend. Each has its own tiny chance of showing more than epsilon
    /// says, and this limits their number.
    pub(super) fn least_epsilon(&self) -> u64 {
        self.epsilon.millionths().div_ceil(1000)
    }

    /// Fails unless all the bounds suit their columns.
    pub fn require_fitting(&self, index: &IndexInfo) -> Result<()> {
        self.bounds.iter().try_for_each(|bounds| bounds.in_units(index).map(drop))
    }

    /// Those of the `included` columns that have bounds, which a grant covers by default.
    pub fn bounded(&self, included: &[String]) -> Vec<String> {
        let has_bounds = |name: &&String| self.bounds_of(&Measure::Sum((*name).clone())).is_some();
        included.iter().filter(has_bounds).cloned().collect()
    }

    /// The 95% margin of a figure that has a query's `epsilon` to itself, if it can be asked for.
    pub(super) fn margin(&self, measure: &Measure, index: &IndexInfo) -> Option<Decimal> {
        let (placed, Bounds { low, high }) = match measure {
            Measure::Keys => (Measure::Keys, Bounds::OF_KEYS),
            sum => self.bounds_of(sum)?.in_units(index).ok()?,
        };
        let units = noise::margin(low, high, self.epsilon.to_f64());
        Some(Decimal { units, scale: placed.sum_type(&index.layout)?.scale })
    }

    /// Whether a query that was paid for under the `earlier` one may go on under this.
    pub(super) fn is_as_generous(&self, earlier: &Self) -> bool {
        let Self {
            epsilon,
            epsilon_per_month,
            bounds,
            capacity,
            labels,
            groups_per_key,
            days_per_key,
        } = self;
        *epsilon >= earlier.epsilon
            && *epsilon_per_month >= earlier.epsilon_per_month
            && earlier.bounds.iter().all(|then| bounds.contains(then))
            && *capacity >= earlier.capacity
            && earlier.labels.iter().all(|then| labels.contains(then))
            && *groups_per_key >= earlier.groups_per_key
            && *days_per_key >= earlier.days_per_key
    }

    pub fn bounds_of(&self, measure: &Measure) -> Option<&ColumnBounds> {
        self.bounds.iter().find(|bounds| bounds.measure == *measure)
    }

    /// It leaves out the bounds that no longer suit their column's type.
    pub(super) fn terms(&self, index: &IndexInfo) -> NoiseTerms {
        let of_sums = self.bounds.iter().filter_map(|bounds| bounds.in_units(index).ok());
        let placed =
            |of: &PublicLabels| Some((index.position(&of.column).ok()?, of.labels.clone()));
        NoiseTerms {
            capacity: self.capacity,
            of_sums: of_sums.collect(),
            labels: self.labels.iter().filter_map(placed).collect(),
            groups_per_key: self.groups_per_key,
            days_per_key: self.days_per_key,
        }
    }

    pub(super) fn encode(&self, writer: &mut Writer) {
        let Self {
            epsilon,
            epsilon_per_month,
            bounds,
            capacity,
            labels,
            groups_per_key,
            days_per_key,
        } = self;
        writer.varint(epsilon.millionths()).varint(epsilon_per_month.millionths());
        writer.varint(*capacity).list(bounds, |writer, ColumnBounds { measure, low, high }| {
            writer.option(measure.column(), |writer, name| _ = writer.str(name));
            writer.str(&low.to_string()).str(&high.to_string());
        });
        writer.list(labels, |writer, PublicLabels { column, labels }| {
            writer.str(column).list(labels, |writer, label| _ = writer.str(label));
        });
        writer.u32(*groups_per_key).u32(*days_per_key);
    }

    pub(super) fn decode(reader: &mut Reader) -> Result<Self> {
        let read = |reader: &mut Reader| -> Result<Self> {
            let privacy = Self {
                epsilon: Epsilon::from_millionths(reader.varint()?)?,
                epsilon_per_month: Epsilon::from_millionths(reader.varint()?)?,
                capacity: reader.varint()?,
                bounds: reader.list(Layout::MAX_COLUMNS + 1, |reader| {
                    let column = reader.option(|reader| reader.str().map(String::from))?;
                    let measure = column.map_or(Measure::Rows, Measure::Sum);
                    let (low, high) = (reader.str()?.parse()?, reader.str()?.parse()?);
                    Ok(ColumnBounds { measure, low, high })
                })?,
                labels: reader.list(Layout::MAX_COLUMNS, |reader| {
                    let column = reader.str()?.into();
                    let labels = reader.list(1 << 20, |reader| reader.str().map(String::from))?;
                    Ok(PublicLabels { column, labels })
                })?,
                groups_per_key: reader.u32()?,
                days_per_key: reader.u32()?,
            };
            privacy.validate().map(|()| privacy)
        };
        read(reader).map_err(|_| reader.invalid("the terms of epsilon are not valid"))
    }
}

/// Refuses an index that has outgrown a grant's capacity, and does not say by how much.
pub fn require_capacity(keys: u64, capacity: u64) -> Result<()> {
    if keys <= capacity { Ok(()) } else { Err(past_capacity(capacity)) }
}

pub fn past_capacity(capacity: u64) -> Error {
    Error::new(ErrorKind::Limit, "the index has more keys than the grant's capacity")
        .with_detail(format!(
            "Replies under epsilon are padded to the capacity, which is {capacity}. In a query \
             in parts, each part has its share of that."
        ))
        .with_hint("The table's owner can raise capacity with psi.alter_grant.")
}

impl ColumnBounds {
    /// Its column as users write it.
    pub fn name(&self) -> &str {
        self.measure.name().unwrap_or_default()
    }

    /// Rounded to the column's scale. Fails unless they suit the column.
    pub(super) fn in_units(&self, index: &IndexInfo) -> Result<(Measure<usize>, Bounds)> {
        let name = self.name();
        let measure = index.place(&self.measure)?;
        let scale = index.sum_type(measure)?.scale;
        let invalid = |cause: String| {
            Error::new(
                ErrorKind::InvalidArgument,
                format!("the bounds of \"{name}\" are not valid"),
            )
            .with_detail(cause)
        };
        let units = |bound: Decimal| {
            let units = Decimal::parse_rounded(&bound.to_string(), scale).map(|bound| bound.units);
            units.filter(|units| units.abs() < I256::new(10).pow(MOST_BOUND_DIGITS)).ok_or_else(|| {
                invalid(format!("With the column's decimal places, a bound may have {MOST_BOUND_DIGITS} digits."))
            })
        };
        let (low, high) = (units(self.low)?, units(self.high)?);
        if low > high {
            return Err(invalid("The lower bound must come first.".into()));
        }
        if low == 0 && high == 0 {
            return Err(invalid("With the column's decimal places, both are 0.".into()));
        }
        if measure == Measure::Rows && low < 0 {
            return Err(invalid("A number of rows is never negative.".into()));
        }
        Ok((measure, Bounds { low, high }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::grant::{Description, Request};
    use crate::protocol::Protocol;
    use crate::query::{QueryKind, Wanted};
    use crate::run::testing::Fixture;

    fn granted(keys: std::ops::Range<i64>) -> Description {
        let bounds =
            ColumnBounds { measure: Measure::named("value"), low: 0.into(), high: 9.into() };
        let epsilon = Epsilon::from_f64(1.0).unwrap();
        let privacy = Privacy::new(epsilon, vec![bounds], 500);
        Fixture { privacy: Some(privacy), ..Fixture::new(keys) }.description()
    }

    #[test]
    fn a_description_survives_the_wire_and_is_the_same_for_any_rows() {
        let description = granted(0..3);
        assert_eq!(Description::decode(&description.encode()).unwrap(), description);
        assert_eq!(granted(7..400).encode(), description.encode());
    }

    #[test]
    fn the_server_refuses_a_request_for_more_epsilon_or_for_no_noise() {
        let description = granted(0..3);
        let outcome = |millionths: Option<u64>, column: &str, protocol| {
            let wanted = Wanted::of_kind(QueryKind::Sum, &[column]).unwrap();
            let mut task = description.task(&wanted, 10).unwrap();
            task.epsilon = millionths.map(|given| Epsilon::from_millionths(given).unwrap());
            let request = Request::decode(&Request::new(&description, task, protocol).encode());
            request.unwrap().authorize(&description).map_err(|error| error.kind())
        };
        for allowed in [1000, 1_000_000] {
            assert_eq!(outcome(Some(allowed), "value", Protocol::Vole), Ok(()));
        }
        for refused in [
            outcome(Some(1_000_001), "value", Protocol::Vole),
            outcome(Some(999), "value", Protocol::Vole),
            outcome(None, "value", Protocol::Vole),
            outcome(Some(1000), "*", Protocol::Vole),
            outcome(Some(1000), "value", Protocol::Shares),
        ] {
            assert_eq!(refused, Err(ErrorKind::Denied));
        }
    }
}
