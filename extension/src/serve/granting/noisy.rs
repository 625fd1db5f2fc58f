//! Making a grant with `epsilon`: its four arguments, and what the index's data says to them.

use pgpsi_core::grant::{
    ColumnBounds, Description, Privacy, Rights, default_capacity, suggest_bounds,
};
use pgpsi_core::query::{Epsilon, IndexInfo, Measure, QueryKind};
use pgpsi_core::{Condition, Decimal, Error, ErrorKind, Result};

use crate::host::Work;
use crate::pg::{Call, Oid, Value, call, catalog, encoding};
use crate::serve::access::{Ready, Target};
use crate::serve::grants::{bounds, not_negative};
use crate::serve::mark;

/// Their places in `psi.grant` and `psi.alter_grant`.
const EPSILON: usize = 8;
const EPSILON_PER_MONTH: usize = 9;
const BOUNDS: usize = 10;
pub const CAPACITY: usize = 11;

/// The defaults of `psi.alter_grant`, which stand for "as it is".
const UNNAMED_EPSILON: f64 = -1e308;
const UNNAMED_BOUNDS: &str = "\"as it is\"";

const DEFAULT_QUERIES_PER_MONTH: u64 = 10;

/// Each is `None` where it is NULL.
#[derive(Default)]
pub struct NoiseArguments {
    epsilon: Option<Epsilon>,
    epsilon_per_month: Option<Epsilon>,
    bounds: Option<Vec<ColumnBounds>>,
    capacity: Option<u64>,
}

/// The index that is being granted, as its owner sees it.
pub struct Surveyed {
    ready: Ready,
    info: IndexInfo,
    keys: u64,
}

impl NoiseArguments {
    pub fn of_grant(call: &Call) -> Result<Self> {
        Self::default().changed_by(call, |_| true)
    }

    /// With `epsilon => NULL`, the other three go too.
    pub fn of_alter_grant(call: &Call, earlier: Option<&Privacy>) -> Result<Self> {
        let kept = earlier.filter(|_| call.argument(EPSILON).is_some()).map(|earlier| Self {
            epsilon: Some(earlier.epsilon),
            epsilon_per_month: Some(earlier.epsilon_per_month),
            bounds: Some(earlier.bounds.clone()),
            capacity: Some(earlier.capacity),
        });
        kept.unwrap_or_default().changed_by(call, |place| {
            call.argument(place).is_none_or(|given| match place {
                BOUNDS => given.json_text() != UNNAMED_BOUNDS,
                CAPACITY => given.integer() != i64::MIN,
                _ => given.float() != UNNAMED_EPSILON,
            })
        })
    }

    fn changed_by(mut self, call: &Call, is_named: impl Fn(usize) -> bool) -> Result<Self> {
        let amount = |place, name| {
            let read = |given: Value| Epsilon::of_argument(given.float(), name);
            call.argument(place).map(read).transpose()
        };
        if is_named(EPSILON) {
            self.epsilon = amount(EPSILON, "epsilon")?;
        }
        if is_named(EPSILON_PER_MONTH) {
            self.epsilon_per_month = amount(EPSILON_PER_MONTH, "epsilon_per_month")?;
        }
        if is_named(BOUNDS) {
            self.bounds = call.argument(BOUNDS).map(bounds::read).transpose()?;
        }
        if is_named(CAPACITY) {
            let read = |given| not_negative(given, "capacity");
            self.capacity = call.argument(CAPACITY).map(read).transpose()?;
        }
        Ok(self)
    }

    /// With their defaults; `None` without `epsilon`.
    pub fn complete(self, index: &Target) -> Result<Option<(Privacy, Surveyed)>> {
        let Self { epsilon, epsilon_per_month, bounds, capacity } = self;
        let Some(epsilon) = epsilon else {
            let others = [
                epsilon_per_month.map(|_| "epsilon_per_month"),
                bounds.map(|_| "bounds"),
                capacity.map(|_| "capacity"),
            ];
            return others.into_iter().flatten().next().map_or(Ok(None), |other| {
                let message = format!("argument \"{other}\" needs epsilon");
                Err(Error::new(ErrorKind::InvalidArgument, message)
                    .with_hint("Add epsilon => 1, or leave it out."))
            });
        };
        let surveyed = Surveyed::lock(index)?;
        let privacy = Privacy {
            epsilon,
            epsilon_per_month: epsilon_per_month
                .unwrap_or(epsilon.times(DEFAULT_QUERIES_PER_MONTH)),
            bounds: bounds.unwrap_or_default(),
            capacity: capacity.unwrap_or(default_capacity(surveyed.keys)),
        };
        privacy.require_fitting(&surveyed.info)?;
        Ok(Some((privacy, surveyed)))
    }
}

