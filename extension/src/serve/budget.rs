//! `keys_per_day`, as rows of `psi.charges`.
//!
//! A grant has a row for each minute in which it was used, so a day is at most 1,441 rows however
//! many queries it held. The rows belong to the role's use of the index, not to the grant's row:
//! neither granting again nor pruning the audit touches them.

use pgpsi_core::grant::Budget;
use pgpsi_core::{Error, ErrorKind, Result};

use super::access::Target;
use super::grants::{self, Access, Grant};
use crate::pg::relation::{Activity, ActivityLock};
use crate::pg::{Oid, Snapshot, Value, session};
use crate::schema::Schema;

const CHARGED_AT: i16 = 4;
const KEYS: i16 = 5;

const MINUTE_MICROSECONDS: i64 = 60_000_000;
const DAY_MICROSECONDS: i64 = 24 * 60 * MINUTE_MICROSECONDS;

/// Takes `keys` from what `role` has left of `budget`, or fails.
///
/// Other charges wait until the transaction ends, so call it only when that is about to commit.
pub fn charge(schema: Schema, target: &Target, role: Oid, budget: u64, keys: u64) -> Result<()> {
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
    let now = session::now();
    let minute = (now.div_euclid(MINUTE_MICROSECONDS) + 1) * MINUTE_MICROSECONDS;
    let (charges, mut spent, mut is_recorded) = (schema.charges().write(), 0, keys == 0);
    // If the budget turns out too small, the abort undoes these changes.
    charges.for_each(&Snapshot::latest(), &grants::of_role(*table, name, role), |row| {
        let (at, charged) = (row.value(CHARGED_AT).timestamp(), row.value(KEYS).integer());
        if at <= now - DAY_MICROSECONDS {
            row.delete();
            return Ok(());
        }
        spent = (charged as u64).saturating_add(spent);
        if at == minute && !is_recorded {
            row.set(KEYS, charged.saturating_add_unsigned(keys).into());
            is_recorded = true;
        }
        Ok(())
    })?;
    let left = budget.saturating_sub(spent);
    if keys > left {
        return Err(exhausted(name, keys, left));
    }
    if !is_recorded {
        let row: [Value; _] =
            [(*table).into(), Value::name(name), role.into(), minute.into(), (keys as i64).into()];
        charges.insert(&row.map(Some));
    }
    Ok(())
}

/// What a partner is told of its budget. Of several, it hears of the one with the least left.
pub fn describe(schema: Schema, target: &Target, access: &Access) -> Budget {
    let (charges, day_ago) = (schema.charges().read(), session::now() - DAY_MICROSECONDS);
    let left = |Grant { role, rights, .. }: &Grant| {
        let budget = rights.keys_per_day?;
        let of_role = grants::of_role(target.table, &target.name, *role);
        let spent = charges.collect(&Snapshot::latest(), &of_role, |row| {
            (row.value(CHARGED_AT).timestamp() > day_ago).then(|| row.value(KEYS).integer() as u64)
        });
        Some(spent.into_iter().flatten().fold(budget, u64::saturating_sub))
    };
    let keys_left = access.grants.iter().filter_map(left).min();
    Budget {
        keys_left,
        epsilon_left: None,
        needs_ticket: keys_left.is_some() && session::is_on_standby(),
    }
}

fn exhausted(index: &str, keys: u64, left: u64) -> Error {
    let has = if keys == 1 { "1 key".into() } else { format!("{keys} keys") };
    let are = if left == 1 { "is" } else { "are" };
    Error::new(ErrorKind::Exhausted, format!("daily key budget for index \"{index}\" is used up"))
        .with_detail(format!("The query has {has} and {left} {are} left."))
        .with_hint(
            "Keys come back after 24 hours, or the table's owner can raise keys_per_day with \
             psi.alter_grant.",
        )
}
