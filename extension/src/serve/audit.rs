//! The record of who asked what: rows of `psi.audit_records`, or on a standby the server's log.

use std::collections::BTreeMap;

use pgpsi_core::grant::{Request, Step};
use pgpsi_core::query::{Task, Wanted};
use pgpsi_core::{Error, ErrorKind, Result};

use super::access::{Ready, Target};
use super::{former_names, grants};
use crate::pg::table::{Row, Where};
use crate::pg::{Call, Oid, Snapshot, Value, call, catalog, encoding, session};
use crate::schema::Schema;

const OWNER: i16 = 4;
const ASKED_AT: i16 = 5;

/// Who is asking, and of whom. The names are kept because a record outlasts roles and tables.
pub struct Parties {
    pub role: Oid,
    role_name: String,
    login: String,
    /// The role whose grant allows it; `None` for the table's owner.
    granted_to: Option<String>,
    owner: Oid,
    schema: String,
    /// Of the index's name.
    generation: Option<i32>,
}

impl Parties {
    pub fn now(ready: &Ready, index: &Target, granted_to: Option<Oid>) -> Result<Self> {
        let name = |role| {
            catalog::role_name(role)
                .ok_or_else(|| Error::new(ErrorKind::Denied, "the session's role was dropped"))
        };
        let Ready { open, snapshot, .. } = ready;
        Ok(Self {
            role: session::user(),
            role_name: name(session::user())?,
            login: name(session::login())?,
            granted_to: granted_to.map(name).transpose()?,
            owner: open.table.owner(),
            schema: catalog::schema_name(open.table.schema()),
            generation: former_names::generation(open.schema, index.table, &index.name, snapshot),
        })
    }
}

/// What a report or a sample asks besides its columns. Each is `None` if it has no such thing.
struct Details {
    conditions: Option<Vec<String>>,
    groupings: Option<Vec<String>>,
    /// Its column and its days.
    window: Option<(String, u32)>,
    partner_groups: Option<u32>,
    sample_size: Option<u64>,
}

impl Details {
    fn of(task: &Task, wanted: &Wanted) -> Self {
        fn texts(items: &[impl ToString]) -> Option<Vec<String>> {
            let texts = items.iter().map(|item| encoding::escape_missing(&item.to_string()));
            (!items.is_empty()).then(|| texts.collect())
        }
        let breakdown = wanted.breakdown();
        Self {
            conditions: breakdown.and_then(|breakdown| texts(&breakdown.conditions)),
            groupings: breakdown.and_then(|breakdown| texts(&breakdown.groupings)),
            window: breakdown.and_then(|breakdown| breakdown.window.clone()),
            partner_groups: (task.own_groups > 1).then_some(task.own_groups),
            sample_size: if let Wanted::Sample(size) = wanted { Some(*size) } else { None },
        }
    }

    /// The end of a standby's line.
    fn logged(self) -> String {
        let Self { conditions, groupings, window, partner_groups, sample_size } = self;
        let fields = [
            conditions.map(|conditions| format!(" conditions={conditions:?}")),
            groupings.map(|groupings| format!(" groupings={groupings:?}")),
            window.map(|(column, days)| format!(" window_column={column:?} window_days={days}")),
            partner_groups.map(|groups| format!(" partner_groups={groups}")),
            sample_size.map(|size| format!(" sample_size={size}")),
        ];
        fields.into_iter().flatten().collect()
    }

    fn stored(self) -> [Option<Value>; 6] {
        let Self { conditions, groupings, window, partner_groups, sample_size } = self;
        [
            conditions.map(Value::text_array),
            groupings.map(Value::text_array),
            window.as_ref().map(|(column, _)| column.as_str().into()),
            window.map(|(_, days)| (days as i32).into()),
            partner_groups.map(|groups| (groups as i32).into()),
            sample_size.map(|size| i64::try_from(size).unwrap_or(i64::MAX).into()),
        ]
    }
}

pub fn record(schema: Schema, who: &Parties, index: &Target, request: &Request, wanted: &Wanted) {
    let (protocol, keys) = (request.protocol, request.keys());
    let kind = wanted.kinds().map(|kind| kind.to_string()).collect::<Vec<_>>().join(",");
    let columns = wanted.names();
    let details = Details::of(&request.task, wanted);
    if session::is_on_standby() {
        // Quoted and escaped, so that no name or value can pass for another field or another line.
        return call::log(&format!(
            "psi audit: role={:?} login={:?} granted_to={:?} schema={:?} name={:?} query={kind} \
             columns={columns:?} keys={keys} protocol={protocol}{}",
            who.role_name,
            who.login,
            who.granted_to.as_deref().unwrap_or_default(),
            who.schema,
            index.name,
            details.logged(),
        ));
    }
    let records = schema.audit().write();
    // A long list is stored out of line, which takes a snapshot.
    let _snapshot = Snapshot::latest();
    let mut row = vec![
        Some(index.table.into()),
        Some(Value::name(&index.name)),
        Some(who.role.into()),
        Some(who.owner.into()),
        Some(session::now().into()),
        Some(session::assign_transaction_id().into()),
        Some(Value::name(&who.schema)),
        Some(Value::name(&who.role_name)),
        Some(Value::name(&who.login)),
        who.granted_to.as_deref().map(Value::name),
        Some(kind.as_str().into()),
        Some(Value::text_array(&columns)),
        Some((keys as i64).into()),
        Some(protocol.to_string().as_str().into()),
    ];
    // The extension may have been updated, and the columns added, since the query was opened.
    if records.column_count() > row.len() {
        row.push(Some(who.generation.unwrap_or(0).into()));
        row.push(request.task.epsilon.map(|epsilon| (epsilon.millionths() as i64).into()));
        row.extend(details.stored());
        let (step, part) = (&request.step, request.task.part);
        row.push((*step != Step::Whole).then(|| (part.count as i32).into()));
        row.push(matches!(step, Step::Part { .. }).then(|| (part.number as i32).into()));
    }
    records.insert(&row);
}

/// `psi.prune_audit`
pub fn prune(call: &Call) -> Result<Option<Value>> {
    let before = call.required(0, "before")?.timestamp();
    session::require_writable(c"psi.prune_audit");
    let (records, old) =
        (Schema::get()?.audit().write(), [Where::AtMost(ASKED_AT, before.saturating_sub(1))]);
    // For each table and its owner at the time, whether its records are the current user's.
    let mut is_own = BTreeMap::new();
    let source =
        |row: &Row| (row.value(grants::TABLE).oid().to_u32(), row.value(OWNER).oid().to_u32());
    records.for_each(&Snapshot::latest(), &old, |row| {
        is_own.entry(source(row)).or_insert_with_key(|&(table, owner)| {
            let table = catalog::relation(table.into());
            session::has_privileges_of(table.map_or(owner.into(), |table| table.owner))
        });
        Ok(())
    })?;
    is_own.retain(|_, is_own| *is_own);
    is_own.keys().for_each(|&(table, _)| grants::change_lock(table.into()).acquire());
    let mut pruned = 0_i64;
    records.for_each(&Snapshot::latest(), &old, |row| {
        if is_own.contains_key(&source(row)) {
            row.delete();
            pruned += 1;
        }
        Ok(())
    })?;
    session::next_command();
    former_names::prune(Schema::get()?)?;
    Ok(Some(pruned.into()))
}
