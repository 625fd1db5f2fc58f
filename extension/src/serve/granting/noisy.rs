//! The arguments of a grant with `epsilon`, and their defaults.

use pgpsi_core::grant::{ColumnBounds, Privacy, PublicLabels, default_capacity};
use pgpsi_core::query::Epsilon;
use pgpsi_core::{Condition, Error, ErrorKind, Result};

use super::survey::Surveyed;
use crate::pg::{Call, Oid, Value, call, catalog};
use crate::serve::access::Target;
use crate::serve::grants::{bounds, not_negative};
use crate::serve::mark;

/// Their places in `psi.grant` and `psi.alter_grant`.
const EPSILON: usize = 8;
const EPSILON_PER_MONTH: usize = 9;
const BOUNDS: usize = 10;
const CAPACITY: usize = 11;
const GROUPS_PER_KEY: usize = 13;
const DAYS_PER_KEY: usize = 14;

/// The defaults of `psi.alter_grant`, which stand for "as it is".
const UNNAMED_EPSILON: f64 = -1e308;
const UNNAMED_BOUNDS: &str = "\"as it is\"";

const DEFAULT_QUERIES_PER_MONTH: u64 = 10;
const DEFAULT_GROUPS_PER_KEY: u32 = 1;
const DEFAULT_DAYS_PER_KEY: u32 = 4;

/// Each is `None` where it is NULL.
#[derive(Default)]
pub struct NoiseArguments {
    epsilon: Option<Epsilon>,
    epsilon_per_month: Option<Epsilon>,
    bounds: Option<Vec<ColumnBounds>>,
    capacity: Option<u64>,
    groups_per_key: Option<u32>,
    days_per_key: Option<u32>,
    /// No argument: those of the grant that is being altered.
    labels: Vec<PublicLabels>,
}

impl NoiseArguments {
    pub fn of_grant(call: &Call) -> Result<Self> {
        Self::default().changed_by(call, |_| true)
    }

    /// With `epsilon => NULL`, the others go too.
    pub fn of_alter_grant(call: &Call, earlier: Option<&Privacy>) -> Result<Self> {
        let kept = earlier.filter(|_| call.argument(EPSILON).is_some()).map(|earlier| Self {
            epsilon: Some(earlier.epsilon),
            epsilon_per_month: Some(earlier.epsilon_per_month),
            bounds: Some(earlier.bounds.clone()),
            capacity: Some(earlier.capacity),
            groups_per_key: Some(earlier.groups_per_key),
            days_per_key: Some(earlier.days_per_key),
            labels: earlier.labels.clone(),
        });
        kept.unwrap_or_default().changed_by(call, |place| {
            call.argument(place).is_none_or(|given| match place {
                BOUNDS => given.json_text() != UNNAMED_BOUNDS,
                CAPACITY => given.integer() != i64::MIN,
                GROUPS_PER_KEY | DAYS_PER_KEY => given.integer() != i64::from(i32::MIN),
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
        let number = |place, name| call.argument(place).map(|n| not_negative(n, name)).transpose();
        if is_named(GROUPS_PER_KEY) {
            self.groups_per_key = number(GROUPS_PER_KEY, "groups_per_key")?;
        }
        if is_named(DAYS_PER_KEY) {
            self.days_per_key = number(DAYS_PER_KEY, "days_per_key")?;
        }
        Ok(self)
    }

    /// With their defaults; `None` without `epsilon`.
    pub fn complete(self, index: &Target) -> Result<Option<(Privacy, Surveyed)>> {
        let Self {
            epsilon,
            epsilon_per_month,
            bounds,
            capacity,
            groups_per_key,
            days_per_key,
            labels,
        } = self;
        let groups_per_key = groups_per_key.unwrap_or(DEFAULT_GROUPS_PER_KEY);
        let days_per_key = days_per_key.unwrap_or(DEFAULT_DAYS_PER_KEY);
        Privacy::require_limits_per_key(groups_per_key, days_per_key)?;
        let Some(epsilon) = epsilon else {
            if (groups_per_key, days_per_key) != (DEFAULT_GROUPS_PER_KEY, DEFAULT_DAYS_PER_KEY) {
                call::warn(
                    &Condition::Warning
                        .error("groups_per_key and days_per_key have no effect without epsilon")
                        .with_detail("An exact report leaves out no group and no day."),
                );
            }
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
            labels,
            groups_per_key,
            days_per_key,
        };
        privacy.require_fitting(&surveyed.info)?;
        Ok(Some((privacy, surveyed)))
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
