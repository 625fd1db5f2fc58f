//! `keys_per_day` and `epsilon_per_month`, as rows of `psi.charges`.
//!
//! Each has a row for every minute in which it was used, however many queries that held. The rows
//! are not the grant's: neither granting again nor pruning the audit touches them. Keys are charged
//! to a role's use of an index. Epsilon is charged to its use of the table, in rows that name no
//! index, since what it has learned of the table's keys outlasts any index.

use pgpsi_core::grant::{Budget, Request, Rights};
use pgpsi_core::query::Epsilon;
use pgpsi_core::{Error, ErrorKind, Result};

use super::access::Target;
use super::grants::{self, Access, Grant, WHOLE_TABLE};
use crate::pg::relation::{Activity, ActivityLock};
use crate::pg::table::{Row, Where};
use crate::pg::{Oid, Snapshot, Value, catalog, inheritance, session};
use crate::schema::Schema;

pub const CHARGED_AT: i16 = 4;
const KEYS: i16 = 5;
const EPSILON: i16 = 6;

const MINUTE_MICROSECONDS: i64 = 60_000_000;
const DAY_MICROSECONDS: i64 = 24 * 60 * MINUTE_MICROSECONDS;

/// What a budget is of.
#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Keys,
    /// In millionths.
    Epsilon,
}

/// One budget of one grant.
struct Account<'a> {
    unit: Unit,
    limit: u64,
    target: &'a Target,
    grant: &'a Grant,
}

/// Other charges wait until the transaction ends, so call it only when that is about to commit.
pub fn lock(target: &Target) -> Result<()> {
    let Target { table, name, .. } = target;
    ActivityLock { relation: *table, activity: Activity::Charging }.acquire();
    // Waiting here, with the table locked, could deadlock with the owner's next statement.
    // It is shared because the last charge may have let go of the other lock before this one.
    let is_held = grants::moving_lock(*table).try_share();
    // A rename that has ended took the earlier charges along, and would leave this one behind.
    session::refresh_catalogs();
    if !is_held || target.find().is_none() {
        let message = format!("an index on the table of \"{name}\" is being renamed");
        return Err(Error::new(ErrorKind::Changed, message).with_hint("Run the query again."));
    }
    Ok(())
}

/// Takes what a request costs from each of the grant's budgets, or fails. It needs [`lock`].
pub fn charge(schema: Schema, target: &Target, grant: &Grant, request: &Request) -> Result<()> {
    require_enough(schema, target, grant, request)?;
    Account::all(target, grant).try_for_each(|account| account.record(schema, request))
}

pub fn require_enough(
    schema: Schema,
    target: &Target,
    grant: &Grant,
    request: &Request,
) -> Result<()> {
    Account::all(target, grant).try_for_each(|account| {
        let (unit, left) = (account.unit, account.left(schema));
        if unit.cost(request) > left {
            Err(unit.exhausted(&target.name, request, left))
        } else {
            Ok(())
        }
    })
}

/// What a partner is told of its budgets. Of several grants, it hears of the least that is left.
pub fn describe(schema: Schema, target: &Target, access: &Access) -> Budget {
    let left = |unit| {
        let accounts = access.grants.iter().filter_map(|grant| Account::of(unit, target, grant));
        accounts.map(|account| account.left(schema)).min()
    };
    let has_budget = access.grants.iter().any(|grant| grant.rights.has_budget());
    Budget {
        keys_left: left(Unit::Keys),
        epsilon_left: left(Unit::Epsilon),
        needs_ticket: has_budget && session::is_on_standby(),
    }
}

impl<'a> Account<'a> {
    fn all(target: &'a Target, grant: &'a Grant) -> impl Iterator<Item = Self> {
        [Unit::Keys, Unit::Epsilon].into_iter().filter_map(|unit| Self::of(unit, target, grant))
    }

    /// `None` if the grant has no such budget.
    fn of(unit: Unit, target: &'a Target, grant: &'a Grant) -> Option<Self> {
        let Rights { keys_per_day, privacy, .. } = &grant.rights;
        let limit = match unit {
            Unit::Keys => (*keys_per_day)?,
            Unit::Epsilon => privacy.as_ref()?.epsilon_per_month.millionths(),
        };
        Some(Self { unit, limit, target, grant })
    }

