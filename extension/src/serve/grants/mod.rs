//! Grants, as rows of `psi.rights`.
//!
//! A row names its index by table and name, because a restore loads the rows before it builds
//! the indexes, and its columns by their place in the INCLUDE list, which no rename changes.
//! Charges and audit records start with the same three columns. Charges follow renames here too.

pub mod bounds;
pub mod dimensions;

use std::str::FromStr;

use pgpsi_core::grant::{Privacy, Request, Rights};
use pgpsi_core::query::Epsilon;
use pgpsi_core::{Condition, Error, ErrorKind, Result};

use crate::pg::relation::{Activity, ActivityLock};
use crate::pg::table::{Row, Where};
use crate::pg::{Oid, Snapshot, Value, call, catalog, session};
use crate::schema::Schema;

pub const TABLE: i16 = 1;
pub const INDEX_NAME: i16 = 2;
pub const ROLE: i16 = 3;
const QUERIES: i16 = 4;
const COLUMNS: i16 = 5;
const PROTOCOLS: i16 = 6;
const MIN_COUNT: i16 = 7;
const KEYS_PER_DAY: i16 = 8;
const EXACT: i16 = 9;
const CONFINED: i16 = 10;
pub const EPSILON: i16 = 11;
const EPSILON_PER_MONTH: i16 = 12;
const BOUNDS: i16 = 13;
const CAPACITY: i16 = 14;
const DEFAULT_COLUMNS: i16 = 15;
const DIMENSIONS: i16 = 16;
const LABELS: i16 = 17;
const GROUPS_PER_KEY: i16 = 18;
const DAYS_PER_KEY: i16 = 19;
const SAMPLE_SIZE: i16 = 20;

/// In place of an index's name, in the charges that are a whole table's.
pub const WHOLE_TABLE: &str = "";

/// A row of `psi.rights`.
#[derive(Clone)]
pub struct Grant {
    /// Whom it was granted to, and so whose budget pays.
    pub role: Oid,
    pub rights: Rights,
    /// Whether that role was confined. A dump keeps this, though not the role's confinement.
    pub is_for_confined: bool,
    /// It is from before `exact`, and so is exact only as far as it has to be.
    pub predates_exact: bool,
    /// Whether `columns` was NULL. Under `epsilon` they then follow the bounds.
    pub has_default_columns: bool,
}

/// All that the current user may ask of an index.
pub struct Access {
    pub rights: Rights,
    /// What adds up to those rights; none for the table's owner.
    pub grants: Vec<Grant>,
}

impl Access {
    /// The grant that is charged for a request; `None` for the table's owner.
    pub fn paying(&self, request: &Request) -> Option<&Grant> {
        Rights::paying(&self.grants, |grant| &grant.rights, request.task.kind(), request.protocol)
    }
}

/// Whether the current user has or inherits a grant on the index, as of now.
pub fn is_held(schema: Schema, table: Oid, index: &str) -> bool {
    let roles =
        schema.rights().read().collect(&Snapshot::latest(), &of_index(table, index), role_of);
    roles.into_iter().any(holds)
}

/// What the current user's grants on the index allow, as of now.
///
/// That is the user's own grant, or else the widest that it inherits, with every other that can be
/// added to it.
pub fn held(
    schema: Schema,
    table: Oid,
    index: &str,
    included: &[String],
) -> Result<Option<Access>> {
    let all = schema.rights().read().collect(&Snapshot::latest(), &of_index(table, index), |row| {
        holds(role_of(row)).then(|| read(row, included))
    });
    let mut held = all.into_iter().flatten().collect::<Result<Vec<_>>>()?;
    held.sort_by_key(|Grant { role, rights, .. }| {
        std::cmp::Reverse((*role == session::user(), rights.queries.len(), rights.columns.len()))
    });
    let mut held = held.into_iter();
    let Some(first) = held.next() else { return Ok(None) };
    let mut access = Access { rights: first.rights.clone(), grants: vec![first] };
    for grant in held {
        if let Some(rights) = access.rights.combined(&grant.rights) {
            access.rights = rights;
            access.grants.push(grant);
        }
    }
    Ok(Some(access))
}