impl Surveyed {
    fn lock(index: &Target) -> Result<Self> {
        let ready = index.lock()?;
        let all = Rights::all(ready.open.included_names());
        let info = index.describe(&ready, all, &ready.snapshot)?.index;
        Ok(Self { keys: ready.count_keys()?, ready, info })
    }

    /// Fails if `sum` is granted, and a granted column has no bounds or nothing has any.
    pub fn require_bounds(&self, rights: &Rights, privacy: &Privacy) -> Result<()> {
        if !rights.queries.contains(&QueryKind::Sum) {
            return Ok(());
        }
        let unbounded = |names: Vec<String>| -> Vec<Measure> {
            let sums = names.into_iter().map(Measure::Sum);
            sums.filter(|sum| self.info.can_sum(sum) && privacy.bounds_of(sum).is_none()).collect()
        };
        let mut missing = unbounded(rights.columns.clone());
        let message = match missing.first().and_then(Measure::name) {
            Some(name) => format!("column \"{name}\" needs bounds to be summed under epsilon"),
            None if privacy.bounds.is_empty() => {
                missing = unbounded(self.ready.open.included_names());
                "a grant of sum needs bounds under epsilon".into()
            }
            None => return Ok(()),
        };
        missing.extend(privacy.bounds.is_empty().then_some(Measure::Rows));
        let Ready { open, index, snapshot } = &self.ready;
        let mut storage = open.storage(snapshot);
        let suggested = suggest_bounds(&missing, &self.info, index, &mut storage, &Work::Query)?;
        let all = bounds::text(&[privacy.bounds.clone(), suggested].concat());
        Err(Error::new(ErrorKind::InvalidArgument, message)
            .with_detail(
                "Each key's total is clamped to its column's bounds, and its number of rows to \
                 those of \"*\". The noise grows with them, and the partner sees them.",
            )
            .with_hint(format!(
                "These suit about 99 in 100 of the keys. If they may be public, add bounds => {}.",
                catalog::literal(&all)
            )))
    }

    /// Tells the owner what the grant means, in the columns' own units.
    pub fn advise(self, rights: &Rights, privacy: &Privacy) {
        let Privacy { epsilon, epsilon_per_month, capacity, .. } = privacy;
        let margins = Description::new(self.info, rights.clone()).margins();
        let margins = margins.iter().map(|(measure, margin)| {
            let name = if *measure == Measure::Keys { "counts" } else { measure.label() };
            format!("{name} {} {}", encoding::plus_minus(), readable(*margin))
        });
        let message =
            format!("answers will have noise: {}", margins.collect::<Vec<_>>().join(", "));
        let queries = epsilon_per_month.millionths() / epsilon.millionths();
        call::notice(&Condition::Notice.error(message).with_detail(format!(
            "95 in 100 are within these margins, if a query spends epsilon {epsilon} on one \
             figure. Two figures in one query have twice as much each. epsilon_per_month pays \
             for {queries} of these queries, and the capacity is {capacity} keys."
        )));
        if self.keys > *capacity {
            call::warn(
                &Condition::Warning
                    .error("the index has more keys than the grant's capacity")
                    .with_detail(format!("It has {}, so queries are refused.", self.keys))
                    .with_hint("Raise capacity with psi.alter_grant."),
            );
        }
    }
}

/// Any SQL of the role's own could tell it the table's size, or more.
pub fn require_confined(role: Oid) -> Result<()> {
    if mark::is_marked(role) {
        return Ok(());
    }
    let name = catalog::role_name(role).unwrap_or_default();
    Err(Condition::NotReady
        .error(format!("cannot grant epsilon to role \"{name}\", which is not confined"))
        .with_detail("PostgreSQL's catalogs and statistics would show it what the noise hides.")
        .with_hint(format!(
            "A superuser can run psi.confine({}), or make a new login with psi.create_partner.",
            catalog::literal(&name)
        )))
}

/// From 100 on, it is rounded up to a whole number, with commas between thousands.
fn readable(margin: Decimal) -> String {
    let text = margin.to_string();
    let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
    let Some(whole) = whole.parse::<u128>().ok().filter(|whole| *whole >= 100) else { return text };
    let digits = (whole + u128::from(fraction.bytes().any(|digit| digit != b'0'))).to_string();
    let thousands = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    thousands.collect::<Vec<_>>().join(",")
}