    fn left(&self, schema: Schema) -> u64 {
        let (charges, snapshot, now) =
            (schema.charges().read(), Snapshot::latest(), session::now());
        let spent = self.counted_tables(&snapshot).into_iter().flat_map(|table| {
            charges.collect(&snapshot, &self.rows(table), |row| self.still_spent(row, now))
        });
        spent.flatten().fold(self.limit, u64::saturating_sub)
    }

    fn record(&self, schema: Schema, request: &Request) -> Result<()> {
        let (now, cost) = (session::now(), self.unit.cost(request));
        let minute = (now.div_euclid(MINUTE_MICROSECONDS) + 1) * MINUTE_MICROSECONDS;
        let (charges, mut is_recorded) = (schema.charges().write(), cost == 0);
        charges.for_each(&Snapshot::latest(), &self.rows(self.target.table), |row| {
            let Some(spent) = self.still_spent(row, now) else {
                row.delete();
                return Ok(());
            };
            if row.value(CHARGED_AT).timestamp() == minute && !is_recorded {
                row.set(self.unit.column(), (spent as i64).saturating_add_unsigned(cost).into());
                is_recorded = true;
            }
            Ok(())
        })?;
        if !is_recorded {
            let (table, role) = (self.target.table.into(), self.grant.role.into());
            let mut row = vec![table, Value::name(self.index_name()), role, minute.into()];
            row.extend((self.unit == Unit::Epsilon).then_some(Value::from(0_i64)));
            row.push((cost as i64).into());
            charges.insert(&row.into_iter().map(Some).collect::<Vec<_>>());
        }
        Ok(())
    }

    /// `None` once it has come back.
    fn still_spent(&self, row: &Row, now: i64) -> Option<u64> {
        let is_recent = row.value(CHARGED_AT).timestamp() > now - self.unit.period();
        is_recent.then(|| row.get(self.unit.column()).map_or(0, Value::integer) as u64)
    }

    /// The epsilon that was spent anywhere in a tree of partitions counts in all of it.
    fn counted_tables(&self, snapshot: &Snapshot) -> Vec<Oid> {
        let table = self.target.table;
        let is_partition = catalog::relation(table).is_some_and(|table| table.is_partition);
        match self.unit {
            Unit::Keys => vec![table],
            Unit::Epsilon if is_partition => {
                inheritance::tree(inheritance::root(table, snapshot), snapshot)
            }
            Unit::Epsilon => inheritance::tree(table, snapshot),
        }
    }

    fn rows(&self, table: Oid) -> [Where; 3] {
        grants::of_role(table, self.index_name(), self.grant.role)
    }

    fn index_name(&self) -> &str {
        match self.unit {
            Unit::Keys => &self.target.name,
            Unit::Epsilon => WHOLE_TABLE,
        }
    }
}

impl Unit {
    fn column(self) -> i16 {
        match self {
            Self::Keys => KEYS,
            Self::Epsilon => EPSILON,
        }
    }

    fn cost(self, request: &Request) -> u64 {
        match self {
            Self::Keys => request.charge(),
            Self::Epsilon => request.task.epsilon.map_or(0, Epsilon::millionths),
        }
    }

    /// How long a charge lasts, in microseconds.
    fn period(self) -> i64 {
        match self {
            Self::Keys => DAY_MICROSECONDS,
            Self::Epsilon => 30 * DAY_MICROSECONDS,
        }
    }

    fn exhausted(self, index: &str, request: &Request, left: u64) -> Error {
        let cost = self.cost(request);
        let (budget, detail, hint) = match self {
            Self::Keys => {
                let keys = if cost == 1 { "1 key".into() } else { format!("{cost} keys") };
                let has = if cost == request.keys() { "has" } else { "is charged" };
                let are = if left == 1 { "is" } else { "are" };
                (
                    "daily key",
                    format!("The query {has} {keys} and {left} {are} left."),
                    "Keys come back after 24 hours, or the table's owner can raise keys_per_day \
                     with psi.alter_grant.",
                )
            }
            Self::Epsilon => {
                let [cost, left] = [cost, left].map(Epsilon::f64_of);
                (
                    "privacy",
                    format!("The query would spend epsilon {cost}, and {left} is left."),
                    "What is spent comes back after 30 days. A query can spend less, with \
                     --epsilon or psi.epsilon, or the table's owner can raise epsilon_per_month \
                     with psi.alter_grant.",
                )
            }
        };
        let message = format!("{budget} budget for index \"{index}\" is used up");
        Error::new(ErrorKind::Exhausted, message).with_detail(detail).with_hint(hint)
    }
}