/// Notes in each of a role's grants whether it is confined.
pub fn set_confined(schema: Schema, role: Oid, is_confined: bool) -> Result<()> {
    let stored = schema.rights().write();
    let tables = stored.collect(&Snapshot::latest(), &[], |row| {
        (role_of(row) == role).then(|| row.value(TABLE).oid())
    });
    for table in tables.into_iter().flatten() {
        change_lock(table).acquire();
        stored.for_each(&Snapshot::latest(), &[Where::Equal(TABLE, table.into())], |row| {
            if role_of(row) == role {
                row.set(CONFINED, is_confined.into());
            }
            Ok(())
        })?;
        session::next_command();
    }
    Ok(())
}

pub fn existing_role(name: &str) -> Result<Oid> {
    catalog::role(name)
        .ok_or_else(|| Condition::UndefinedObject.error(format!("role \"{name}\" does not exist")))
}

/// A session outlives its role, and PostgreSQL still gives it that role's privileges.
fn holds(role: Oid) -> bool {
    session::has_privileges_of(role) && catalog::role_exists(role)
}

pub fn rename_index(schema: Schema, table: Oid, old: &str, new: &str) {
    change_lock(table).acquire();
    if old == new {
        return;
    }
    moving_lock(table).acquire();
    // Left by a restore that never built an index of that name.
    forget(schema, table, new);
    for stored in [schema.rights(), schema.charges()] {
        let renamed = stored.write().for_each(&Snapshot::latest(), &of_index(table, old), |row| {
            row.set(INDEX_NAME, Value::name(new));
            Ok(())
        });
        renamed.expect("no visit fails");
    }
    session::next_command();
}

/// Removes a dropped index's grants, unless it was only replaced by one of the same name.
pub fn forget_index(schema: Schema, table: Oid, name: &str) {
    let successor =
        catalog::relation(table).and_then(|table| catalog::relation_in(table.schema, name));
    if successor.and_then(catalog::table_of_index) != Some(table) {
        forget(schema, table, name);
    }
    if catalog::relation(table).is_none() {
        forget(schema, table, WHOLE_TABLE);
    }
}

/// The audit's records stay.
fn forget(schema: Schema, table: Oid, index: &str) {
    for stored in [schema.rights(), schema.charges()] {
        stored.write().delete(&Snapshot::latest(), &of_index(table, index));
    }
    session::next_command();
}

/// Removes all of an index's grants, and returns whether it had any.
pub fn revoke_all(schema: Schema, table: Oid, index: &str) -> bool {
    change_lock(table).acquire();
    let any = schema.rights().read().last(&Snapshot::latest(), &of_index(table, index), |_| ());
    forget(schema, table, index);
    any.is_some()
}

/// Orders the changes to the grants on a table's indexes, and to their audit records.
pub fn change_lock(table: Oid) -> ActivityLock {
    ActivityLock { relation: table, activity: Activity::ChangingGrants }
}

/// Held while a table's charges move to another index name, so that none is left behind.
pub fn moving_lock(table: Oid) -> ActivityLock {
    ActivityLock { relation: table, activity: Activity::MovingCharges }
}

pub fn read(row: &Row, included: &[String]) -> Result<Grant> {
    let name = |place: Option<Value>| included.get(usize::try_from(place?.integer() - 1).ok()?);
    let names = |places: Value| places.elements().into_iter().filter_map(name).cloned().collect();
    let exact = row.get_if_added(EXACT).map(Value::boolean);
    let mut rights = Rights {
        queries: choices(row.value(QUERIES), "queries")?,
        columns: names(row.value(COLUMNS)),
        dimensions: row.get_if_added(DIMENSIONS).map_or_else(Vec::new, names),
        sample_size: row
            .get_if_added(SAMPLE_SIZE)
            .map(|size| not_negative(size, "sample_size"))
            .transpose()?,
        protocols: row.get(PROTOCOLS).map(|list| choices(list, "protocols")).transpose()?,
        min_count: not_negative(row.value(MIN_COUNT), "min_count")?,
        keys_per_day: row
            .get(KEYS_PER_DAY)
            .map(|keys| not_negative(keys, "keys_per_day"))
            .transpose()?,
        exact: false,
        privacy: read_privacy(row, included)?,
    };
    rights.exact = exact.unwrap_or(rights.needing_exact().is_some());
    let is_for_confined = row.get_if_added(CONFINED).is_some_and(Value::boolean);
    let has_default_columns =
        row.get_if_added(DEFAULT_COLUMNS).map_or(rights.columns == included, Value::boolean);
    Ok(Grant {
        role: role_of(row),
        rights,
        is_for_confined,
        predates_exact: exact.is_none(),
        has_default_columns,
    })
}

fn read_privacy(row: &Row, included: &[String]) -> Result<Option<Privacy>> {
    let amount = |stored: Value| Epsilon::from_millionths(stored.integer() as u64);
    let Some(epsilon) = row.get_if_added(EPSILON) else { return Ok(None) };
    Ok(Some(Privacy {
        epsilon: amount(epsilon)?,
        epsilon_per_month: amount(row.value(EPSILON_PER_MONTH))?,
        bounds: bounds::read_stored(row.value(BOUNDS), included)?,
        capacity: not_negative(row.value(CAPACITY), "capacity")?,
        labels: dimensions::read_labels(row.value(LABELS), included)?,
        groups_per_key: not_negative(row.value(GROUPS_PER_KEY), "groups_per_key")?,
        days_per_key: not_negative(row.value(DAYS_PER_KEY), "days_per_key")?,
    }))
}

pub fn insert(schema: Schema, table: Oid, index: &str, included: &[String], grant: &Grant) {
    let Grant { role, rights, is_for_confined, predates_exact, has_default_columns } = grant;
    let Rights {
        queries,
        columns,
        protocols,
        min_count,
        keys_per_day,
        exact,
        privacy,
        dimensions,
        sample_size,
    } = rights;
    let places = |names: &[String]| {
        let named = (1..).zip(included).filter(|(_, name)| names.contains(name));
        Value::int2_array(named.map(|(place, _)| place))
    };
    let amount = |epsilon: Epsilon| Value::from(epsilon.millionths() as i64);
    let privacy = privacy.as_ref();
    schema.rights().write().insert(&[
        Some(table.into()),
        Some(Value::name(index)),
        Some((*role).into()),
        Some(Value::text_array(queries)),
        Some(places(columns)),
        protocols.as_ref().map(Value::text_array),
        Some((*min_count as i32).into()),
        keys_per_day.map(|keys| (keys as i64).into()),
        (!predates_exact).then(|| (*exact).into()),
        Some((*is_for_confined).into()),
        privacy.map(|privacy| amount(privacy.epsilon)),
        privacy.map(|privacy| amount(privacy.epsilon_per_month)),
        privacy.map(|privacy| bounds::stored(&privacy.bounds, included)),
        privacy.map(|privacy| (privacy.capacity as i64).into()),
        Some((*has_default_columns).into()),
        Some(places(dimensions)),
        privacy.map(|privacy| dimensions::stored_labels(&privacy.labels, included)),
        privacy.map(|privacy| (privacy.groups_per_key as i32).into()),
        privacy.map(|privacy| (privacy.days_per_key as i32).into()),
        sample_size.map(|size| (size as i64).into()),
    ]);
}

/// A column's place in the INCLUDE list, as a key of `jsonb`.
fn place_of(name: &str, included: &[String]) -> Option<String> {
    Some((included.iter().position(|own| own == name)? + 1).to_string())
}

fn name_at(place: &str, included: &[String]) -> Option<String> {
    included.get(place.parse::<usize>().ok()?.checked_sub(1)?).cloned()
}

pub fn role_of(row: &Row) -> Oid {
    row.value(ROLE).oid()
}

fn of_index(table: Oid, index: &str) -> [Where; 2] {
    [Where::Equal(TABLE, table.into()), Where::Equal(INDEX_NAME, Value::name(index))]
}

pub fn of_role(table: Oid, index: &str, role: Oid) -> [Where; 3] {
    let [table, index] = of_index(table, index);
    [table, index, Where::Equal(ROLE, role.into())]
}

/// The distinct choices that a `text[]` names, in its order.
pub fn choices<T: FromStr<Err = Error> + PartialEq>(list: Value, argument: &str) -> Result<Vec<T>> {
    let mut choices = Vec::new();
    for name in call::strings(list, argument)? {
        let choice = name.parse()?;
        if !choices.contains(&choice) {
            choices.push(choice);
        }
    }
    Ok(choices)
}

pub fn not_negative<T: TryFrom<i64>>(number: Value, argument: &str) -> Result<T> {
    number.integer().try_into().map_err(|_| {
        Error::new(
            ErrorKind::InvalidArgument,
            format!("argument \"{argument}\" must not be negative"),
        )
    })
}
